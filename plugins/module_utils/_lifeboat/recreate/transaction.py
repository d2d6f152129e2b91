"""Run a recreate transaction: begin, prepare, save, stage, restore, prove and commit, in this file's order.

Every step is idempotent, so it can be interrupted and run again. `rollback` undoes them.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..backups import saving, space, stop_guard
from ..core.errors import Code, Failure
from ..core.retry import retry
from ..core.text import some_of
from ..engine.container import RUNNING, STOPPED, Container
from ..engine.files.filesystem import TMPFS
from ..engine.replacement import check_defaults_are_known, plan_replacement
from ..health import backup_health, gpu_access, probes
from ..lifecycle import dependents, forwarding, host_gpus, preflight, revive, run_state, shield_access
from ..restore import source_backup
from ..sandbox.journal import COMMITTED, PREPARED, PROVEN, RESTORED, SAVED, STAGED, STATE_ORDER, Transaction
from ..sandbox.sandbox import Sandbox
from ..state.capture.plan import plan_capture
from ..state.format import reuse
from ..state.format.manifest import SAFETY, TRANSACTION, UNHEALTHY
from ..state.format.reader import Backup
from ..state.restore import excluded
from . import early_fill, ending, rollback, support, terminal_error, unseen_acls
from .upgrades import rewind


def begin(
    sandbox: Sandbox,
    old: Container,
    *,
    image: str | None = None,
    needs_approval: bool = False,
    run_state_after: str | None = None,
    forwards: dict[str, str] | None = None,
    carries_all: bool = False,
    rewind_to: Backup | None = None,
) -> Transaction:
    """Raise for every problem that can be foreseen, then journal the transaction. Nothing is stopped yet.

    With `rewind_to`, the replacement gets that backup's state, and not the original's.
    """
    support.check_supported(sandbox, old, sandbox.check_owner())
    shield_access.check_no_timer(sandbox)
    edits = preflight.plan_edits(sandbox, old, image)
    if sandbox.options.only_declared:
        source_backup.require_declared(sandbox)
    files = preflight.check_restartable(sandbox, old)
    preflight.check_replaceable(sandbox, old)
    if edits.image_id == old.image_id:
        probes.check_can_be_proven(sandbox, old)
    if run_state_after == RUNNING or old.run_state != STOPPED:
        host_gpus.check_available(sandbox, old)
    shield_access.drifted_directories(sandbox, old.id)
    is_repair = run_state_after is not None
    scope = preflight.scope_for_replacing(sandbox, is_repair=carries_all)
    plan = plan_capture(files, scope)
    space.check(sandbox, sandbox.store(), plan, for_recreate=True)
    if rewind_to:
        rewind.check_before_stop(sandbox, sandbox.files(old), rewind_to, scope)
    saving.report_expected_gaps(sandbox, plan)
    unseen_acls.check_before_stop(sandbox, plan)
    if support.needs_rebuild_to_undo(sandbox):
        terminal_error.check_rebuild_can_undo(sandbox, old)
    usable_gpus = gpu_access.gpu_evidence(sandbox, old)
    before = run_state.prior_state(sandbox, old)
    if sandbox.owner.traits.exit_status_is_meaningful:
        # This includes a container that had crashed, since a rollback must leave it as it was.
        before.run_state = old.run_state
    before.forwards.update(forwards or {})
    run_state.backup_before_losing_agent(sandbox, old, sandbox.scope)
    must_start_first = not is_repair and not sandbox.owner.can_stop()
    if must_start_first and sandbox.record_action("start", "reach a phase that stops"):
        saving.run_and_save_if_not_ready(sandbox, old.id, lambda: sandbox.owner.start(old.id))
    sandbox.journal.transaction = Transaction(
        id=sandbox.options.transaction_id or secrets.token_hex(6),
        old_id=old.id,
        old_image_id=old.image_id,
        container_name=old.name,
        before=before,
        run_state_after=run_state_after or before.run_state,
        edits=edits,
        scope=scope,
        health=sandbox.health,
        store=str(sandbox.options.store),
        keep_backup=True,
        named=sandbox.options.transaction_id is not None,
        needs_approval=needs_approval,
        gpus=usable_gpus,
        old_health=UNHEALTHY if is_repair else backup_health.assess(sandbox, old),
        only_declared=sandbox.options.only_declared,
        old_image_name=old.config.get("Image"),
        rewinds_to=rewind_to.id if rewind_to else None,
    )
    sandbox.save_journal()
    return sandbox.journal.transaction


def advance(sandbox: Sandbox, tx: Transaction, target: str, *, check_inference: bool = False) -> None:
    """Take the missing steps up to `target`. A failure before the commit is journalled rolls back.

    With `check_inference`, a commit ends with a check of the inference route.
    """
    start = tx.describe()
    try:
        for state in STATE_ORDER[STATE_ORDER.index(tx.state) + 1 : STATE_ORDER.index(target) + 1]:
            action, detail, step = _STEPS[state]
            if sandbox.record_action(action, detail):
                step(sandbox, tx)
            elif state == PROVEN:
                revive.show_in_check_mode(sandbox)
            tx.state = state
            if state != COMMITTED:
                sandbox.save_journal()
    except Exception as error:
        if tx.ending == COMMITTED and sandbox.engine.inspect(str(tx.new_id)):
            raise
        rollback.after_failure(sandbox, tx, Failure.of(error))
    finally:
        _report_diff(sandbox, tx, start)
    if tx.state == COMMITTED:
        _after_commit(sandbox, tx, check_inference)


def _prepare(sandbox: Sandbox, tx: Transaction) -> None:
    """Copy what can be while the original runs, stop it, and reset what has drifted from what Shields want."""
    sandbox.container(tx.old_id)
    early_fill.copy_ahead(sandbox, tx)
    run_state.stop_for_work(sandbox, tx.old_id)
    shield_access.restore_access(sandbox, tx.old_id)


def _save(sandbox: Sandbox, tx: Transaction) -> None:
    """Back up the stopped original."""
    old = retry(lambda: sandbox.container(tx.old_id), saving.WHILE_UNREACHABLE)
    tx.saved_run = old.started_at
    _check_original_has_not_run(sandbox, tx)
    tx.backup_id = saving.save(sandbox, sandbox.store(tx.store), tx.old_id, tx.scope, TRANSACTION).id
    unseen_acls.check_saved(sandbox, backup_of(sandbox, tx))


def _stage(sandbox: Sandbox, tx: Transaction) -> None:
    """Create the replacement, and give it the original's name."""
    engine = sandbox.engine
    _check_original_has_not_run(sandbox, tx)
    backup = backup_of(sandbox, tx)
    # If someone has removed the original, a replacement that exists is the sandbox's only way back.
    old = engine.inspect(tx.old_id) if tx.new_id else engine.get(tx.old_id)
    if old and tx.new_id is None:
        check_defaults_are_known(engine, old, tx.edits.image_id)
    sandbox.owner.prepare_container_swap(old.id if old else str(tx.new_id))
    edits = tx.edits if tx.is_filled_early else replace(tx.edits, empty_volumes=backup.empty_volumes)
    clone = plan_replacement(engine, old or backup.container, edits)
    if tx.new_id is None:
        # It is created under a name that contains the transaction's ID, so that it is known even if this run dies now.
        found = engine.named(tx.staging_name)
        tx.new_id = found.id if found else clone.create(tx.staging_name)
        sandbox.save_journal()
    clone.complete(tx.new_id)
    if old:
        engine.rename(old.id, tx.parked_name)
    engine.rename(tx.new_id, tx.container_name)


