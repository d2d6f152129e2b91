"""The `sandbox_restore` module."""

from __future__ import annotations

from typing import Any

from ..core.errors import Code, Failure
from ..engine.container import RUNNING
from ..recovery import health, outage, saving, settling, transaction
from ..recovery.discovery import Host
from ..recovery.journal import RESTORED
from ..recovery.sandbox import Sandbox
from ..state.store import LATEST
from .steps import driving, joined


def run(host: Host, params: dict[str, Any]) -> None:
    sandbox = host.sandbox(params["name"])
    host.report.results["backup"] = None
    with sandbox.locked():
        if sandbox.options.transaction_id:
            _fill_replacement(sandbox, params["backup_id"])
        elif settling.settle(sandbox):
            _restore_in_place(sandbox, params["backup_id"], params["force"], params["allow_other_identity"])


def _fill_replacement(sandbox: Sandbox, reference: str) -> None:
    tx = joined(sandbox)
    if sandbox.options.pin != tx.new_id:
        message = (
            f"the replacement in transaction {tx.id} is {tx.new_id or 'not staged yet'}, not {sandbox.options.pin}"
        )
        raise Failure(Code.CONTAINER_IDENTITY_CHANGED, message, hint="Pin the `transaction.new_id` of `state: staged`.")
    if reference not in (LATEST, tx.backup_id):
        raise Failure(Code.INVALID_INPUT, f"transaction {tx.id} can only restore its own backup, {tx.backup_id}")
    with driving(sandbox, tx):
        transaction.advance(sandbox, tx, RESTORED)
    sandbox.report.results["backup"] = transaction.backup_of(sandbox, tx).describe()


def _restore_in_place(sandbox: Sandbox, reference: str, force: bool, allow_other_identity: bool) -> None:
    container, store = sandbox.container(sandbox.options.pin), sandbox.store()
    backup = store.get(reference, or_of_namesake=allow_other_identity)
    if backup.manifest.identity != sandbox.identity and not allow_other_identity:
        message = f"backup {backup.id} is of another sandbox that was also called {sandbox.name}"
        raise Failure(Code.BACKUP_IDENTITY_MISMATCH, message)
    sandbox.report.results["backup"] = backup.describe()
    if store.has_remains() and sandbox.act("remove-backup", "the remains of a backup that was cut off"):
        store.clear_remains()
    if [backup.id, container.id] in sandbox.journal.restores and not force:
        return
    backup.audit()
    sandbox.check_owner()
    runs_again = sandbox.owner.run_state(container) == RUNNING and not sandbox.loses_agent_at_stop(container)
    if not outage.restore(sandbox, container, backup):
        return
    saving.warn_of_losses(sandbox, backup.manifest)
    if runs_again and not sandbox.report.check_mode:
        try:
            health.prove(sandbox, container.id, sandbox.health)
        except Failure as failure:
            hint = f"{failure.hint} To undo the restore, restore the safety copy that the warning names."
            raise Failure(failure.code, f"the backup is restored, but {failure.message}", hint=hint) from failure
