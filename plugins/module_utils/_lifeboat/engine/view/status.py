"""Read the status of one of a container's entries. It is kept as bytes, since a state can have millions."""

from __future__ import annotations

import marshal
import stat
from typing import NamedTuple

from .server import STATUS, pack_status

# The inode number and ctime come first. Any change to an entry changes them, and no program can set them back.
STAMP_BYTES = 16
# The byte of the mode that has the type in its upper half.
_TYPE = STAMP_BYTES + 1
# Stands for an entry that does not exist, and is of no type.
NO_STATUS = bytes(STATUS.size)
_SIZE = slice(STAMP_BYTES + 12, STAMP_BYTES + 20)


class Status(NamedTuple):
    """An unpacked status. The size is 0 for all but regular files."""

    inode: int
    ctime_ns: int
    mode: int
    uid: int
    gid: int
    size: int
    mtime: int
    nanoseconds: int
    target: bytes = b""
    device: int = 0
    # If it has other names: the file's device and inode number or, from an archive, its first name.
    link: tuple[int, int] | bytes | None = None
    xattrs: tuple[tuple[bytes, bytes], ...] = ()

    @classmethod
    def of(cls, packed: bytes) -> Status:
        """Unpack a status."""
        rare = marshal.loads(packed[STATUS.size :]) if has_rare_fields(packed) else ()
        return cls(*STATUS.unpack_from(packed), *rare)

    def packed(self) -> bytes:
        return pack_status(self[:8], self.target, self.device, self.link, self.xattrs)


def has_rare_fields(packed: bytes) -> bool:
    """Tell whether an entry has a target, a device number, other names or extended attributes."""
    return len(packed) > STATUS.size


def is_directory(packed: bytes) -> bool:
    return packed[_TYPE] & 0xF0 == stat.S_IFDIR >> 8


def is_file(packed: bytes) -> bool:
    return packed[_TYPE] & 0xF0 == stat.S_IFREG >> 8


def is_socket(packed: bytes) -> bool:
    return packed[_TYPE] & 0xF0 == stat.S_IFSOCK >> 8


def size_of(packed: bytes) -> int:
    return int.from_bytes(packed[_SIZE], "little")
