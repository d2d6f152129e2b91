"""Climb from the lightest repair to the heaviest, and stop at the first that works."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace

from ..backups import saving, space, stop_guard
from ..core.clock import CLOCK
from ..core.errors import Code, Failure
from ..engine.container import RUNNING, STOPPED, Container
from ..health import agent, probes
from ..lifecycle import dependents, forwarding, host_gpus, in_place, preflight, run_state, shield_access
from ..openshell.containers import is_keepalive, is_managed
from ..owners.base import Owner
from ..recreate import beginning, terminal_error, transaction
from ..sandbox.journal import COMMITTED, RESTORED
from ..sandbox.sandbox import Sandbox
from ..state.capture.plan import plan_capture
from ..state.format.manifest import Identity
from . import failed_recreate, gateway_service, interrupted
from .backoff import RepairBackoff
from .diagnosis import (
    RECOVER_AGENT,
    RESTART,
    Diagnosis,
    diagnose,
    remedy_for,
    starts_only_if_recreated,
    starts_without_agent,
)

# Absence is asked about twice, this far apart, so that an agent in the middle of its launch is not missed.
_SECOND_LOOK_SECONDS = 1.0
_FINISHED = "finished"


def repair(sandbox: Sandbox, *, wake: bool, repair_backoff: RepairBackoff | None = None) -> bool:
    """Repair a sandbox, and return whether it is rightly stopped. With `wake`, only a job that then finishes is."""
    sandbox.remove_leftovers()
    if repair_backoff and repair_backoff.is_on and not sandbox.journal.has_open_work:
        repair_backoff.check(diagnose(sandbox))
    if not gateway_service.ensure(sandbox):
        return False
    found = None if sandbox.journal.has_open_work else diagnose(sandbox, is_first=not sandbox.report.actions)
    if found and (found.healthy or (found.stopped_on_purpose and not wake)):
        note_what_is_sound(sandbox, found)
        return not found.healthy
    if found and found.blocker:
        raise found.blocker
    # Only now, so that a look at a healthy sandbox never stands in the way of the `nemoclaw` command.
    sandbox.claim()
    if found is None or sandbox.row:
        if not interrupted.settle(sandbox):
            return False
        found = diagnose(sandbox)
    if found.stopped_on_purpose and not wake:
        return True
    if repair_backoff:
        repair_backoff.check(found)
    if found.container and found.plan and _start_dependencies(sandbox, found.container, {sandbox.name}):
        found = diagnose(sandbox)
    try:
        _climb(sandbox, found, {})
    except Failure as failure:
        if failure.reason != _FINISHED:
            raise
        return True
    failed_recreate.forget(sandbox)
    return False


def note_what_is_sound(sandbox: Sandbox, found: Diagnosis) -> None:
    """Keep what later runs must know of a sandbox that needs no repair."""
    forwarding.remember(sandbox, found.forwards)
    if found.healthy:
        failed_recreate.forget(sandbox)
    elif found.container:
        run_state.remember_if_finished(sandbox, found.container)


def _start_dependencies(sandbox: Sandbox, container: Container, seen: set[str]) -> bool:
    """Bring up what a plain container needs, with no recreate, and return whether any of that was needed."""
    before = len(sandbox.report.actions)
    for needed in [] if sandbox.identity.sandbox_id else dependents.dependencies(sandbox.engine, container):
        if needed.name in seen or is_managed(needed.labels):
            continue
        other = _sandbox_of(needed, sandbox)
        try:
            other.load()
            if diagnose(other).healthy:
                continue
            with other.locked():
                _bring_up(other, seen | {needed.name})
        except Failure as failure:
            code = Code.SANDBOX_BUSY if failure.code is Code.SANDBOX_BUSY else Code.DEPENDENCY_DOWN
            message = f"{sandbox.name} needs {needed.name}, and so is left as it is: {failure.message}"
            raise Failure(code, message, cause=failure) from failure
    return len(sandbox.report.actions) > before and not sandbox.report.check_mode


def _bring_up(dependency: Sandbox, seen: set[str]) -> None:
    if not interrupted.settle(dependency):
        return
    found = diagnose(dependency)
    if found.stopped_on_purpose:
        raise Failure(Code.CONTAINER_NOT_RUNNING, "it was stopped on purpose, or has finished")
    if found.blocker:
        raise found.blocker
    if found.container and _start_dependencies(dependency, found.container, seen):
        found = diagnose(dependency)
    _climb(dependency, found, {})


def _sandbox_of(container: Container, beside: Sandbox) -> Sandbox:
    """Return another plain container's sandbox. The options that describe a workload are not about this one."""
    options = replace(beside.options, pin=None, paths=None, excludes=None, health=None, allow_recreate=False)
    owner = Owner(beside.engine, container.name, options.timeout)
    return Sandbox(Identity(container.name, beside.engine.root), owner, lambda: None, options, beside.report)


