"""Write entries as the parts of a backup: a tar and an index for each, and one digest of them all."""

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
    """Write the parts of one backup, and keep the totals that span them: the digest and the limits."""

    def __init__(self, scope: Scope, parts: list[Part], open_sink: OpenSink) -> None:
        self.scope = scope
        self.parts = parts
        self._open_sink = open_sink
        self.state = hashlib.sha256()
        self.zeros = self._entries = self._index_bytes = 0

    @property
    def digest(self) -> str:
        """Return the digest of the state. It omits times and scratch files, so it changes only with the state."""
        return f"sha256:{self.state.hexdigest()}"

    @contextmanager
    def part(self, part: Part, metadata: HostMetadata | None = None) -> Iterator[PartWriter]:
        """Yield a writer for one part. Raise ValueError for anything that a restore would refuse."""
        with self._open_sink(part.tar_file) as tar, self._open_sink(part.index_file) as index:
            writer = PartWriter(self, part, metadata, tar, index)
            writer.begin()
            yield writer
            writer.close()

    def count(self, line: bytes, entry: Entry) -> None:
        """Add an entry and its index line to the totals, and raise if a limit is exceeded."""
        self._entries += 1
        self._index_bytes += len(line)
        self.zeros += entry.zeros
        limits.check_entries(self._entries)
        if len(line) > limits.HEADER_BYTES:
            raise limits.exceeded(f"the description of {entry.path}", limits.HEADER_BYTES, "bytes")
        if self._index_bytes > limits.INDEX_BYTES:
            raise limits.exceeded("the list of the state's entries", limits.INDEX_BYTES, "bytes")


class PartWriter:
    """Write the tar and the index of one part."""

    def __init__(self, packer: Packer, part: Part, metadata: HostMetadata | None, tar: Sink, index: Sink) -> None:
        self._packer = packer
        self._part = part
        self._metadata = metadata
        self._tar = tar
        self._index = index
        self._validator = PartValidator(part, packer.scope, packer.parts)
        self.types = self._validator.types
        self.with_holes: list[str] = []
        # Each database, and the size of its logs.
        self.logs: dict[str, int] = {}
        # The databases that are still to come.
        self.awaited: Container[str] = ()
        self._linked: dict[str, tuple[object, ...]] = {}
        self._deferred_states: dict[str, bytes] = {}

    def begin(self) -> None:
        """Reset the part's counts, and add its root and deletions to the digest."""
        part = self._part
        part.entries = part.bytes = 0
        deletions = [*filter(self._affects_digest, [*part.deleted, *part.odd_folders])]
        self._packer.state.update(json.dumps([part.root, part.restored, deletions]).encode())

    def may_add(self, path: str) -> bool:
        """Return whether `path` belongs in this part and is not in it yet."""
        return path not in self.types and self._validator.may_hold(path)

    def declare(self, path: str) -> None:
        """Allow a file that has appeared since the container's changes were listed."""
        self._validator.declare(path)

    def add(self, entry: Entry, *, may_be_truncated: bool = False) -> None:
        """Write an entry. With `may_be_truncated`, a failure to read it leaves nothing of it in the tar."""
        is_database = entry.info.isreg() and databases.is_database(databases.head_of(entry))
        if self._metadata:
            self._metadata.complete(entry)
        if may_be_truncated:
            self._tar.mark()
        try:
            for piece in entry.packed(lambda path: path[1:], hashing=True):
                self._tar.write(piece)
        except Failure:
            if may_be_truncated:
                self._tar.rewind()
            raise
        item = entry.item()
        if self._metadata and item.path in self._metadata.with_links:
            item = self._drop_link_if_different(item)
        if self._metadata and entry.zeros and item.path in self._metadata.with_holes:
            self.with_holes.append(item.path)
        self._validator.add(item)
        line, state = item.lines()
        self._index.write(line)
        self._packer.count(line, entry)
        self._part.entries += 1
        self._part.bytes += item.size
        self._digest(item, state, is_database)

    def close(self) -> None:
        """End the tar, finish the validation, and add the databases to the digest."""
        self._tar.write(END_OF_ARCHIVE)
        self._validator.close()
        for path in sorted(filter(self._affects_digest, self._deferred_states)):
            self._packer.state.update(self._deferred_states[path])

    def _affects_digest(self, path: str) -> bool:
        return self._part.restored or not self._packer.scope.is_scratch(path)

    def _digest(self, item: Item, state: bytes, is_database: bool) -> None:
        """Add an entry to the digest, or defer it until `close` if it belongs to a database.

        A live backup holds the databases last, and must still have the same digest as a cold one.
        """
        database, suffix = databases.split_side_file(item.path)
        if is_database:
            self.logs[item.path] = 0
        elif suffix == databases.WAL_INDEX and (database in self.logs or database in self.awaited):
            # Readers change it too, and SQLite rebuilds it from the log.
            return
        elif suffix and database in self.logs:
            self.logs[database] += item.size
        elif item.first_name not in self.logs:
            if self._affects_digest(item.path):
                self._packer.state.update(state)
            return
        self._deferred_states[item.path] = state

    def _drop_link_if_different(self, item: Item) -> Item:
        """Return the item, without `linked_to` if it differs from the file that it is linked to.

        Two names of a live file are read at different moments. If they differ, no restore could make them one file.
        """
        self._linked[item.path] = values = (item.mode, item.uid, item.gid, item.size, item.sha256, item.all_xattrs)
        return item if self._linked.get(item.linked_to) == values else item._replace(linked_to="")
