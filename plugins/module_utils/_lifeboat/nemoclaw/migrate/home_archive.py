"""Read the tar of a sandbox's whole home that NemoClaw keeps as a backup. The agent chose all that is in it."""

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

# NemoClaw expands hard links into copies, and the sandbox's user can make no devices.
_TYPES = (tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.FIFOTYPE)


class HomeArchive:
    def __init__(self, file: BinaryIO, place: Path, home: str) -> None:
        self._file, self._place, self._home = file, place, home

    def entries(self) -> Iterator[Entry]:
        """Yield each entry at its path in the sandbox. One that could be written anywhere else is a failure."""
        is_folder: dict[str, bool] = {}
        for entry in read_entries(self._file, self._home, str(self._place), Code.BACKUP_CORRUPT):
            name = entry.info.name
            entry.path = path = self._home if name == "." else f"{self._home}/{name.removeprefix('./')}"
            limits.check_path(path)
            hangs = entry.info.isdir() if path == self._home else is_folder.get(paths.parent(path))
            if not (paths.is_tidy(path) and hangs) or path in is_folder:
                raise _corrupt(self._place, f"holds {name[:200]!r} twice, or outside the folders that it makes")
            if entry.info.type not in _TYPES:
                raise _corrupt(self._place, f"holds {name[:200]!r}, which is a hard link or a device")
            is_folder[path] = entry.info.isdir()
            limits.check_entries(len(is_folder), str(self._place))
            yield entry
        if not is_folder:
            raise _corrupt(self._place, "is empty")


def _corrupt(place: Path, why: str) -> Failure:
    return Failure(Code.BACKUP_CORRUPT, f"{place} {why}", hint="Choose another of `nemoclaw_snapshots`.")


def _version_of(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_ctime_ns


@contextmanager
def opened(place: Path, sha256: str, home: str) -> Iterator[HomeArchive]:
    """Verify the archive, and fail afterwards if it changed while it was in use."""
    with host_io(f"read {place}"):
        if not (os.path.lexists(place) and stat.S_ISREG(place.lstat().st_mode)):
            raise _corrupt(place, "is missing, or is not a regular file")
        with open(place, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
            version, checksum = _version_of(file), hashlib.sha256()
            while block := file.read(BLOCK_SIZE):
                checksum.update(block)
            if checksum.hexdigest() != sha256:
                raise _corrupt(place, "does not match the checksum in its manifest")
            yield HomeArchive(file, place, home)
            if _version_of(file) != version:
                raise _corrupt(place, "changed while it was read")
