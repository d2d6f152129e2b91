"""Roll back a recreate transaction: put the original back as it was, and lose nothing that the replacement wrote."""

from __future__ import annotations

import shlex
from typing import NoReturn

from ..backups import stop_guard
from ..core.errors import RECOVER, Code, Failure
from ..core.retry import wait_until
from ..core.text import some_of
from ..engine.connection import NAME_IN_USE
from ..engine.container import PAUSED, STOPPED, Container
from ..health import crash_log
from ..lifecycle import revive, run_state
from ..sandbox.journal import BEGUN, RESTORED, ROLLED_BACK, SAVED, STAGED, Transaction
from ..sandbox.sandbox import Sandbox
from ..state.files.writing import discard_image_reader
from . import ending, replacement_log, replacement_writes


def after_failure(sandbox: Sandbox, tx: Transaction, cause: Failure) -> NoReturn:
    """Roll back, and raise `cause` marked as undone."""
    roll_back(sandbox, tx, cause)
    if not_put_back := [each["path"] for each in sandbox.report.left_out]:
        cause.message += (
            f"; {some_of(not_put_back)} is not put back, and its earlier files are in backup {tx.backup_id}"
        )
    cause.undone = True
    raise cause


def roll_back(sandbox: Sandbox, tx: Transaction, cause: Failure | None = None) -> None:
    """Undo the transaction. If that fails, raise with the commands that finish it by hand."""
    sandbox.report.diff(sandbox.name, {"transaction": tx.state}, {"transaction": ROLLED_BACK})
    # What the replacement lacked is of no interest any more.
    sandbox.report.left_out.clear()
    if not sandbox.record_action("roll-back", f"put the original container {tx.old_id} back as it was"):
        tx.state = ROLLED_BACK
        return
    try:
        _undo(sandbox, tx, cause)
    except Exception as error:
        raise _rollback_failure(sandbox, tx, Failure.of(error), cause) from error


def _undo(sandbox: Sandbox, tx: Transaction, cause: Failure | None) -> None:
    """Discard the replacement, and give the original its name and its run state again."""
    engine = sandbox.engine
    was_interrupted = cause is None or cause.code is Code.ENGINE_UNREACHABLE
    if was_interrupted and (tx.state, tx.new_id, tx.ending) == (BEGUN if tx.is_filled_early else SAVED, None, None):
        _wait_for_pending_creation(sandbox, tx)
    new = engine.inspect(tx.new_id) if tx.new_id else engine.named(tx.staging_name)
    if engine.inspect(tx.old_id) is None:
        _fail_without_original(sandbox, tx, new)
    _journal_rollback(sandbox, tx, new)
    if tx.backup_id:
        stop_guard.release(sandbox, tx.old_id)
    if was_interrupted and tx.state == BEGUN:
        run_state.wait_for_pending_stop(sandbox, tx.old_id, tx.before)
    _set_other_containers_aside(sandbox, tx)
    if new:
        _discard(sandbox, tx, new, cause)
    if tx.replacement_started or (tx.rewinds_to and tx.state in (STAGED, RESTORED)):
        replacement_writes.put_back_volumes(sandbox, tx)
    if new or engine.get(tx.old_id).name != tx.container_name:
        sandbox.owner.prepare_container_swap(tx.old_id)
        engine.rename(tx.old_id, tx.container_name)
        sandbox.owner.wait_for_gateway_poll()
    try:
        if tx.before.run_state == STOPPED and tx.replacement_started and revive.is_needed(sandbox):
            revive.leave_error(sandbox, tx.old_id)
        run_state.restore_run_state(sandbox, tx.old_id, tx.before)
    except Failure as obstacle:
        # The original is back, with its state. The next repair deals with the phase.
        if obstacle.code not in (Code.REBUILD_REQUIRED, Code.REVIVE_REFUSED):
            raise
        sandbox.warn(f"the original is back, but is not running: {obstacle.message}")
    with sandbox.warn_on_failure("journal the rollback"):
        ending.end(sandbox, tx, ROLLED_BACK)


def _journal_rollback(sandbox: Sandbox, tx: Transaction, new: Container | None) -> None:
    tx.ending = ROLLED_BACK
    if new:
        tx.new_id = new.id
    if new and new.has_run:
        sandbox.save_journal()
    else:
        # A full disk must not keep the original down. Until the replacement has run, any journal leads the same way.
        with sandbox.warn_on_failure("journal the rollback"):
            sandbox.save_journal()


def _discard(sandbox: Sandbox, tx: Transaction, new: Container, cause: Failure | None) -> None:
    """Stop the replacement, keep its log and its writes, and remove it."""
    if new.status != "removing":
        sandbox.owner.halt(new.id)
        log = replacement_log.keep(sandbox, new) if new.has_run else None
        if log and cause:
            replacement_log.point_to(log, cause)
            cause.log = crash_log.end_of(sandbox.engine, new)
        replacement_writes.save_replacement_writes(sandbox, tx, new.id)
    sandbox.owner.prepare_container_swap(tx.old_id)
    # Those steps take a while, in which someone may have started it again.
    now = sandbox.engine.inspect(new.id)
    if now and now.status != "removing" and now.has_run and now.started_at != tx.rescued_run:
        sandbox.engine.stop(new.id)
        replacement_writes.save_replacement_writes(sandbox, tx, new.id)
    discard_image_reader(sandbox.engine, new.id)
    sandbox.engine.remove(new.id)


