"""Lock a sandbox against other runs of ours and against the `nemoclaw` command, and clean up after killed runs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache

from ..core.errors import Code, Failure, host_io
from ..core.io.durable import discard_draft, sync_directory
from ..host import lock
from ..owners.base import Owner
from ..state.format.manifest import Identity
from ..state.store.store import Store
from . import quiescing
from .activity import ActivityLog
from .journal import JOURNAL_FILE, Journal
from .sandbox import Sandbox, not_found

_NEMOCLAW_TIMEOUT_SECONDS = 30.0


def is_locked(sandbox: Sandbox) -> bool:
    return lock.is_held(sandbox.directory / "lock")


@contextmanager
def locked(sandbox: Sandbox, *, with_nemoclaw: bool = True, may_be_new: bool = False) -> Iterator[None]:
    """Hold the sandbox's lock, with its journal loaded. Check mode writes nothing, not even a lock file.

    Without `with_nemoclaw`, call `lock_nemoclaw` before any change.
    """
    if sandbox.report.check_mode and is_locked(sandbox):
        raise Failure(Code.SANDBOX_BUSY, f"another run is working on {sandbox.name}")
    if not (may_be_new or sandbox.directory.exists() or sandbox.owner.containers() or sandbox.store().all()):
        # A mistyped name leaves nothing behind.
        raise not_found(sandbox)
    with sandbox.journal_locks, sandbox.nemoclaw_locks, sandbox.engine.views.keeping():
        _lock_journal(sandbox)
        with nullcontext() if sandbox.report.check_mode else _logging_activity(sandbox):
            quiescing.finish_interrupted(sandbox)
            if with_nemoclaw:
                lock_nemoclaw(sandbox)
            yield


def lock_nemoclaw(sandbox: Sandbox) -> None:
    """Keep the `nemoclaw` command away from the sandbox until the call ends."""
    if (nemoclaw_lock := sandbox.nemoclaw.lock) is None:
        return
    if sandbox.report.check_mode:
        nemoclaw_lock.check_gates()
    elif not nemoclaw_lock.is_ours:
        seconds = min(sandbox.options.timeout, _NEMOCLAW_TIMEOUT_SECONDS)
        sandbox.nemoclaw_locks.enter_context(nemoclaw_lock.held(seconds))


def unlock_nemoclaw(sandbox: Sandbox) -> None:
    sandbox.nemoclaw_locks.close()


def lock_successor(sandbox: Sandbox, identity: Identity, owner: Owner) -> Sandbox:
    """Return the sandbox that a rebuild has made of this one, locked for as long as this one is."""
    successor = Sandbox(identity, owner, sandbox.options, sandbox.report, sandbox.nemoclaw.find_entry)
    successor.journal_locks = sandbox.journal_locks
    successor.activity_log = sandbox.activity_log
    _lock_journal(successor)
    return successor


def switch_to_successor(sandbox: Sandbox, successor: Sandbox) -> None:
    """Make `sandbox` stand for its successor for the rest of the call."""
    sandbox.identity = successor.identity
    sandbox.owner = successor.owner
    sandbox.journal = successor.journal
    if sandbox.activity_log:
        sandbox.activity_log.move_to(sandbox.directory)


def remove_leftovers(sandbox: Sandbox) -> None:
    """Remove what a killed run of ours left and no journal accounts for. The caller holds the lock."""
    if sandbox.report.check_mode:
        return
    # Whatever needs the store or the registry reports their faults.
    with suppress(Failure):
        sandbox.store().remove_leftovers()
        clear_staged(sandbox, sandbox.store())
    with suppress(Failure):
        if sandbox.nemoclaw.lock:
            sandbox.nemoclaw.lock.remove_own_leftovers()


def clear_staged(sandbox: Sandbox, store: Store) -> None:
    """Remove what was staged in the store, unless an open restore still needs it."""
    if sandbox.journal.outage is None:
        with sandbox.warn_on_failure("tidy the store"):
            store.clear_staged()


def _lock_journal(sandbox: Sandbox) -> None:
    if sandbox.report.check_mode:
        sandbox.load_journal()
        return
    sandbox.journal_locks.enter_context(lock.hold(sandbox.directory / "lock", sandbox.name, _seconds_to_wait(sandbox)))
    sandbox.load_journal()
    with host_io("take over the journal"):
        discard_draft(sandbox.directory / JOURNAL_FILE)
        if sandbox.journal.has_open_work:
            # Its writer may have died before the sync, and we are about to act on it.
            sync_directory(sandbox.directory)


def _seconds_to_wait(sandbox: Sandbox) -> float:
    """Return how long to wait for the lock: only a step of our own leased transaction waits at all.

    Whoever has the lock between two such steps is about to find the lease and give up.
    """
    transaction_id = sandbox.options.transaction_id
    tx = Journal.read(sandbox.directory / JOURNAL_FILE).transaction if transaction_id else None
    return sandbox.options.timeout if tx and tx.id == transaction_id and tx.is_leased else 0


@contextmanager
def _logging_activity(sandbox: Sandbox) -> Iterator[None]:
    gateway_name = cache(lambda: sandbox.gateway_name)

    def identify() -> tuple[str, str | None, str]:
        return sandbox.identity.sandbox_id, gateway_name(), sandbox.options.workspace

    sandbox.activity_log = ActivityLog(sandbox.directory, identify, sandbox.warn)
    sandbox.engine.meter = sandbox.activity_log.count
    try:
        with sandbox.activity_log.recording():
            yield
    finally:
        sandbox.activity_log = sandbox.engine.meter = None
