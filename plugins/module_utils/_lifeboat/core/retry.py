"""Retry and poll with backoff, by policies that are plain data."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from .clock import CLOCK, Clock
from .errors import Code, Failure, Transient

T = TypeVar("T")


class Policy(NamedTuple):
    """Which failures to retry, how often, for how long, and with what pauses."""

    first_pause: float
    longest_pause: float
    retries: float = math.inf
    # Counted from the first failure that it covers.
    seconds: float = math.inf
    codes: frozenset[Code] = frozenset()
    kinds: frozenset[Transient] = frozenset()

    def covers(self, failure: Failure) -> bool:
        return failure.code in self.codes or failure.transient in self.kinds


POLL = Policy(first_pause=0.02, longest_pause=1.0)


def _pauses(policy: Policy, deadline: float, clock: Clock) -> Iterator[float]:
    deadline = min(deadline, clock.now() + policy.seconds)
    pause = policy.first_pause
    retried = 0
    while retried < policy.retries and (left := deadline - clock.now()) > 0:
        yield min(pause, left)
        pause = min(pause * 1.5, policy.longest_pause)
        retried += 1


def attempts(policy: Policy = POLL, *, seconds: float = math.inf, clock: Clock = CLOCK) -> Iterator[None]:
    """Yield at once, then after each pause, until the retries or the seconds run out."""
    pauses = _pauses(policy, clock.now() + seconds, clock)
    yield
    for pause in pauses:
        clock.sleep(pause)
        yield


def retry(action: Callable[[], T], *policies: Policy, seconds: float = math.inf, clock: Clock = CLOCK) -> T:
    """Call `action` until it succeeds, and return its result.

    Each policy keeps its own count. A failure is raised if no policy covers it, or if any that does is exhausted.
    """
    deadline = clock.now() + seconds
    budgets = [(policy, _pauses(policy, deadline, clock)) for policy in policies]
    while True:
        try:
            return action()
        except Failure as failure:
            pauses = [next(budget, math.inf) for policy, budget in budgets if policy.covers(failure)]
            if (pause := max(pauses, default=math.inf)) == math.inf:
                raise
        clock.sleep(pause)


def wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    """Poll a condition, and return whether it became true within `seconds`."""
    return any(condition() for _attempt in attempts(seconds=seconds))
