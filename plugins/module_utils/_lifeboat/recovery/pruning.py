"""Apply retention to the store."""

from __future__ import annotations

from ..state import retention
from ..state.facts import Facts
from ..state.manifest import REGULAR, SAFETY, TRANSACTION
from ..state.retention import Rules
from ..state.store import Store
from .sandbox import Sandbox


def prune(
    sandbox: Sandbox,
    store: Store,
    rules: Rules,
    kinds: tuple[str, ...] = (REGULAR, TRANSACTION),
    *,
    verified: Facts | None = None,
) -> None:
    """`verified` is a backup that this call has just verified or, in check mode, would make."""
    own = {backup.id: backup for backup in store.own() if backup.kind != SAFETY}
    known = {**{backup.id: backup.facts for backup in own.values()}, **({verified.id: verified} if verified else {})}
    newest_first = [known[backup_id] for backup_id in sorted(known, reverse=True)]
    held = {backup.id for backup in own.values() if backup.held_because}
    ordinary = [each for each in newest_first if each.kind in kinds and not each.label and each.id not in held]
    if not (surplus := retention.surplus(ordinary, rules)):
        return
    needed = retention.last_good(newest_first, lambda facts: facts is verified or own[facts.id].is_whole)
    for facts in surplus:
        is_needed = facts is verified or facts.id in needed or facts.id in sandbox.journal.backups_in_use
        if not is_needed and sandbox.act("remove-backup", facts.id):
            store.remove(own[facts.id])
