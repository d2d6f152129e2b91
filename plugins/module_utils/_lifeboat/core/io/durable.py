"""Private folders, and writes that survive a power cut."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _sync_way_to(path: Path) -> None:
    """All of it, since a run that was killed may have made a folder and not synced it."""
    disk = path.parent.stat().st_dev
    for folder in path.parents:
        if folder.stat().st_dev == disk and os.access(folder, os.R_OK | os.W_OK):
            sync_folder(folder)


def make_private_folder(folder: Path) -> None:
    if missing := [each for each in (folder, *folder.parents) if not each.is_dir()]:
        for each in reversed(missing):
            each.mkdir(mode=0o700, exist_ok=True)
        _sync_way_to(folder)


def private_opener(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


@contextmanager
def synced_file(path: Path) -> Iterator[BinaryIO]:
    with open(path, "w+b", buffering=1 << 16, opener=private_opener) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def begin_to_write_out(file: BinaryIO, start: int, end: int) -> None:
    """So that the sync has little left to do. On this advice Linux starts to write, and drops only clean pages."""
    with suppress(OSError):
        os.posix_fadvise(file.fileno(), start, end - start, os.POSIX_FADV_DONTNEED)


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.draft")


def replace_file(path: Path, content: bytes) -> None:
    """Readers see the old content or the new. The caller holds a lock, so one draft name is enough."""
    if not path.exists():
        _sync_way_to(path.parent)
    with synced_file(_draft_of(path)) as file:
        file.write(content)
    _draft_of(path).replace(path)
    sync_folder(path.parent)


def discard_draft(path: Path) -> None:
    """What `replace_file` leaves if it is cut off."""
    if os.path.lexists(_draft_of(path)):
        _draft_of(path).unlink()
