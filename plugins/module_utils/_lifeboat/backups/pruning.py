"""Apply retention to the store."""

from __future__ import annotations

from functools import cache

from ..sandbox.sandbox import Sandbox
from ..state.format import reuse
from ..state.format.backup_summary import BackupSummary
from ..state.format.manifest import SAFETY
from ..state.store import retention
from ..state.store.retention import Rules
from ..state.store.store import Store


def prune(
    sandbox: Sandbox,
    store: Store,
    rules: Rules,
    *,
    verified: BackupSummary | None = None,
    only_of_repairs: bool = False,
) -> None:
    """Remove the backups that the rules do not keep.

    `verified` is a backup that this call has verified or, in check mode, would make.
    """
    own = {backup.id: backup for backup in store.own() if backup.kind != SAFETY}
    known = {backup.id: backup.facts for backup in own.values()}
    if verified:
        known[verified.id] = verified
    newest_first = [known[backup_id] for backup_id in sorted(known, reverse=True)]
    held = {backup.id for backup in own.values() if backup.held_because}
    ordinary = [each for each in newest_first if not each.label and each.id not in held]
    surplus = [each for each in retention.surplus(ordinary, rules) if not (only_of_repairs and each.was_asked_for)]
    if not surplus:
        return
    is_intact = cache(lambda summary: summary is verified or reuse.seems_intact(own[summary.id]))
    needed = {
        *retention.last_good(newest_first, is_intact, sandbox.journal.failed_states),
        *_before_upgrade(newest_first),
    }
    for summary in surplus:
        is_needed = summary is verified or summary.id in needed or summary.id in sandbox.journal.backups_in_use
        if not is_needed and sandbox.record_action("remove-backup", summary.id):
            store.remove(own[summary.id])


def _before_upgrade(newest_first: list[BackupSummary]) -> list[str]:
    """Return the ID of the last backup from before the image changed, if there is one. A rollback needs it."""
    return [each.id for each in newest_first if each.image_id != newest_first[0].image_id and each.accepted][:1]
