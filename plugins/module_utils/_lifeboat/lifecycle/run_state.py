"""Stop and start a sandbox, restore its earlier run state, and tell a deliberate stop from a crash."""

from __future__ import annotations

from ..backups import saving, stop_guard
from ..core.errors import Code, Failure
from ..engine import history
from ..engine.container import NO_RESTART, PAUSED, RUNNING, STOPPED, Container
from ..health import probes
from ..nemoclaw.v1.deployment import DO_NOT_APPLY
from ..openshell.forwards.forwarder import SSH
from ..sandbox.journal import PriorState, Stop
from ..sandbox.options import Health
from ..sandbox.sandbox import Sandbox
from ..state.format.scope import Scope
from . import dependents, forwarding, revive, shield_access

_SIGTERM_STATUS = 143


def prior_state(sandbox: Sandbox, container: Container) -> PriorState:
    """Return the run state, restart policy and forwards to restore after a stop."""
    return PriorState(
        desired_run_state(sandbox, container), container.restart_policy, forwarding.current_binds(sandbox)
    )


def desired_run_state(sandbox: Sandbox, container: Container) -> str:
    """Return the run state that the sandbox is to have again after a stop of ours."""
    if has_completed(sandbox) or (revive.is_needed(sandbox) and is_stopped_on_purpose(sandbox, container)):
        return STOPPED
    return RUNNING if _has_crashed(sandbox, container) else sandbox.owner.run_state(container)


def _has_crashed(sandbox: Sandbox, container: Container) -> bool:
    """Return whether a plain container failed, as opposed to finishing or being stopped."""
    if not sandbox.owner.traits.exit_status_is_meaningful:
        return False
    if container.status != "exited" or container.raw["State"]["ExitCode"] == 0:
        return False
    if has_stop_record(sandbox, container):
        return False
    ending = history.how_it_ended(sandbox.engine, container)
    if ending == history.UNKNOWN:
        return bool(container.raw["State"]["ExitCode"] != _SIGTERM_STATUS)
    return ending != history.BY_STOP


def may_be_job(sandbox: Sandbox, container: Container) -> bool:
    """Return whether a plain container exited with status 0, and nothing says that it is meant to keep running."""
    has_check = sandbox.health.command or sandbox.health.http or container.engine_health
    is_service = has_check or container.restart_policy["Name"] in ("always", "unless-stopped")
    return sandbox.owner.traits.exit_status_is_meaningful and container.has_exited_successfully and not is_service


def start(sandbox: Sandbox, container_id: str) -> None:
    """Start a container for work that is open in the journal, by way of a revive if the sandbox is in Error."""
    if revive.is_needed(sandbox):
        revive.leave_error(sandbox, container_id)
    try:
        sandbox.owner.start(container_id)
    except Failure as failure:
        if failure.code is not Code.REBUILD_REQUIRED or not revive.is_in_error_while_running(sandbox, container_id):
            raise
        revive.leave_error(sandbox, container_id)
        sandbox.owner.start(container_id)


def stop_for_work(sandbox: Sandbox, container_id: str) -> None:
    """Stop a container for work that is open in the journal, and keep it from restarting by itself."""
    container = sandbox.engine.get(container_id)
    stop_guard.take(sandbox, container)
    # With no restart policy, a restart of the daemon cannot bring it up in the middle of the work.
    sandbox.engine.set_restart_policy(container_id, NO_RESTART)
    saving.run_and_save_if_not_ready(sandbox, container_id, lambda: _stop(sandbox, container))


def _stop(sandbox: Sandbox, container: Container) -> None:
    sandbox.owner.stop(container.id)
    if container.run_state != STOPPED and sandbox.engine.get(container.id).was_killed:
        sandbox.warn("it did not end on its stop signal in time, and was killed, so its files are as after a crash")


def wait_for_pending_stop(sandbox: Sandbox, container_id: str, before: PriorState) -> None:
    """Finish a stop that an interrupted run may have requested.

    The engine goes on with a stop whose caller is gone, and would finish it after we had found the container running.
    """
    container = sandbox.engine.get(container_id)
    # Docker's policy is cleared first, and OpenShell shows a stop in its phase.
    may_be_stopping = container.restart_policy == NO_RESTART or not sandbox.engine.can_change_restart_policy
    if before.run_state != STOPPED and may_be_stopping and not sandbox.owner.traits.has_phases:
        sandbox.engine.stop(container_id, sandbox.options.timeout)


