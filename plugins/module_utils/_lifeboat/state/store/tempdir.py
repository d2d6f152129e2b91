"""Provide a private temporary directory that leaves nothing behind."""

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
# A directory that is younger than this may not have been locked by its creator yet.
_SECONDS_TO_LOCK = 60


@contextmanager
def temporary_directory(store: Path) -> Iterator[Path]:
    """Yield a temporary directory, after removing those that killed runs have left.

    It is in the store if that is writable, since /tmp is often small.
    """
    parent = store if os.access(store, os.W_OK | os.X_OK) else Path(tempfile.gettempdir())
    for earlier in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), _locked(earlier) as status:
            if status.st_uid == os.geteuid() and time.time() - status.st_mtime > _SECONDS_TO_LOCK:
                shutil.rmtree(earlier)
    with host_io(f"use a temporary directory in {parent}"):
        directory = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        try:
            with _locked(directory, wait=True):
                yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def _locked(directory: Path, *, wait: bool = False) -> Iterator[os.stat_result]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield os.fstat(descriptor)
    finally:
        os.close(descriptor)
