"""Unpack and delete as Docker's archive API does, on the file system. This only ever runs inside a chroot."""

from __future__ import annotations

import errno
import os
import posixpath
import stat
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO, Any, cast

_BLOCK_BYTES = 1 << 20
_XATTR = "SCHILY.xattr."
_COPIED_XATTRS = ("user.", "security.capability", "system.posix_acl_")
_STORAGE_XATTRS = ("user.overlay.", "user.fuseoverlayfs.", "user.containers.")
_FILE_TYPES = {tarfile.FIFOTYPE: stat.S_IFIFO, tarfile.CHRTYPE: stat.S_IFCHR, tarfile.BLKTYPE: stat.S_IFBLK}
_GONE = (FileNotFoundError, NotADirectoryError)


class IdMap:
    """A mapping between a container's user or group IDs and those on the disk, from ranges like "0:100000:65536"."""

    def __init__(self, ranges: Sequence[str] | None) -> None:
        self._ranges = [tuple(map(int, text.split(":"))) for text in ranges or ()]

    def inside(self, number: int, path: str) -> int:
        """Return the container's ID for one on the disk. `path` is for the error."""
        return self._translate(number, path, [(outside, inside, size) for inside, outside, size in self._ranges])

    def outside(self, number: int, path: str) -> int:
        """Return the ID on the disk for one of the container's. `path` is for the error."""
        return self._translate(number, path, self._ranges)

    @staticmethod
    def _translate(number: int, path: str, ranges: Sequence[tuple[int, ...]]) -> int:
        for start, target, size in ranges:
            if start <= number < start + size:
                return target + number - start
        if ranges:
            raise OSError(errno.EOVERFLOW, f"the container's user namespace has no ID {number}", path)
        return number


def lstat_or_none(path: str) -> os.stat_result | None:
    with suppress(*_GONE):
        return os.lstat(path)
    return None


def _walk(top: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield a tree in name order, each directory before its contents. What is deleted meanwhile is skipped."""
    pending = [top]
    while pending:
        path = pending.pop()
        if found := lstat_or_none(path):
            yield path, found
            with suppress(*_GONE):
                names = os.listdir(path) if stat.S_ISDIR(found.st_mode) else []
                pending += [posixpath.join(path, name) for name in sorted(names, key=os.fsencode, reverse=True)]


def _xattr_names(path: str) -> list[str]:
    try:
        names = os.listxattr(path, follow_symlinks=False)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return []
    return [name for name in names if name.startswith(_COPIED_XATTRS) and not name.startswith(_STORAGE_XATTRS)]


def xattrs(path: str) -> dict[str, bytes]:
    """Return the extended attributes that a backup keeps."""
    return {name: os.getxattr(path, name, follow_symlinks=False) for name in _xattr_names(path)}


def unpack(directory: str, source: IO[bytes], users: IdMap, groups: IdMap) -> None:
    """Extract a tar into a directory. Whatever is in an entry's way is removed, unless both are directories."""
    directory_times = []
    with tarfile.open(fileobj=source, mode="r|", encoding="utf-8", errors="surrogateescape") as tar:
        # Older Pythons raise an error when asked for the first entry of an empty archive.
        while tar.offset and (info := tar.next()):
            cast(Any, tar).members.clear()
            path = posixpath.normpath(posixpath.join(directory, info.name))
            found = lstat_or_none(path)
            if not (found and info.isdir() and stat.S_ISDIR(found.st_mode)):
                remove_tree(path)
                os.makedirs(posixpath.dirname(path), 0o755, exist_ok=True)
                _create(path, directory, info, tar)
            if not info.islnk():
                _set_metadata(path, info, users, groups)
            if info.isdir():
                directory_times.append((path, _mtime_ns(info)))
    for path, modified in directory_times:
        os.utime(path, ns=(modified, modified), follow_symlinks=False)


def _create(path: str, directory: str, info: tarfile.TarInfo, tar: tarfile.TarFile) -> None:
    if info.isdir():
        os.mkdir(path, 0o700)
    elif info.issym():
        os.symlink(info.linkname, path)
    elif info.islnk():
        os.link(posixpath.normpath(posixpath.join(directory, info.linkname)), path, follow_symlinks=False)
    elif info.isreg():
        content = cast(IO[bytes], tar.extractfile(info))
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            while block := content.read(_BLOCK_BYTES):
                file.write(block)
    else:
        os.mknod(path, _FILE_TYPES[info.type] | 0o600, os.makedev(info.devmajor, info.devminor))


def _set_metadata(path: str, info: tarfile.TarInfo, users: IdMap, groups: IdMap) -> None:
    # A change of owner clears the setuid bit and capabilities, so it comes first.
    os.lchown(path, users.outside(info.uid, path), groups.outside(info.gid, path))
    if not info.issym():
        for name in _xattr_names(path):
            os.removexattr(path, name)
        os.chmod(path, info.mode)
    for key, value in info.pax_headers.items():
        if key.startswith(_XATTR):
            os.setxattr(path, key[len(_XATTR) :], value.encode(errors="surrogateescape"), follow_symlinks=False)
    os.utime(path, ns=(_mtime_ns(info), _mtime_ns(info)), follow_symlinks=False)


def _mtime_ns(info: tarfile.TarInfo) -> int:
    """Return the modification time in nanoseconds, which the float that tarfile makes of the header cannot hold."""
    seconds, _separator, fraction = info.pax_headers.get("mtime", str(int(info.mtime))).partition(".")
    return int(seconds + fraction.ljust(9, "0")[:9])


def remove_tree(top: str, *, keep_top: bool = False) -> None:
    """Delete a file, or a directory and all below it. With `keep_top`, the directory is only emptied."""
    directories = []
    for path, found in _walk(top):
        if stat.S_ISDIR(found.st_mode):
            directories.append(path)
        else:
            os.unlink(path)
    for path in reversed(directories[1:] if keep_top else directories):
        os.rmdir(path)
