"""Find the lengths that several growing files had at one moment."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Collection

from ...engine.view.status import Status
from ..tar.tarstream import BLOCK_SIZE


class Tail:
    """What has been added to an open file since it was copied. The methods raise OSError."""

    def __init__(self, descriptor: int, copied: bytes) -> None:
        self._descriptor = descriptor
        self._copied = Status.of(copied)
        self._end = self._copied.size
        self._digest = hashlib.sha256()

    def read_more(self) -> bool:
        """Read on, and return whether there was anything to read."""
        block = os.pread(self._descriptor, BLOCK_SIZE, self._end)
        self._digest.update(block)
        self._end += len(block)
        return bool(block)

    def status_at_end(self, later: bytes) -> bytes | None:
        """Return a later status with the length that was read. Return None if the file did more than grow since."""
        status, again = Status.of(later), hashlib.sha256()
        for start in range(self._copied.size, self._end, BLOCK_SIZE):
            again.update(os.pread(self._descriptor, min(BLOCK_SIZE, self._end - start), start))
        is_same_file = status.inode == self._copied.inode and status.size >= self._end
        return (
            status._replace(size=self._end).packed()
            if is_same_file and again.digest() == self._digest.digest()
            else None
        )


def read_to_one_moment(tails: Collection[Tail], seconds: float) -> bool:
    """Read until one round finds nothing more in any file, and return whether one did in time.

    Before that round, each had the length that was read. A round takes microseconds, so it fits between two writes.
    """
    deadline = time.monotonic() + seconds
    while sum(tail.read_more() for tail in tails):
        if time.monotonic() > deadline:
            return False
    return True