def _restore(sandbox: Sandbox, tx: Transaction) -> None:
    """Fill the replacement from the backup, and copy the excluded files from the original."""
    _check_replacement_unstarted(sandbox, tx)
    backup = backup_of(sandbox, tx)
    files = sandbox.files(replacement(sandbox, tx).id)
    _report_left_behind(sandbox, backup)
    # What is written is read back, so a full check of the tars can wait until the commit, when the outage is over.
    if not reuse.seems_intact(backup):
        backup.verify()
    if tx.only_declared:
        store = sandbox.store(tx.store)
        store.clear_staged()
        backup.verify()
        backup = source_backup.carried_over(sandbox, backup, files, store.staged)
    try:
        if tx.rewinds_to:
            rewind.fill(sandbox, files, sandbox.store(tx.store).get(tx.rewinds_to), tx.scope, tx.old_id)
        else:
            saving.restore_writable_layer(files, backup)
    except Failure:
        # If there is damage, that is the likely cause.
        backup.verify()
        raise
    if tx.scope.excludes and (old := sandbox.engine.inspect(tx.old_id)):
        excluded.carry(sandbox.files(old), files, tx.scope)
    elif tx.scope.excludes:
        sandbox.warn("someone removed the original, and with it the files that `excludes` kept out of the backup")
    _check_replacement_unstarted(sandbox, tx)


