"""Tell whether a live copy is of one moment, by comparing it with the reading before it.

A file that two readings found alike was so in between. If all are, the later one holds the state of that moment.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator

from ...engine.files.filesystem import ADDED
from ..files.reading import as_listed
from ..tar.tarstream import Entry
from .plan import CapturePlan

_NO_CONTENT = -1


class Fingerprints:
    """What one reading of a layout found. Given the reading before it, it notes what is no longer as it was."""

    def __init__(self, layout: CapturePlan, earlier: Fingerprints | None = None) -> None:
        self._changes = layout.changes
        self._earlier = earlier._found if earlier else {}
        self._earlier_changes = earlier._changes if earlier else layout.changes
        self._layout = layout
        # Each entry's size and checksum, as one value because there can be millions.
        self._found: dict[str, bytes] = {}
        self._grown: set[str] = set()

    def __contains__(self, path: object) -> bool:
        return path in self._found

    def watch(self, entry: Entry) -> None:
        """Call this before the entry's content is read, and `take` after."""
        size, checksum = _unpacked(self._earlier.get(entry.path, b""))
        if entry.info.isreg() and 0 <= size < entry.info.size:
            entry.blocks = self._checking_start(entry.path, entry.blocks, size, checksum)

    def take(self, entry: Entry) -> None:
        item = entry.item()
        if item.sha256:
            size, checksum = item.size, bytes.fromhex(item.sha256)
        else:
            size, checksum = _NO_CONTENT, ascii((item.type, item.target)).encode()
        self._found[item.path] = size.to_bytes(8, "big", signed=True) + checksum

    def unsettled(self) -> list[str]:
        """Return what was rewritten or removed since the earlier reading, and did not only grow."""
        moved = [path for path, was in self._earlier.items() if self._found.get(path) != was]
        return sorted({*moved, *self._first_touched()} - self._grown)

    def _first_touched(self) -> Iterator[str]:
        """Yield the image's files that the earlier reading passed over, because they were still the image's own."""
        for part in (part for part in self._layout.parts if part.restored and not part.root):
            files = (path for path in self._layout.expected(part) if _unpacked(self._found.get(path, b""))[0] >= 0)
            for path in (*files, *part.deleted):
                if self._changes.get(path) != ADDED and as_listed(path) not in self._earlier_changes:
                    yield path

    def _checking_start(self, path: str, blocks: Iterable[bytes], size: int, checksum: bytes) -> Iterator[bytes]:
        start = hashlib.sha256()
        for block in blocks:
            start.update(memoryview(block)[:size])
            size = max(0, size - len(block))
            yield block
        if start.digest() == checksum:
            self._grown.add(path)


def _unpacked(fingerprint: bytes) -> tuple[int, bytes]:
    size = int.from_bytes(fingerprint[:8], "big", signed=True) if fingerprint else _NO_CONTENT
    return size, fingerprint[8:]
