"""Deal with work that an earlier run left unfinished."""

from __future__ import annotations

from ..core.errors import Code, Failure
from ..lifecycle import in_place
from ..owners import duplicates
from ..recreate import nemoclaw_rebuild, rebuild, rollback, transaction
from ..restore import existing_container
from ..sandbox.journal import COMMITTED, PROVEN, RESTORED, Transaction
from ..sandbox.sandbox import Sandbox


def check_not_leased(sandbox: Sandbox) -> None:
    tx = sandbox.journal.transaction
    if tx and tx.is_leased:
        hint = f"Wait for its owner. To end it yourself, run `sandbox_recreate` with `transaction_id: {tx.id}`."
        raise Failure(Code.SANDBOX_BUSY, f"transaction {tx.id} on {sandbox.name} is {tx.state}", hint=hint)


def check_no_open_work(sandbox: Sandbox) -> None:
    """For work that must start nothing, and so cannot settle."""
    check_not_leased(sandbox)
    if sandbox.journal.has_open_work:
        raise Failure(Code.TRANSACTION_ABANDONED, f"an earlier run on {sandbox.name} was cut off")


def resume(sandbox: Sandbox) -> bool:
    """Whether the caller may go on. In check mode it may not, since it cannot see what settling would leave."""
    check_not_leased(sandbox)
    journal = sandbox.journal
    if not journal.has_open_work:
        if sandbox.owner.traits.is_shared_with_others:
            duplicates.check_no_foreign_transaction(sandbox.engine, sandbox.name)
        return True
    if journal.rebuild:
        if sandbox.record_action("settle", "give up or finish a rebuild that was cut off"):
            (nemoclaw_rebuild.resume if journal.rebuild.by_nemoclaw else rebuild.resume)(sandbox, journal.rebuild)
    elif journal.transaction:
        sandbox.owner.check()
        _settle_transaction(sandbox, journal.transaction)
    elif journal.outage and sandbox.record_action("settle", "finish a restart, revive or restore that was cut off"):
        sandbox.owner.check()
        if journal.outage.backup_id:
            existing_container.resume(sandbox, journal.outage)
        else:
            in_place.finish(sandbox, journal.outage, was_interrupted=True)
    if sandbox.report.check_mode:
        sandbox.warn("what follows the settling of an earlier run cannot be checked")
    return not sandbox.report.check_mode


def _settle_transaction(sandbox: Sandbox, tx: Transaction) -> None:
    only_replacement_left = tx.new_id and sandbox.engine.inspect(tx.new_id) and not sandbox.engine.inspect(tx.old_id)
    goes_forward = tx.ending == COMMITTED or only_replacement_left or (tx.replacement_started and not tx.ending)
    if goes_forward and tx.needs_approval and tx.ending is None:
        message = f"transaction {tx.id} on {sandbox.name} was abandoned before its owner approved the replacement"
        hint = f"{Code.APPROVAL_REQUIRED.hint} Pass `transaction_id: {tx.id}` and `container_id: {tx.old_id}`."
        raise Failure(Code.APPROVAL_REQUIRED, message, hint=hint)
    sandbox.record_action("settle", f"transaction {tx.id} was abandoned when {tx.state}")
    if not goes_forward:
        rollback.roll_back(sandbox, tx)
        return
    if tx.state == PROVEN and tx.ending is None:
        # That proof is old.
        tx.state = RESTORED
    try:
        transaction.advance(sandbox, tx, COMMITTED)
    except Failure as failure:
        if not failure.undone:
            raise
        sandbox.warn(f"transaction {tx.id} was rolled back: {failure.message}")