def _wait_for_pending_creation(sandbox: Sandbox, tx: Transaction) -> None:
    """Wait for a creation of the replacement that an interrupted run may have requested.

    The engine continues a creation whose caller is gone. Until that is done, the only sign of it is that its name is
    taken, so this tries to create a container of that name.
    """
    engine = sandbox.engine
    if engine.named(tx.staging_name):
        return
    try:
        probe_id = engine.create(
            tx.staging_name, {"Image": tx.old_image_id, "Entrypoint": ["/"], "NetworkDisabled": True}
        )
    except Failure as refusal:
        if refusal.reason == NAME_IN_USE:
            wait_until(lambda: engine.named(tx.staging_name) is not None, sandbox.options.timeout)
    else:
        engine.remove(probe_id, anonymous_volumes=True)


def _fail_without_original(sandbox: Sandbox, tx: Transaction, new: Container | None) -> NoReturn:
    """Raise because the original is gone. If the replacement exists, leave the transaction open for a commit."""
    message = f"someone removed the original container {tx.old_id}"
    if new is None:
        ending.end(sandbox, tx, ROLLED_BACK, hold_because="its container is gone")
        raise Failure(Code.CONTAINER_IDENTITY_CHANGED, message)
    tx.ending = None
    tx.new_id = new.id
    sandbox.save_journal()
    raise Failure(Code.CONTAINER_IDENTITY_CHANGED, f"{message}, so the replacement {new.id} stays")


def _set_other_containers_aside(sandbox: Sandbox, tx: Transaction) -> None:
    """Rename any unrelated container that someone put in the sandbox's place. It is never stopped or removed."""
    for other in sandbox.owner.containers():
        if other.id in (tx.old_id, tx.new_id):
            continue
        if other.run_state != STOPPED and other.writable_sources & sandbox.engine.get(tx.old_id).writable_sources:
            message = f"container {other.id}, which is not ours, runs in its place and writes to its mounts"
            raise Failure(Code.SANDBOX_AMBIGUOUS, message)
        aside = f"{tx.container_name}-lifeboat-{tx.id}-stranger"
        sandbox.owner.set_aside(other.id, aside)
        sandbox.warn(f"container {other.id} had taken the sandbox's name, and is now called {aside}")


def _rollback_failure(sandbox: Sandbox, tx: Transaction, obstacle: Failure, cause: Failure | None) -> Failure:
    """Return the failure of a rollback. Everything is kept, the journal too, so that the next run tries again."""
    first = f"{cause.message}; then " if cause else ""
    kept = f"backup {sandbox.store(tx.store).directory / tx.backup_id}" if tx.backup_id else "the original's files"
    message = f"{first}undoing transaction {tx.id} failed: {obstacle.message}"
    if tx.ending is None and obstacle.code is Code.CONTAINER_IDENTITY_CHANGED:
        hint = f"The state is in {kept}. If the replacement is still there, run the recover playbook to finish with it."
        return Failure(Code.ROLLBACK_FAILED, message, hint=hint, next_run=RECOVER, cause=cause)
    commands = [shlex.join(command) for command in _manual_commands(sandbox, tx)]
    hint = f"Nothing else was removed, and {kept} is kept. {Code.ROLLBACK_FAILED.hint}"
    return Failure(Code.ROLLBACK_FAILED, message, hint=hint, next_run=RECOVER, commands=commands, cause=cause)


def _manual_commands(sandbox: Sandbox, tx: Transaction) -> list[list[str]]:
    """Return the commands with which a person can finish the rollback."""
    docker = sandbox.engine.client_command
    # If the engine cannot be asked, assume the most that may be left to do.
    new_id = tx.new_id
    parked = tx.new_id is not None
    other_ids = []
    with sandbox.warn_on_failure("look at the containers"):
        new_id = tx.new_id if tx.new_id and sandbox.engine.inspect(tx.new_id) else None
        parked = sandbox.engine.get(tx.old_id).name != tx.container_name
        other_ids = [other.id for other in sandbox.owner.containers() if other.id not in (tx.old_id, tx.new_id)]
    policy = tx.before.restart_policy
    restart = policy["Name"] + (f":{policy['MaximumRetryCount']}" if policy["MaximumRetryCount"] else "")
    commands = sandbox.owner.manual_discard([*other_ids, *filter(None, [new_id])], tx.old_id)
    if parked:
        commands.append(docker("rename", tx.old_id, tx.container_name))
    if sandbox.engine.can_change_restart_policy:
        commands.append(docker("update", f"--restart={restart}", tx.old_id))
    if tx.before.run_state != STOPPED:
        commands += sandbox.owner.manual_start(tx.old_id)
    if tx.before.run_state == PAUSED:
        commands.append(docker("pause", tx.old_id))
    return commands
