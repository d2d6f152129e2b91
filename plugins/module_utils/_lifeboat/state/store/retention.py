"""Which backups stay. No I/O."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import astuple, dataclass
from datetime import datetime

from ..format.backup_summary import BackupSummary
from ..format.manifest import HEALTHY

_MOST_BY_REPAIRS = 7
_MOST_REJECTED = 3


@dataclass(frozen=True)
class Rules:
    """A backup stays if any of these keeps it."""

    keep: int = 7
    keep_within: float = 0
    keep_daily: int = 0
    keep_weekly: int = 0

    def __or__(self, other: Rules) -> Rules:
        """These keep all that either would."""
        return Rules(*map(max, astuple(self), astuple(other)))


def surplus(backups: Sequence[BackupSummary], rules: Rules) -> list[BackupSummary]:
    """Return those that the rules let go, of backups that are given newest first.

    A backup is displaced only by its like or by a better one. So neither the copies of repairs, nor backups that
    failed their task, nor those of an unhealthy sandbox push out one that worked.
    """
    asked_for = [each for each in backups if each.was_asked_for and each.accepted]
    kept = _kept(asked_for, rules) | _kept([each for each in asked_for if each.may_have_worked], rules)
    by_repairs = [each.id for each in backups if not each.was_asked_for][:_MOST_BY_REPAIRS]
    kept |= _kept([each for each in backups if each.accepted], rules).intersection(by_repairs)
    rejected = [each.id for each in backups if not each.accepted][:_MOST_REJECTED]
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
    last: dict[Hashable, str] = {}
    for backup in backups:
        last.setdefault(period_of(backup.time), backup.id)
    return set(list(last.values())[:periods])


def last_good(
    backups: Sequence[BackupSummary], is_intact: Callable[[BackupSummary], bool], failed: Collection[str]
) -> set[str]:
    """Return those that outlive the rules. `failed` has the digests of states on which a repair has failed.

    Each selection of files keeps its newest whole backup by each measure of good. Mostly that is one and the same.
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
        best = [next(filter(is_intact, filter(is_fit, alike)), None) for is_fit in measures] if alike[1:] else alike
        if not any(best):
            best = [next(filter(is_intact, sorted(alike, key=lambda each: not each.is_good)), None)]
        # With none that is whole, any of them may be the best there is.
        kept |= {backup.id for backup in (best if any(best) else alike) if backup}
    return kept
