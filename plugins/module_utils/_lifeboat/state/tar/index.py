"""A part's entries by their paths, in the order of its tar, in far less memory than Items would take."""

from __future__ import annotations

import struct
import sys
from collections.abc import Container, Iterator, Mapping

from .item import FILE, NO_XATTRS, Item

# Mode, uid, gid, size, checksum, time, and whether the host showed it: all that there is to most files.
_FILE = struct.Struct("=HIIq32sq?")


class Index(Mapping[str, Item]):
    def __init__(self) -> None:
        self._rows: dict[str, Item | bytes] = {}
        self.size = 0

    def add(self, item: Item) -> None:
        row: Item | bytes = item
        fits = abs(item.mtime_ns) < 1 << 63 and 0 <= item.uid | item.gid < 1 << 32
        if item.is_bare_file and fits:
            checksum = bytes.fromhex(item.sha256)
            row = _FILE.pack(item.mode, item.uid, item.gid, item.size, checksum, item.mtime_ns, item.seen)
        self._rows[sys.intern(item.path)] = row
        self.size += item.size

    def __getitem__(self, path: str) -> Item:
        if isinstance(row := self._rows[path], Item):
            return row
        mode, uid, gid, size, checksum, mtime_ns, seen = _FILE.unpack(row)
        return Item(path, FILE, mode, uid, gid, size, checksum.hex(), "", (), NO_XATTRS, mtime_ns, seen)

    def __contains__(self, path: object) -> bool:
        return path in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def without(self, left_out: Container[str]) -> Index:
        index = Index()
        index._rows = {path: row for path, row in self._rows.items() if path not in left_out}
        index.size = self.size - sum(self[path].size for path in self._rows if path in left_out)
        return index

    def special(self) -> Iterator[Item]:
        """At least all that is not a file, or has extended attributes or an earlier name."""
        return (row for row in self._rows.values() if isinstance(row, Item))
