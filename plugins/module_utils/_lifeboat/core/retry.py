"""Retry policies as data, and the one loop that runs them."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from .errors import Code, Failure

T = TypeVar("T")


class Clock:
    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


@dataclass(frozen=True)
class Policy:
    first_pause: float
    longest_pause: float
    retries: float = math.inf
    codes: frozenset[Code] = frozenset()


CLOCK = Clock()
POLL = Policy(first_pause=0.05, longest_pause=1.0)


def attempts(policy: Policy = POLL, *, seconds: float = math.inf, clock: Clock = CLOCK) -> Iterator[None]:
    """Yield at once, then after each pause, until the retries or the seconds run out."""
    deadline = clock.now() + seconds
    pause, retried = policy.first_pause, 0
    yield
    while retried < policy.retries and (left := deadline - clock.now()) > 0:
        clock.sleep(min(pause, left))
        pause, retried = min(pause * 1.5, policy.longest_pause), retried + 1
        yield


def retry(action: Callable[[], T], policy: Policy, *, seconds: float = math.inf, clock: Clock = CLOCK) -> T:
    for _ in attempts(policy, seconds=seconds, clock=clock):
        try:
            return action()
        except Failure as failure:
            if failure.code not in policy.codes:
                raise
            last = failure
    raise last


def wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    return any(condition() for _ in attempts(seconds=seconds))
