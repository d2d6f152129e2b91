"""Moves a sandbox from phase to phase as the gateway of OpenShell 0.1 does, with each release's refusals and flaws."""

import contextlib
import threading
import uuid

from support.standin.driver import DRIVERS
from support.standin.records import NOT_FOUND, WRONG_STATE, Refusal
from support.standin.sessions import ENGINE_ERRORS, Session

_POLL_SECONDS = 0.5
_COMING_UP = ("Provisioning", "Ready", "Starting", "Unknown")
_PENDING = "previous driver operation is still pending; retry and deletion are blocked"
# Which phases a stop accepts, in the words of its refusal, from each release on.
_STOPPABLE = {
    (0, 1, 7): "Ready, Completed, Suspended, Error, or in an automatic restart",
    (0, 1, 4): "Ready, Suspended, Error, or in an automatic restart",
    (0, 0, 0): "Ready or in an automatic restart",
}


class Compute:
    """What a running gateway does to its sandboxes."""

    def __init__(self, gateway):
        self._gateway, self._client, self._driver = gateway, gateway.client, gateway.driver
        self._release = tuple(map(int, gateway.version.split(".")))
        self._connected, self._closed = {}, threading.Event()
        # The server asks `sessions.of`.
        self.sessions = self
        for record in gateway.records():
            with contextlib.suppress(Refusal, *ENGINE_ERRORS):
                self._resume(record)
        self._loop = threading.Thread(target=self._keep_polling, daemon=True)
        self._loop.start()
        DRIVERS.add(self)

    def of(self, sandbox_id):
        return self._connected.get(sandbox_id)

    def close(self, clean):
        """Shut down. A clean one stops the containers and keeps the phases, so that the next start resumes them."""
        self._closed.set()
        self._loop.join()
        for record in self._gateway.records():
            self._disconnect(record)
            if clean and record.phase in _COMING_UP:
                self._driver.stop(record)

    def _resume(self, record):
        is_revived = (record.phase, record.reason) == ("Error", "ContainerRuntimeRestart")
        if (record.phase in _COMING_UP or is_revived) and not record.provisioning.get("driver_operation_pending"):
            if (workload := self._driver.container(record))["State"] == "running":
                self._driver.start_supervisor(record)
                self._attach(record, workload["Id"], wait=False)
            else:
                self.launch(record)

    def _set(self, record, phase, reason, message="", **fields):
        self._gateway.update(record, phase=phase, reason=reason, message=message, **fields)

    def _disconnect(self, record):
        if session := self._connected.pop(record.id, None):
            session.ended.set()

    def launch(self, record):
        """Start both containers, and wait until they are connected."""
        workload = self._driver.container(record)["Id"]
        self._driver.start_workload(record, workload)
        self._driver.start_supervisor(record)
        self._attach(record, workload, wait=True)

    def _attach(self, record, workload, *, wait):
        session = Session(record.id, workload, {"HOME": self._driver.workspace_root(record), **record.variables})
        run = self._gateway.runs[workload] = self._gateway.runs.get(workload, 0) + wait
        attached = threading.Event()
        threading.Thread(target=self._follow_log, args=[record, session, run, attached], daemon=True).start()
        attached.wait(60)

    def _follow_log(self, record, session, run, attached):
        with contextlib.suppress(*ENGINE_ERRORS):
            seen = 0
            with contextlib.closing(self._client.logs(session.container_id, stream=True, follow=True)) as lines:
                for line in (each for chunk in lines for each in chunk.splitlines()):
                    if line == b"supervisor attached" and (seen := seen + 1) == run:
                        self._connected[record.id] = session
                        self._set(record, "Ready", "DependenciesReady", "Supervisor session connected")
                        attached.set()
                    elif seen == run and line.startswith(b"main process exited"):
                        self._report_exit(record, session, int(line.split()[-1]))
                        break
        attached.set()

    def _report_exit(self, record, session, status):
        with record.lifecycle:
            if session.ended.is_set() or record.phase != "Ready":
                return
            if record.restart_policy == "always" or (status and record.restart_policy == "on-failure"):
                restart = {"exit_code": status, "restart_count": record.restart_count + 1}
                self._set(record, "Starting", "MainProcessRestartScheduled", **restart)
            elif status:
                message = f"Canonical main process exited with status {status}"
                self._set(record, "Error", "MainProcessFailed", message, exit_code=status)
            else:
                self._set(record, "Completed", "MainProcessCompleted", "Canonical main process completed", exit_code=0)

    def start(self, record):
        with record.lifecycle:
            self._check_not_pending(record)
            if record.phase == "Ready":
                return
            if record.has_timed_out and not record.provisioning.get("cleanup_completed_time"):
                message = "provisioning timeout cleanup is still pending; retry start after compute is reclaimed"
                raise Refusal(message, WRONG_STATE)
            may_start = record.has_main_process_ended or record.has_timed_out
            if not (may_start or record.phase in ("Stopped", "Suspended", "Starting")):
                advice = "; stop the sandbox before retrying start" * (
                    record.phase == "Error" and self._release > (0, 1, 3)
                )
                needed = "Stopped, Suspended, Completed, or a failed main-process Error"
                raise Refusal(f"sandbox must be {needed} to start (current phase: {record.phase}){advice}", WRONG_STATE)
            if record.phase == "Suspended":
                self._halt(record)
            generation = record.generation if record.phase == "Starting" else uuid.uuid4().hex
            fresh = {"exit_code": None, "provisioning": {}, "generation": generation}
            self._set(record, "Starting", "Starting", "Sandbox start requested", **fresh)
            self._start_containers(record)

    def _start_containers(self, record):
        started_as = self._gateway.start_generations.get(record.id)
        if self._driver.container(record)["State"] in ("running", "paused"):
            if started_as:
                message = f"start sandbox failed: Docker sandbox is already running generation {started_as}"
                raise Refusal(message, WRONG_STATE)
            self._halt(record)
            self._set(record, "Error", "ControlSupervisorExited", "supervisor authentication bundle does not match")
            return
        self._gateway.start_generations[record.id] = record.generation
        try:
            self.launch(record)
        except Refusal as refusal:
            self._set(record, "Error", "StartFailed", "Failed to start sandbox")
            raise refusal from None

    def stop(self, record):
        with record.lifecycle:
            self._check_not_pending(record)
            if record.has_timed_out and not record.provisioning.get("cleanup_completed_time"):
                raise Refusal(
                    "sandbox provisioning timed out; wait for timeout cleanup before stop or start", WRONG_STATE
                )
            if record.phase == "Stopped" or (record.has_main_process_ended and self._release < (0, 1, 7)):
                return
            accepted = next(words for release, words in _STOPPABLE.items() if self._release >= release)
            if not (record.phase in accepted or record.phase in ("Stopping", "Suspending") or record.is_restarting):
                raise Refusal(f"sandbox must be {accepted} to stop (current phase: {record.phase})", WRONG_STATE)
            self._set(record, "Stopping", "Stopping", "Sandbox stop requested")
            if self._driver.container(record) is None:
                raise Refusal("stop sandbox failed: sandbox not found", NOT_FOUND)
            self._halt(record)
            self._set(record, "Stopped", "Stopped", "Sandbox compute is stopped")

    def resume(self, record):
        with record.lifecycle:
            if record.phase != "Suspended":
                raise Refusal(f"sandbox must be Suspended to resume (current phase: {record.phase})", WRONG_STATE)
            self._client.unpause(self._driver.container(record)["Id"])
            self._set(record, "Ready", "DependenciesReady", "Supervisor session connected")

    def delete(self, record):
        with record.lifecycle:
            self._check_not_pending(record)
            self._disconnect(record)
            self._gateway.forget(record)

    def _check_not_pending(self, record):
        if record.provisioning.get("driver_operation_pending"):
            raise Refusal(_PENDING, WRONG_STATE)

    def _halt(self, record):
        self._disconnect(record)
        self._driver.stop(record)

    def _keep_polling(self):
        while not self._closed.wait(_POLL_SECONDS):
            self.poll()

    def poll(self):
        for record in self._gateway.records():
            if not (self._closed.is_set() or self._gateway.is_blind) and record.lifecycle.acquire(blocking=False):
                try:
                    with contextlib.suppress(Refusal, *ENGINE_ERRORS):
                        self._observe(record)
                finally:
                    record.lifecycle.release()

    def _observe(self, record):
        workload = self._driver.container(record)
        if workload is None:
            # In any phase, and the workspace's volume goes with it.
            self.delete(record)
        elif record.is_restarting:
            self._halt(record)
            self._gateway.update(record, exit_code=None)
            self._start_containers(record)
        elif record.phase not in _COMING_UP:
            return
        elif workload["State"] == "paused" and self._gateway.is_podman:
            self._set(record, "Unknown", "ContainerPaused", "Container is paused")
        elif workload["State"] == "paused":
            self._set(record, "Error", "ContainerPaused", "Container is paused")
        elif workload["State"] != "running":
            status = self._client.inspect_container(workload["Id"])["State"]["ExitCode"]
            self._halt(record)
            self._set(record, "Error", "ContainerRuntimeRestart" if status in (137, 143) else "ContainerExited")
        elif (self._driver.container(record, "supervisor") or {}).get("State") != "running":
            self._halt(record)
            self._set(record, "Error", "ControlSupervisorExited", "Docker supervisor container exited")
        elif record.phase == "Unknown":
            self._set(record, "Ready", "DependenciesReady", "Supervisor session connected")