def _climb(sandbox: Sandbox, found: Diagnosis, forwards: dict[str, str]) -> None:
    """Return once the agent and its forwards are proven."""
    if found.fault is None:
        return
    container = found.container
    if container is None or not (found.plan or found.may_pass):
        is_repeat = container is not None and found.agent_fault and failed_recreate.would_repeat(sandbox, container)
        raise failed_recreate.refusal(found.fault) if is_repeat else found.fault
    stop = sandbox.journal.stop
    remembered = {**(stop.forwards if stop and not found.is_up else {}), **forwards}
    remembered.update(forwarding.current_binds(sandbox))
    if found.dead_end:
        terminal_error.save_or_rebuild(sandbox, container, found.dead_end, remembered)
        if sandbox.report.check_mode:
            sandbox.warn("what follows a rebuild cannot be checked")
            return
        with terminal_error.watching(sandbox):
            _repair_up_to_recreate(sandbox, sandbox.container(), found, remembered)
        return
    try:
        _repair_up_to_recreate(sandbox, container, found, remembered)
    except Failure as failure:
        if not _has_fallen_into_error(sandbox, container, found, failure):
            raise
        go_on_from_error(sandbox, failure, remembered)


def _has_fallen_into_error(sandbox: Sandbox, container: Container, found: Diagnosis, failure: Failure) -> bool:
    """Tell a sandbox that a repair left in Error from one whose revive never got as far as a start."""
    if failure.code in (Code.REBUILD_REFUSED, Code.REBUILD_FAILED) or not terminal_error.is_left_in_error(sandbox):
        return False
    if not found.needs_revive:
        return True
    return failure.code is Code.REBUILD_REQUIRED or sandbox.container().started_at != container.started_at


def go_on_from_error(sandbox: Sandbox, failure: Failure, forwards: dict[str, str]) -> None:
    """Follow work that ended in Error with a revive or, if this run has had its one, with what is left."""
    found = diagnose(sandbox)
    if found.dead_end:
        found.dead_end = terminal_error.following(failure, found.dead_end)
    elif found.needs_revive:
        sandbox.warn(f"it is revived, since a start ended in Error: {failure.message}")
    else:
        raise failure
    _climb(sandbox, found, forwards)


def _repair_up_to_recreate(
    sandbox: Sandbox, container: Container, found: Diagnosis, remembered: dict[str, str]
) -> None:
    if sandbox.options.allow_recreate and not found.dead_end and starts_only_if_recreated(sandbox, container):
        _recreate(sandbox, container, remembered)
        return
    fault, restarted = _repair_in_place(sandbox, container, found, remembered)
    if fault and not sandbox.report.check_mode and not sandbox.identity.sandbox_id:
        _check_not_finished(sandbox, sandbox.engine.get(container.id), fault)
    if fault and sandbox.options.allow_recreate and _recreate_can_help(sandbox, container, fault):
        if failed_recreate.would_repeat(sandbox, container):
            raise failed_recreate.refusal(fault)
        _recreate(sandbox, container, remembered)
    elif fault:
        raise fault
    else:
        forwarding.finish_startup(sandbox, container.id, remembered, all_down=sandbox.report.check_mode and restarted)


def _check_not_finished(sandbox: Sandbox, container: Container, fault: Failure) -> None:
    """End the climb at a container that exited with status 0, which a new one would do just as well."""
    if run_state.may_be_job(sandbox, container):
        run_state.record_stop(sandbox, container, {})
        raise Failure(fault.code, "it ran to its end", reason=_FINISHED)
    if container.has_exited_well:
        raise fault


def _repair_in_place(
    sandbox: Sandbox, container: Container, found: Diagnosis, remembered: dict[str, str]
) -> tuple[Failure | None, bool]:
    """The rungs that keep the container. Returns what is still wrong, and whether the sandbox was started anew."""
    if found.is_up:
        shield_access.restore_access(sandbox, container.id)
        fault = found.agent_fault and _await_boot(sandbox, container, found.agent_fault)
    elif found.needs_revive:
        fault = _revive(sandbox, container, remembered)
    else:
        fault = _proof(sandbox, container) if found.dead_end else _start(sandbox, container)
    remedy = fault and remedy_for(sandbox, container, fault)
    if remedy == RECOVER_AGENT:
        fault = _recover_agent(sandbox, container, fault)
        # An agent that is dead cannot restart itself.
        is_beyond_itself = fault and fault.code is Code.AGENT_UNHEALTHY and not agent.has_helper(sandbox, container.id)
        remedy = RESTART if is_beyond_itself and not is_keepalive(container) else None
    if remedy == RESTART and not _is_fresh(found):
        in_place.restart(sandbox, sandbox.engine.get(container.id))
        return _proof(sandbox, container), True
    return fault, not found.is_up


def _is_fresh(found: Diagnosis) -> bool:
    """Whether this run's start was already as good as a restart."""
    was_down = found.container is not None and found.container.status not in ("running", "paused")
    return bool(found.dead_end) or found.needs_revive or was_down


def _proof(sandbox: Sandbox, container: Container) -> Failure | None:
    return None if sandbox.report.check_mode else probes.after_start(sandbox, container.id, sandbox.health)


