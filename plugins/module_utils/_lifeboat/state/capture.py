"""Stream a container's state into a folder, or only measure it."""

from __future__ import annotations

import hashlib
import json
import tarfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy

from ..core import limits
from ..core.errors import Code, Failure
from ..core.text import some_of
from ..engine.container import STOPPED
from . import gaps
from .claims import Outline
from .hostview import HostView
from .item import Item
from .layout import Layout
from .manifest import COLD, LIVE, Part
from .reading import as_listed
from .sight import Sight
from .tarstream import END_OF_ARCHIVE

# What an entry costs in the store beyond its content: two headers, padding and a line in the index.
BYTES_PER_ENTRY = 5 * tarfile.BLOCKSIZE

Write = Callable[[bytes], object]
OpenFile = Callable[[str], AbstractContextManager[Write]]


@contextmanager
def discard(_name: str) -> Iterator[Write]:
    yield len


def _linked_if_alike(item: Item, linked: dict[str, tuple[object, ...]]) -> Item:
    """Two names of a live file are read at two moments. If they differ, no restore could make them one file."""
    linked[item.path] = facts = (item.mode, item.uid, item.gid, item.size, item.sha256, item.all_xattrs)
    return item if linked.get(item.linked_to, facts) == facts else item._replace(linked_to="")


class Capture:
    """Reads every part of a layout once, and fills in the parts' counts."""

    def __init__(self, layout: Layout, open_file: OpenFile = discard) -> None:
        self.layout = layout
        self.skipped, self.gaps = list(layout.skipped), deepcopy(layout.gaps)
        self._state = hashlib.sha256()
        self._unaccounted: list[str] = []
        self._first_names: dict[tuple[int, int], str] = {}
        self._entries = self._zeros = self._index_bytes = 0
        with HostView(layout.fs) as view:
            for part in layout.parts:
                with open_file(part.tar_file) as write_tar, open_file(part.index_file) as write_index:
                    try:
                        self._copy(part, Sight(view), write_tar, write_index)
                    except ValueError as error:
                        message = f"the engine's archive of {part.top} could not be restored: {error}"
                        raise Failure(Code.BACKUP_INCOMPLETE, message) from error
        self.skipped.sort(key=lambda skipped: skipped["path"])
        # Times and scratch files are left out of it, so that it changes only when the state does.
        self.digest = f"sha256:{self._state.hexdigest()}"
        before, after = layout.fs.container, layout.fs.engine.get(layout.fs.container.id)
        at_rest = before.run_state == after.run_state == STOPPED and before.started_at == after.started_at
        self.consistency = COLD if at_rest else LIVE
        if at_rest and self._unaccounted:
            # The engine logs a file that it cannot read, leaves it out, and reports success.
            raise Failure(Code.BACKUP_INCOMPLETE, f"the engine's archive lacks {some_of(self._unaccounted)}")

    @property
    def bytes_to_store(self) -> int:
        return sum(part.bytes + BYTES_PER_ENTRY * part.entries for part in self.layout.parts) - self._zeros

    def _copy(self, part: Part, sight: Sight, write_tar: Write, write_index: Write) -> None:
        layout = self.layout
        unseen, outline = set(layout.expected(part)), Outline(part, layout.scope, layout.parts)
        linked: dict[str, tuple[object, ...]] = {}
        part.entries = part.bytes = 0

        def counts(path: str) -> bool:
            return part.restored or not layout.scope.is_scratch(path)

        deletions = [*filter(counts, [*part.deleted, *part.odd_folders])]
        self._state.update(json.dumps([part.root, part.restored, deletions]).encode())
        for entry in layout.entries(part):
            sight.complete(entry)
            for piece in entry.packed(lambda path: path[1:], hashing=True):
                write_tar(piece)
            item = entry.item()
            outline.add(item := _linked_if_alike(item, linked) if item.path in sight.with_links else item)
            line, state = item.lines()
            write_index(line)
            self._count(line, item.path)
            if counts(item.path):
                self._state.update(state)
            if entry.zeros and item.path in sight.with_holes and part.restored:
                self.gaps.lose(gaps.HOLES, item.path)
            part.entries, part.bytes, self._zeros = part.entries + 1, part.bytes + item.size, self._zeros + entry.zeros
            unseen.discard(as_listed(item.path))
        write_tar(END_OF_ARCHIVE)
        outline.close()
        self._note_gaps(part, sight)
        self._account_for(part, unseen, sight)

    def _count(self, line: bytes, path: str) -> None:
        self._entries, self._index_bytes = self._entries + 1, self._index_bytes + len(line)
        limits.check_entries(self._entries)
        if len(line) > limits.HEADER_BYTES:
            raise limits.exceeded(f"the description of {path}", limits.HEADER_BYTES, "bytes")
        if self._index_bytes > limits.INDEX_BYTES:
            raise limits.exceeded("the list of the state's entries", limits.INDEX_BYTES, "bytes")

    def _note_gaps(self, part: Part, sight: Sight) -> None:
        if not sight.saw_all:
            self.gaps.doubt(part.top, *part.blind_spots)
        for path in sight.losing_xattrs:
            self.gaps.lose(gaps.XATTRS, path)
        # Each part is restored by itself, so a link from one to another is not made again.
        for file, path in sight.first_names.items() if part.restored else ():
            if self._first_names.setdefault(file, path) != path:
                self.gaps.lose(gaps.HARD_LINKS, path)

    def _account_for(self, part: Part, unseen: set[str], sight: Sight) -> None:
        sockets = list(filter(self.layout.wanted(part), sight.sockets))
        for path in sorted(unseen - set(map(as_listed, sockets))):
            stat = self.layout.fs.stat(path)
            (sockets if stat and stat.is_socket else self._unaccounted).append(path)
        self.skipped += [{"path": path, "reason": "socket"} for path in sockets]
