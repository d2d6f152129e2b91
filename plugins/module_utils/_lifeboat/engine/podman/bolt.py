"""Look up keys in a Bolt database, where Podman kept its containers up to 4.7. No I/O."""

from __future__ import annotations

import struct
from collections.abc import Iterator

_MAGIC = 0xED0CDAED
_HEADER_BYTES = 16
_ELEMENT_BYTES = 16
_IS_BRANCH = 1
_MAX_DEPTH = 32


class Bucket:
    """A table of keys and values. Missing or malformed data raises ValueError, KeyError or struct.error."""

    def __init__(self, data: bytes, page_size: int, page: bytes) -> None:
        self._data = data
        self._page_size = page_size
        self.values = dict(self._items(memoryview(page), 0))

    @classmethod
    def root(cls, data: bytes) -> Bucket:
        """Return the top bucket of a database file, as of its latest transaction."""
        magic, _version, page_size = struct.unpack_from("=III", data, _HEADER_BYTES)
        if magic != _MAGIC:
            raise ValueError("it is not a Bolt database")
        # Transactions write the first two pages in turn.
        metas = (struct.unpack_from("=Q24xQ", data, start + 2 * _HEADER_BYTES) for start in (0, page_size))
        root_page, _transaction = max(metas, key=lambda meta: meta[1])
        return cls(data, page_size, data[root_page * page_size :])

    def bucket(self, name: str) -> Bucket:
        """Return a nested bucket."""
        value = self.values[name]
        (page,) = struct.unpack_from("=Q", value)
        # A small bucket has no page of its own, and follows its header.
        return Bucket(self._data, self._page_size, self._data[page * self._page_size :] if page else value[16:])

    def _items(self, page: memoryview, depth: int) -> Iterator[tuple[str, bytes]]:
        if depth > _MAX_DEPTH:
            raise ValueError("its pages form a loop")
        flags, count = struct.unpack_from("=8xHH", page)
        for element in range(_HEADER_BYTES, _HEADER_BYTES + count * _ELEMENT_BYTES, _ELEMENT_BYTES):
            if flags & _IS_BRANCH:
                (child,) = struct.unpack_from("=8xQ", page, element)
                yield from self._items(memoryview(self._data)[child * self._page_size :], depth + 1)
            else:
                offset, key_bytes, value_bytes = struct.unpack_from("=4xIII", page, element)
                value_start = element + offset + key_bytes
                key = bytes(page[element + offset : value_start]).decode(errors="replace")
                yield key, bytes(page[value_start : value_start + value_bytes])
