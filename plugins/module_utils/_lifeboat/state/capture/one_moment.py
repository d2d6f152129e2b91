"""Make the copy of a state that is being written one of a single moment. docs/state.md has the reasoning.

A file that a pass finds as the one before left it was the same between them. If that holds for every file, the copy is
the state at that moment.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import NamedTuple

from ...core.clock import CLOCK
from .part_copy import Changes
from .state_copy import Busy, StateCopy

_SECONDS_BEFORE_A_PAUSE = _SECONDS_IN_BUSY_DIRECTORIES = 1.0
_SECONDS_BETWEEN_TRIES = 0.1
_MAX_PAUSES = 3
# As many files as are kept open.
_MAX_GROWING = 256


class Patience(NamedTuple):
    """What a copy may do to reach one moment."""

    # How long to wait for a moment of rest. With None, the first copy is good enough.
    seconds: float | None
    # Runs a function while the container is paused. Returns for how long, and whether the pause lasted to the end.
    pause: Callable[[Callable[[], None]], tuple[float, bool]] | None = None


class Outcome(NamedTuple):
    # The files that keep the copy from being of one moment.
    unproven: frozenset[str] = frozenset()
    paused_seconds: float = 0


def reach_one_moment(copy: StateCopy, patience: Patience, *, has_other_writers: bool) -> Outcome:
    """Repeat passes until one finds nothing changed, and pause the container if it may and none does."""
    if not (any(part.has_read for part in copy.parts) or copy.half_written()):
        return Outcome()
    if patience.seconds is None:
        return Outcome(frozenset(copy.catch_up().rewritten))
    if patience.pause is None:
        return Outcome(_wait_for_rest(copy, _SECONDS_BEFORE_A_PAUSE + patience.seconds, passes=5))
    if not _wait_for_rest(copy, _SECONDS_BEFORE_A_PAUSE, passes=2):
        return Outcome()
    paused = 0.0
    for _attempt in range(_MAX_PAUSES):
        restless: set[str] = set()
        seconds, has_lasted = patience.pause(partial(_while_paused, copy, restless, has_other_writers))
        paused += seconds
        if has_lasted and not restless:
            return Outcome(paused_seconds=paused)
        if not has_lasted or has_other_writers:
            break
    return Outcome(_wait_for_rest(copy, _SECONDS_BEFORE_A_PAUSE, passes=3), paused)


def _while_paused(copy: StateCopy, restless: set[str], has_other_writers: bool) -> None:
    if has_other_writers:
        restless.update(_wait_for_rest(copy, 0, passes=3))
    else:
        copy.catch_up()
        restless.update(copy.half_written())


class _Passes:
    """Judges a series of passes."""

    def __init__(self, copy: StateCopy) -> None:
        self._copy = copy
        # What grew in the last pass, if nothing else changed in it.
        self.only_growth: set[str] = set()

    def ends_with(self, changes: Changes) -> bool:
        """Return whether the copy is of one moment after the pass that found these changes.

        One file that alone grows through two passes is of one moment at the length that it had between them. Of two,
        either may refer to what the other's copy lacks.
        """
        if not changes.rewritten:
            changes.rewritten = self._copy.half_written()
        grown = set(changes.grown)
        follows_growth = self.only_growth and len(grown | self.only_growth) == 1
        if not changes.rewritten and (follows_growth or not grown):
            self._copy.forget_growth(changes)
            return True
        is_first = not (changes.rewritten or self.only_growth) and len(grown) == 1
        self.only_growth = grown if is_first else set()
        return False


def _wait_for_rest(copy: StateCopy, seconds: float, *, passes: int) -> frozenset[str]:
    """Make at least `passes` passes, and more for `seconds`, until the copy is of one moment.

    Return the files that changed last if it never is.
    """
    deadline = time.monotonic() + seconds
    judge = _Passes(copy)
    growing: set[str] = set()
    for number in count(1):
        if judge.ends_with(changes := copy.catch_up()):
            break
        if judge.only_growth:
            continue
        growing = {*growing, *changes.grown} if len(growing) < _MAX_GROWING // 2 else set(changes.grown)
        if not changes.rewritten and len(growing) <= _MAX_GROWING and copy.cut_growing_files(growing):
            break
        if _rests_briefly(copy, changes, min(_SECONDS_IN_BUSY_DIRECTORIES, deadline - time.monotonic())):
            break
        if number >= passes and time.monotonic() > deadline:
            return frozenset(changes.rewritten or changes.grown)
        if number >= passes:
            CLOCK.sleep(_SECONDS_BETWEEN_TRIES)
    return frozenset()


def _rests_briefly(copy: StateCopy, changes: Changes, seconds: float) -> bool:
    """Look for a moment of rest in the directories that change, and then show that nothing else has changed.

    A pass over those takes milliseconds, so it fits between two commits where a pass over everything would not.
    """
    deadline = time.monotonic() + seconds
    judge = _Passes(copy)
    busy: Busy = {}
    while time.monotonic() < deadline and copy.add_busy_directories(busy, changes):
        if judge.ends_with(changes := copy.catch_up_in(busy)):
            if not (changes := copy.catch_up(held_still=busy)):
                return True
            judge.only_growth = set()
    return False
