"""Tell how a container's last run ended."""

from __future__ import annotations

import json
from contextlib import suppress

from ..core.errors import Failure
from ..host import processes
from .client import Engine
from .connection import translated
from .container import Container, unix_time

BY_ITSELF, BY_STOP, BY_KILL, UNKNOWN = "by-itself", "by-stop", "by-kill", "unknown"
_SECONDS_TO_RESTORE = 180


def how_it_ended(engine: Engine, container: Container) -> str:
    """Return what ended an exited container. Docker keeps its last 256 events, and none from before its own start."""
    state = container.raw["State"]
    if engine.reports_stop_by_user:
        return BY_STOP if state.get("StoppedByUser") else UNKNOWN
    if container.restart_policy["Name"] in ("always", "unless-stopped") and not state.get("Error"):
        # Docker would have started it again after anything else, its own orderly restart too.
        return UNKNOWN if _was_ended_by_the_engines_start(engine, container) else BY_STOP
    if "start" not in (actions := _actions(engine, container)):
        return UNKNOWN
    since_start = actions[len(actions) - actions[::-1].index("start") :]
    if "stop" in since_start:
        return BY_STOP
    return BY_KILL if "kill" in since_start else BY_ITSELF


def _was_ended_by_the_engines_start(engine: Engine, container: Container) -> bool:
    """Return whether the container outlived an engine that crashed, and was ended by the next one.

    Docker 29 records that as a user's stop, and so does not apply the restart policy.
    """
    began = processes.start_time(engine.connection.server_pid())
    if began is None or engine.info.get("LiveRestoreEnabled"):
        return False
    # Without the last bound, a clock that was set forward after the boot would make any later stop look like this.
    return unix_time(container.started_at) < began <= container.finished_at < began + _SECONDS_TO_RESTORE


def _actions(engine: Engine, container: Container) -> list[str]:
    """Return the container's start, kill and stop events, oldest first, or none if they cannot be read."""
    filters = json.dumps({"container": [container.id], "event": ["start", "kill", "stop"]})
    with suppress(Failure), translated("read the engine's events"):
        # The engine waits for an end that its own clock has not reached.
        if not (now := engine.now()):
            return []
        span = {"since": "1", "until": f"{now:.9f}", "filters": filters}
        lines = engine.connection.request("GET", "/events", params=span).content.splitlines()
        return [str(json.loads(line).get("Action")) for line in lines]
    return []
