"""The store's backups and restic's as one list, and the choice of one of them."""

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
from ..restic.repository import Remote, this_keeper
from .store import LATEST, STAMP, BackupDirectory

# A clock that is set back by less than this is only being corrected.
_CLOCK_SLACK = timedelta(minutes=1)


@dataclass
class CatalogEntry:
    id: str
    local: Backup | None = None
    remote: Remote | None = None

    @property
    def facts(self) -> BackupSummary:
        """Fails for a damaged backup that restic lacks."""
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
        is_from_here = self.local or (self.remote and self.remote.keeper == this_keeper())
        return bool(is_from_here) and (lineage is None or self.facts.identity in lineage)

    def describe(self) -> dict[str, Any]:
        described = {**(self.remote.describe() if self.remote else {}), **(self.local.describe() if self.local else {})}
        return {**described, "snapshot": self.remote and self.remote.snapshots[0]}


def listed(shelf: BackupDirectory, remotes: list[Remote]) -> list[CatalogEntry]:
    """Newest first."""
    found = {backup.id: CatalogEntry(backup.id, backup) for backup in shelf.all()}
    for remote in remotes:
        entry = found.setdefault(remote.facts.id, CatalogEntry(remote.facts.id))
        entry.remote = entry.remote or remote
    return [found[backup_id] for backup_id in sorted(found, reverse=True)]


@dataclass(frozen=True)
class BackupQuery:
    reference: str = LATEST
    before: datetime | None = None
    host: str | None = None
    # Whether a backup of another sandbox will do, for want of one's own.
    or_other: bool = False

    def __str__(self) -> str:
        before = f" from before {self.before:%Y-%m-%d %H:%M:%S} UTC" if self.before else ""
        return f"{self.reference!r}{before}{f' made on {self.host}' if self.host else ''}"

    def fitting(self, backups: list[CatalogEntry]) -> Iterator[CatalogEntry]:
        for backup in backups:
            if ID_PATTERN.fullmatch(self.reference):
                fits = backup.id == self.reference
            elif self.reference == LATEST:
                # A damaged one is not passed over: quietly restoring an older backup would lose more than was asked.
                fits = not backup.id.endswith(SAFETY) and self._is_early_enough(backup)
            else:
                fits = backup.is_readable and backup.facts.label == self.reference
            if fits and (self.host is None or not backup.is_readable or self.host == backup.facts.host):
                yield backup

    def _is_early_enough(self, backup: CatalogEntry) -> bool:
        if self.before and not backup.is_readable:
            return backup.id < f"{self.before:%Y%m%dT%H%M%S}"
        if self.before is None:
            return True
        made, now = backup.facts.time, datetime.now(timezone.utc)
        # An ID is never earlier than the one before it, whatever the clock says.
        earliest = _time_in(backup.id) or made
        if self.before >= now:
            return max(made, earliest) < self.before
        if earliest > now:
            # The clock was ahead for an earlier backup, and the IDs have stayed ahead.
            return made < self.before
        # If the clock was behind for this one, it may have been made at any time up to now.
        return made < self.before and earliest.replace(microsecond=0) < self.before and earliest - made < _CLOCK_SLACK


def _time_in(backup_id: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.strptime(backup_id.partition("Z")[0], STAMP).replace(tzinfo=timezone.utc)
    return None


def candidates(
    backups: list[CatalogEntry], query: BackupQuery, lineage: Sequence[Identity] | None, where: str
) -> Iterator[CatalogEntry]:
    """Yield those that fit, newest first, or fail if none does. With no lineage, all from this host are one's own."""
    others, has_own = [], False
    for backup in query.fitting(backups):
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
    whose = others[0].facts
    yield from (each for each in others if (each.facts.identity, each.facts.host) == (whose.identity, whose.host))


def first_accepted(fitting: Iterator[CatalogEntry]) -> tuple[CatalogEntry, list[CatalogEntry]]:
    """Return the first that did not fail the task which made it, or else the very first, and those passed over."""
    passed_over: list[CatalogEntry] = []
    for backup in fitting:
        if not backup.is_readable or backup.facts.accepted:
            return backup, passed_over
        passed_over.append(backup)
    return passed_over[0], []
