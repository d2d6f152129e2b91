"""Read the tar archive of a sandbox's home that NemoClaw keeps as a backup.

The agent controls its content, so every entry is validated.
"""

from __future__ import annotations

import hashlib
import os
import stat
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ...core import limits, paths
from ...core.errors import Code, Failure, host_io
from ...state.tar.tarstream import BLOCK_SIZE, Entry, read_entries

# NemoClaw expands hard links into copies, and the sandbox's user cannot create devices.
_TYPES = (tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.FIFOTYPE)


class HomeArchive:
    """An open archive whose checksum has been verified."""

    def __init__(self, file: BinaryIO, location: Path, home: str) -> None:
        self._file, self._location, self._home = file, location, home

    def entries(self) -> Iterator[Entry]:
        """Yield each entry at its path in the sandbox. Raise if one could be written anywhere else."""
        is_directory: dict[str, bool] = {}
        for entry in read_entries(self._file, self._home, str(self._location), Code.BACKUP_CORRUPT):
            name = entry.info.name
            entry.path = path = self._home if name == "." else f"{self._home}/{name.removeprefix('./')}"
            limits.check_path(path)
            has_parent = entry.info.isdir() if path == self._home else is_directory.get(paths.parent(path))
            if not (paths.is_canonical(path) and has_parent) or path in is_directory:
                raise _corrupt(self._location, f"holds {name[:200]!r} twice, or outside the directories that it makes")
            if entry.info.type not in _TYPES:
                raise _corrupt(self._location, f"holds {name[:200]!r}, which is a hard link or a device")
            is_directory[path] = entry.info.isdir()
            limits.check_entries(len(is_directory), str(self._location))
            yield entry
        if not is_directory:
            raise _corrupt(self._location, "is empty")


def _corrupt(location: Path, why: str) -> Failure:
    return Failure(Code.BACKUP_CORRUPT, f"{location} {why}", hint="Choose another of `nemoclaw_snapshots`.")


def _size_and_ctime(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_ctime_ns


@contextmanager
def opened(location: Path, sha256: str, home: str) -> Iterator[HomeArchive]:
    """Open the archive and verify its checksum. Raise afterwards if it changed while it was in use."""
    with host_io(f"read {location}"):
        if not (os.path.lexists(location) and stat.S_ISREG(location.lstat().st_mode)):
            raise _corrupt(location, "is missing, or is not a regular file")
        with open(
            location, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
        ) as file:
            before = _size_and_ctime(file)
            checksum = hashlib.sha256()
            while block := file.read(BLOCK_SIZE):
                checksum.update(block)
            if checksum.hexdigest() != sha256:
                raise _corrupt(location, "does not match the checksum in its manifest")
            yield HomeArchive(file, location, home)
            if _size_and_ctime(file) != before:
                raise _corrupt(location, "changed while it was read")
