"""Undo something promptly if this process is killed, without waiting for the next run to read the journal."""

from __future__ import annotations

import math
import os
import select
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_SECONDS_BETWEEN_LOOKS = 0.05


@contextmanager
def watchdog(undo: Callable[[], object], seconds: float = math.inf) -> Iterator[None]:
    """Have a child process call `undo` if this one dies within the block, or the block lasts longer than `seconds`.

    The child shares this process's locks, so no other run begins before it is done. `undo` must open its own sockets.
    """
    parent = os.getpid()
    deadline = time.monotonic() + seconds
    dismissal, dismiss = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.setsid()
            while os.getppid() == parent and (left := deadline - time.monotonic()) > 0:
                if select.select([dismissal], [], [], min(left, _SECONDS_BETWEEN_LOOKS))[0]:
                    os._exit(0)
            undo()
        finally:
            os._exit(0)
    try:
        yield
    finally:
        os.write(dismiss, b".")
        with suppress(ChildProcessError):
            os.waitpid(child, 0)
        os.close(dismiss)
        os.close(dismissal)
