"""Work out how an overlay's writable layer differs from its image.

Podman's own list calls a directory deleted if it was removed and created again, and omits what was deleted with it.
"""

from __future__ import annotations

import filecmp
import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from ..files.filesystem import ADDED, CHANGED, DELETED
from .archive_api import IdMap, lstat_or_none, xattrs

_WHITEOUT, _OPAQUE_FILE = ".wh.", ".wh..wh..opq"
_OPAQUE_XATTRS = ("trusted.overlay.opaque", "user.overlay.opaque", "user.fuseoverlayfs.opaque")


def changes(merged: str, upper: str, lowers: list[str], users: IdMap, groups: IdMap) -> Iterator[tuple[str, int]]:
    """Yield each changed path with its kind of change. `lowers` are the image's layers, topmost first."""
    pending = [("", lowers)]
    while pending:
        directory, layers = pending.pop()
        # A running container may have removed it since.
        with suppress(FileNotFoundError, NotADirectoryError):
            in_image = _merge_layers(layers)
            present = set(os.listdir(merged + directory))
            written = present.intersection(os.listdir(upper + directory))
            yield from ((f"{directory}/{name}", DELETED) for name in in_image.keys() - present)
            for name in written:
                path = f"{directory}/{name}"
                originals = in_image.get(name, [])
                is_directory = _is_directory(upper + path)
                if is_directory:
                    pending.append((path, [*filter(_is_directory, originals)]))
                if not originals:
                    yield path, ADDED
                elif is_directory or not _is_same(merged + path, originals[0], users, groups):
                    yield path, CHANGED


def _is_directory(path: str) -> bool:
    found = lstat_or_none(path)
    return found is not None and stat.S_ISDIR(found.st_mode)


def _is_same(path: str, original: str, users: IdMap, groups: IdMap) -> bool:
    """Tell whether a file equals the image's.

    An unchanged file is in the writable layer too, once it has been opened for writing or put back by a restore.
    """
    new, old = lstat_or_none(path), os.lstat(original)
    if new is None or (new.st_mode, int(new.st_mtime), new.st_rdev) != (old.st_mode, int(old.st_mtime), old.st_rdev):
        return False
    owner, old_owner = (new.st_uid, new.st_gid), (old.st_uid, old.st_gid)
    # Where the kernel can map IDs as it mounts, the image's files lie on the disk unmapped.
    if old_owner not in (owner, (users.inside(new.st_uid, path), groups.inside(new.st_gid, path))):
        return False
    if stat.S_ISLNK(old.st_mode):
        return os.readlink(path) == os.readlink(original)
    is_file = stat.S_ISREG(old.st_mode)
    return xattrs(path) == xattrs(original) and (not is_file or filecmp.cmp(path, original, shallow=False))


def _merge_layers(layers: list[str]) -> dict[str, list[str]]:
    """Map each name in one directory of an image to its file, or to the layers' directories that make it up."""
    names: dict[str, list[str]] = {}
    covered: set[str] = set()
    for layer in layers:
        listed = os.listdir(layer)
        for name in set(listed) - covered:
            path = f"{layer}/{name}"
            found = os.lstat(path)
            if name.startswith(_WHITEOUT) or (stat.S_ISCHR(found.st_mode) and not found.st_rdev):
                covered.add(name)
            elif stat.S_ISDIR(found.st_mode):
                names.setdefault(name, []).append(path)
            else:
                names.setdefault(name, [path])
                covered.add(name)
        if _OPAQUE_FILE in listed or _is_opaque(layer):
            break
        covered.update(name.removeprefix(_WHITEOUT) for name in listed if name.startswith(_WHITEOUT))
    return names


def _is_opaque(directory: str) -> bool:
    for name in _OPAQUE_XATTRS:
        with suppress(OSError):
            if os.getxattr(directory, name) == b"y":
                return True
    return False
