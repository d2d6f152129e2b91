"""Finish or undo the work that an interrupted run left in the journal."""

from __future__ import annotations

from ..core.errors import Code, Failure
from ..lifecycle import in_place
from ..owners import duplicates
from ..recreate import nemoclaw_rebuild, rebuild, rollback, transaction
from ..restore import existing_container
from ..sandbox.journal import COMMITTED, PROVEN, RESTORED, Transaction
from ..sandbox.sandbox import Sandbox


def check_not_leased(sandbox: Sandbox) -> None:
    """Raise if another caller holds the lease of an open transaction."""
    tx = sandbox.journal.transaction
    if tx and tx.is_leased:
        hint = f"Wait for its owner. To end it yourself, run `sandbox_recreate` with `transaction_id: {tx.id}`."
        raise Failure(Code.SANDBOX_BUSY, f"transaction {tx.id} on {sandbox.name} is {tx.state}", hint=hint)


def check_no_open_work(sandbox: Sandbox) -> None:
    """Raise if the journal has unfinished work. Use this where nothing may be started, which rules out `resume`."""
    check_not_leased(sandbox)
    if sandbox.journal.has_open_work:
        raise Failure(Code.TRANSACTION_ABANDONED, f"an earlier run on {sandbox.name} was interrupted")


def resume(sandbox: Sandbox) -> bool:
    """Finish or undo any interrupted work, and return whether the caller may continue.

    In check mode the caller may not continue after such work, since it cannot see what that would leave.
    """
    check_not_leased(sandbox)
    journal = sandbox.journal
    if not journal.has_open_work:
        if sandbox.owner.traits.is_shared_with_others:
            duplicates.check_no_foreign_transaction(sandbox.engine, sandbox.name)
        return True
    if journal.rebuild:
        if sandbox.record_action("settle", "give up or finish an interrupted rebuild"):
            if journal.rebuild.by_nemoclaw:
                nemoclaw_rebuild.resume(sandbox, journal.rebuild)
            else:
                rebuild.resume(sandbox, journal.rebuild)
    elif journal.transaction:
        sandbox.owner.check()
        _resume_transaction(sandbox, journal.transaction)
    elif journal.outage and sandbox.record_action("settle", "finish an interrupted restart, revive or restore"):
        sandbox.owner.check()
        if journal.outage.backup_id:
            existing_container.resume(sandbox, journal.outage)
        else:
            in_place.finish(sandbox, journal.outage, was_interrupted=True)
    if sandbox.report.check_mode:
        sandbox.warn("what follows the completion of an interrupted run cannot be checked")
    return not sandbox.report.check_mode


def _resume_transaction(sandbox: Sandbox, tx: Transaction) -> None:
    """Commit an abandoned transaction if its replacement has started or is all that is left, or else roll it back."""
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
        # That health check is out of date, so repeat it.
        tx.state = RESTORED
    try:
        transaction.advance(sandbox, tx, COMMITTED)
    except Failure as failure:
        if not failure.undone:
            raise
        sandbox.warn(f"transaction {tx.id} was rolled back: {failure.message}")
