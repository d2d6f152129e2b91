"""Preserve what a replacement wrote before a rollback discards it.

If it ran the original's image and command on the whole state, its writes are the workload's own and go forward into the
original. Otherwise the original may be unable to use them, so they are saved and the volumes are put back.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from ..backups import saving, stop_guard
from ..core.errors import Code, Failure
from ..engine.files.filesystem import LAYER
from ..sandbox.journal import RESTORED, Transaction
from ..sandbox.sandbox import Sandbox
from ..state.format.manifest import SAFETY, Part
from ..state.format.reader import Backup
from ..state.restore import excluded
from ..state.restore.restore import Restoration
from ..state.store.store import Store
from ..state.tar.item import DIRECTORY


def save_replacement_writes(sandbox: Sandbox, tx: Transaction, new_id: str) -> None:
    """Back up a replacement that has run, and then carry its writes forward or put the mounts back."""
    store = sandbox.store(tx.store)
    new = sandbox.engine.get(new_id)
    if not new.has_run:
        return
    backup = store.find(tx.backup_id) if tx.backup_id else None
    if tx.rescued_run != new.started_at:
        written = saving.save(
            sandbox, store, new_id, tx.scope, SAFETY, unless_same_as=_last_safety_copy(store, tx) or backup
        )
        is_carried = _goes_forward(tx) and _carry_forward(sandbox, tx, written, backup)
        original_has_it_all = is_carried and backup and written.manifest.outside == backup.manifest.outside
        if written is not backup and not original_has_it_all:
            saving.hold(sandbox, store, written, "it is what the discarded replacement wrote")
        tx.rescued_run = new.started_at
        sandbox.save_journal()
    if not _goes_forward(tx):
        _put_back_mounts(sandbox, tx, backup, lambda: None)


def _goes_forward(tx: Transaction) -> bool:
    """Return whether the replacement's writes are to be copied into the original."""
    # One that someone started before it was filled, or that got only the declared state, lacks some of the original's
    # files. Copying it would take those away.
    has_whole_state = (tx.replacement_started or tx.state == RESTORED) and not tx.only_declared
    return has_whole_state and tx.edits.image_id == tx.old_image_id and not tx.edits.env


def _carry_forward(sandbox: Sandbox, tx: Transaction, written: Backup, backup: Backup | None) -> bool:
    """Copy the replacement's files into the original, and return whether that was done.

    It is not done if the original has run meanwhile and has writes of its own.
    """
    if not (backup and backup.is_readable) or sandbox.engine.get(tx.old_id).started_at != tx.saved_run:
        return False
    if not _state_directories(backup) <= _state_directories(written):
        # The replacement has moved or removed one, and the original would lose all that it holds.
        return False
    try:
        if written is not backup:
            saving.restore_writable_layer(sandbox.files(tx.old_id), written)
        excluded.carry(sandbox.files(str(tx.new_id)), sandbox.files(tx.old_id), tx.scope)
    except Failure as refusal:
        # After any other failure the original may be half written, and the next run must finish it.
        if refusal.code not in (Code.RESTORE_CONFLICT, Code.LIMIT_EXCEEDED):
            raise
        return False
    return True


def _state_directories(backup: Backup) -> set[str]:
    trees = (part for part in backup.manifest.parts if part.root and part.restored and part.storage == LAYER)
    return {part.top for part in trees if (item := backup.index(part).get(part.top)) and item.type == DIRECTORY}


def put_back_volumes(sandbox: Sandbox, tx: Transaction) -> None:
    """Put the original's volumes back after the replacement is gone.

    Someone else may have removed the replacement, or run it once more just before we removed it.
    """
    store = sandbox.store(tx.store)
    old = sandbox.engine.get(tx.old_id)
    has_run_since_rescue = tx.rescued_run and old.started_at != tx.saved_run
    if _goes_forward(tx) or has_run_since_rescue or not old.writable_sources:
        return

    @cache
    def save_first() -> None:
        written = saving.save(sandbox, store, tx.old_id, tx.scope, SAFETY, unless_same_as=_last_safety_copy(store, tx))
        saving.hold(sandbox, store, written, "its volumes are as a replacement that was removed left them")

    _put_back_mounts(sandbox, tx, store.find(tx.backup_id) if tx.backup_id else None, save_first)


def _last_safety_copy(store: Store, tx: Transaction) -> Backup | None:
    """Return this transaction's newest safety copy.

    A run that was killed may have saved the same writes, and not finished marking them as held.
    """
    ours = (each for each in store.own() if each.kind == SAFETY and each.manifest.transaction_id == tx.id)
    return next((each for each in ours if not stop_guard.is_guard(each)), None)


def _put_back_mounts(sandbox: Sandbox, tx: Transaction, backup: Backup | None, save_first: Callable[[], None]) -> None:
    """Restore each mount from the backup. If one cannot be restored, hold the backup and report that."""
    store = sandbox.store(tx.store)
    if backup is None or not backup.is_readable:
        sandbox.warn(f"backup {tx.backup_id} is damaged or gone, so volumes stay as the replacement left them")
        return
    for part in backup.manifest.parts:
        if part.storage != LAYER and (obstacle := _put_back_mount(sandbox, tx, backup, part, save_first)):
            saving.hold(sandbox, store, backup, f"{part.root} {obstacle}")
            _report_not_put_back(sandbox, part.top)


def _report_not_put_back(sandbox: Sandbox, path: str) -> None:
    entry = {"path": path, "reason": "not-put-back"}
    if entry not in sandbox.report.left_out:
        sandbox.report.left_out.append(entry)


def _put_back_mount(
    sandbox: Sandbox, tx: Transaction, backup: Backup, part: Part, save_first: Callable[[], None]
) -> str | None:
    """Restore one mount, or return why that is not possible. That must not keep the original down."""
    try:
        backup.verify_part(part)
    except Failure as damage:
        return f"is not put back, because {damage.message}"
    try:
        return _refill(sandbox, tx, backup, part, save_first)
    except Failure as refusal:
        # After any other failure the volume may be half written, and the next run must finish it.
        if refusal.code not in (Code.RESTORE_CONFLICT, Code.BACKUP_CORRUPT, Code.LIMIT_EXCEEDED):
            raise
        return f"is not put back, because {refusal.message}"


def _refill(
    sandbox: Sandbox, tx: Transaction, backup: Backup, part: Part, save_first: Callable[[], None]
) -> str | None:
    """Write the mount if it differs from the backup, or return why it must be left as it is."""
    files = sandbox.files(tx.old_id)
    files.allow_host_writes(tx.scope.paths)
    restoration = Restoration.of(files, backup, part)
    mount = files.holder(str(part.root))
    if not restoration.differences:
        # A run that was killed may have written them.
        files.sync()
        return None
    if sandbox.engine.get(tx.old_id).started_at != tx.saved_run:
        return "changed, and is not put back because the original has run since and may have written to it"
    if not files.can_write(part.top):
        return "changed, and is not put back because it is the host's own and `paths` does not name it"
    if files.other_users(mount).keys() - {tx.new_id}:
        return "changed, and is not put back because another container uses it"
    save_first()
    restoration.apply()
    return None