def set_run_state(sandbox: Sandbox, container_id: str, run_state: str) -> None:
    """Bring a container to `run_state`."""
    container = sandbox.engine.get(container_id)
    if run_state == STOPPED:
        sandbox.owner.stop(container_id)
    elif (run_state, container.run_state) != (PAUSED, PAUSED):
        start(sandbox, container_id)
        if run_state == PAUSED:
            sandbox.engine.pause(container_id)


def restore_run_state(sandbox: Sandbox, container_id: str, before: PriorState) -> None:
    """Restore the restart policy and, unless it was stopped, the run state, forwards and dependents."""
    sandbox.engine.set_restart_policy(container_id, before.restart_policy)
    # One that someone has started meanwhile is left running.
    if before.run_state != STOPPED:
        set_run_state(sandbox, container_id, before.run_state)
        forwarding.Forwarding(sandbox, container_id).restore_forwards(before.forwards)
        stop_guard.release(sandbox, container_id)
        dependents.restart_dependents(sandbox, container_id)


def must_retry_start(sandbox: Sandbox, container_id: str, obstacle: Failure) -> bool:
    """Return whether the journal must stay open after a failed start, or our stop would look deliberate."""
    if obstacle.code in (Code.ENGINE_UNREACHABLE, Code.GATEWAY_UNREACHABLE):
        return True
    try:
        return sandbox.owner.looks_stopped_on_purpose(sandbox.engine.get(container_id))
    except Failure as failure:
        return failure.code in (Code.ENGINE_UNREACHABLE, Code.GATEWAY_UNREACHABLE)


def is_stopped_on_purpose(sandbox: Sandbox, container: Container) -> bool:
    """Return whether the sandbox was stopped deliberately or has finished, and so needs no repair."""
    if awaits_resume(sandbox, container):
        return False
    if has_stop_record(sandbox, container) or sandbox.owner.looks_stopped_on_purpose(container):
        return True
    if not sandbox.owner.traits.exit_status_is_meaningful:
        has_finished = has_completed(sandbox) or revive.has_finished(sandbox, container)
        return has_finished or _was_stopped_by_nemoclaw(sandbox, container)
    if _has_finished(sandbox, container):
        return True
    # Back-off is set where nobody watches. A person who asks for a repair wants the container running.
    return bool(sandbox.options.backoff and _was_stopped_despite_policy(sandbox, container))


def has_completed(sandbox: Sandbox) -> bool:
    """Return whether its owner says that it ran to its end, and nothing says that it is meant to keep running."""
    nemoclaw, health = sandbox.nemoclaw, sandbox.health
    if not sandbox.owner.has_completed():
        return False
    return not (nemoclaw.deployment or nemoclaw.entry or nemoclaw.profile or health.command or health.http)


def _was_stopped_despite_policy(sandbox: Sandbox, container: Container) -> bool:
    """Return whether somebody has stopped a container that its restart policy would have kept running."""
    has_policy = container.status == "exited" and container.restart_policy != NO_RESTART
    return has_policy and history.how_it_ended(sandbox.engine, container) in (history.BY_STOP, history.BY_KILL)


def _has_finished(sandbox: Sandbox, container: Container) -> bool:
    return may_be_job(sandbox, container) and history.how_it_ended(sandbox.engine, container) == history.BY_ITSELF


def remember_if_finished(sandbox: Sandbox, container: Container) -> None:
    """Journal that a job has run to its end, since the engine soon forgets that nobody stopped it."""
    if not has_stop_record(sandbox, container) and _has_finished(sandbox, container):
        record_stop(sandbox, container, {})


