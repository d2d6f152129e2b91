"""Assess a sandbox's health for a backup's manifest, without waiting and without raising."""

from __future__ import annotations

import time

from ..core.errors import Code, Failure
from ..engine.container import Container
from ..sandbox import repair_counts
from ..sandbox.sandbox import Sandbox
from ..state.format.manifest import HEALTHY, UNHEALTHY, UNKNOWN
from . import probes

# What a workload ends with when it has finished, or is stopped or killed from outside.
_NON_CRASH_STATUSES = (0, 128 + 2, 128 + 9, 128 + 15)
# A workload in a crash loop runs for a while each time.
_SECONDS_TO_OUTLIVE_A_RESTART = 60


def from_engine_record(container: Container) -> str:
    """Return the health by the engine's record alone, which can show unhealthy or unknown but never healthy."""
    state = container.raw["State"]
    has_crashed = container.status == "exited" and state.get("ExitCode") not in _NON_CRASH_STATUSES
    return UNHEALTHY if has_crashed or container.status in ("restarting", "dead") else UNKNOWN


def assess(sandbox: Sandbox, earlier: Container) -> str:
    """Return the health of the container's run that `earlier` shows, which must have lasted until now."""
    if earlier.status != "running":
        return from_engine_record(earlier)
    try:
        container = sandbox.engine.get(earlier.id)
        if (container.status, container.started_at) != (earlier.status, earlier.started_at):
            return from_engine_record(container)
        if fault := probes.probe(sandbox, container, sandbox.health):
            return UNKNOWN if fault.code is Code.AGENT_HEALTH_UNKNOWN else UNHEALTHY
        has_own_check = sandbox.health.command or sandbox.health.http
        is_checked = has_own_check or container.engine_health or sandbox.nemoclaw.agent or sandbox.nemoclaw.deployment
    except Failure:
        return UNKNOWN
    return HEALTHY if is_checked else _health_without_check(sandbox, container)


def _health_without_check(sandbox: Sandbox, container: Container) -> str:
    """Return the health of a running container that has no health check."""
    began = container.started_time
    last_repair = repair_counts.read(sandbox.directory)
    # A repair, which may have had a check that this call lacks, gave up on this very run.
    if last_repair.error == Code.AGENT_UNHEALTHY.public_name and began <= last_repair.time <= time.time():
        return UNHEALTHY
    crashed_recently = container.raw.get("RestartCount") and time.time() - began < _SECONDS_TO_OUTLIVE_A_RESTART
    return UNKNOWN if crashed_recently else HEALTHY
