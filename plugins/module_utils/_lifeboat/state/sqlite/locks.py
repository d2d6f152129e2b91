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
# Which of the files, and how many bytes follow. The copy counts only if it ends with WHOLE.
FRAME = struct.Struct(">BL")
WHOLE = len(SUFFIXES)
BLOCK_BYTES = 1 << 20
WAL_HEADER_BYTES = 32

# Where SQLite locks, as (length, start): two ranges of the database, and two of its `-shm` file.
_PENDING, _SHARED = (1, 1 << 30), (510, (1 << 30) + 2)
_NO_CHECKPOINT, _NO_WAL_RESET = (1, 123), (1, 124)
_LOCK_SECONDS = 3.0


def _open(folder: int, name: bytes, opened: ExitStack) -> int | None:
    """Opening a link, a device or a pipe that was swapped in could leak, act or wait."""
    try:
        pinned = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    except FileNotFoundError:
        return None
    opened.callback(os.close, pinned)
    if not stat.S_ISREG(os.fstat(pinned).st_mode):
        raise OSError("it is not a regular file")
    # Closing any descriptor of a file would drop our locks on it, so all stay open to the end.
    opened.callback(os.close, file := os.open(f"/proc/self/fd/{pinned}", os.O_RDONLY))
    return file


def _share(file: int, place: tuple[int, int]) -> None:
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError, PermissionError):
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, *place)
            return
        time.sleep(0.0005)
    raise OSError("its writer keeps it locked")


def _marks(database: int, wal: int | None) -> tuple[object, ...]:
    """What must not change. It would, if the writer did not use these locks."""
    status = os.fstat(database)
    header = os.pread(wal, WAL_HEADER_BYTES, 0) if wal is not None else b""
    return status.st_size, status.st_mtime_ns, os.pread(database, 100, 0), header


def exclusive_locks() -> list[tuple[str, int]]:
    """Return the process and the inode of each exclusive lock of SQLite's. Any user can see them. Raises OSError."""
    length, start = _SHARED
    with open("/proc/locks") as table:
        rows = [row for row in map(str.split, table) if "WRITE" in row and row[-1] == str(start + length - 1)]
    return [(row[-4], int(row[-3].rpartition(":")[2])) for row in rows]


def frames(root: str, path: bytes) -> Iterator[tuple[int, bytes]]:
    """Raises OSError."""
    *way, name = filter(None, path.split(b"/"))
    with ExitStack() as opened:
        opened.callback(os.close, folder := os.open(root, os.O_PATH))
        for step in way:
            opened.callback(os.close, folder := os.open(step, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder))
        if (database := _open(folder, name, opened)) is None:
            raise FileNotFoundError(name)
        _share(database, _PENDING)
        _share(database, _SHARED)
        fcntl.lockf(database, fcntl.LOCK_UN, *_PENDING)
        if (index := _open(folder, name + b"-shm", opened)) is not None:
            _share(index, _NO_CHECKPOINT)
            _share(index, _NO_WAL_RESET)
        wal, journal = (_open(folder, name + suffix.encode(), opened) for suffix in SUFFIXES[1:])
        before = _marks(database, wal)
        for number, file in enumerate((database, wal, journal)):
            if file is not None:
                size = os.fstat(file).st_size
                for start in range(0, size or 1, BLOCK_BYTES):
                    yield number, os.pread(file, min(BLOCK_BYTES, size - start), start)
        if _marks(database, wal) != before:
            raise OSError("it changed under the lock")
    yield WHOLE, b""


if __name__ == "__main__":
    # A caller that has stalled must not keep the writers waiting.
    signal.alarm(int(sys.argv[2]))
    for number, block in frames("/", bytes.fromhex(sys.argv[1])):
        sys.stdout.buffer.write(FRAME.pack(number, len(block)) + block)
