"""Work that a second thread does in order, while the first goes on reading."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

# Each holds a block of the stream.
_MOST_WAITING = 8


class Background:
    """Use it in a `with`. A job's error is raised by a later call."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._jobs: deque[Future[Any]] = deque()

    def __enter__(self) -> Background:
        return self

    def __exit__(self, *_error: Any) -> None:
        self._thread.shutdown(cancel_futures=True)

    def do(self, job: Callable[..., Any], *arguments: Any) -> None:
        self._jobs.append(self._thread.submit(job, *arguments))
        self.catch_up(_MOST_WAITING)

    def catch_up(self, leaving: int = 0) -> None:
        while len(self._jobs) > leaving:
            self._jobs.popleft().result()
