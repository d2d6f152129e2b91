"""Hold a part's entries by path, in tar order, in far less memory than Item objects would take."""

from __future__ import annotations

import struct
import sys
from collections.abc import Container, Iterator, Mapping

from .item import FILE, NO_XATTRS, Item

# Mode, uid, gid, size, checksum, time, and whether a view showed it: everything that most files have.
_FILE = struct.Struct("=HIIq32sq?")


class Index(Mapping[str, Item]):
    """A mapping from path to Item that packs ordinary files into bytes."""

    def __init__(self) -> None:
        self._rows: dict[str, Item | bytes] = {}

    def add(self, item: Item) -> None:
        """Add an item, packed if it is a bare file whose numbers fit."""
        row: Item | bytes = item
        fits = abs(item.mtime_ns) < 1 << 63 and 0 <= item.uid | item.gid < 1 << 32
        if item.is_bare_file and fits:
            checksum = bytes.fromhex(item.sha256)
            row = _FILE.pack(item.mode, item.uid, item.gid, item.size, checksum, item.mtime_ns, item.seen)
        self._rows[sys.intern(item.path)] = row

    def __getitem__(self, path: str) -> Item:
        if isinstance(row := self._rows[path], Item):
            return row
        mode, uid, gid, size, checksum, mtime_ns, seen = _FILE.unpack(row)
        return Item(path, FILE, mode, uid, gid, size, checksum.hex(), "", (), NO_XATTRS, mtime_ns, seen)

    def packed(self, path: str) -> bytes | None:
        """Return a bare file's item in a form that is cheap to compare, or None for any other path."""
        row = self._rows.get(path)
        return row if isinstance(row, bytes) else None

    def __contains__(self, path: object) -> bool:
        return path in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def without(self, left_out: Container[str]) -> Index:
        """Return a copy that lacks the paths in `left_out`."""
        index = Index()
        index._rows = {path: row for path, row in self._rows.items() if path not in left_out}
        return index

    def special(self) -> Iterator[Item]:
        """Yield every item that is not a file, has extended attributes or is a hard link, and possibly others."""
        return (row for row in self._rows.values() if isinstance(row, Item))
