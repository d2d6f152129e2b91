"""Split a part into segments: tars that are complete in themselves, so that backups can share the unchanged ones."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count, groupby
from pathlib import Path
from typing import TypeVar

from ...core import limits, paths
from ..sqlite import databases
from ..tar.tarstream import END_OF_ARCHIVE, Entry
from .sink import write_file

T = TypeVar("T")
# A small part stays one tar. After that much, a segment holds this much on average, and a larger file has its own.
_FIRST_BYTES, _AVERAGE_BYTES = 8 << 20, 2 << 20
# What an entry counts for beyond its content, so that no segment holds very many.
_ENTRY_BYTES = 8 << 10


@dataclass
class Segment:
    """One tar of a part, and its lines of the part's index."""

    # None in a dry run.
    file: Path | None
    checksum: str
    read_lines: Callable[[], bytes]
    # The lines say all that the tar holds, so two segments with the same lines are the same.
    lines_checksum: str
    entries: int
    bytes: int
    # How many of those bytes take no space in the store, and which files are SQLite databases.
    zeros: int = 0
    databases: list[str] = field(default_factory=list)
    # A hash of its entries' paths and metadata, and one of their inode numbers and ctimes if those are reliable.
    shape: str = ""
    stamps: str = ""
    # For one that an earlier backup has: when its tar was last seen to match its checksum.
    checked: float | None = None


def split(entries: Iterable[T], describe: Callable[[T], tuple[str, int]]) -> Iterator[Iterator[T]]:
    """Group a part's entries into segments. `describe` returns an entry's path and size.

    Whether an entry begins a segment depends on it and the one before, so a change moves no boundary but its own.
    """
    total = number = 0
    follows_large_file = False

    def segment_of(entry: T) -> int:
        nonlocal total, number, follows_large_file
        path, size = describe(entry)
        total += size + _ENTRY_BYTES
        is_boundary = zlib.crc32(paths.as_bytes(path)) % _AVERAGE_BYTES < size + _ENTRY_BYTES
        if total > _FIRST_BYTES and (is_boundary or follows_large_file):
            number += 1
        follows_large_file = size >= _AVERAGE_BYTES
        return number

    return (group for _number, group in groupby(entries, segment_of))


class SegmentWriter:
    """Writes segments under temporary names into a directory or, without one, only describes them."""

    def __init__(self, directory: Path | None) -> None:
        self.directory = directory
        self._numbers = count()

    def new_name(self) -> Path:
        """Return a path in the directory that nothing has had."""
        if self.directory is None:
            raise AssertionError("a dry run writes no file")
        return self.directory / f".new-{next(self._numbers)}"

    def write(self, entries: Iterable[Entry], *, dry_run: bool = False) -> Segment:
        """Write entries as one tar. This raises OSError."""
        segment = Segment(None, "", bytes, "", 0, 0)
        lines = []

        def described(*, packing: bool) -> Iterator[bytes]:
            for entry in entries:
                if entry.info.isreg() and databases.is_database(databases.head_of(entry)):
                    segment.databases.append(entry.path)
                if packing:
                    yield from entry.packed(lambda path: path[1:], hashing=True)
                lines.append(entry.item().line())
                if len(lines[-1]) > limits.HEADER_BYTES:
                    raise limits.exceeded(f"the description of {entry.path}", limits.HEADER_BYTES, "bytes")
                segment.entries += 1
                segment.bytes += entry.info.size
                segment.zeros += entry.zeros
            yield END_OF_ARCHIVE

        if self.directory is None or dry_run:
            list(described(packing=False))
        else:
            segment.file = self.new_name()
            segment.checksum = write_file(segment.file, described(packing=True))
        text = b"".join(lines)
        segment.lines_checksum = hashlib.sha256(text).hexdigest()
        # The lines of a large state would take more memory than all else.
        segment.read_lines = partial(zlib.decompress, zlib.compress(text, 1))
        return segment
