"""Recover from an Error that no revive fixes: delete the sandbox, create it again, and put its state back.

This is the one repair that removes a container before its replacement is proven. So it is opt-in, it is rehearsed,
and the backup that it relies on is held. Every step can be interrupted and run again.
"""

from __future__ import annotations

import secrets
from dataclasses import replace
from typing import Any

from ..backups import attachments, holds, saving
from ..core.errors import Code, Failure
from ..engine.container import STOPPED, Container
from ..lifecycle import in_place, preflight
from ..lifecycle.run_state import record_stop
from ..openshell import creation
from ..openshell.definition import Definition
from ..openshell.recipe import Recipe
from ..sandbox import locking
from ..sandbox.journal import InPlaceOperation, PriorState, Rebuild
from ..sandbox.sandbox import Sandbox
from ..state.format.manifest import TRANSACTION
from ..state.format.reader import Backup
from ..state.format.scope import Scope
from ..state.store import lineage
from . import rebuild_preflight, unseen_acls
from .rebuild_preflight import gateway_of, owner_of
from .successor import fill, put_in_service, save_writes


def run(sandbox: Sandbox, old: Container, forwards: dict[str, str], run_state: str) -> None:
    """Back up the sandbox, delete it, create it again, restore it, and bring it into `run_state`."""
    recipe = rebuild_preflight.check_prerequisites(sandbox, old)
    sandbox.report.diff(sandbox.name, {"sandbox": sandbox.identity.sandbox_id}, {"sandbox": "a new one"})
    if not sandbox.record_action("rebuild", "back it up, delete it, create it again, and restore it"):
        return
    job = begin(sandbox, old, recipe, PriorState(run_state, old.restart_policy, all_forwards(sandbox, forwards)))
    try:
        _save_and_delete(sandbox, job)
    except Failure:
        with sandbox.warn_on_failure("give up the rebuild"):
            if old_sandbox_exists(sandbox, job):
                _abandon(sandbox, job)
        raise
    _finish(sandbox, job)


def resume(sandbox: Sandbox, job: Rebuild) -> None:
    """Abandon an interrupted rebuild if the sandbox was not deleted yet, or else finish it."""
    if old_sandbox_exists(sandbox, job):
        _abandon(sandbox, job)
    else:
        _finish(sandbox, job)


def begin(sandbox: Sandbox, old: Container, recipe: Recipe, after: PriorState, **fields: Any) -> Rebuild:
    """Journal a new rebuild, with these further fields, and return it."""
    sandbox.journal.rebuild = Rebuild(
        id=secrets.token_hex(6),
        name=sandbox.name,
        gateway=gateway_of(sandbox).name,
        workspace=sandbox.options.workspace,
        old_sandbox_id=sandbox.identity.sandbox_id,
        old_id=old.id,
        was_running=old.run_state != STOPPED,
        after=after,
        recipe=recipe,
        store=str(sandbox.options.store),
        **fields,
    )
    sandbox.save_journal()
    return sandbox.journal.rebuild


def end(sandbox: Sandbox) -> None:
    """Remove the rebuild from the journal."""
    sandbox.journal.rebuild = None
    sandbox.save_journal()


def old_sandbox_exists(sandbox: Sandbox, job: Rebuild) -> bool:
    """Return whether the rebuild has not begun to delete the old sandbox."""
    record = gateway_of(sandbox).records().get(job.name)
    if not job.backup_id:
        return True
    return record is not None and record.id == job.old_sandbox_id and record.phase != "Deleting"


def _abandon(sandbox: Sandbox, job: Rebuild) -> None:
    """End the rebuild. Start the old container again if it was running and can do so alone."""
    old = sandbox.engine.inspect(job.old_id)
    if old and sandbox.owner.capabilities.start_can_stop:
        record = gateway_of(sandbox).records().get(job.name)
        if job.after.run_state != STOPPED and not (record and record.phase == "Ready"):
            # Or the next repair would take our stop for a deliberate one.
            record_stop(sandbox, old, job.after.forwards, resume=True)
    elif old and job.was_running:
        sandbox.engine.start(old.id)
    end(sandbox)


def _save_and_delete(sandbox: Sandbox, job: Rebuild) -> None:
    store = sandbox.store(job.store)
    sandbox.owner.stop(job.old_id)
    saved_run = sandbox.container(job.old_id).started_at
    backup = saving.save(sandbox, store, job.old_id, scope_to_save(sandbox), TRANSACTION)
    unseen_acls.check_saved(sandbox, backup)
    saving.hold(sandbox, store, backup, holds.DELETED_FOR_REBUILD)
    job.backup_id = backup.id
    sandbox.save_journal()
    # OpenShell deletes by name, so the record and the container must still be the ones that were saved.
    sandbox.owner.phase()
    old = sandbox.container(job.old_id)
    if (old.run_state, old.started_at) != (STOPPED, saved_run):
        message = f"someone started container {old.id}, so the backup may lack its last writes"
        raise Failure(Code.ORIGINAL_RAN_SINCE_SAVE, message)
    creation.delete(gateway_of(sandbox), job.name)


