"""Repair a sandbox: diagnose it, and take the planner's steps until one ends the repair."""

from __future__ import annotations

from dataclasses import replace

from ..core.errors import UNKNOWN_ANSWER, Code, Failure
from ..engine import dependencies
from ..engine.container import Container
from ..lifecycle import forwarding
from ..openshell.containers import is_managed
from ..owners.plain import PlainOwner
from ..recreate import terminal_error
from ..sandbox import locking
from ..sandbox.sandbox import Sandbox
from ..state.format.manifest import Identity
from . import bookkeeping, failed_recreate, gateway_service, interrupted, planner
from .backoff import RepairBackoff
from .diagnosis import Diagnosis, diagnose, observe_workload
from .planner import Condition, Situation, Step
from .steps import Repair


def repair(sandbox: Sandbox, *, wake: bool, backoff: RepairBackoff | None = None) -> bool:
    """Repair a locked sandbox. Return True if it is left stopped on purpose.

    With `wake` a sandbox that was stopped on purpose is started, and only a job that then finishes is left stopped.
    """
    locking.remove_leftovers(sandbox)
    if backoff and backoff.is_active and not sandbox.journal.has_open_work:
        backoff.check(_diagnose_and_record(sandbox))
    if not gateway_service.ensure(sandbox):
        return False
    found = None
    if not sandbox.journal.has_open_work:
        found = _diagnose_and_record(sandbox, use_cached_listings=not sandbox.report.actions)
        if found.healthy or (found.stopped_on_purpose and not wake):
            bookkeeping.record_no_repair_needed(sandbox, found)
            return not found.healthy
        if found.blocker:
            raise found.blocker
    # Only now, so that a look at a healthy sandbox never blocks the `nemoclaw` command.
    locking.lock_nemoclaw(sandbox)
    if found is None or sandbox.nemoclaw.entry:
        if not interrupted.resume(sandbox):
            return False
        found = _diagnose_and_record(sandbox)
    if found.stopped_on_purpose and not wake:
        return True
    if backoff:
        backoff.check(found)
    if found.container and found.plan and _start_dependencies(sandbox, found.container, {sandbox.name}):
        found = diagnose(sandbox)
    last_step = _fix(sandbox, found, {})
    bookkeeping.end_incident(sandbox)
    if last_step is Step.LEAVE_FINISHED:
        return True
    bookkeeping.remember_gateway(sandbox, found)
    failed_recreate.forget(sandbox)
    return False


def _diagnose_and_record(sandbox: Sandbox, *, use_cached_listings: bool = False) -> Diagnosis:
    found = diagnose(sandbox, use_cached_listings=use_cached_listings)
    if sandbox.activity_log and found.fault and not found.stopped_on_purpose:
        sandbox.activity_log.begin_incident(found.fault, found.container)
    return found


def continue_from_error(sandbox: Sandbox, failure: Failure, forwards: dict[str, str]) -> Step | None:
    """Follow work that ended in the phase Error with a revive or, if this run has had its one, with a rebuild."""
    found = diagnose(sandbox)
    if found.dead_end:
        found.dead_end = terminal_error.with_cause(failure, found.dead_end)
    elif found.needs_revive:
        sandbox.warn(f"it is revived, since a start ended in Error: {failure.message}")
    else:
        raise failure
    return _fix(sandbox, found, forwards)


def _fix(sandbox: Sandbox, found: Diagnosis, forwards: dict[str, str]) -> Step | None:
    """Fix what a diagnosis found, and return the last step. Raise if the sandbox is still broken after it."""
    if found.fault is None:
        return None
    container, situation = found.container, found.situation
    if container is None or situation is None or not (found.plan or found.may_be_transient):
        is_repeat = container is not None and found.agent_fault and failed_recreate.would_repeat(sandbox, container)
        raise failed_recreate.refusal(found.fault) if is_repeat else found.fault
    stop = sandbox.journal.stop
    from_last_stop = stop.forwards if stop and situation.condition is not Condition.RUNNING else {}
    work = Repair(sandbox, container, found, {**from_last_stop, **forwards, **forwarding.current_binds(sandbox)})
    try:
        return _take_steps(work, situation)
    except Failure as failure:
        if failure.reason == UNKNOWN_ANSWER and not found.dead_end:
            terminal_error.save_state(sandbox, container)
        if found.dead_end or not _has_fallen_into_error(sandbox, container, found, failure):
            raise
        return continue_from_error(sandbox, failure, work.forwards)


