"""Judge the health of a sandbox for the record of a backup. It waits for nothing, and fails nothing."""

from __future__ import annotations

import time

from ..core.errors import Code, Failure
from ..engine.container import Container
from ..sandbox import repair_counts
from ..sandbox.sandbox import Sandbox
from ..state.format.manifest import HEALTHY, UNHEALTHY, UNKNOWN
from . import probes

# What a workload ends with when it has finished, or is stopped or killed from outside.
_BLAMELESS_STATUSES = (0, 128 + 2, 128 + 9, 128 + 15)
# A workload in a crash loop runs for a while each time.
_SECONDS_TO_OUTLIVE_A_RESTART = 60


def at_a_glance(container: Container) -> str:
    """Judge by the engine's record alone, which can show sickness and never health."""
    state = container.raw["State"]
    has_crashed = container.status == "exited" and state.get("ExitCode") not in _BLAMELESS_STATUSES
    return UNHEALTHY if has_crashed or container.status in ("restarting", "dead") else UNKNOWN


def assess(sandbox: Sandbox, earlier: Container) -> str:
    """Judge the run of the container that `earlier` shows, which must have lasted until now."""
    if earlier.status != "running":
        return at_a_glance(earlier)
    try:
        container = sandbox.engine.get(earlier.id)
        if (container.status, container.started_at) != (earlier.status, earlier.started_at):
            return at_a_glance(container)
        if fault := probes.probe(sandbox, container, sandbox.health):
            return UNKNOWN if fault.code is Code.AGENT_HEALTH_UNKNOWN else UNHEALTHY
        is_checked = sandbox.health.command or sandbox.health.http or container.engine_health or sandbox.nemoclaw.agent
    except Failure:
        return UNKNOWN
    return HEALTHY if is_checked else _merely_running(sandbox, container)


def _merely_running(sandbox: Sandbox, container: Container) -> str:
    began, last_repair = container.started_time, repair_counts.read(sandbox.folder)
    # A repair, which may have had a check that this call lacks, gave up on this very run.
    if last_repair.error == Code.AGENT_UNHEALTHY.public_name and began <= last_repair.time <= time.time():
        return UNHEALTHY
    is_fresh_from_a_crash = container.raw.get("RestartCount") and time.time() - began < _SECONDS_TO_OUTLIVE_A_RESTART
    return UNKNOWN if is_fresh_from_a_crash else HEALTHY
