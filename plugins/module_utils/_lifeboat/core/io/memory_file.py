"""Make a file that is never written to a disk, for what a program reads on stdin or prints."""

from __future__ import annotations

import ctypes
import io
import os

_CLOSE_ON_EXEC = 1


def memory_file(content: bytes = b"") -> io.FileIO:
    """Return an open file with this content, to be read from its start. Raise OSError if that fails."""
    # conda builds Python without os.memfd_create.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"lifeboat", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    file = io.FileIO(descriptor, "r+")
    os.pwrite(descriptor, content, 0)
    return file
