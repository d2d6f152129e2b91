"""Compare the entries of a container with those of a part."""

from __future__ import annotations

from collections.abc import Iterable

from ...engine.files.filesystem import Filesystem
from ...engine.view.status import has_rare_fields, is_socket
from ..files.reading import Wanted, read
from ..tar.index import Index
from ..tar.item import ACCESS_ACL, DEFAULT_ACL, DIRECTORY, Item, may_hide_an_acl
from ..tar.tarstream import Entry

# Stands for the checksum of a file that need not be read, since its size tells enough.
_NOT_READ = "-"


class Comparison:
    """The differences between an index and the entries that `scan` finds."""

    def __init__(self, index: Index) -> None:
        self._index = index
        # Each path that was found, and whether it is a directory.
        self.found: dict[str, bool] = {}
        self.differing: list[str] = []
        # Directories with extended attributes that the backup lacks. Writing a directory again does not remove them.
        self.with_extra_xattrs: list[str] = []
        self.sockets: list[str] = []
        self.has_acls = False
        # Files that have an ACL, or may have, where the backup could not see one. Writing them would drop it.
        self.with_unsaved_acl: list[str] = []
        # These record only the exceptions, since most of a large tree is usually unchanged.
        self._stale: set[str] = set()
        self._occupied: dict[str, int] = {}

    def scan(self, fs: Filesystem, reads: Iterable[tuple[str, bool]], wanted: Wanted, *, prune: bool = False) -> None:
        """Compare a container's entries with the index. The arguments are those of `read`.

        A file that this call has found to match before, and that has the same status, is not read again.
        """
        matches, packed = fs.engine.views.matches, self._index.packed

        def is_needed(path: str, status: bytes) -> bool:
            if hash((status, packed(path))) in matches:
                self.found[path] = False
                return False
            if is_socket(status):
                self.sockets.append(path)
            return True

        for entry in read(fs, reads, wanted, prune=prune, is_needed=is_needed):
            item = self._item_of(entry)
            self._compare(item)
            if item.path in self._stale or entry.zeros or item.path not in self._index:
                self._occupied[item.path] = item.size - entry.zeros
            elif entry.reliable_status and not has_rare_fields(entry.reliable_status) and packed(item.path):
                matches.add(hash((entry.reliable_status, packed(item.path))))

    def _item_of(self, entry: Entry) -> Item:
        saved = self._index.get(entry.path)
        if entry.seen and not entry.is_sparse and (saved is None or saved.size != entry.info.size):
            entry.sha256 = _NOT_READ
        return entry.item()

    def _compare(self, item: Item) -> None:
        self.found[item.path] = item.type == DIRECTORY
        self.has_acls |= ACCESS_ACL in item.seen_xattrs or DEFAULT_ACL in item.seen_xattrs
        if (saved := self._index.get(item.path)) is None or item == saved:
            return
        extra = item.seen_xattrs.keys() - saved.all_xattrs.keys() - {ACCESS_ACL, DEFAULT_ACL}
        if extra and saved.seen and item.type == saved.type == DIRECTORY:
            self.with_extra_xattrs.append(item.path)
            item = item._replace(seen_xattrs={key: text for key, text in item.seen_xattrs.items() if key not in extra})
        if not saved.matches(item):
            self.differing.append(item.path)
            self._stale.add(item.path)
        elif not saved.has_same_mtime(item):
            self._stale.add(item.path)
        is_overwritten = item.path in self._stale and item.type != DIRECTORY
        has_acl = ACCESS_ACL in item.seen_xattrs if item.seen else may_hide_an_acl(item.mode)
        if is_overwritten and has_acl and not saved.seen:
            self.with_unsaved_acl.append(item.path)

    @property
    def lacking(self) -> list[str]:
        """Return the saved paths that the container does not have."""
        return [path for path in self._index if path not in self.found]

    def to_write(self) -> set[str]:
        """Return the saved paths that must be written.

        A file that is already correct is left alone, so that it keeps its holes and any metadata that we cannot see. A
        directory is always written, to set its time. If one name of a hard-linked file is written, all are.
        """
        stale = {*self._stale, *self.lacking}
        # The first name of each hard link.
        first_names: dict[str, str] = {}
        for item in self._index.special():
            if item.type == DIRECTORY:
                stale.add(item.path)
            elif item.first_name:
                first_names[item.path] = first_names.get(item.first_name, item.first_name)
        stale.update([first for path, first in first_names.items() if path in stale])
        stale.update([path for path, first in first_names.items() if first in stale])
        return stale

    def bytes_freed(self, written: set[str]) -> int:
        """Return the disk space that the replaced and the surplus files occupy now."""
        as_saved = (path for path in written if path in self.found and path not in self._occupied)
        others = (size for path, size in self._occupied.items() if path in written or path not in self._index)
        return sum(self._index[path].size for path in as_saved) + sum(others)