def _take_steps(work: Repair, situation: Situation) -> Step:
    sandbox = work.sandbox
    step = planner.next_step(situation)
    work.take(step, situation)
    if planner.is_last(step):
        return step
    if step is not Step.REBUILD:
        return _take_steps(work, _after(work, situation, step))
    if sandbox.report.check_mode:
        sandbox.warn("what follows a rebuild cannot be checked")
        return step
    with terminal_error.saving_at_dead_end(sandbox):
        work.prove_rebuilt()
        return _take_steps(work, _after(work, situation, step))


def _after(work: Repair, situation: Situation, step: Step) -> Situation:
    """Return the situation after a step: as it is or, in check mode, as it is expected to be."""
    sandbox, expected = work.sandbox, planner.expected_after(situation, step)
    if sandbox.report.check_mode:
        if expected.agent_fault is not situation.agent_fault:
            message = "a keepalive container starts without its agent"
            work.fault = Failure(expected.agent_fault, message) if expected.agent_fault else None
        return expected
    if work.fault is None:
        return expected._replace(agent_fault=None)
    workload = observe_workload(sandbox, sandbox.engine.get(work.container.id), has_just_run=True)
    return expected._replace(agent_fault=work.fault.code, workload=workload)


def _has_fallen_into_error(sandbox: Sandbox, container: Container, found: Diagnosis, failure: Failure) -> bool:
    """Return whether a repair left the sandbox in Error, as opposed to a revive that never got as far as a start."""
    if failure.code in (Code.REBUILD_REFUSED, Code.REBUILD_FAILED) or not terminal_error.is_left_in_error(sandbox):
        return False
    if not found.needs_revive:
        return True
    return failure.code is Code.REBUILD_REQUIRED or sandbox.container().started_at != container.started_at


def _start_dependencies(sandbox: Sandbox, container: Container, seen: set[str]) -> bool:
    """Repair the containers that this one depends on, without recreating them. Return whether any was changed."""
    if not sandbox.owner.traits.is_shared_with_others:
        return False
    actions_before = len(sandbox.report.actions)
    for needed in dependencies.required_by(sandbox.engine, container):
        if needed.name in seen or is_managed(needed.labels):
            continue
        dependency = _as_sandbox(needed, sandbox)
        try:
            dependency.load_journal()
            if not diagnose(dependency).healthy:
                with locking.locked(dependency):
                    _repair_dependency(dependency, seen | {needed.name})
        except Failure as failure:
            code = Code.SANDBOX_BUSY if failure.code is Code.SANDBOX_BUSY else Code.DEPENDENCY_DOWN
            message = f"{sandbox.name} needs {needed.name}, and so is left as it is: {failure.message}"
            raise Failure(code, message, cause=failure) from failure
    return len(sandbox.report.actions) > actions_before and not sandbox.report.check_mode


def _repair_dependency(dependency: Sandbox, seen: set[str]) -> None:
    if not interrupted.resume(dependency):
        return
    found = diagnose(dependency)
    if found.stopped_on_purpose:
        raise Failure(Code.CONTAINER_NOT_RUNNING, "it was stopped on purpose, or has finished")
    if found.blocker:
        raise found.blocker
    if found.container and _start_dependencies(dependency, found.container, seen):
        found = diagnose(dependency)
    if _fix(dependency, found, {}) is Step.LEAVE_FINISHED:
        raise Failure(Code.AGENT_UNHEALTHY, "it ran to its end")


def _as_sandbox(container: Container, dependent: Sandbox) -> Sandbox:
    """Return a dependency as a sandbox, without the options that describe the dependent's workload."""
    options = replace(dependent.options, pin=None, paths=None, excludes=None, health=None, allow_recreate=False)
    owner = PlainOwner(dependent.engine, container.name, options.timeout)
    return Sandbox(Identity(container.name, dependent.engine.root), owner, options, dependent.report)