def _report_left_behind(sandbox: Sandbox, backup: Backup) -> None:
    """Report the paths that the replacement does not get."""
    manifest = backup.manifest
    outside = manifest.outside if manifest.scope.outside_changes == "save" else []
    sandbox.report.left_out += [{"path": path, "reason": "outside-paths"} for path in outside]
    sandbox.report.left_out += [skipped for skipped in manifest.skipped if skipped["reason"] == TMPFS]


def _prove(sandbox: Sandbox, tx: Transaction) -> None:
    """Start the replacement, and check its health, its GPUs and its Shields."""
    if not tx.replacement_started:
        sandbox.owner.wait_for_gateway_poll()
        _check_replacement_unstarted(sandbox, tx)
    _check_original_has_not_run(sandbox, tx)
    new = replacement(sandbox, tx)
    tx.replacement_started = True
    sandbox.save_journal()
    try:
        run_state.start(sandbox, new.id)
        probes.prove(sandbox, new.id, tx.health)
    except Failure as failure:
        if failure.code is not Code.REBUILD_REQUIRED or failure.reason:
            raise
        # The rollback deals with the phase, so report the failed replacement instead.
        message = f"the replacement fell into the phase Error: {sandbox.engine.get(new.id).describe_run()}"
        raise Failure(Code.SANDBOX_NOT_READY, message, hint=Code.AGENT_UNHEALTHY.hint) from failure
    gpu_access.prove(sandbox, new.id, tx.gpus)
    if drifted := shield_access.drifted_directories(sandbox, new.id):
        raise Failure(Code.SHIELDS_ACCESS_FAILED, f"in the replacement, {some_of(drifted)} is not as Shields left it")


def _commit(sandbox: Sandbox, tx: Transaction) -> None:
    """Check the replacement and the backup once more, journal the commit, and remove the original."""
    owner = sandbox.owner
    if tx.ending is None:
        new = replacement(sandbox, tx)
        backup_of(sandbox, tx).verify()
        # A user's tasks may have run since the proof.
        probes.confirm(sandbox, new.id, tx.health)
        _check_original_has_not_run(sandbox, tx)
        owner.prepare_removal(new.id)
        _check_original_has_not_run(sandbox, tx)
        tx.ending = COMMITTED
        sandbox.save_journal()
    new = replacement(sandbox, tx)
    if old := sandbox.engine.inspect(tx.old_id):
        if old.started_at != tx.saved_run:
            _save_late_writes(sandbox, tx)
        owner.prepare_removal(new.id)
        sandbox.engine.remove(tx.old_id)
    if new.name != tx.container_name:
        owner.prepare_removal(new.id)
        sandbox.engine.rename(new.id, tx.container_name)
    sandbox.engine.set_restart_policy(new.id, tx.before.restart_policy)


def _save_late_writes(sandbox: Sandbox, tx: Transaction) -> None:
    """Back up an original that someone started after the commit was journalled."""
    sandbox.engine.stop(tx.old_id)
    store = sandbox.store(tx.store)
    late = saving.save(sandbox, store, tx.old_id, tx.scope, SAFETY)
    saving.hold(sandbox, store, late, "someone ran the original after the commit, and this is what it held")


_STEPS: dict[str, tuple[str, str, Callable[[Sandbox, Transaction], None]]] = {
    PREPARED: ("stop", "clear the original's restart policy and stop it", _prepare),
    SAVED: ("save", "back up the stopped original", _save),
    STAGED: ("stage", "create the replacement, compare its settings, and park the original", _stage),
    RESTORED: ("restore", "fill the replacement and read it back", _restore),
    PROVEN: ("prove", "start the replacement and prove its health", _prove),
    COMMITTED: ("commit", "remove the original", _commit),
}


