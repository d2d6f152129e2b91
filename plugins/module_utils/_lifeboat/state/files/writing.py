"""Write entries into a container."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import IO

from ...core.errors import Failure, host_io
from ...core.io import metered
from ...engine.client import Engine
from ...engine.connection import INVALID_ENTRY
from ...engine.files.filesystem import Filesystem, Mount
from ...engine.files.opening import open_filesystem
from ...engine.view.client import View
from ..tar.holes import write_with_holes
from ..tar.index import Index
from ..tar.item import ACCESS_ACL, DEFAULT_ACL, Item
from ..tar.tarstream import END_OF_ARCHIVE, Entry, in_large_blocks
from .reading import Wanted, read

# The kernel's encoding of an ACL with no entries. Setting it removes the one that is there.
_NO_ACL = "\2\0\0\0"


def upload(fs: Filesystem, mount: Mount, entries: Iterable[Entry]) -> None:
    """Write entries into one mount of a container.

    The mount point's own entry is sent last and separately, because an engine may refuse it. The read-back then decides
    whether that matters.
    """
    tops: list[Entry] = []

    def below_top() -> Iterator[Entry]:
        for entry in entries:
            if entry.path == mount.path:
                tops.append(entry)
            else:
                yield entry

    _send(fs, mount, below_top())
    try:
        if tops:
            _send(fs, fs.upload_target_for_top(mount), tops)
    except Failure as failure:
        if failure.reason != INVALID_ENTRY:
            raise


def _send(fs: Filesystem, mount: Mount, entries: Iterable[Entry]) -> None:
    name_of = partial(fs.name_in, mount)
    tar = in_large_blocks(piece for entry in entries for piece in entry.packed(name_of))
    fs.write(mount, metered.blocks(tar, fs.engine.meter))


def as_saved(entry: Entry, item: Item, *, clear_acls: bool) -> Entry:
    """Give an entry the owner and the hard link that `item` records, and return it.

    `clear_acls` also removes the ACLs that it was not saved with: a new entry inherits its directory's default ACL, and
    an existing directory keeps its own.
    """
    entry.info.uid, entry.info.gid = item.uid, item.gid
    if clear_acls and item.seen and not (item.first_name or entry.info.issym()):
        names = (ACCESS_ACL, DEFAULT_ACL) if entry.info.isdir() else (ACCESS_ACL,)
        entry.xattrs = {**dict.fromkeys(names, _NO_ACL), **entry.xattrs}
    if item.linked_to:
        entry.become_link_to(item.linked_to)
    return entry


def _reader_name(container_id: str) -> str:
    return f"lifeboat-image-reader-{container_id[:12]}"


def discard_image_reader(engine: Engine, container_id: str) -> None:
    """Remove the container that `image_reader` made for this container, if it still exists."""
    if leftover := engine.named(_reader_name(container_id)):
        engine.remove(leftover.id, anonymous_volumes=True)


@contextmanager
def image_reader(fs: Filesystem, image_id: str) -> Iterator[Filesystem]:
    """Yield an image's files, which can only be read through a container.

    That container never runs, and is removed before the files are used. So if a kill leaves it behind, the next run
    gets here too and removes it.
    """
    engine = fs.engine
    body = {"Image": image_id, "Entrypoint": ["/"], "NetworkDisabled": True}
    discard_image_reader(engine, fs.container.id)
    try:
        yield open_filesystem(engine, engine.get(engine.create(_reader_name(fs.container.id), body)))
    except Exception:
        with suppress(Failure):
            discard_image_reader(engine, fs.container.id)
        raise
    discard_image_reader(engine, fs.container.id)


def fill_with_holes(view: View, entry: Entry) -> None:
    """Write an entry's content into the empty file that is at its path, and leave its runs of zeros as holes."""
    with view.writing(entry.path, entry.mtime_ns) as descriptor, open(descriptor, "wb", closefd=False) as file:
        for block in entry.blocks:
            write_with_holes(file, block)
        file.truncate()


@contextmanager
def spooled(entries: Iterable[Entry]) -> Iterator[tuple[IO[bytes], Index]]:
    """Save entries to a temporary tar, and yield it with their index.

    Use this when their container cannot be written while it is read.
    """
    index = Index()
    with host_io("keep an image's files in a temporary file"), tempfile.TemporaryFile() as spool:
        for entry in entries:
            spool.writelines(entry.packed(lambda path: path[1:], hashing=True))
            index.add(entry.item())
        spool.write(END_OF_ARCHIVE)
        yield spool, index


@contextmanager
def from_image(fs: Filesystem, reads: list[tuple[str, bool]], wanted: Wanted) -> Iterator[tuple[IO[bytes], Index]]:
    """Yield a tar and an index of files of the container's image."""
    with ExitStack() as kept:
        with image_reader(fs, fs.container.image_id) as image:
            found = kept.enter_context(spooled(read(image, reads, wanted)))
        yield found
