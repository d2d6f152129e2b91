"""Exclude other runs: with a kernel lock during a call, and with a lease between calls."""

from __future__ import annotations

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ..core.errors import Code, Failure, host_io
from ..core.io.durable import make_private_directory, private_opener
from ..core.retry import wait_until
from . import processes

# Long enough to wait for `is_held`, which takes the lock for a moment.
_MIN_TIMEOUT = 1.0


def _try_lock(file: IO[bytes], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def hold(path: Path, subject: str, timeout: float = 0) -> Iterator[None]:
    """Hold an exclusive lock on a file. Raise if another run still has it after `timeout` seconds."""
    with host_io(f"open the lock of {subject}"):
        make_private_directory(path.parent)
        file = open(path, "ab", opener=private_opener)  # noqa: SIM115
    with file:
        if not wait_until(lambda: _try_lock(file, fcntl.LOCK_EX), max(timeout, _MIN_TIMEOUT)):
            raise Failure(Code.SANDBOX_BUSY, f"another run is working on {subject}")
        yield


def is_held(path: Path) -> bool:
    """Tell whether a run holds the lock now."""
    with host_io("read a lock"):
        try:
            with open(path, "rb") as file:
                return not _try_lock(file, fcntl.LOCK_SH)
        except FileNotFoundError:
            return False


@dataclass(frozen=True)
class Lease:
    """A claim that expires. It uses the monotonic clock, so setting the date changes nothing and a reboot voids it."""

    boot_id: str
    until: float

    @classmethod
    def lasting(cls, seconds: float) -> Lease:
        """Return a lease that expires in `seconds`."""
        return cls(processes.boot_id(), time.monotonic() + seconds)

    def is_live(self) -> bool:
        return self.boot_id == processes.boot_id() and time.monotonic() < self.until
