"""The `sandbox_backup` and `sandbox_backup_info` modules."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..core.errors import Code, Failure
from ..core.retry import retry
from ..recovery import saving, settling, space, transaction
from ..recovery.discovery import Host
from ..recovery.journal import SAVED
from ..recovery.options import at_least, check_name
from ..recovery.sandbox import Sandbox
from ..state.backup import Backup, summary
from ..state.capture import Capture
from ..state.layout import Layout
from ..state.manifest import REGULAR, TRANSACTION
from ..state.store import LATEST, Shelf, check_label
from .steps import driving, joined


def run(host: Host, params: dict[str, Any]) -> None:
    keep, label = at_least(1, params, "keep"), params["label"]
    if label is not None:
        check_label(label)
    if params["state"] == "present" and params["backup_id"]:
        raise Failure(Code.INVALID_INPUT, "backup_id only goes with `state: absent`; to name a backup, use `label`")
    sandbox = retry(lambda: host.sandbox(params["name"]), saving.WHILE_UNREACHABLE)
    host.report.results["backup"] = None
    # A backup changes nothing that NemoClaw guards, and must work while NemoClaw's gates are shut.
    with sandbox.locked(claim=bool(sandbox.options.transaction_id)):
        store = sandbox.store()
        before = [backup.id for backup in store.all()]
        if params["state"] == "absent":
            _remove(sandbox, params["backup_id"] or label)
        elif sandbox.options.transaction_id:
            _save_for_transaction(sandbox)
        else:
            settling.check_settled(sandbox)
            _save(sandbox, label, keep)
        if actions := host.report.actions:
            removed = {action["detail"] for action in actions if action["action"] == "remove-backup"}
            added = [host.report.results["backup"]["id"] or "a new one"] if actions[0]["action"] == "save" else []
            after = [*added, *(backup_id for backup_id in before if backup_id not in removed)]
            host.report.diff(sandbox.name, {"backups": before}, {"backups": after})


def _save(sandbox: Sandbox, label: str | None, keep: int) -> None:
    store, results = sandbox.store(), sandbox.report.results
    pinned = (container for container in sandbox.owner.containers() if container.id == sandbox.options.pin)
    container = next(pinned, None) or sandbox.container(sandbox.options.pin)
    backup = store.find(label) if label else None
    why = f"container {container.id}"
    if backup is None and sandbox.report.check_mode:
        layout = Layout(sandbox.files(container.id), sandbox.scope)
        manifest = store.describe(capture := Capture(layout), REGULAR, label, None)
        manifest.to_json()
        backup = saving.newest(store)
        if label or backup is None or not saving.holds_state(backup, manifest):
            space.check_backup(sandbox, store, capture)
            sandbox.act("save", why)
            saving.warn_of_gaps(sandbox, manifest.skipped)
            saving.warn_of_losses(sandbox, manifest)
            results["backup"] = {"id": None, "kind": REGULAR, "path": None, "held": None, **summary(manifest)}
            backup, keep = None, keep if label else keep - 1
    elif backup is None:
        store.check_writable()
        with _pruning_if_full(sandbox, keep):
            backup = saving.save_if_changed(sandbox, container.id, sandbox.scope, why, label)
    if backup:
        results["backup"] = backup.describe()
        saving.warn_of_gaps(sandbox, backup.manifest.skipped)
        if sandbox.report.actions:
            saving.warn_of_losses(sandbox, backup.manifest)
    saving.prune(sandbox, store, keep, (REGULAR, TRANSACTION))


@contextmanager
def _pruning_if_full(sandbox: Sandbox, keep: int) -> Iterator[None]:
    """Otherwise a lower `keep` could never make room, because retention comes after the backup."""
    try:
        yield
    except Failure as failure:
        if failure.code is Code.NO_SPACE:
            with sandbox.attempting("apply `keep`"):
                saving.prune_to_a_sound_one(sandbox, sandbox.store(), keep, (REGULAR, TRANSACTION))
        raise


def _save_for_transaction(sandbox: Sandbox) -> None:
    tx = joined(sandbox)
    if sandbox.options.pin not in (None, tx.old_id):
        message = f"transaction {tx.id} saves container {tx.old_id}, not {sandbox.options.pin}"
        raise Failure(Code.CONTAINER_IDENTITY_CHANGED, message)
    with driving(sandbox, tx):
        transaction.advance(sandbox, tx, SAVED)
    planned = {"id": None, "kind": TRANSACTION, "path": None}
    sandbox.report.results["backup"] = transaction.backup_of(sandbox, tx).describe() if tx.backup_id else planned


def _remove(sandbox: Sandbox, reference: str) -> None:
    if reference == LATEST:
        raise Failure(Code.INVALID_INPUT, "removing 'latest' would take another backup at every run; give its ID")
    store = sandbox.store()
    if backup := store.find(reference):
        if backup.id in sandbox.journal.backups_in_use:
            raise Failure(Code.BACKUP_IN_USE, f"backup {backup.id} belongs to work that is not finished")
        sandbox.report.results["backup"] = backup.describe()
        if sandbox.act("remove-backup", backup.id):
            store.remove(backup)


def list_backups(host: Host, params: dict[str, Any]) -> None:
    shelf = Shelf(host.options.store, check_name(params["name"]))
    host.report.results["backups"] = [_listed(backup, params["verify"]) for backup in shelf.all()]


def _listed(backup: Backup, verify: bool) -> dict[str, Any]:
    try:
        if backup.manifest and verify:
            backup.verify()
            # A copy, so that the indexes of all the backups are not in memory at once.
            Backup(backup.folder).audit()
    except Failure as failure:
        return {**backup.describe(), "verified": False, "error": failure.describe()}
    return {**backup.describe(), "verified": True if verify else None, "error": None}
