"""Remember the states on which a repair has failed, so that `latest` avoids them and damaged databases."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from itertools import takewhile

from ..engine.container import Container
from ..health import backup_health
from ..sandbox import repair_counts
from ..sandbox.sandbox import Sandbox
from ..state.format.backup_summary import BackupSummary
from ..state.format.manifest import HEALTHY
from . import last_run


def mark_failed(sandbox: Sandbox, digests: Iterable[str]) -> None:
    """Add failed states to the journal, which the caller saves."""
    known = sandbox.journal.failed_states
    known += [digest for digest in dict.fromkeys(digests) if digest not in known]


def mark_working(sandbox: Sandbox, digest: str) -> None:
    """Remove a state from the failed ones, because the sandbox is now healthy on it."""
    if digest in sandbox.journal.failed_states:
        sandbox.journal.failed_states.remove(digest)
        sandbox.save_journal()


def choose_backup_to_restore(
    sandbox: Sandbox, backups: Sequence[BackupSummary], target: Container | None
) -> tuple[BackupSummary, set[str]]:
    """Return the backup to restore, of those given newest first, and the digests of the states that have failed.

    `target` is the container to fill, or None for one that is yet to be created.
    """
    newest = backups[0]
    failed = set(sandbox.journal.failed_states)
    restored_id = last_run.restored_since(sandbox, newest.id)
    is_restored_since = restored_id is not None
    if not is_restored_since and (target is None or target.id != newest.container_id):
        # A rescue: the fault may have been the container's, and the newest holds the most.
        return newest, set()
    # The newest backups in a row that were taken of this container while it did not work.
    streak = list(
        takewhile(lambda each: not each.may_have_worked and each.container_id == newest.container_id, backups)
    )
    if not streak and newest.digest not in failed and not newest.has_damaged_database:
        return newest, set()
    is_healthy = target is not None and backup_health.assess(sandbox, target) == HEALTHY
    if any(each.digest in failed for each in streak) or (not is_healthy and _has_failed_since(sandbox, backups)):
        failed.update(each.digest for each in streak)
    if newest.digest not in failed:
        if streak and is_restored_since and all(each.id != restored_id for each in streak):
            # That state did not work, and someone has replaced it since.
            return last_healthy(backups, failed) or newest, set()
        older = last_healthy(backups, failed) if newest.has_damaged_database else None
        if older and not older.has_damaged_database:
            return older, set()
        return newest, set()
    # It works again without a restore, so a state that it was healthy on before was not the cause.
    is_cleared = is_healthy and not is_restored_since
    return last_healthy(backups, set() if is_cleared else failed) or newest, failed


def last_healthy(backups: Sequence[BackupSummary], failed: set[str]) -> BackupSummary | None:
    """Return the newest backup of a healthy sandbox, or else the newest of which nothing bad is known."""
    usable = [each for each in backups if each.may_have_worked and each.accepted and each.digest not in failed]
    return min(usable, key=lambda each: (each.has_damaged_database, each.health != HEALTHY), default=None)


def _has_failed_since(sandbox: Sandbox, backups: Sequence[BackupSummary]) -> bool:
    """Return whether the last repair failed, and came after the last backup that may have worked."""
    last_repair = repair_counts.read(sandbox.directory)
    worked = next((each.time.timestamp() for each in backups if each.may_have_worked), 0)
    # A time in the future says nothing of the order.
    return last_repair.error is not None and not last_repair.time < worked <= time.time()
