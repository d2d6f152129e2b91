"""The clock by which the package waits."""

from __future__ import annotations

import time


class Clock:
    def now(self) -> float:
        """Return the seconds on a monotonic clock."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


CLOCK = Clock()
