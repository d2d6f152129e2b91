"""Check whether a live copy is of one moment (a point-in-time copy), by comparing it with the previous reading.

A file that is the same in two readings was also the same between them. If that holds for every file, the later
reading is the state at that moment.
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
    """The sizes and checksums that one reading of a plan found, for comparison with the previous reading."""

    def __init__(self, plan: CapturePlan, earlier: Fingerprints | None = None) -> None:
        self._changes = plan.changes
        self._earlier = earlier._found if earlier else {}
        self._earlier_changes = earlier._changes if earlier else plan.changes
        self._plan = plan
        # Each entry's size and checksum, as one value because there can be millions.
        self._found: dict[str, bytes] = {}
        self._grown: set[str] = set()

    def __contains__(self, path: object) -> bool:
        return path in self._found

    def watch(self, entry: Entry) -> None:
        """Arrange to detect whether a file has only grown. Call this before its content is read."""
        size, checksum = _unpacked(self._earlier.get(entry.path, b""))
        if entry.info.isreg() and 0 <= size < entry.info.size:
            entry.blocks = self._checking_start(entry.path, entry.blocks, size, checksum)

    def add(self, entry: Entry) -> None:
        """Record an entry's fingerprint. This consumes any content that has not been read."""
        item = entry.item()
        if item.sha256:
            size, checksum = item.size, bytes.fromhex(item.sha256)
        else:
            size, checksum = _NO_CONTENT, ascii((item.type, item.target)).encode()
        self._found[item.path] = size.to_bytes(8, "big", signed=True) + checksum

    def changed(self) -> list[str]:
        """Return the paths that were rewritten or removed since the earlier reading, and did not only grow."""
        differing = [path for path, was in self._earlier.items() if self._found.get(path) != was]
        return sorted({*differing, *self._newly_changed()} - self._grown)

    def _newly_changed(self) -> Iterator[str]:
        """Yield the image's files that the earlier reading skipped because they were unchanged."""
        for part in self._plan.parts:
            if part.root or not part.restored:
                continue
            files = (path for path in self._plan.expected(part) if _unpacked(self._found.get(path, b""))[0] >= 0)
            for path in (*files, *part.deleted):
                if self._changes.get(path) != ADDED and as_listed(path) not in self._earlier_changes:
                    yield path

    def _checking_start(self, path: str, blocks: Iterable[bytes], size: int, checksum: bytes) -> Iterator[bytes]:
        """Yield the blocks, and note the file as grown if its first `size` bytes are unchanged."""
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
