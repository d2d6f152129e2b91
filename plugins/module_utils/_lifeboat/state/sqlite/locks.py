"""Read a SQLite database and its logs while holding the locks that any reader of it holds. It writes nothing.

This file is also run by itself, as root inside a container, so it imports only the standard library.
"""

from __future__ import annotations

import fcntl
import os
import signal
import stat
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress

SUFFIXES = ("", "-wal", "-journal")
# A frame's header: which file, and how many bytes follow. The copy is valid only if it ends with COMPLETE.
FRAME = struct.Struct(">BL")
COMPLETE = len(SUFFIXES)
BLOCK_BYTES = 1 << 20
WAL_HEADER_BYTES = 32

# Where SQLite locks, as (length, start): two ranges of the database, and two of its `-shm` file.
_PENDING, _SHARED = (1, 1 << 30), (510, (1 << 30) + 2)
_NO_CHECKPOINT, _NO_WAL_RESET = (1, 123), (1, 124)
_LOCK_SECONDS = 3.0


def _open(directory: int, name: bytes, opened: ExitStack) -> int | None:
    """Open a regular file for reading, or return None if it is missing.

    Opening a link, a device or a pipe that was swapped in could leak data, have side effects, or block.
    """
    try:
        pinned = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=directory)
    except FileNotFoundError:
        return None
    opened.callback(os.close, pinned)
    if not stat.S_ISREG(os.fstat(pinned).st_mode):
        raise OSError("it is not a regular file")
    # Closing any descriptor of a file would drop our locks on it, so all stay open to the end.
    file = os.open(f"/proc/self/fd/{pinned}", os.O_RDONLY)
    opened.callback(os.close, file)
    return file


def _lock_shared(file: int, byte_range: tuple[int, int]) -> None:
    """Take a shared lock on a byte range, or raise OSError after a timeout."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError, PermissionError):
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, *byte_range)
            return
        time.sleep(0.0005)
    raise OSError("its writer keeps it locked")


def _fingerprint(database: int, wal: int | None) -> tuple[object, ...]:
    """Return values that cannot change under the locks, unless the writer ignores those locks."""
    status = os.fstat(database)
    header = os.pread(wal, WAL_HEADER_BYTES, 0) if wal is not None else b""
    return status.st_size, status.st_mtime_ns, os.pread(database, 100, 0), header


def exclusive_locks() -> list[tuple[str, int]]:
    """Return the PID and inode of each exclusive SQLite lock, or raise OSError. Any user can see them."""
    length, start = _SHARED
    with open("/proc/locks") as table:
        rows = [row for row in map(str.split, table) if "WRITE" in row and row[-1] == str(start + length - 1)]
    return [(row[-4], int(row[-3].rpartition(":")[2])) for row in rows]


def frames(root: str, path: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the database and its logs as (index into SUFFIXES, block), then (COMPLETE, b""). Raise OSError."""
    *parents, name = filter(None, path.split(b"/"))
    with ExitStack() as opened:
        directory = os.open(root, os.O_PATH)
        opened.callback(os.close, directory)
        for parent in parents:
            directory = os.open(parent, os.O_PATH | os.O_NOFOLLOW, dir_fd=directory)
            opened.callback(os.close, directory)
        if (database := _open(directory, name, opened)) is None:
            raise FileNotFoundError(name)
        _lock_shared(database, _PENDING)
        _lock_shared(database, _SHARED)
        fcntl.lockf(database, fcntl.LOCK_UN, *_PENDING)
        if (index := _open(directory, name + b"-shm", opened)) is not None:
            _lock_shared(index, _NO_CHECKPOINT)
            _lock_shared(index, _NO_WAL_RESET)
        wal, journal = (_open(directory, name + suffix.encode(), opened) for suffix in SUFFIXES[1:])
        before = _fingerprint(database, wal)
        for number, file in enumerate((database, wal, journal)):
            if file is not None:
                size = os.fstat(file).st_size
                for start in range(0, size or 1, BLOCK_BYTES):
                    yield number, os.pread(file, min(BLOCK_BYTES, size - start), start)
        if _fingerprint(database, wal) != before:
            raise OSError("it changed under the lock")
    yield COMPLETE, b""


if __name__ == "__main__":
    # A caller that has stalled must not keep the writers waiting.
    signal.alarm(int(sys.argv[2]))
    for number, block in frames("/", bytes.fromhex(sys.argv[1])):
        sys.stdout.buffer.write(FRAME.pack(number, len(block)) + block)
