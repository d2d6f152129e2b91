"""How the entries of a container stand to those of a part."""

from __future__ import annotations

from collections.abc import Iterable

from ...engine.files.filesystem import Filesystem
from ..files.host_metadata import HostMetadata
from ..files.host_view import HostView
from ..tar.index import Index
from ..tar.item import ACCESS_ACL, DEFAULT_ACL, FOLDER, Item
from ..tar.tarstream import Entry


class Comparison:
    def __init__(self, index: Index) -> None:
        self._index = index
        # Each path that was met, and whether it is a folder.
        self.found: dict[str, bool] = {}
        self.differing: list[str] = []
        # Folders with extended attributes that the backup lacks. Writing a folder again does not remove them.
        self.marked: list[str] = []
        self.sockets: list[str] = []
        self.saw_all = False
        self.has_acls = False
        # These note only the exceptions, since most of a large tree is as it was saved.
        self._stale: set[str] = set()
        self._occupied: dict[str, int] = {}

    def take(self, fs: Filesystem, entries: Iterable[Entry]) -> None:
        with HostView(fs) as view:
            metadata = HostMetadata(view)
            for entry in entries:
                metadata.complete(entry)
                self._take(item := entry.item())
                if item.path in self._stale or entry.zeros or item.path not in self._index:
                    self._occupied[item.path] = item.size - entry.zeros
        self.sockets, self.saw_all = metadata.sockets, metadata.saw_all

    def _take(self, item: Item) -> None:
        self.found[item.path] = item.type == FOLDER
        self.has_acls |= ACCESS_ACL in item.seen_xattrs or DEFAULT_ACL in item.seen_xattrs
        if (saved := self._index.get(item.path)) is None or item == saved:
            return
        extra = item.seen_xattrs.keys() - saved.all_xattrs.keys() - {ACCESS_ACL, DEFAULT_ACL}
        if extra and saved.seen and item.type == saved.type == FOLDER:
            self.marked.append(item.path)
            item = item._replace(seen_xattrs={key: text for key, text in item.seen_xattrs.items() if key not in extra})
        if not saved.is_like(item):
            self.differing.append(item.path)
            self._stale.add(item.path)
        elif not saved.is_as_old_as(item):
            self._stale.add(item.path)

    @property
    def lacking(self) -> list[str]:
        return [path for path in self._index if path not in self.found]

    def to_write(self) -> set[str]:
        """A file that is already right is left alone, so that it keeps its holes and whatever we cannot see.

        A folder is always written, for its time. So are all the names of a file, if one is.
        """
        stale, heads = {*self._stale, *self.lacking}, dict[str, str]()
        for item in self._index.special():
            if item.type == FOLDER:
                stale.add(item.path)
            elif item.first_name:
                heads[item.path] = heads.get(item.first_name, item.first_name)
        stale.update([head for path, head in heads.items() if path in stale])
        stale.update([path for path, head in heads.items() if head in stale])
        return stale

    def bytes_freed(self, written: set[str]) -> int:
        as_saved = (path for path in written if path in self.found and path not in self._occupied)
        others = (size for path, size in self._occupied.items() if path in written or path not in self._index)
        return sum(self._index[path].size for path in as_saved) + sum(others)
