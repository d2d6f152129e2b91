"""Refuse a restore that would write through the container's mounts or symlinks. Nothing here writes."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator

from ...core import paths
from ...core.errors import Code, Failure
from ...engine.files.filesystem import VOLUME, Filesystem
from ..files.reading import peek
from ..format.manifest import Part
from ..tar.index import Index
from ..tar.item import DIRECTORY, SYMLINK, Item

# As many as the engine follows.
_MAX_LINKS = 255


def _conflict(message: str) -> Failure:
    return Failure(Code.RESTORE_CONFLICT, message)


def check_ancestors(fs: Filesystem, root: str) -> None:
    """Raise if a symlink or a file is among the ancestors of `root`.

    The ancestors of a state path are not state, so such an entry is neither followed nor replaced.
    """
    for directory in reversed(list(paths.ancestors(root))):
        if (stat := fs.stat(directory)) is None:
            return
        if stat.link_target:
            raise _conflict(f"{paths.parent(root)} goes through a symlink in this container")
        if not stat.is_directory:
            raise _conflict(f"{directory}, which leads to {root}, is not a directory in this container")


def check_mounts(fs: Filesystem, part: Part, index: Index) -> None:
    """Raise if the part would overwrite or delete a mount point, or a directory above one."""
    deleted = set(part.deleted)
    for mount in fs.mounts:
        saved = index.get(mount.path)
        # A new image may put a volume where the old one had a plain directory. That can be filled.
        is_fillable = saved and saved.type == DIRECTORY and mount.kind == VOLUME and mount.writable
        is_own_root = mount.path == part.root and mount.kind != VOLUME
        if saved and not is_fillable and not is_own_root and fs.can_write(part.top):
            raise _conflict(f"the backup holds {mount.path}, where this container has a mount")
        if mount.path in deleted:
            raise _conflict(f"the backup deletes {mount.path}, where this container has a mount")
        for directory in paths.ancestors(mount.path):
            if directory in deleted or (directory in index and index[directory].type != DIRECTORY):
                raise _conflict(f"the backup has no directory at {directory}, above a mount")
    for path in deleted:
        if (holder := fs.holder(path)).path != "/" and not fs.can_write(path):
            raise _conflict(f"the backup deletes {path}, which is in the mount at {holder.path}")


def paths_to_mounts(fs: Filesystem) -> set[str]:
    """Return every path that is traversed to reach a mount whose destination goes through a symlink.

    The engine mounts again for each request, so changing one could move the host's files to where they get deleted.
    """
    destinations = {paths.tidy(mount["Destination"]) for mount in fs.container.mounts}
    return {step for path in destinations - {mount.path for mount in fs.mounts} for step in _traversed(fs, path)}


def _traversed(fs: Filesystem, destination: str) -> Iterator[str]:
    """Yield each path that is traversed while `destination` is resolved."""
    here = "/"
    names = destination.split("/")
    links = 0
    while names and links < _MAX_LINKS:
        step = posixpath.normpath(posixpath.join(here, names.pop(0)))
        if step != "/" and (stat := fs.stat(step)) and stat.link_target:
            # A stat of a link gives only the end of the chain. Its archive gives the next step.
            for link in peek(fs, step):
                names = link.info.linkname.split("/") + names
                here = "/" if link.info.linkname.startswith("/") else here
            links += 1
        else:
            here = step
        yield step


def leaves_its_mount(fs: Filesystem, item: Item) -> bool:
    """Return whether `item` is a relative symlink that points out of its mount.

    Docker refuses to unpack, into a directory, a relative symlink that points out of that directory.
    """
    path = item.path
    if item.type != SYMLINK or item.target.startswith("/"):
        return False
    return not paths.is_within(posixpath.normpath(f"{paths.parent(path)}/{item.target}"), fs.holder(path).path)
