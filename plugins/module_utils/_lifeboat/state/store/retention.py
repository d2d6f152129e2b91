"""Decide which backups retention keeps. No I/O."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import astuple, dataclass
from datetime import datetime

from ..format.backup_summary import BackupSummary
from ..format.manifest import HEALTHY

_MAX_BY_REPAIRS = 7
_MAX_REJECTED = 3


@dataclass(frozen=True)
class Rules:
    """Retention rules. A backup stays if any one of them keeps it. The fields are stored under these names."""

    keep: int = 7
    keep_within: float = 0
    keep_daily: int = 0
    keep_weekly: int = 0

    def __or__(self, other: Rules) -> Rules:
        """Return rules that keep everything that either set keeps."""
        return Rules(*map(max, astuple(self), astuple(other)))


def surplus(backups: Sequence[BackupSummary], rules: Rules) -> list[BackupSummary]:
    """Return the backups that the rules do not keep. `backups` must be newest first.

    A backup is displaced only by one of the same or a better class. So a backup that worked is never pushed out by
    those that repairs made, those that failed their task, or those of an unhealthy sandbox.
    """
    asked_for = [each for each in backups if each.was_asked_for and each.accepted]
    kept = _kept(asked_for, rules) | _kept([each for each in asked_for if each.may_have_worked], rules)
    by_repairs = [each.id for each in backups if not each.was_asked_for][:_MAX_BY_REPAIRS]
    kept |= _kept([each for each in backups if each.accepted], rules).intersection(by_repairs)
    rejected = [each.id for each in backups if not each.accepted][:_MAX_REJECTED]
    kept |= _kept(backups, rules).intersection(rejected)
    return [backup for backup in backups if backup.id not in kept]


def _kept(backups: Sequence[BackupSummary], rules: Rules) -> set[str]:
    if not backups:
        return set()
    # Age counts back from the newest backup, so that time alone removes nothing.
    newest = backups[0].time
    kept = {backup.id for backup in backups[: rules.keep]}
    if rules.keep_within:
        kept |= {backup.id for backup in backups if (newest - backup.time).total_seconds() <= rules.keep_within}
    kept |= _last_of_each(backups, rules.keep_daily, datetime.date)
    return kept | _last_of_each(backups, rules.keep_weekly, lambda time: time.isocalendar()[:2])


def _last_of_each(
    backups: Sequence[BackupSummary], periods: int, period_of: Callable[[datetime], Hashable]
) -> set[str]:
    """Return the ID of the newest backup in each of the last `periods` periods that have one."""
    last: dict[Hashable, str] = {}
    for backup in backups:
        last.setdefault(period_of(backup.time), backup.id)
    return set(list(last.values())[:periods])


def last_good(
    backups: Sequence[BackupSummary], is_intact: Callable[[BackupSummary], bool], failed: Collection[str]
) -> set[str]:
    """Return the IDs of the backups that stay whatever the rules say.

    Each selection of files keeps its newest intact backup by each measure of good, which is usually the same backup.
    `failed` has the digests of the states on which a repair has failed.
    """
    measures: list[Callable[[BackupSummary], bool]] = [
        lambda each: each.health == HEALTHY,
        lambda each: each.health == HEALTHY and each.accepted and each.digest not in failed,
        lambda each: each.health == HEALTHY and each.is_good and each.digest not in failed,
        lambda each: each.may_have_worked and each.is_good and each.digest not in failed,
    ]
    kept = set()
    for selection in {backup.selection for backup in backups}:
        alike = [each for each in backups if each.selection == selection]
        best: Sequence[BackupSummary | None]
        if len(alike) == 1:
            best = alike
        else:
            best = [next(filter(is_intact, filter(is_fit, alike)), None) for is_fit in measures]
        if not any(best):
            best = [next(filter(is_intact, sorted(alike, key=lambda each: not each.is_good)), None)]
        # If none is intact, any of them may be the best there is, so keep them all.
        kept |= {backup.id for backup in (best if any(best) else alike) if backup}
    return kept
