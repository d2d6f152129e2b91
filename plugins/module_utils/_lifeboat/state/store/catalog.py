"""List the backups in the store and in restic together, and choose one of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any

from ...core.errors import Code, Failure
from ...core.parsing import times
from ...core.text import some_of
from ..format.backup_summary import BackupSummary
from ..format.manifest import SAFETY, Identity
from ..format.reader import ID_PATTERN, Backup
from ..restic.repository import RemoteBackup, this_keeper
from .store import LATEST, STAMP, BackupDirectory

# A clock that is set back by less than this is only being corrected.
_CLOCK_SLACK = timedelta(minutes=1)


@dataclass
class CatalogEntry:
    """One backup, which is in the store, in restic, or in both."""

    id: str
    local: Backup | None = None
    remote: RemoteBackup | None = None

    @property
    def facts(self) -> BackupSummary:
        """Return the backup's summary. Raise if the local copy is damaged and restic has none."""
        if self.remote and not (self.local and self.local.is_readable):
            return self.remote.facts
        if self.local is None:
            raise AssertionError("a listed backup is in the store or in restic")
        return self.local.facts

    @property
    def is_readable(self) -> bool:
        return bool(self.remote or (self.local and self.local.is_readable))

    @property
    def is_held(self) -> bool:
        return bool((self.local and self.local.held_because) or (self.remote and self.remote.is_held))

    def is_of(self, lineage: Sequence[Identity] | None) -> bool:
        """Return whether it is in this host's store or was sent from here, and is of `lineage` if given."""
        is_from_here = self.local or (self.remote and self.remote.keeper == this_keeper())
        return bool(is_from_here) and (lineage is None or self.facts.identity in lineage)

    def describe(self) -> dict[str, Any]:
        """Return the backup as a module reports it."""
        described = {**(self.remote.describe() if self.remote else {}), **(self.local.describe() if self.local else {})}
        return {**described, "snapshot": self.remote and self.remote.snapshots[0]}


def listed(directory: BackupDirectory, remotes: list[RemoteBackup]) -> list[CatalogEntry]:
    """Merge the local backups and restic's into one list, newest first."""
    found = {backup.id: CatalogEntry(backup.id, backup) for backup in directory.all()}
    for remote in remotes:
        entry = found.setdefault(remote.facts.id, CatalogEntry(remote.facts.id))
        entry.remote = entry.remote or remote
    return [found[backup_id] for backup_id in sorted(found, reverse=True)]


@dataclass(frozen=True)
class BackupQuery:
    """Which backup the user asked for: an ID, a label or the latest, with optional filters."""

    reference: str = LATEST
    before: datetime | None = None
    host: str | None = None
    # Whether a backup of another sandbox is acceptable if this one has none.
    or_other: bool = False

    def __str__(self) -> str:
        before = f" from before {self.before:%Y-%m-%d %H:%M:%S} UTC" if self.before else ""
        host = f" made on {self.host}" if self.host else ""
        return f"{self.reference!r}{before}{host}"

    def matching(self, backups: list[CatalogEntry]) -> Iterator[CatalogEntry]:
        """Yield the backups that match, whichever sandbox they belong to."""
        for backup in backups:
            if ID_PATTERN.fullmatch(self.reference):
                is_match = backup.id == self.reference
            elif self.reference == LATEST:
                # A damaged one is not skipped: silently restoring an older backup would lose more than was asked.
                is_match = not backup.id.endswith(SAFETY) and self._is_early_enough(backup)
            else:
                is_match = backup.is_readable and backup.facts.label == self.reference
            if is_match and (self.host is None or not backup.is_readable or self.host == backup.facts.host):
                yield backup

    def _is_early_enough(self, backup: CatalogEntry) -> bool:
        """Return whether the backup was made before `before`, allowing for a wrong clock."""
        if self.before is None:
            return True
        if not backup.is_readable:
            return backup.id < f"{self.before:%Y%m%dT%H%M%S}"
        made = backup.facts.time
        now = datetime.now(timezone.utc)
        # An ID is never earlier than the one before it, whatever the clock says.
        earliest = time_in(backup.id) or made
        if self.before >= now:
            return max(made, earliest) < self.before
        if earliest > now:
            # The clock was ahead for an earlier backup, and the IDs have stayed ahead.
            return made < self.before
        # If the clock was behind for this one, it may have been made at any time up to now.
        return made < self.before and earliest.replace(microsecond=0) < self.before and earliest - made < _CLOCK_SLACK


def time_in(backup_id: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.strptime(backup_id.partition("Z")[0], STAMP).replace(tzinfo=timezone.utc)
    return None


def candidates(
    backups: list[CatalogEntry], query: BackupQuery, lineage: Sequence[Identity] | None, where: str
) -> Iterator[CatalogEntry]:
    """Yield the backups that match the query, newest first, or raise if none does.

    With no lineage, every backup from this host counts as the sandbox's own.
    """
    others = []
    has_own = False
    for backup in query.matching(backups):
        if has_own and not backup.is_readable:
            continue
        if ID_PATTERN.fullmatch(query.reference) or backup.is_of(lineage):
            has_own = True
            yield backup
        else:
            others.append(backup)
    if has_own:
        return
    if not (others and (query.or_other or query.host)):
        hint = "Another sandbox of that name has one. To take that, set `allow_other_identity`." if others else ""
        own = [each for each in backups if each.is_readable and each.is_of(lineage) and not each.id.endswith(SAFETY)]
        if own and not others:
            oldest, newest = (f"{each.facts.time:{times.FORM}}" for each in (own[-1], own[0]))
            hint = f"Its oldest is from {oldest}, and its newest from {newest}. {Code.BACKUP_NOT_FOUND.hint}"
        raise Failure(Code.BACKUP_NOT_FOUND, f"{where} holds no backup {query} of this sandbox", hint=hint)
    if len(hosts := sorted({backup.facts.host for backup in others if not backup.local})) > 1:
        raise Failure(Code.BACKUP_AMBIGUOUS, f"there is a backup {query} from each of {some_of(hosts)}")
    first = others[0].facts
    yield from (each for each in others if (each.facts.identity, each.facts.host) == (first.identity, first.host))


def first_accepted(matching: Iterator[CatalogEntry]) -> tuple[CatalogEntry, list[CatalogEntry]]:
    """Return the first backup that did not fail the task which made it, and those that were skipped.

    If all of them failed their task, return the very first, with none skipped.
    """
    skipped: list[CatalogEntry] = []
    for backup in matching:
        if not backup.is_readable or backup.facts.accepted:
            return backup, skipped
        skipped.append(backup)
    return skipped[0], []
