"""Create private directories, and write files so that they survive a power failure."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def sync_file(path: Path, flags: int = 0) -> None:
    descriptor = os.open(path, os.O_RDONLY | flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_directory(directory: Path) -> None:
    sync_file(directory, os.O_DIRECTORY)


def _sync_ancestors(path: Path) -> None:
    """Sync every directory above a path, since a killed run may have created one and not synced it."""
    disk = path.parent.stat().st_dev
    for directory in path.parents:
        if directory.stat().st_dev == disk and os.access(directory, os.R_OK | os.W_OK):
            sync_directory(directory)


def make_private_directory(directory: Path) -> None:
    """Create a directory and its missing parents with mode 0700, and sync them."""
    if missing := [each for each in (directory, *directory.parents) if not each.is_dir()]:
        for each in reversed(missing):
            each.mkdir(mode=0o700, exist_ok=True)
        _sync_ancestors(directory)


def private_opener(path: str, flags: int) -> int:
    """Open a file for `open()` with mode 0600, and refuse a symlink."""
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


@contextmanager
def synced_file(path: Path) -> Iterator[BinaryIO]:
    """Open a private file for writing, and sync it if the block succeeds."""
    with open(path, "w+b", buffering=1 << 16, opener=private_opener) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def start_writeback(file: BinaryIO, start: int, end: int) -> None:
    """Start writing a range of a file to disk, so that the final sync has little left to do.

    On this advice Linux starts to write, and drops only clean pages.
    """
    with suppress(OSError):
        os.posix_fadvise(file.fileno(), start, end - start, os.POSIX_FADV_DONTNEED)


def _temporary_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.draft")


def replace_file(path: Path, content: bytes) -> None:
    """Replace a file atomically and durably. The caller holds a lock, so one temporary name is enough."""
    if not path.exists():
        _sync_ancestors(path.parent)
    with synced_file(_temporary_path(path)) as file:
        file.write(content)
    _temporary_path(path).replace(path)
    sync_directory(path.parent)


def discard_draft(path: Path) -> None:
    """Delete the temporary file that an interrupted `replace_file` leaves."""
    if os.path.lexists(_temporary_path(path)):
        _temporary_path(path).unlink()
