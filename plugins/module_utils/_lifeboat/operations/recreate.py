"""The `sandbox_recreate` module."""

from __future__ import annotations

from typing import Any

from ..core.call_result import CallResult
from ..core.errors import Code, Failure
from ..lifecycle import host_gpus
from ..recreate import rollback, support, terminal_error, transaction
from ..repair import interrupted
from ..sandbox import locking
from ..sandbox.discovery import SandboxFinder
from ..sandbox.journal import COMMITTED, ROLLED_BACK, Transaction
from ..sandbox.options import Options, at_least
from ..sandbox.sandbox import Sandbox
from .transaction_steps import driving, ended, return_omissions


def run(options: Options, report: CallResult, params: dict[str, Any]) -> None:
    at_least(1, params, "lease")
    sandbox = SandboxFinder(options, report).sandbox(params["name"])
    report.results["transaction"] = None
    try:
        _reach(sandbox, params["state"], params)
    finally:
        return_omissions(report)


def _reach(sandbox: Sandbox, target: str, params: dict[str, Any]) -> None:
    with locking.locked(sandbox):
        tx = _ours(sandbox, target)
        if tx is None:
            if _has_ended(sandbox, target):
                return
            if target == ROLLED_BACK:
                # There is nothing of this caller's to undo, and settling could commit somebody else's.
                interrupted.check_not_leased(sandbox)
                return
            if not interrupted.resume(sandbox) or _has_ended(sandbox, target):
                return
            old = sandbox.container(sandbox.options.pin)
            if target != COMMITTED and sandbox.options.allow_rebuild and support.needs_rebuild_to_undo(sandbox):
                message = "where only a rebuild can undo a recreate, it must be one call with `state: committed`"
                raise Failure(Code.INVALID_INPUT, message)
            if not params["allow_busy_gpu"]:
                host_gpus.check_idle(sandbox, old)
            with terminal_error.watching(sandbox):
                tx = transaction.begin(sandbox, old, image=params["image"], needs_approval=params["needs_approval"])
        _check_request(sandbox, tx, params)
        tx.lease_seconds, tx.keep_backup = params["lease"], tx.keep_backup and params["keep_backup"]
        with terminal_error.rebuild_after_failed_rollback(sandbox, tx), driving(sandbox, tx):
            if target == ROLLED_BACK:
                rollback.roll_back(sandbox, tx)
            else:
                tx.needs_approval = tx.needs_approval and target != COMMITTED
                transaction.advance(sandbox, tx, target)


def _ours(sandbox: Sandbox, target: str) -> Transaction | None:
    tx, options = sandbox.journal.transaction, sandbox.options
    if tx is None:
        return None
    if options.transaction_id:
        return tx if tx.id == options.transaction_id else None
    # The pin alone may continue a transaction that began without an ID, and may undo any abandoned one.
    may_continue = tx.lease is not None and not tx.named
    may_undo = target == ROLLED_BACK and not tx.is_leased
    return tx if tx.old_id == options.pin and (may_continue or may_undo) else None


def _has_ended(sandbox: Sandbox, target: str) -> bool:
    """Answer with the first result, if this call repeats one."""
    options = sandbox.options
    ending = ended(sandbox, "id", options.transaction_id)
    if ending and ending["old_id"] != options.pin:
        message = f"the ID {ending['id']} belongs to a transaction on container {ending['old_id']}, which has ended"
        raise Failure(Code.TRANSACTION_ENDED, message, hint="Choose another `transaction_id`.")
    if ending is None:
        ending = ended(sandbox, "old_id", options.pin)
        # A container that was rolled back may begin another transaction.
        may_begin = ending and ending["state"] == ROLLED_BACK and (target != ROLLED_BACK or options.transaction_id)
        if ending is None or may_begin or (ending["state"] == ROLLED_BACK and sandbox.journal.transaction):
            return False
    sandbox.report.results["transaction"] = ending
    if (ending["state"] == ROLLED_BACK) != (target == ROLLED_BACK):
        raise _wrong_way(ending["id"], ending["state"], target)
    return True


def _wrong_way(transaction_id: str, ending: str, target: str) -> Failure:
    return Failure(Code.TRANSACTION_ENDED, f"transaction {transaction_id} is {ending}, and cannot become {target}")


def _check_request(sandbox: Sandbox, tx: Transaction, params: dict[str, Any]) -> None:
    target = params["state"]
    if tx.old_id != sandbox.options.pin:
        message = f"transaction {tx.id} replaces container {tx.old_id}, not {sandbox.options.pin}"
        raise Failure(Code.CONTAINER_IDENTITY_CHANGED, message, hint="Pin the original container at every step.")
    if tx.ending and (tx.ending == ROLLED_BACK) != (target == ROLLED_BACK):
        raise _wrong_way(tx.id, tx.ending, target)
    if params["image"] and params["image"] not in (tx.edits.image_name, tx.edits.image_id):
        raise Failure(Code.INVALID_INPUT, f"transaction {tx.id} began with image {tx.edits.image_name}")
