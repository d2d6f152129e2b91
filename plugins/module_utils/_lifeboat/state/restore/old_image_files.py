"""Keep an old image's files off a new image.

An entry point that runs `chown -R` turns files into changes while their content is still the image's. On another
image, only their new owners and modes are state.
"""

from __future__ import annotations

from collections.abc import Iterator

from ...core import paths
from ...core.errors import Code, Failure
from ...core.text import some_of
from ...engine.files.filesystem import Filesystem
from ..files import writing
from ..files.reading import read
from ..tar.index import Index
from ..tar.item import DIRECTORY, HARDLINK, Item
from ..tar.tarstream import Entry, read_entries
from .comparison import Comparison
from .source import Source


def is_for_another_image(fs: Filesystem, source: Source) -> bool:
    """Return whether `source` holds changes to a different image than the container's."""
    is_changes = source.part.root is None and source.part.name != "parents"
    return is_changes and bool(source.index) and fs.container.image_id != source.image_id


def find(fs: Filesystem, source: Source) -> dict[str, Item]:
    """Return the saved entries whose content is still the old image's, each as that image shipped it."""
    if not is_for_another_image(fs, source) or fs.engine.image(source.image_id) is None:
        return {}
    saved = source.index
    shipped = Index()
    with writing.image_reader(fs, source.image_id) as image:
        for entry in read(image, source.part.reads, saved.__contains__):
            shipped.add(entry.item())
    same = {path for path in shipped if _content(saved, path) == _content(shipped, path)}
    # The names of a hard-linked file are restored together, and every restored entry needs the directories above it.
    same -= {item.first_name for item in saved.special() if item.path not in same}
    same -= {item.path for item in saved.special() if item.first_name and item.first_name not in same}
    staying = [*(path for path in saved if path not in same), *source.part.deleted, *source.other_trees]
    return {path: _file_of(shipped, path) for path in same - paths.ancestors_of_all(staying)}


def _file_of(index: Index, path: str) -> Item:
    """Return the item at `path`, or its target if it is a hard link."""
    item = index[path]
    return index.get(item.target, item) if item.type == HARDLINK else item


def _content(index: Index, path: str) -> tuple[object, ...]:
    item = _file_of(index, path)
    return item.type, item.sha256, item.target, item.device


def apply_owners_and_modes(fs: Filesystem, source: Source, inherited: dict[str, Item]) -> None:
    """Apply the saved changes of owner and mode to the new image's files, and verify them."""
    directories = {"/"}
    written: set[str] = set()

    def wanted(path: str) -> bool:
        return path in source.index and fs.can_write(path)

    def altered() -> Iterator[Entry]:
        for entry in read(fs, source.part.reads, wanted):
            path = entry.path
            # The engine follows a link that has taken the place of a directory.
            if paths.parent(path) not in directories:
                continue
            if entry.info.isdir():
                directories.add(path)
            if path in inherited and _alter(entry, _file_of(source.index, path), inherited[path]):
                entry.linked_to = entry.linked_to if entry.linked_to in written else ""
                if not entry.info.islnk() or entry.info.linkname in written:
                    written.add(path)
                    yield entry

    with writing.spooled(altered()) as (tar, index):
        if not index:
            return
        entries = read_entries(tar, "/", "the image")
        writing.upload(
            fs, fs.holder("/"), (writing.as_saved(each, index[each.path], clear_acls=False) for each in entries)
        )
    found = Comparison(index)
    found.scan(fs, source.part.reads, index.__contains__)
    if wrong := [*found.lacking, *found.differing]:
        raise Failure(Code.RESTORE_MISMATCH, f"after the restore, the owner or mode is wrong on {some_of(wrong)}")


def _alter(entry: Entry, saved: Item, shipped: Item) -> bool:
    """Give an entry the uid, gid or mode that differ between `saved` and `shipped`. Return whether it changed."""
    info = entry.info
    if info.isdir() != (saved.type == DIRECTORY) or info.issym() != bool(saved.target):
        return False
    before = info.uid, info.gid, info.mode
    for name in ("uid", "gid", "mode"):
        if getattr(saved, name) != getattr(shipped, name):
            setattr(info, name, getattr(saved, name))
    return (info.uid, info.gid, info.mode) != before
