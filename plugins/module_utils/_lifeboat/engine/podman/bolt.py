"""Look up keys in a Bolt database, where Podman kept its containers up to 4.7. No I/O."""

from __future__ import annotations

import struct
from collections.abc import Iterator

_MAGIC, _HEADER_BYTES, _ELEMENT_BYTES, _IS_BRANCH = 0xED0CDAED, 16, 16, 1
_DEEPEST = 32


class Bucket:
    """Raises ValueError, KeyError or struct.error for what is not there or not well formed."""

    def __init__(self, data: bytes, page_size: int, page: bytes) -> None:
        self._data, self._page_size = data, page_size
        self.values = dict(self._items(memoryview(page), 0))

    @classmethod
    def root(cls, data: bytes) -> Bucket:
        magic, _version, page_size = struct.unpack_from("=III", data, _HEADER_BYTES)
        if magic != _MAGIC:
            raise ValueError("it is not a Bolt database")
        # Transactions write the two first pages in turn.
        metas = (struct.unpack_from("=Q24xQ", data, start + 2 * _HEADER_BYTES) for start in (0, page_size))
        root_page, _transaction = max(metas, key=lambda meta: meta[1])
        return cls(data, page_size, data[root_page * page_size :])

    def bucket(self, name: str) -> Bucket:
        value = self.values[name]
        (page,) = struct.unpack_from("=Q", value)
        # A small bucket has no page of its own, and follows its header.
        return Bucket(self._data, self._page_size, self._data[page * self._page_size :] if page else value[16:])

    def _items(self, page: memoryview, depth: int) -> Iterator[tuple[str, bytes]]:
        if depth > _DEEPEST:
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