def _finish(sandbox: Sandbox, job: Rebuild) -> None:
    """Create the new sandbox, or reuse that of an earlier run, restore the backup into it, and start it."""
    backup = sandbox.store(job.store).get(str(job.backup_id))
    try:
        backup.verify()
        successor = _reuse_successor(sandbox, job, backup) or _create(sandbox, job, backup)
        if job.restored_id is None:
            job.restored_id, job.container_name = fill(successor, job, backup)
            sandbox.save_journal()
        new = put_in_service(successor, job)
    except Exception as error:
        failure = Failure.of(error)
        so_far = "is being created from its backup" if job.restore_key else "was deleted for a rebuild"
        message = f"{job.name} {so_far}, and then: {failure.message}"
        next_step = Code.REBUILD_FAILED.hint if sandbox.journal.rebuild else failure.hint
        hint = f"Its state is safe in {backup.directory}. {next_step}"
        next_run = Code.REBUILD_FAILED.next_run if sandbox.journal.rebuild else failure.next_run
        raise Failure(Code.REBUILD_FAILED, message, hint=hint, next_run=next_run, cause=failure) from error
    # From here on it is an ordinary restart whose start is pending, in the journal of the new sandbox.
    pending_start = InPlaceOperation(new.id, job.after, job.store, written=True)
    sandbox.journal.restores += [[job.restore_key, new.id]] if job.restore_key else []
    transfer_to_successor(sandbox, successor, pending_start)
    in_place.finish(sandbox, pending_start)
    if not job.restore_key:
        holds.release_earlier_rebuilds(sandbox, sandbox.store(job.store), backup)


def transfer_to_successor(sandbox: Sandbox, successor: Sandbox, pending_start: InPlaceOperation | None = None) -> None:
    """End the rebuild, and give the new sandbox the journal, the audit trail and the backups of the old one."""
    lineage.record(successor.identity, sandbox.identity)
    successor.journal = replace(sandbox.journal, rebuild=None, stop=None, outage=pending_start)
    successor.save_journal()
    if sandbox.activity_log:
        sandbox.activity_log.copy_to(successor.directory)
    end(sandbox)
    locking.switch_to_successor(sandbox, successor)


def scope_to_save(sandbox: Sandbox) -> Scope:
    """Return what a rebuild saves. That includes the excluded files, which the deletion would destroy."""
    return replace(preflight.scope_for_replacing(sandbox), excludes=())


def all_forwards(sandbox: Sandbox, working: dict[str, str]) -> dict[str, str]:
    """Return the working forwards, and the user's forwards that ended with the Error.

    The deletion would remove the last trace of those.
    """
    forwarder = sandbox.owner.forwarder()
    listed = {str(each.port): each.bind for each in (forwarder.tracked().values() if forwarder else ())}
    known = {**sandbox.journal.binds, **listed, **working}
    return {port: bind for port, bind in known.items() if int(port) not in sandbox.journal.stopped_forwards}


def _reuse_successor(sandbox: Sandbox, job: Rebuild, backup: Backup) -> Sandbox | None:
    """Stop and return the sandbox that an earlier run created, if it is still usable. Otherwise delete it."""
    gateway = gateway_of(sandbox)
    record = gateway.records().get(job.name)
    if record is None:
        return None
    if record.id != job.old_sandbox_id:
        successor = _adopt(sandbox, job)
        containers = successor.owner.containers()
        if containers:
            successor.owner.halt(containers[0].id)
            successor.owner.prepare_container_swap(containers[-1].id)
        for container in containers:
            save_writes(successor, container, job, backup)
        is_usable = bool(containers) and successor.owner.start_blocker() is None
        if is_usable and any(container.id == job.restored_id for container in containers):
            return successor
        # A clone that was not filled is made again. OpenShell's delete would remove only one container.
        for clone in containers[:-1]:
            sandbox.engine.remove(clone.id)
        if is_usable and job.restored_id is None:
            return successor
    creation.delete(gateway, job.name)
    return None


def create_volumes(sandbox: Sandbox, job: Rebuild, saved: Definition) -> None:
    for name in job.new_volumes:
        sandbox.engine.create_volume(name, saved.volumes.get(name, {}))


def _create(sandbox: Sandbox, job: Rebuild, backup: Backup) -> Sandbox:
    """Create the new sandbox so that it does nothing yet, and stop it."""
    job.new_sandbox_id = job.restored_id = None
    sandbox.save_journal()
    gateway, saved = gateway_of(sandbox), attachments.definition_in(backup)
    if saved:
        create_volumes(sandbox, job, saved)
    order = creation.order_for(gateway, backup.container, saved.launch if saved else None, job.id)
    creation.create(gateway, job.name, job.recipe, order, sandbox.directory, sandbox.options.timeout)
    successor = _adopt(sandbox, job)
    successor.owner.stop(successor.container().id)
    return successor


def _adopt(sandbox: Sandbox, job: Rebuild) -> Sandbox:
    """Lock and return the new sandbox, provided that this rebuild created it.

    A sandbox of that name that someone else created is never touched, and ends the rebuild.
    """
    owner = owner_of(sandbox, job.name)
    is_known = owner.sandbox_id == job.new_sandbox_id
    if not (is_known or creation.was_made_for(owner.gateway(), job.name, owner.containers(), job.id)):
        end(sandbox)
        hint = (
            f"To put it in, run `sandbox_restore` with `backup_id: {job.backup_id}` and `allow_other_identity: true`."
        )
        raise Failure(Code.SANDBOX_AMBIGUOUS, f"someone else created a sandbox called {job.name}", hint=hint)
    job.new_sandbox_id = owner.sandbox_id
    sandbox.save_journal()
    return locking.lock_successor(sandbox, replace(sandbox.identity, sandbox_id=owner.sandbox_id), owner)