def _after_commit(sandbox: Sandbox, tx: Transaction, check_inference: bool) -> None:
    """Reach the intended run state, end the transaction, and start the forwards."""
    new_id = tx.new_id or tx.old_id
    if not sandbox.report.check_mode:
        try:
            _reach_final_state(sandbox, tx, new_id)
        except Failure as failure:
            if not run_state.must_retry_start(sandbox, new_id, failure):
                ending.end(sandbox, tx, COMMITTED, hold_because="the replacement failed its last proof")
            raise
        if tx.run_state_after == RUNNING:
            # Only the open transaction knows of these.
            forwarding.restore_other_forwards(sandbox, new_id, tx.before.forwards)
            dependents.restart_dependents(sandbox, new_id)
        stop_guard.release(sandbox, tx.old_id)
        ending.end(sandbox, tx, COMMITTED)
        if tx.rewinds_to:
            # Otherwise `latest` would mean the state that has just been given up.
            with sandbox.warn_on_failure("save the state that it has now"):
                saving.save_quietly_if_changed(sandbox, new_id, sandbox.scope)
    if tx.run_state_after == RUNNING:
        forwarding.finish_startup(
            sandbox, new_id, tx.before.forwards, all_down=sandbox.report.check_mode, check_inference=check_inference
        )


def _reach_final_state(sandbox: Sandbox, tx: Transaction, new_id: str) -> None:
    """Bring the committed replacement into the run state that it is to have."""
    if tx.run_state_after != RUNNING:
        run_state.set_run_state(sandbox, new_id, tx.run_state_after)
    elif sandbox.owner.is_up(sandbox.engine.get(new_id)):
        probes.confirm(sandbox, new_id, tx.health)
    else:
        sandbox.owner.wait_for_gateway_poll()
        run_state.start(sandbox, new_id)
        probes.prove(sandbox, new_id, tx.health)
    stop = sandbox.journal.stop
    if stop and stop.container_id == tx.old_id and tx.run_state_after == STOPPED:
        run_state.record_stop(sandbox, sandbox.engine.get(new_id), stop.forwards)


def backup_of(sandbox: Sandbox, tx: Transaction) -> Backup:
    return sandbox.store(tx.store).get(str(tx.backup_id))


def replacement(sandbox: Sandbox, tx: Transaction) -> Container:
    """Return the replacement. Raise if it was renamed, or another container claims to be the sandbox."""
    for container in sandbox.owner.containers():
        if container.id not in (tx.old_id, tx.new_id):
            message = f"container {container.id} now claims to be {sandbox.name}, in place of {tx.new_id}"
            raise Failure(Code.CONTAINER_IDENTITY_CHANGED, message)
    new = sandbox.engine.get(str(tx.new_id))
    # After the commit there is no way back, so it gets its name again.
    if new.name != tx.container_name and tx.ending != COMMITTED:
        raise Failure(Code.CONTAINER_IDENTITY_CHANGED, f"someone renamed the replacement to {new.name}")
    return new


def _check_original_has_not_run(sandbox: Sandbox, tx: Transaction) -> None:
    old = sandbox.engine.inspect(tx.old_id)
    if old and (old.run_state != STOPPED or old.started_at != tx.saved_run):
        message = f"someone started the original container {old.id}, so the backup may lack its last writes"
        raise Failure(Code.ORIGINAL_RAN_SINCE_SAVE, message)


def _check_replacement_unstarted(sandbox: Sandbox, tx: Transaction) -> None:
    if replacement(sandbox, tx).has_run:
        message = f"someone started the replacement {tx.new_id} before its state was known to be intact"
        raise Failure(Code.REPLACEMENT_STARTED_EARLY, message)


def _report_diff(sandbox: Sandbox, tx: Transaction, start: dict[str, Any]) -> None:
    """Report what this call has changed. Variables are shown by name only."""
    if start["state"] == tx.state:
        return
    before, after = {"transaction": start["state"]}, {"transaction": tx.state}
    staged_or_later = STATE_ORDER[STATE_ORDER.index(STAGED) :]
    if start["state"] not in staged_or_later and tx.state in staged_or_later:
        before["container"], after["container"] = tx.old_id, tx.new_id or "a new one"
        before["image"], after["image"] = tx.old_image_id, tx.edits.image_id
        for name, value in tx.edits.env.items():
            before[f"variable {name}"], after[f"variable {name}"] = "set", "changed" if value else "removed"
    sandbox.report.diff(sandbox.name, before, after)
