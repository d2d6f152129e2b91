"""A private folder for work that leaves nothing behind."""

from __future__ import annotations

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...core.errors import host_io

_PREFIX = ".lifeboat-scratch-"
_SECONDS_TO_LOCK = 60


@contextmanager
def scratch_folder(store: Path) -> Iterator[Path]:
    """In the store if that can be written, since /tmp is often small. It clears what killed runs have left."""
    parent = store if os.access(store, os.W_OK | os.X_OK) else Path(tempfile.gettempdir())
    for earlier in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), _locked(earlier) as status:
            if status.st_uid == os.geteuid() and time.time() - status.st_mtime > _SECONDS_TO_LOCK:
                shutil.rmtree(earlier)
    with host_io(f"use a temporary folder in {parent}"):
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        try:
            with _locked(folder, wait=True):
                yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(folder: Path, *, wait: bool = False) -> Iterator[os.stat_result]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield os.fstat(descriptor)
    finally:
        os.close(descriptor)
