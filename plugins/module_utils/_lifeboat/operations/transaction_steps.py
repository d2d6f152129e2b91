"""Let separate module calls drive one transaction."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..backups import stop_guard
from ..core.call_result import CallResult
from ..core.errors import Code, Failure
from ..host.lock import Lease
from ..repair import interrupted
from ..sandbox.journal import ROLLED_BACK, Transaction
from ..sandbox.sandbox import Sandbox


def require_open_transaction(sandbox: Sandbox) -> Transaction:
    """Return the open transaction that `transaction_id` names. Raise if it has ended or is unknown."""
    wanted = sandbox.options.transaction_id
    tx = sandbox.journal.transaction
    if tx and tx.id == wanted and tx.ending is None:
        return tx
    if (tx and tx.id == wanted) or find_ending(sandbox, "id", wanted):
        raise Failure(Code.TRANSACTION_ENDED, f"transaction {wanted} on {sandbox.name} is ending or has ended")
    interrupted.check_not_leased(sandbox)
    raise Failure(Code.TRANSACTION_UNKNOWN, f"{sandbox.name} has no transaction {wanted}")


def find_ending(sandbox: Sandbox, key: str, value: str | None) -> dict[str, Any] | None:
    """Return the newest ended transaction whose `key` has this value."""
    return next((ending for ending in reversed(sandbox.journal.endings) if ending[key] == value), None)


@contextmanager
def holding_transaction(sandbox: Sandbox, tx: Transaction) -> Iterator[None]:
    """Hold the transaction during one module call, report it, and renew its lease if it stays open.

    The kernel lock replaces the lease during the call, so a call that is killed leaves no lease behind.
    """
    sandbox.owner.check()
    _merge_options(sandbox, tx)
    if tx.lease:
        tx.lease = None
        sandbox.save_journal()
    try:
        yield
    finally:
        sandbox.report.results["transaction"] = tx.describe()
        if tx.state == ROLLED_BACK:
            sandbox.report.results["left_out"] = sandbox.report.left_out
        report_omissions(sandbox.report)
    if sandbox.journal.transaction is tx:
        if tx.backup_id:
            stop_guard.release(sandbox, tx.old_id)
        tx.lease = Lease.lasting(tx.lease_seconds)
        sandbox.save_journal()


def report_omissions(report: CallResult) -> None:
    """Add what a transaction left out, and what its backup lacks, to the module's result."""
    if report.left_out:
        report.results["left_out"] = report.left_out
    if report.gaps:
        report.results["gaps"] = report.gaps


def _merge_options(sandbox: Sandbox, tx: Transaction) -> None:
    """Raise if this call changes what the transaction saves. Its health options replace the earlier ones."""
    for name in ("paths", "excludes", "outside_changes"):
        if getattr(sandbox.options, name) is not None and getattr(sandbox.scope, name) != getattr(tx.scope, name):
            raise Failure(Code.INVALID_INPUT, f"transaction {tx.id} began with other {name}, which cannot change")
    tx.health = sandbox.options.health or tx.health
