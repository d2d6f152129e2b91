"""Keep the content of a part's files while they change: in the tars of the first copy, and in spools beside them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from ...core.errors import Code, Failure
from ...core.io.durable import private_opener
from ..format.reader import mark_as_damaged
from ..format.segments import Segment, SegmentWriter
from ..tar.item import HARDLINK, Item
from ..tar.tarstream import Entry, blocks_at, read_entries

_MAX_KNOWN_OFFSETS = 20_000


class Change(Enum):
    NONE = auto()
    GREW = auto()
    REWRITTEN = auto()


class _Place(NamedTuple):
    """Where a file's content is."""

    file: Path
    offset: int
    size: int
    is_sparse: bool
    # Known only for content that is in a tar.
    sha256: str = ""


class Contents:
    """The newest content that has been read of each file. The methods raise OSError."""

    def __init__(self, writer: SegmentWriter) -> None:
        self._writer = writer
        self._segments: list[tuple[Segment, list[str]]] = []
        self._segment_of: dict[str, Segment] = {}
        # The offset and item of each entry of the tars that have been looked into.
        self._in_tars: dict[str, tuple[int, Item]] = {}
        self._spools: dict[str, _Place] = {}

    def add_segment(self, segment: Segment, held: list[str]) -> None:
        self._segments.append((segment, held))

    def is_spooled(self, path: str) -> bool:
        return path in self._spools

    def _place_of(self, path: str) -> _Place | None:
        return self._spools.get(path) or self._in_tar(path)

    def _in_tar(self, path: str) -> _Place | None:
        while self._segments:
            segment, held = self._segments.pop()
            self._segment_of.update(dict.fromkeys(held, segment))
        if not ((holder := self._segment_of.get(path)) and holder.file):
            return None
        if path not in self._in_tars:
            self._look_into(holder, holder.file)
        offset, item = self._in_tars[path]
        if item.type == HARDLINK:
            return self._in_tar(item.target)
        return _Place(holder.file, offset, item.size, bool(item.holes), item.sha256) if item.sha256 else None

    def _look_into(self, segment: Segment, file: Path) -> None:
        if len(self._in_tars) > _MAX_KNOWN_OFFSETS:
            self._in_tars.clear()
        items = [Item.from_line(line) for line in segment.read_lines().splitlines(keepends=True)]
        with open(file, "rb") as tar, _marking_damage(file):
            offsets = [entry.offset for entry in read_entries(tar, "/", str(file), Code.BACKUP_CORRUPT)]
            if len(offsets) != len(items):
                raise _damaged(file)
        self._in_tars.update((item.path, (offset, item)) for offset, item in zip(offsets, items))

    def update(self, entry: Entry) -> Change:
        """Read a file's content, keep it, and return how it differs from what was kept. Only that is written."""
        earlier = self._place_of(entry.path)
        size = entry.info.size
        change = Change.NONE if earlier and earlier.size == size else Change.GREW
        if earlier and earlier.size > size:
            change = Change.REWRITTEN
        with ExitStack() as opened:
            kept = opened.enter_context(_descriptor(earlier.file)) if earlier else -1
            spool = opened.enter_context(self._spool(entry, earlier, kept)) if change is not Change.NONE else None
            position = 0
            for block in entry.blocks:
                length = min(len(block), earlier.size - position) if earlier else 0
                was = os.pread(kept, length, earlier.offset + position) if earlier and length > 0 else b""
                if block != was:
                    change = change if block.startswith(was) else Change.REWRITTEN
                    spool = spool or opened.enter_context(self._spool(entry, earlier, kept))
                    _write_at(spool, block, position, is_new=not was)
                position += len(block)
        return change

    @contextmanager
    def _spool(self, entry: Entry, earlier: _Place | None, kept: int) -> Iterator[int]:
        """Open a file's spool, of its new size, which begins with the content that was kept."""
        is_new = entry.path not in self._spools
        file = self._writer.new_name() if is_new else self._spools[entry.path].file
        with _descriptor(file, os.O_RDWR | os.O_CREAT) as spool:
            position = 0
            for block in blocks_at(kept, earlier.offset, earlier.size) if earlier and is_new else ():
                _write_at(spool, block, position, is_new=True)
                position += len(block)
            os.ftruncate(spool, entry.info.size)
            self._spools[entry.path] = _Place(file, 0, entry.info.size, entry.is_sparse)
            yield spool

    @contextmanager
    def filling(self, entry: Entry) -> Iterator[None]:
        """Give an entry the content that was kept, for the block to read."""
        if (place := self._place_of(entry.path)) is None:
            raise Failure(Code.BACKUP_INCOMPLETE, f"{entry.path} was moved while it was being read")
        with _descriptor(place.file) as kept:
            entry.blocks = blocks_at(kept, place.offset, entry.info.size)
            entry.is_sparse = place.is_sparse
            yield
        if place.sha256 and place.size == entry.info.size and entry.sha256 != place.sha256:
            with _marking_damage(place.file):
                raise _damaged(place.file)

    def discard_spools(self, paths: Iterable[str]) -> None:
        """Free the space of spools whose content is in a tar now."""
        for path in filter(self.is_spooled, paths):
            self._spools.pop(path).file.unlink()


def _write_at(descriptor: int, block: bytes, position: int, *, is_new: bool) -> None:
    """Write a block. New zeros are left as a hole."""
    if is_new and block[:1] == b"\0" and block.count(0) == len(block):
        return
    rest = memoryview(block)
    while rest:
        rest = rest[os.pwrite(descriptor, rest, position + len(block) - len(rest)) :]


@contextmanager
def _descriptor(file: Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    descriptor = private_opener(str(file), flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _damaged(file: Path) -> Failure:
    return Failure(Code.BACKUP_CORRUPT, f"{file} is damaged", hint="Run again. The next backup does not use that file.")


@contextmanager
def _marking_damage(file: Path) -> Iterator[None]:
    try:
        yield
    except Failure:
        mark_as_damaged(file)
        raise
