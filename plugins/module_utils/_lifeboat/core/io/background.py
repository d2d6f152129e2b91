"""Run jobs in order on a second thread, while the first goes on reading."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

# Each pending job holds a block of the stream.
_MAX_PENDING = 8


class Background:
    """A queue of jobs, to be used in a `with`. A job's error is raised by a later call."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._jobs: deque[Future[Any]] = deque()

    def __enter__(self) -> Background:
        return self

    def __exit__(self, *_error: Any) -> None:
        self._thread.shutdown(cancel_futures=True)

    def do(self, job: Callable[..., Any], *arguments: Any) -> None:
        """Queue a job, and wait if too many are pending."""
        self._jobs.append(self._thread.submit(job, *arguments))
        self.catch_up(_MAX_PENDING)

    def catch_up(self, pending: int = 0) -> None:
        """Wait until at most `pending` jobs are unfinished."""
        while len(self._jobs) > pending:
            self._jobs.popleft().result()
