"""How OpenShell moves a sandbox from phase to phase."""

FAILURES = {
    "exited": "ContainerExited: Container exited",
    "dead": "ContainerDead: Container is dead",
    "paused": "ContainerPaused: Container is paused",
    "restarting": "ContainerRestarting: Container is restarting after a failure",
}
MAIN_PROCESS_EXITED = "MainProcessExited: Canonical main process exited"


def after_snapshot(phase, container_state, connected):
    """Return the phase after a container is seen in that state. `connected` is about any duplicate's supervisor."""
    if phase in ("Deleting", "Stopped"):
        return phase
    if phase == "Stopping" and container_state == "exited":
        return "Stopped"
    if container_state in FAILURES:
        return "Error"
    if phase == "Stopping":
        return phase
    if container_state == "removing":
        return phase if phase == "Starting" else "Deleting"
    if connected:
        return "Ready"
    return phase if phase == "Starting" else "Provisioning"


def after_connect(phase):
    return phase if phase in ("Deleting", "Error", "Stopping", "Stopped") else "Ready"


def after_main_process_exit(phase):
    return phase if phase in ("Deleting", "Stopping", "Stopped") else "Error"


def after_disconnect(phase):
    return "Provisioning" if phase == "Ready" else phase
