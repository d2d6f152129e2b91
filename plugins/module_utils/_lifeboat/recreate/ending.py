"""End a transaction, whether it was committed or rolled back."""

from __future__ import annotations

import os

from ..backups import failed_states, pruning, retention_rules, saving
from ..core.text import some_of
from ..restore import source_backup
from ..sandbox import secret_health_path
from ..sandbox.journal import COMMITTED, LastRun, Transaction
from ..sandbox.sandbox import Sandbox
from ..state.format.manifest import UNHEALTHY, Manifest
from .upgrades import rewind


def end(sandbox: Sandbox, tx: Transaction, state: str, *, hold_because: str | None = None) -> None:
    """Hold the backup if it must be kept, journal the ending, and only then apply retention."""
    store = sandbox.store(tx.store)
    backup = store.find(tx.backup_id) if tx.backup_id else None
    if backup and backup.is_readable and state == COMMITTED and not hold_because:
        manifest = backup.manifest
        if manifest.outside and manifest.scope.outside_changes == "save":
            hold_because = f"it is the only copy of changes outside the state paths ({some_of(manifest.outside)})"
        if tx.only_declared:
            hold_because = source_backup.ONLY_COPY_OF_UNDECLARED
    if tx.rewinds_to and state == COMMITTED:
        hold_because = rewind.HELD_BECAUSE
    if backup and hold_because:
        saving.hold(sandbox, store, backup, hold_because)
    if backup and backup.is_readable:
        _note_outcome(sandbox, tx, state, backup.manifest)
    tx.state = state
    sandbox.journal.endings.append(tx.describe())
    sandbox.journal.transaction = None
    sandbox.save_journal()
    with sandbox.warn_on_failure("tidy the store"):
        secret_health_path.forget(tx, sandbox.identity)
        store.remove_leftovers()
        store.clear_staged()
        if backup and not tx.keep_backup and not backup.held_because:
            sandbox.record_action("remove-backup", backup.id)
            # The engine does not sync what is written into a container, which is about to be the only copy.
            os.sync()
            store.remove(backup)
        pruning.prune(sandbox, store, retention_rules.remembered_rules(sandbox, store).store, only_of_repairs=True)


def _note_outcome(sandbox: Sandbox, tx: Transaction, state: str, saved: Manifest) -> None:
    """Record what runs after a commit, or that an unhealthy state has failed in a new container too."""
    if state == COMMITTED and tx.new_id:
        sandbox.journal.last_run = LastRun(tx.new_id, tx.edits.image_id, tx.edits.image_name, saved.id, tx.rewinds_to)
        sandbox.journal.failed_states = [each for each in sandbox.journal.failed_states if each != saved.digest]
    elif tx.replacement_started and saved.health == UNHEALTHY:
        failed_states.mark_failed(sandbox, [saved.digest])
