"""Convert between the statuses that a view gives and the entries of a tar."""

from __future__ import annotations

import os
import stat
import struct
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ...core import limits, paths
from ...core.errors import host_io
from ...engine.files.filesystem import Filesystem
from ...engine.view import stamps
from ...engine.view.status import Status, has_rare_fields
from ..tar import holes
from ..tar.item import CAPABILITY, NO_XATTRS, can_carry
from ..tar.tarstream import Entry, blocks_at

_TAR_TYPES = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
    stat.S_IFCHR: tarfile.CHRTYPE,
    stat.S_IFBLK: tarfile.BLKTYPE,
}
_FILE_TYPES = {tar_type: file_type for file_type, tar_type in _TAR_TYPES.items()}
# Written as JSON escapes, they must still fit into a line of the index.
_MAX_XATTR_BYTES = limits.HEADER_BYTES // 8
# Version 3 of a file's capabilities adds the ID of the root that they are for, which the engine leaves out.
_CAPABILITY_V3 = struct.Struct("<3sB16s4x")


class Link(NamedTuple):
    """The earlier name of a file."""

    first_name: str
    # Whether one request to the engine returns both names, so that its archive has this one as a link with no content.
    is_in_tar: bool


class HardLinks:
    """Finds the earlier name of each entry that has one. It must be shown the entries in their order."""

    def __init__(self) -> None:
        self._first: dict[object, str] = {}

    def of(self, path: str, packed: bytes, read_from: str) -> Link | None:
        """Return an entry's link. `read_from` is the path of the read that found it."""
        if not has_rare_fields(packed) or (status := Status.of(packed)).link is None:
            return None
        if isinstance(status.link, bytes):
            return Link(paths.as_text(status.link), is_in_tar=True)
        if (first := self._first.setdefault((status.link, read_from), path)) != path:
            return Link(first, is_in_tar=True)
        first = self._first.setdefault(status.link, path)
        return Link(first, is_in_tar=False) if first != path and stat.S_ISREG(status.mode) else None


def carried_xattrs(fs: Filesystem, status: Status) -> dict[str, str]:
    """Return those of an entry's extended attributes that can be written back."""
    named = {paths.as_text(name): value for name, value in status.xattrs if value or fs.can_write_empty_xattrs}
    if len(capability := named.get(CAPABILITY, b"")) == _CAPABILITY_V3.size:
        flags, _version, masks = _CAPABILITY_V3.unpack(capability)
        named[CAPABILITY] = flags + b"\2" + masks
    fits = sum(len(name) + len(value) for name, value in named.items()) <= _MAX_XATTR_BYTES
    carried = (name for name in named if can_carry(name) and (fits or name == CAPABILITY))
    return {name: paths.as_text(named[name]) for name in carried}


def entry_of(fs: Filesystem, path: str, status: Status, link: Link | None, *, seen: bool = True) -> Entry:
    """Return an entry that has no content yet. Without `seen`, its status was made by `status_of`."""
    info = tarfile.TarInfo()
    info.type = _TAR_TYPES[stat.S_IFMT(status.mode)]
    info.mode, info.size, info.mtime = stat.S_IMODE(status.mode), status.size, status.mtime
    info.uid, info.gid = fs.owner_inside(status.uid, status.gid, path) if seen else (status.uid, status.gid)
    if status.target:
        info.linkname = paths.as_text(status.target)
    if status.device:
        info.devmajor, info.devminor = os.major(status.device), os.minor(status.device)
    entry = Entry(path, info, (), status.nanoseconds if status.mtime >= 0 else 0, NO_XATTRS, seen)
    if status.xattrs:
        carried = carried_xattrs(fs, status)
        # The index keeps apart those that an archive shows too.
        entry.xattrs = {name: carried.pop(name) for name in list(carried) if name == CAPABILITY or not seen}
        entry.seen_xattrs = None if link and link.is_in_tar else carried
    if link and link.is_in_tar:
        entry.become_link_to(link.first_name)
    elif link:
        entry.linked_to = link.first_name
    return entry


def status_of(entry: Entry) -> bytes:
    """Return the status of an entry of the engine's archive. It has no inode number or ctime."""
    info = entry.info
    mode = _FILE_TYPES.get(info.type, stat.S_IFREG) | info.mode
    numbers = 0, 0, mode, info.uid, info.gid, info.size, int(info.mtime), entry.nanoseconds
    name = paths.as_bytes(info.linkname)
    target, link = (b"", name) if info.islnk() else (name, None)
    return Status(*numbers, target, os.makedev(info.devmajor, info.devminor), link, _encoded(entry.xattrs)).packed()


def _encoded(xattrs: Mapping[str, str]) -> tuple[tuple[bytes, bytes], ...]:
    return tuple((paths.as_bytes(name), paths.as_bytes(xattrs[name])) for name in sorted(xattrs))


def opened_entry(fs: Filesystem, path: str, opened: tuple[bytes, int], link: Link | None, *, at_rest: bool) -> Entry:
    """Return the entry of a file that a view has opened, with its content."""
    packed, descriptor = opened
    status = Status.of(packed)
    entry = entry_of(fs, path, status, link)
    with host_io(f"read {path} from container {fs.container.id}"):
        if stamps.is_reliable(status, descriptor, at_rest=at_rest):
            entry.reliable_status = packed
        if status.size >= holes.GRAIN:
            entry.is_sparse = status.size - os.fstat(descriptor).st_blocks * 512 >= holes.GRAIN
    entry.blocks = _metered(fs, path, blocks_at(descriptor, 0, status.size))
    return entry


def _metered(fs: Filesystem, path: str, blocks: Iterable[bytes]) -> Iterator[bytes]:
    meter = fs.engine.meter
    try:
        for block in blocks:
            if meter:
                meter(len(block))
            yield block
    except OSError:
        with host_io(f"read {path} from container {fs.container.id}"):
            raise
