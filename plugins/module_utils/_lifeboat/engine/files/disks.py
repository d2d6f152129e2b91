"""Get onto the disk what was written into a container. The engines leave it in memory."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterable
from contextlib import ExitStack


def sync(folders: Iterable[str]) -> None:
    """Sync the disk of each folder, or every disk if one cannot be opened, which any user may. Raises OSError."""
    with ExitStack() as opened:
        by_disk = {}
        try:
            syncfs = ctypes.CDLL(None, use_errno=True).syncfs
            for folder in folders:
                opened.callback(os.close, descriptor := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
                by_disk[os.fstat(descriptor).st_dev] = descriptor
        except (OSError, AttributeError):
            os.sync()
            return
        for descriptor in by_disk.values():
            if syncfs(descriptor):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
