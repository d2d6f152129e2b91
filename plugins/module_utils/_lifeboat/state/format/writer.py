"""Write entries as the parts of a backup: a tar and an index each, within the limits, and one digest of all."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Container, Iterator
from contextlib import contextmanager

from ...core import limits
from ...core.errors import Failure
from ..files.host_metadata import HostMetadata
from ..sqlite import databases
from ..tar.item import Item
from ..tar.tarstream import END_OF_ARCHIVE, Entry
from .manifest import Part
from .scope import Scope
from .sink import OpenSink, Sink
from .validation import PartValidator


class Packer:
    def __init__(self, scope: Scope, parts: list[Part], open_sink: OpenSink) -> None:
        self.scope, self.parts, self._open_sink = scope, parts, open_sink
        self.state = hashlib.sha256()
        self.zeros = self._entries = self._index_bytes = 0

    @property
    def digest(self) -> str:
        """Times and scratch files are left out of it, so that it changes only when the state does."""
        return f"sha256:{self.state.hexdigest()}"

    @contextmanager
    def part(self, part: Part, metadata: HostMetadata | None = None) -> Iterator[PartWriter]:
        """Raises ValueError for what a restore would refuse."""
        with self._open_sink(part.tar_file) as tar, self._open_sink(part.index_file) as index:
            writer = PartWriter(self, part, metadata, tar, index)
            writer.begin()
            yield writer
            writer.close()

    def count(self, line: bytes, entry: Entry) -> None:
        self._entries, self._index_bytes = self._entries + 1, self._index_bytes + len(line)
        self.zeros += entry.zeros
        limits.check_entries(self._entries)
        if len(line) > limits.HEADER_BYTES:
            raise limits.exceeded(f"the description of {entry.path}", limits.HEADER_BYTES, "bytes")
        if self._index_bytes > limits.INDEX_BYTES:
            raise limits.exceeded("the list of the state's entries", limits.INDEX_BYTES, "bytes")


class PartWriter:
    def __init__(self, packer: Packer, part: Part, metadata: HostMetadata | None, tar: Sink, index: Sink) -> None:
        self._packer, self._part, self._sight, self._tar, self._index = packer, part, metadata, tar, index
        self._outline = PartValidator(part, packer.scope, packer.parts)
        self.types = self._outline.types
        self.with_holes: list[str] = []
        # Each database, and the size of its logs.
        self.logs: dict[str, int] = {}
        # The databases that are still to come.
        self.awaited: Container[str] = ()
        self._linked: dict[str, tuple[object, ...]] = {}
        self._of_databases: dict[str, bytes] = {}

    def begin(self) -> None:
        """Reset the part's counts, and add its root and deletions to the digest."""
        part = self._part
        part.entries = part.bytes = 0
        deletions = [*filter(self._counts, [*part.deleted, *part.odd_folders])]
        self._packer.state.update(json.dumps([part.root, part.restored, deletions]).encode())

    def may_add(self, path: str) -> bool:
        return path not in self.types and self._outline.has_room_for(path)

    def declare(self, path: str) -> None:
        """For a file that has appeared since the container's changes were listed."""
        self._outline.declare(path)

    def add(self, entry: Entry, *, may_be_cut: bool = False) -> None:
        is_database = entry.info.isreg() and databases.is_database(databases.head_of(entry))
        if self._sight:
            self._sight.complete(entry)
        if may_be_cut:
            self._tar.mark()
        try:
            for piece in entry.packed(lambda path: path[1:], hashing=True):
                self._tar.write(piece)
        except Failure:
            if may_be_cut:
                self._tar.rewind()
            raise
        item = entry.item()
        if self._sight and item.path in self._sight.with_links:
            item = self._linked_if_alike(item)
        if self._sight and entry.zeros and item.path in self._sight.with_holes:
            self.with_holes.append(item.path)
        self._outline.add(item)
        line, state = item.lines()
        self._index.write(line)
        self._packer.count(line, entry)
        self._part.entries, self._part.bytes = self._part.entries + 1, self._part.bytes + item.size
        self._digest(item, state, is_database)

    def close(self) -> None:
        self._tar.write(END_OF_ARCHIVE)
        self._outline.close()
        for path in sorted(filter(self._counts, self._of_databases)):
            self._packer.state.update(self._of_databases[path])

    def _counts(self, path: str) -> bool:
        return self._part.restored or not self._packer.scope.is_scratch(path)

    def _digest(self, item: Item, state: bytes, is_database: bool) -> None:
        """A live backup holds the databases last, and must have the digest of a cold one all the same."""
        owner, suffix = databases.owner_of(item.path)
        if is_database:
            self.logs[item.path] = 0
        elif suffix == databases.WAL_INDEX and (owner in self.logs or owner in self.awaited):
            # Readers change it too, and SQLite makes it anew from the log.
            return
        elif suffix and owner in self.logs:
            self.logs[owner] += item.size
        elif item.first_name not in self.logs:
            if self._counts(item.path):
                self._packer.state.update(state)
            return
        self._of_databases[item.path] = state

    def _linked_if_alike(self, item: Item) -> Item:
        """Two names of a live file are read at two moments. If they differ, no restore could make them one file."""
        self._linked[item.path] = facts = (item.mode, item.uid, item.gid, item.size, item.sha256, item.all_xattrs)
        return item if self._linked.get(item.linked_to) == facts else item._replace(linked_to="")
