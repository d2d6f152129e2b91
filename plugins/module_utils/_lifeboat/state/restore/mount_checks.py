"""What a restore must not do to this container, whatever the backup says of itself. Nothing here writes."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator

from ...core import paths
from ...core.errors import Code, Failure
from ...engine.files.filesystem import VOLUME, Filesystem
from ..files.reading import read
from ..format.manifest import Part
from ..tar.index import Index
from ..tar.item import FOLDER, SYMLINK, Item

# As many as the engine follows.
_MOST_LINKS = 255


def _conflict(message: str) -> Failure:
    return Failure(Code.RESTORE_CONFLICT, message)


def check_way_to(fs: Filesystem, root: str) -> None:
    """What leads to a state path is not state, so a link or a file there is neither followed nor replaced."""
    for folder in reversed(list(paths.ancestors(root))):
        if (stat := fs.stat(folder)) is None:
            return
        if stat.link_target:
            raise _conflict(f"{paths.parent(root)} goes through a symlink in this container")
        if not stat.is_folder:
            raise _conflict(f"{folder}, which leads to {root}, is not a folder in this container")


def check_mounts(fs: Filesystem, part: Part, index: Index) -> None:
    deleted = set(part.deleted)
    for mount in fs.mounts:
        saved = index.get(mount.path)
        # A new image may put a volume where the old one had a plain folder. That can be filled.
        is_fillable = saved and saved.type == FOLDER and mount.kind == VOLUME and mount.writable
        if saved and not is_fillable and (mount.path != part.root or mount.kind == VOLUME) and fs.can_write(part.top):
            raise _conflict(f"the backup holds {mount.path}, where this container has a mount")
        if mount.path in deleted:
            raise _conflict(f"the backup deletes {mount.path}, where this container has a mount")
        for folder in paths.ancestors(mount.path):
            if folder in deleted or (folder in index and index[folder].type != FOLDER):
                raise _conflict(f"the backup has no folder at {folder}, above a mount")
    for path in deleted:
        if (holder := fs.holder(path)).path != "/" and not fs.can_write(path):
            raise _conflict(f"the backup deletes {path}, which is in the mount at {holder.path}")


def ways_to_mounts(fs: Filesystem) -> set[str]:
    """Each place passed on the way to a mount that is named through a symlink.

    The engine mounts anew for each request, so a changed way could bring the host's files to where they get deleted.
    """
    destinations = {paths.tidy(mount["Destination"]) for mount in fs.container.mounts}
    return {place for path in destinations - {mount.path for mount in fs.mounts} for place in _way_to(fs, path)}


def _way_to(fs: Filesystem, destination: str) -> Iterator[str]:
    here, names, links = "/", destination.split("/"), 0
    while names and links < _MOST_LINKS:
        place = posixpath.normpath(posixpath.join(here, names.pop(0)))
        if place != "/" and (stat := fs.stat(place)) and stat.link_target:
            # A look at a link gives only the end of the chain. Its archive gives the next step.
            for link in read(fs, [(place, False)], lambda _path: True):
                names = link.info.linkname.split("/") + names
                here = "/" if link.info.linkname.startswith("/") else here
            links += 1
        else:
            here = place
        yield place


def leaves_its_mount(fs: Filesystem, item: Item) -> bool:
    """Docker refuses to unpack, into a folder, a relative symlink that points out of that folder."""
    path = item.path
    if item.type != SYMLINK or item.target.startswith("/"):
        return False
    return not paths.is_within(posixpath.normpath(f"{paths.parent(path)}/{item.target}"), fs.holder(path).path)
