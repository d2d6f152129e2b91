"""Flush to disk what was written into a container. The engines leave it in the page cache."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterable
from contextlib import ExitStack


def sync(directories: Iterable[str]) -> None:
    """Sync the disk of each directory, and raise OSError if that fails.

    If one cannot be opened, sync every disk, which any user may do.
    """
    with ExitStack() as opened:
        by_disk = {}
        try:
            syncfs = ctypes.CDLL(None, use_errno=True).syncfs
            for directory in directories:
                descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
                opened.callback(os.close, descriptor)
                by_disk[os.fstat(descriptor).st_dev] = descriptor
        except (OSError, AttributeError):
            os.sync()
            return
        for descriptor in by_disk.values():
            if syncfs(descriptor):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
