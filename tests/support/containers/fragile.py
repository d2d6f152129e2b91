"""A workload that exits at its start if its state is corrupt."""

from support.containers.plain import IDLE, docker, inspect

IS_SOUND = "! grep -qs corrupt /sandbox/a.md"
FRAGILE = ("sh", "-c", f"{IS_SOUND} || exit 1; {IDLE[-1]}")
# Without a command, the instant before its exit could be taken for health.
CHECKED = {"command": ["sh", "-c", IS_SOUND], "settle": 0}


def corrupt(box, text="corrupt"):
    """Damage the state, and let the workload find out."""
    box.sh(f"echo {text} > /sandbox/a.md")
    docker("restart", box.name)
    docker("wait", box.name)


def is_running(box):
    return inspect(box.name)["State"]["Running"]
