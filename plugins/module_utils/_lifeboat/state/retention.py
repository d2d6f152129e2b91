"""Which backups stay. No I/O."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import astuple, dataclass
from datetime import datetime

from .facts import Facts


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


def surplus(backups: Sequence[Facts], rules: Rules) -> list[Facts]:
    """Of those that retention may remove, newest first."""
    if not backups:
        return []
    # Age counts back from the newest backup, so that time alone removes nothing.
    newest = backups[0].time
    kept = {backup.id for backup in backups[: rules.keep]}
    if rules.keep_within:
        kept |= {backup.id for backup in backups if (newest - backup.time).total_seconds() <= rules.keep_within}
    kept |= _last_of_each(backups, rules.keep_daily, datetime.date)
    kept |= _last_of_each(backups, rules.keep_weekly, lambda time: time.isocalendar()[:2])
    return [backup for backup in backups if backup.id not in kept]


def _last_of_each(backups: Sequence[Facts], periods: int, period_of: Callable[[datetime], Hashable]) -> set[str]:
    last: dict[Hashable, str] = {}
    for backup in backups:
        last.setdefault(period_of(backup.time), backup.id)
    return set(list(last.values())[:periods])


def last_good(backups: Sequence[Facts], is_whole: Callable[[Facts], bool]) -> set[str]:
    """Of each selection of files: the newest that is whole and good, or else the newest that is whole."""
    kept = set()
    for selection in {backup.selection for backup in backups}:
        alike = sorted((each for each in backups if each.selection == selection), key=lambda each: not each.is_good)
        best = next(filter(is_whole, alike), None) if len(alike) > 1 else None
        # With none that is whole, any of them may be the best there is.
        kept |= {backup.id for backup in ([best] if best else alike)}
    return kept
