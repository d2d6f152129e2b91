"""Add the metadata that only the host shows to the entries that the engine reports."""

from __future__ import annotations

import errno
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress

from ...core import limits, paths
from ..tar import holes
from ..tar.item import ACCESS_ACL, DEFAULT_ACL, can_carry
from ..tar.tarstream import BLOCK_SIZE, Entry
from .host_view import HostView

# These belong to the host or to the storage driver, which sets them again for each container.
_NOT_STATE = re.compile(
    r"(?:trusted|user)\.(?:overlay|fuseoverlayfs)\.|user\.containers\.|security\.(?:selinux|SMACK|evm|ima|capability)"
)
# Written as JSON escapes, they must still fit into a line of the index.
_MAX_XATTR_BYTES = limits.HEADER_BYTES // 8


def _xattrs_at(host_path: bytes) -> dict[str, bytes]:
    try:
        names = os.listxattr(host_path, follow_symlinks=False)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}
    return {name: os.getxattr(host_path, name, follow_symlinks=False) for name in names if not _NOT_STATE.match(name)}


class HostMetadata:
    """Complete the entries of one part, in tar order, and collect what the host showed about them."""

    def __init__(self, view: HostView) -> None:
        self._view = view
        self.saw_all = True
        self.with_holes: set[str] = set()
        self.with_links: set[str] = set()
        self.losing_xattrs: list[str] = []
        self.sockets: list[str] = []
        # The first name of each file that has several.
        self.first_names: dict[tuple[int, int], str] = {}

    def complete(self, entry: Entry) -> None:
        """Add the host's metadata to an entry, and remove the attributes that cannot be carried."""
        loses_xattrs = False
        if entry.xattrs and (foreign := [name for name in entry.xattrs if not can_carry(name)]):
            entry.xattrs = {name: text for name, text in entry.xattrs.items() if name not in foreign}
            loses_xattrs = not all(map(_NOT_STATE.match, foreign))
        with suppress(OSError):
            loses_xattrs |= self._add_from_host(entry)
        self.saw_all &= entry.seen
        if loses_xattrs:
            self.losing_xattrs.append(entry.path)

    def _add_from_host(self, entry: Entry) -> bool:
        """Add the host's metadata to an entry. Return whether any extended attribute cannot be carried."""
        info = entry.info
        host_path, status = next(self._view.copies(entry.path), (b"", None))
        is_directory = info.isdir()
        is_file = info.isreg()
        if status is None or stat.S_ISDIR(status.st_mode) != is_directory:
            return False
        if xattrs := _xattrs_at(host_path):
            xattrs = {name: value for name, value in xattrs.items() if name not in entry.xattrs}
        if is_directory:
            self.sockets += self._view.sockets_in(entry.path)
        entry.seen = True
        seconds, nanoseconds = divmod(status.st_mtime_ns, 10**9)
        # An engine may round up or down. Any other difference is a write since it looked.
        if seconds >= 0 and info.mtime - seconds in (0, 1):
            info.mtime, entry.nanoseconds = seconds, nanoseconds
        if is_file and status.st_size - status.st_blocks * 512 >= holes.GRAIN:
            self.with_holes.add(entry.path)
        if is_file and status.st_nlink > 1:
            self.with_links.add(entry.path)
            first = self.first_names.setdefault((status.st_dev, status.st_ino), entry.path)
            entry.linked_to = "" if first == entry.path else first
        if not xattrs or info.islnk():
            return False
        # Under a user namespace, the IDs in an ACL are the host's and would mean others in the container.
        unusable = () if status.st_uid == info.uid else (ACCESS_ACL, DEFAULT_ACL)
        # The engine treats an empty value as no attribute.
        carried = {name: value for name, value in xattrs.items() if value and can_carry(name) and name not in unusable}
        if sum(len(name) + len(value) for name, value in carried.items()) <= _MAX_XATTR_BYTES:
            entry.seen_xattrs = {name: paths.as_text(value) for name, value in carried.items()}
        return len(entry.seen_xattrs or ()) < len(xattrs)


def unlisted_changes(view: HostView, wanted: Callable[[str], bool], is_listed: Callable[[str], bool]) -> Iterator[str]:
    """Yield the changed image files that the engine's list of changes misses, or raise OSError.

    The engine compares only sizes, times, modes and owners with the image's.
    """
    for path, status in view.walk("/", wanted):
        limits.check_path(path)
        is_whiteout = stat.S_ISCHR(status.st_mode) and not status.st_rdev
        if not is_whiteout and not is_listed(path):
            # In a running container it may have been created since the list was made, or deleted again.
            with suppress(FileNotFoundError):
                copies = list(view.copies(path))
                if len(copies) > 1 and _differ(*copies[0], *copies[1]):
                    yield path


def has_gained_xattrs(view: HostView, path: str) -> bool:
    """Return whether `path` has extended attributes that the image lacks. ACLs are removable, so ignored."""
    with suppress(OSError, ValueError):
        ours, theirs, *_lower = (_xattrs_at(host_path).keys() for host_path, _status in view.copies(path))
        return bool(ours - theirs - {ACCESS_ACL, DEFAULT_ACL})
    return False


def _differ(ours: bytes, status: os.stat_result, theirs: bytes, shipped: os.stat_result) -> bool:
    if status.st_mode != shipped.st_mode or _xattrs_at(ours) != _xattrs_at(theirs):
        return True
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(ours) != os.readlink(theirs)
    return stat.S_ISREG(status.st_mode) and (status.st_nlink > 1 or _contents_differ(ours, theirs))


def _contents_differ(ours: bytes, theirs: bytes) -> bool:
    def opener(host_path: str, flags: int) -> int:
        # Opening a device or a pipe that was swapped in could have side effects, or block.
        pinned = os.open(host_path, os.O_PATH | os.O_NOFOLLOW)
        try:
            if not stat.S_ISREG(os.fstat(pinned).st_mode):
                raise FileNotFoundError(host_path)
            return os.open(f"/proc/self/fd/{pinned}", flags)
        finally:
            os.close(pinned)

    with open(ours, "rb", opener=opener) as one, open(theirs, "rb", opener=opener) as other:
        while (block := one.read(BLOCK_SIZE)) == other.read(BLOCK_SIZE):
            if not block:
                return False
    return True