def _start(sandbox: Sandbox, container: Container) -> Failure | None:
    if container.status != "paused":
        preflight.check_startable(sandbox, container)
    if container.run_state == STOPPED:
        shield_access.check_start_keeps_seal(sandbox, container)
    host_gpus.check_before_start(sandbox, container)
    # A refusal can wait, since NemoClaw's own remedies need the container running.
    with suppress(Failure):
        shield_access.restore_access(sandbox, container.id)
    sandbox.report.diff(sandbox.name, {"state": container.status}, {"state": RUNNING})
    if sandbox.record_action("start", f"container {container.id}"):
        saving.saving_on_failure(sandbox, container.id, lambda: sandbox.owner.start(container.id))
        shield_access.restore_access(sandbox, container.id)
        stop_guard.release(sandbox, container.id)
        dependents.restart_dependents(sandbox, container.id)
    elif starts_without_agent(sandbox, container):
        return Failure(Code.AGENT_SUPERVISOR_ABSENT, "a keepalive container starts without its agent")
    return _proof(sandbox, container)


def _revive(sandbox: Sandbox, container: Container, remembered: dict[str, str]) -> Failure | None:
    with suppress(Failure):
        shield_access.restore_access(sandbox, container.id)
    in_place.restart_from_error(sandbox, container, remembered)
    if sandbox.report.check_mode and sandbox.needs_start_command(container):
        return Failure(Code.AGENT_SUPERVISOR_ABSENT, "a keepalive container starts without its agent")
    return _proof(sandbox, container)


def _await_boot(sandbox: Sandbox, container: Container, fault: Failure) -> Failure | None:
    """An agent that has only just begun may only be slow, and must not be restarted for that."""
    if sandbox.report.check_mode:
        return fault
    timeout = probes.boot_seconds(sandbox)
    left = min(timeout, timeout - (time.time() - container.started_time))
    fault_now = probes.watch(sandbox, container.id, sandbox.health, seconds=max(left, _SECOND_LOOK_SECONDS), settle=0)
    # One that has only just come up is as unproven as one that we started.
    return fault_now or _proof(sandbox, container)


def _recover_agent(sandbox: Sandbox, container: Container, fault: Failure | None) -> Failure | None:
    if sandbox.owner.failure_can_be_final():
        saving.save_before_risk(sandbox, container.id, sandbox.scope, "before its agent is restarted")
    sandbox.report.diff(sandbox.name, {"agent": "unhealthy"}, {"agent": "healthy"})
    by_helper = agent.has_helper(sandbox, container.id)
    how = "ask the agent's supervisor to replace it" if by_helper else "run the agent's own restart command"
    if sandbox.record_action(RECOVER_AGENT, how) and not agent.replace(sandbox, container.id):
        return fault
    return _proof(sandbox, container)


def _recreate_can_help(sandbox: Sandbox, container: Container, fault: Failure) -> bool:
    if not sandbox.needs_start_command(container):
        return fault.code is Code.AGENT_UNHEALTHY and sandbox.owner.recreate_cures_sickness
    if fault.code is not Code.AGENT_SUPERVISOR_ABSENT or sandbox.report.check_mode:
        return fault.code is Code.AGENT_SUPERVISOR_ABSENT
    CLOCK.sleep(_SECOND_LOOK_SECONDS)
    again = probes.probe(sandbox, sandbox.container(container.id), sandbox.health)
    return again is not None and again.code is Code.AGENT_SUPERVISOR_ABSENT


def _recreate(sandbox: Sandbox, container: Container, remembered: dict[str, str]) -> None:
    """Recreate it with all that it has changed and, only if that fails, with no more than its state paths."""
    for carries_all in (True, False):
        try:
            _recreate_once(sandbox, container.id, remembered, carries_all=carries_all)
            return
        except Failure as failure:
            if not (failure.undone and failure.code.layer in ("agent", "phase")):
                raise
            if not (carries_all and _has_changes_to_leave(sandbox, container.id)):
                failed_recreate.note(sandbox, container)
                raise
            sandbox.warn(f"a recreate with its changes outside the state paths failed: {failure.message}")


def _has_changes_to_leave(sandbox: Sandbox, container_id: str) -> bool:
    if (
        sandbox.scope.outside_changes != "save"
        or sandbox.options.only_declared
        or terminal_error.is_left_in_error(sandbox)
    ):
        return False
    return sandbox.engine.inspect(container_id) is not None and bool(
        plan_capture(sandbox.files(container_id), sandbox.scope).outside
    )


def _recreate_once(sandbox: Sandbox, container_id: str, remembered: dict[str, str], *, carries_all: bool) -> None:
    with space.ONE_COPY_AT_A_TIME:
        old = sandbox.container(container_id)
        tx = beginning.begin(sandbox, old, run_state_after=RUNNING, forwards=remembered, carries_all=carries_all)
        transaction.advance(sandbox, tx, RESTORED)
    with terminal_error.rebuild_after_failed_rollback(sandbox, tx):
        transaction.advance(sandbox, tx, COMMITTED, check_inference=True)
