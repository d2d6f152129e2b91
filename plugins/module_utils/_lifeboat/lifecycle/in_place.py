"""Stop and start one container under the journal: for a restart, a revive, a cold backup or a restore."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from ..backups import head_start, saving, space
from ..core.errors import Code, Failure
from ..engine.container import RUNNING, Container
from ..sandbox import locking
from ..sandbox.journal import InPlaceOperation, PriorState
from ..sandbox.sandbox import Sandbox
from ..state.capture.plan import plan_capture
from ..state.format.scope import Scope
from . import host_gpus, preflight, revive, run_state, shield_access

Work = Callable[[], None]
Undo = Callable[[Failure], None]


def start(sandbox: Sandbox, container: Container) -> None:
    """Start the container, and save its state if it does not become Ready."""
    owner = sandbox.owner
    work = partial(owner.start, container.id)
    if owner.capabilities.start_can_stop and not owner.looks_stopped_on_purpose(container):
        before = PriorState(RUNNING, container.restart_policy, {})
        work = partial(begin, sandbox, InPlaceOperation(container.id, before, str(sandbox.options.store), written=True))
    saving.run_and_save_if_not_ready(sandbox, container.id, work)


def restart(sandbox: Sandbox, container: Container) -> None:
    """Stop the container and start it again."""
    preflight.check_restartable(sandbox, container)
    run_state.check_survives_restart(sandbox, container)
    host_gpus.check_before_stop(sandbox, container)
    sandbox.report.diff(sandbox.name, {"state": container.run_state}, {"state": "restarted"})
    if sandbox.record_action("restart", f"container {container.id}"):
        before = run_state.prior_state(sandbox, container)
        before.run_state = RUNNING
        begin(sandbox, InPlaceOperation(container.id, before, str(sandbox.options.store)))


def restart_from_error(sandbox: Sandbox, container: Container, forwards: dict[str, str]) -> None:
    """Revive a sandbox and start it. The start, which finds the phase Error, makes the backup and the edit."""
    files = preflight.check_restartable(sandbox, container)
    shield_access.check_start_keeps_seal(sandbox, container)
    host_gpus.check_available(sandbox, container)
    space.check(sandbox, sandbox.store(), plan_capture(files, sandbox.scope), for_recreate=False)
    sandbox.report.diff(sandbox.name, {"phase": "Error"}, {"phase": "Ready"})
    if revive.record(sandbox, f"stop container {container.id}, back it up, change its phase to Stopped, and start it"):
        before = PriorState(RUNNING, container.restart_policy, forwards)
        begin(sandbox, InPlaceOperation(container.id, before, str(sandbox.options.store)), to_save=sandbox.scope)


def while_stopped(sandbox: Sandbox, container: Container, scope: Scope, work: Work) -> None:
    """Stop the container for `work`, which saves `scope`. After an interruption, the next run only starts it."""
    preflight.check_restartable(sandbox, container)
    shield_access.check_no_timer(sandbox)
    run_state.check_survives_restart(sandbox, container)
    host_gpus.check_before_stop(sandbox, container)
    if sandbox.record_action("restart", f"container {container.id}, to save it while it is stopped"):
        before = run_state.prior_state(sandbox, container)
        begin(sandbox, InPlaceOperation(container.id, before, str(sandbox.options.store)), work, to_save=scope)
    revive.show_in_check_mode(sandbox)


def is_only_a_stop(sandbox: Sandbox) -> bool:
    """Return whether the journal has an open stop and start that writes nothing into the container."""
    return sandbox.journal.outage is not None and sandbox.journal.outage.backup_id is None


def begin(
    sandbox: Sandbox,
    operation: InPlaceOperation,
    work: Work | None = None,
    undo: Undo | None = None,
    *,
    to_save: Scope | None = None,
) -> None:
    """Journal an operation, and run it. `to_save` is what will be saved while the container is stopped."""
    if to_save:
        head_start.take(sandbox, sandbox.store(operation.store), operation.container_id, to_save)
    sandbox.journal.outage = operation
    sandbox.save_journal()
    finish(sandbox, operation, work, undo)


def finish(
    sandbox: Sandbox,
    operation: InPlaceOperation,
    work: Work | None = None,
    undo: Undo | None = None,
    *,
    was_interrupted: bool = False,
) -> None:
    """Stop the container, do `work`, call `undo` if that fails, and return the container to its earlier run state.

    If an interrupted operation had not begun to write, only the last of these is done.
    """
    if sandbox.engine.inspect(operation.container_id) is None:
        message = f"container {operation.container_id} was removed in the middle of a restart or restore"
        _end(sandbox)
        if not was_interrupted:
            raise Failure(Code.CONTAINER_IDENTITY_CHANGED, message)
        sandbox.warn(message)
        return
    failure = None
    if not operation.written and (operation.safety_id or not was_interrupted):
        failure = _stop_and_work(sandbox, operation, work, undo)
    stop_may_be_pending = failure.code is Code.ENGINE_UNREACHABLE if failure else was_interrupted
    if stop_may_be_pending and not operation.safety_id:
        run_state.wait_for_pending_stop(sandbox, operation.container_id, operation.before)
    try:
        _start_again(sandbox, operation)
    except Failure as obstacle:
        if failure is None:
            raise
        sandbox.warn(f"could not start it again: {obstacle.message}")
    if failure:
        raise failure


def _stop_and_work(
    sandbox: Sandbox, operation: InPlaceOperation, work: Work | None, undo: Undo | None
) -> Failure | None:
    failure = None
    try:
        run_state.stop_for_work(sandbox, operation.container_id)
        if work:
            work()
    except Exception as error:
        failure = Failure.of(error)
        if undo:
            undo(failure)
    operation.written = True
    # If nothing was overwritten, the next run only starts it anyway, so a full disk need not keep it down.
    with nullcontext() if operation.safety_id else sandbox.warn_on_failure("journal the stop"):
        sandbox.save_journal()
    return failure


def _start_again(sandbox: Sandbox, operation: InPlaceOperation) -> None:
    # Only the journal knows the policy, and so it stays open if this fails.
    sandbox.engine.set_restart_policy(operation.container_id, operation.before.restart_policy)
    try:
        run_state.restore_run_state(sandbox, operation.container_id, operation.before)
    except Failure as obstacle:
        if not run_state.must_retry_start(sandbox, operation.container_id, obstacle):
            # It will not start. That is for a repair to fix, and no reason to keep the journal open.
            _end(sandbox)
        elif obstacle.code is Code.SANDBOX_NOT_READY and sandbox.owner.capabilities.start_can_stop:
            # Its gateway may refuse for good, and an open journal would block every backup.
            container = sandbox.engine.get(operation.container_id)
            run_state.record_stop(sandbox, container, operation.before.forwards, resume=True)
            _end(sandbox)
        raise
    _end(sandbox)


def _end(sandbox: Sandbox) -> None:
    ended = sandbox.journal.outage
    sandbox.journal.outage = None
    sandbox.save_journal()
    if ended:
        locking.clear_staged(sandbox, sandbox.store(ended.store))
