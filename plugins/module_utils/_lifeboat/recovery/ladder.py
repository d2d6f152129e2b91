"""Climb from the lightest repair to the heaviest, and stop at the first that works."""

from __future__ import annotations

import time
from datetime import datetime, timezone

from ..core.errors import Code, Failure
from ..engine.container import RUNNING, Container
from ..nemoclaw import control
from . import forwarding, health, outage, preflight, saving, transaction
from .diagnosis import RECOVER_AGENT, RECREATE, RESTART, Diagnosis, remedy_for
from .journal import COMMITTED
from .sandbox import Sandbox

# Absence is asked about twice, this far apart, so that an agent in the middle of its launch is not missed.
_SECOND_LOOK_SECONDS = 1.0


def climb(sandbox: Sandbox, found: Diagnosis, *, allow_recreate: bool) -> None:
    """Return once the agent and its forwards are proven."""
    if found.fault is None:
        return
    container = found.container
    if container is None or not (found.plan or found.fault.code is Code.AGENT_HEALTH_UNKNOWN):
        raise found.fault
    stop = sandbox.journal.stop
    remembered = {**(stop.forwards if stop and not found.is_up else {}), **forwarding.worth_keeping(sandbox)}
    fault = _await_boot(sandbox, container, found.fault) if found.is_up else _start(sandbox, container, found)
    remedy = fault and remedy_for(sandbox, container, fault)
    if remedy == RECOVER_AGENT:
        fault = _recover_agent(sandbox, container)
    elif remedy == RESTART and not _is_fresh(found):
        outage.restart(sandbox, sandbox.engine.get(container.id))
        fault = _proof(sandbox, container)
    if fault and allow_recreate and _recreate_can_help(sandbox, container, fault):
        tx = transaction.begin(sandbox, sandbox.container(container.id), run_state_after=RUNNING, forwards=remembered)
        transaction.advance(sandbox, tx, COMMITTED)
        return
    if fault:
        raise fault
    if not sandbox.report.check_mode:
        sandbox.owner.await_ready(container.id)
    all_down = sandbox.report.check_mode and (remedy == RESTART or not found.is_up)
    forwarding.bring_back(sandbox, container.id, remembered, all_down=all_down)


def _is_fresh(found: Diagnosis) -> bool:
    """Whether this run's start was already as good as a restart."""
    return found.container is not None and found.container.status not in ("running", "paused")


def _proof(sandbox: Sandbox, container: Container) -> Failure | None:
    return None if sandbox.report.check_mode else health.after_start(sandbox, container.id, sandbox.health)


def _start(sandbox: Sandbox, container: Container, found: Diagnosis) -> Failure | None:
    if container.status != "paused":
        preflight.check_startable(sandbox, container)
    sandbox.report.diff(sandbox.name, {"state": container.status}, {"state": RUNNING})
    if sandbox.act("start", f"container {container.id}"):
        saving.saving_on_failure(sandbox, container.id, lambda: sandbox.owner.start(container.id))
    elif RECREATE in found.plan:
        return Failure(Code.AGENT_SUPERVISOR_ABSENT, "a keepalive container starts without its agent")
    return _proof(sandbox, container)


def _await_boot(sandbox: Sandbox, container: Container, fault: Failure) -> Failure | None:
    """An agent that began less than `timeout` ago may only be slow, and must not be restarted for that."""
    if fault.code.layer != "agent":
        return None
    if sandbox.report.check_mode:
        return fault
    started = datetime.strptime(container.started_at[:19], "%Y-%m-%dT%H:%M:%S").replace(tzinfo=timezone.utc)
    timeout = sandbox.options.timeout
    left = min(timeout, timeout - (time.time() - started.timestamp()))
    return health.watch(sandbox, container.id, sandbox.health, seconds=max(left, _SECOND_LOOK_SECONDS), settle=0)


def _recover_agent(sandbox: Sandbox, container: Container) -> Failure | None:
    sandbox.report.diff(sandbox.name, {"agent": "unhealthy"}, {"agent": "healthy"})
    if sandbox.act(RECOVER_AGENT, "ask the agent's supervisor to replace it"):
        control.request(sandbox.engine, container.id, "recover")
    return _proof(sandbox, container)


def _recreate_can_help(sandbox: Sandbox, container: Container, fault: Failure) -> bool:
    if not sandbox.loses_agent_at_stop(container):
        return fault.code is Code.AGENT_UNHEALTHY and sandbox.owner.recreate_cures_sickness
    if fault.code is not Code.AGENT_SUPERVISOR_ABSENT or sandbox.report.check_mode:
        return fault.code is Code.AGENT_SUPERVISOR_ABSENT
    time.sleep(_SECOND_LOOK_SECONDS)
    again = health.probe(sandbox, sandbox.container(container.id), sandbox.health)
    return again is not None and again.code is Code.AGENT_SUPERVISOR_ABSENT