def _was_stopped_by_nemoclaw(sandbox: Sandbox, container: Container) -> bool:
    """Return whether `nemoclaw stop` stopped the sandbox.

    Up to OpenShell 0.0.110 that goes through the engine, and leaves the phase Error as a crash does. Later releases
    note it in the registry. Earlier ones take the primary forward off OpenShell's list, where a crash, a reboot or a
    bare `docker stop` leaves it.
    """
    forwarder = sandbox.owner.forwarder()
    if not (sandbox.nemoclaw.entry and forwarder and container.was_stopped_gracefully):
        return False
    if sandbox.owner.capabilities.failure_can_be_final:
        return False
    if sandbox.nemoclaw.entry.fields.get("stopped") is True:
        return True
    profile = sandbox.nemoclaw.profile
    primary = set(profile.ports[:1] if profile else ()) & set(forwarding.agent_ports(sandbox))
    # Such a NemoClaw lists one for every sandbox. Where none is found, an earlier run must have seen it listed.
    is_always_listed = sandbox.nemoclaw.package is not None and forwarding.required_shape(sandbox, forwarder) == SSH
    once_listed = primary if is_always_listed else primary & set(sandbox.journal.listed_forwards)
    return bool(once_listed and once_listed - forwarder.tracked().keys())


def has_stop_record(sandbox: Sandbox, container: Container) -> bool:
    """Return whether the journal records a deliberate stop of this run of the container."""
    stop = sandbox.journal.stop
    is_current = stop is not None and (stop.container_id, stop.started_at) == (container.id, container.started_at)
    return is_current and container.run_state == STOPPED


def awaits_resume(sandbox: Sandbox, container: Container) -> bool:
    """Return whether the container was stopped only for a shutdown, so that the next repair starts it."""
    stop = sandbox.journal.stop
    return stop is not None and stop.resume and has_stop_record(sandbox, container)


def record_stop(sandbox: Sandbox, container: Container, forwards: dict[str, str], *, resume: bool = False) -> None:
    sandbox.journal.stop = Stop(container.id, container.started_at, forwards, resume)
    sandbox.save_journal()


def stop_and_record(sandbox: Sandbox, container: Container, *, resume: bool = False) -> None:
    """Stop the sandbox, and journal the stop as deliberate."""
    earlier = sandbox.journal.stop if has_stop_record(sandbox, container) else None
    forwards = {**(earlier.forwards if earlier else {}), **forwarding.current_binds(sandbox)}
    stop_guard.take(sandbox, container)
    record_stop(sandbox, container, forwards, resume=resume)
    _stop(sandbox, container)
    # To stop from some phases, OpenShell needs the container started once more.
    record_stop(sandbox, sandbox.engine.get(container.id), forwards, resume=resume)


def would_lose_agent(sandbox: Sandbox, container: Container) -> bool:
    """Return whether an agent runs beside a keepalive, and so would not come back after a stop.

    If in doubt, it is taken to be running.
    """
    if not sandbox.nemoclaw.loses_agent_at_stop(container) or container.run_state == STOPPED:
        return False
    return _may_have_agent(sandbox, container)


def _may_have_agent(sandbox: Sandbox, container: Container) -> bool:
    fault = probes.probe(sandbox, container, Health())
    return fault is None or fault.code is not Code.AGENT_SUPERVISOR_ABSENT


def backup_before_losing_agent(sandbox: Sandbox, container: Container, scope: Scope) -> None:
    """Warn and take a backup if the coming stop would lose the agent."""
    if sandbox.nemoclaw.deployment:
        sandbox.warn(f"NemoClaw v1 takes a stopped sandbox for one that has failed. {DO_NOT_APPLY}")
        saving.save_before_risk(sandbox, container.id, scope, "a live backup, before it is stopped")
    elif would_lose_agent(sandbox, container):
        sandbox.warn("its agent runs beside a keepalive, so after this stop only a recreate can bring the agent back")
        saving.save_before_risk(sandbox, container.id, scope, "a live backup, before its agent is stopped")


def check_survives_restart(sandbox: Sandbox, container: Container) -> None:
    """Refuse a stop and start that the agent would not survive."""
    shield_access.check_stop_can_be_undone(sandbox, container)
    if sandbox.owner.traits.is_shared_with_others:
        dependents.check_dependents_can_follow(sandbox, container)
    if sandbox.nemoclaw.deployment and sandbox.owner.is_up(container) and _may_have_agent(sandbox, container):
        commands = sandbox.nemoclaw.commands(sandbox.engine)
        # A plan writes into the state directory.
        if not sandbox.report.check_mode:
            commands.check_plan()
    if would_lose_agent(sandbox, container):
        message = f"the agent of {sandbox.name} runs beside a keepalive, and would not come back after a stop"
        raise Failure(Code.KEEPALIVE_WOULD_LOSE_AGENT, message)
