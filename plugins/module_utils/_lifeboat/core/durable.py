"""Private folders, and writes that survive a power cut."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_private_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync_folder(folder.parent)


def private_opener(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


@contextmanager
def synced_file(path: Path) -> Iterator[BinaryIO]:
    with open(path, "wb", buffering=1 << 20, opener=private_opener) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def replace_file(path: Path, content: bytes) -> None:
    """Readers see the old content or the new. The caller holds a lock, so one draft name is enough."""
    draft = path.with_name(f".{path.name}.draft")
    with synced_file(draft) as file:
        file.write(content)
    draft.replace(path)
    sync_folder(path.parent)
