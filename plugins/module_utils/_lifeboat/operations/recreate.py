"""Implement the `sandbox_recreate` module."""

from __future__ import annotations

from typing import Any

from ..core.call_result import CallResult
from ..core.errors import Code, Failure
from ..lifecycle import host_gpus
from ..recreate import rollback, support, terminal_error, transaction
from ..recreate.upgrades import history
from ..repair import interrupted
from ..sandbox import locking
from ..sandbox.discovery.finder import SandboxFinder
from ..sandbox.journal import COMMITTED, ROLLED_BACK, Transaction
from ..sandbox.options import Options, at_least
from ..sandbox.sandbox import Sandbox
from .transaction_steps import find_ending, holding_transaction, report_omissions


def run(options: Options, report: CallResult, params: dict[str, Any]) -> None:
    """Begin or continue a recreate transaction, and take it to the requested state."""
    at_least(1, params, "lease")
    if params["undo_upgrade"] and (params["image"] or options.only_declared):
        raise Failure(Code.INVALID_INPUT, "`undo_upgrade` goes with neither `image` nor `scope: declared`")
    sandbox = SandboxFinder(options, report).sandbox(params["name"])
    report.results["transaction"] = None
    try:
        _reach_state(sandbox, params["state"], params)
    finally:
        report_omissions(report)


def _reach_state(sandbox: Sandbox, target: str, params: dict[str, Any]) -> None:
    with locking.locked(sandbox):
        tx = _own_transaction(sandbox, target)
        if tx is None:
            if _has_ended(sandbox, target):
                return
            if target == ROLLED_BACK:
                # This caller has nothing to undo, and resuming could commit somebody else's transaction.
                interrupted.check_not_leased(sandbox)
                return
            if not interrupted.resume(sandbox) or _has_ended(sandbox, target):
                return
            if (tx := _begin(sandbox, target, params)) is None:
                return
        _check_request(sandbox, tx, params)
        tx.lease_seconds = params["lease"]
        tx.keep_backup = tx.keep_backup and params["keep_backup"]
        with terminal_error.rebuild_after_failed_rollback(sandbox, tx), holding_transaction(sandbox, tx):
            if target == ROLLED_BACK:
                rollback.roll_back(sandbox, tx)
            else:
                tx.needs_approval = tx.needs_approval and target != COMMITTED
                transaction.advance(sandbox, tx, target)


def _begin(sandbox: Sandbox, target: str, params: dict[str, Any]) -> Transaction | None:
    """Begin a transaction. Return None if it was to undo an upgrade that has failed, or has been undone already."""
    old = sandbox.container(sandbox.options.pin)
    image, rewind_to = params["image"], None
    if params["undo_upgrade"]:
        if (rewind_to := history.require_last(sandbox, old).backup) is None:
            return None
        image = history.image_of(sandbox, rewind_to)
    if target != COMMITTED and sandbox.options.allow_rebuild and support.needs_rebuild_to_undo(sandbox):
        message = "where only a rebuild can undo a recreate, it must be one call with `state: committed`"
        raise Failure(Code.INVALID_INPUT, message)
    if not params["allow_busy_gpu"]:
        host_gpus.check_idle(sandbox, old)
    with terminal_error.saving_at_dead_end(sandbox):
        return transaction.begin(
            sandbox, old, image=image, needs_approval=params["needs_approval"], rewind_to=rewind_to
        )


def _own_transaction(sandbox: Sandbox, target: str) -> Transaction | None:
    """Return the open transaction, if this call may continue or undo it."""
    tx = sandbox.journal.transaction
    options = sandbox.options
    if tx is None:
        return None
    if options.transaction_id:
        return tx if tx.id == options.transaction_id else None
    # The pin alone may continue a transaction that began without an ID, and may undo any abandoned one.
    may_continue = tx.lease is not None and not tx.named
    may_undo = target == ROLLED_BACK and not tx.is_leased
    return tx if tx.old_id == options.pin and (may_continue or may_undo) else None


def _has_ended(sandbox: Sandbox, target: str) -> bool:
    """Return whether this call repeats one whose transaction has ended, and report that result again.

    Raise if it ended the other way.
    """
    options = sandbox.options
    ending = find_ending(sandbox, "id", options.transaction_id)
    if ending and ending["old_id"] != options.pin:
        message = f"the ID {ending['id']} belongs to a transaction on container {ending['old_id']}, which has ended"
        raise Failure(Code.TRANSACTION_ENDED, message, hint="Choose another `transaction_id`.")
    if ending is None:
        ending = find_ending(sandbox, "old_id", options.pin)
        if ending is None:
            return False
        # A container that was rolled back may begin another transaction.
        is_about_another = target != ROLLED_BACK or options.transaction_id or sandbox.journal.transaction
        if ending["state"] == ROLLED_BACK and is_about_another:
            return False
    sandbox.report.results["transaction"] = ending
    if (ending["state"] == ROLLED_BACK) != (target == ROLLED_BACK):
        raise _ended_otherwise(ending["id"], ending["state"], target)
    return True


def _ended_otherwise(transaction_id: str, ending: str, target: str) -> Failure:
    return Failure(Code.TRANSACTION_ENDED, f"transaction {transaction_id} is {ending}, and cannot become {target}")


def _check_request(sandbox: Sandbox, tx: Transaction, params: dict[str, Any]) -> None:
    """Raise if the pin, the state or the image of this call contradicts the transaction."""
    target = params["state"]
    if tx.old_id != sandbox.options.pin:
        message = f"transaction {tx.id} replaces container {tx.old_id}, not {sandbox.options.pin}"
        raise Failure(Code.CONTAINER_IDENTITY_CHANGED, message, hint="Pin the original container at every step.")
    if tx.ending and (tx.ending == ROLLED_BACK) != (target == ROLLED_BACK):
        raise _ended_otherwise(tx.id, tx.ending, target)
    if params["undo_upgrade"] and not tx.rewinds_to and target != ROLLED_BACK:
        raise Failure(Code.INVALID_INPUT, f"transaction {tx.id} is open, and did not begin with `undo_upgrade`")
    if params["image"] and params["image"] not in (tx.edits.image_name, tx.edits.image_id):
        raise Failure(Code.INVALID_INPUT, f"transaction {tx.id} began with image {tx.edits.image_name}")
