"""Stream a container's state into a folder, or only measure it."""

from __future__ import annotations

import hashlib
import json
import tarfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from ..core.errors import Code, Failure
from ..core.text import some_of
from ..engine.container import STOPPED
from .layout import Layout, as_listed
from .manifest import COLD, LIVE, Part, index_line
from .tarstream import END_OF_ARCHIVE

# What an entry costs in the store beyond its content: a header, padding and a line in the index.
BYTES_PER_ENTRY = 3 * tarfile.BLOCKSIZE

Write = Callable[[bytes], object]
OpenFile = Callable[[str], AbstractContextManager[Write]]


@contextmanager
def discard(_name: str) -> Iterator[Write]:
    yield len


class Capture:
    """Reads every part of a layout once, and fills in the parts' counts."""

    def __init__(self, layout: Layout, open_file: OpenFile = discard) -> None:
        self.layout = layout
        self.skipped = list(layout.skipped)
        self._state = hashlib.sha256()
        self._unaccounted: list[str] = []
        for part in layout.parts:
            with open_file(part.tar_file) as write_tar, open_file(part.index_file) as write_index:
                self._copy(part, write_tar, write_index)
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
        return sum(part.bytes + BYTES_PER_ENTRY * part.entries for part in self.layout.parts)

    def _copy(self, part: Part, write_tar: Write, write_index: Write) -> None:
        unseen = set(self.layout.expected(part))
        part.entries = part.bytes = 0

        def counts(path: str) -> bool:
            return part.restored or not self.layout.scope.is_scratch(path)

        self._state.update(json.dumps([part.root, part.restored, [*filter(counts, part.deleted)]]).encode())
        for entry in self.layout.entries(part):
            content = hashlib.sha256()
            for piece in entry.packed(lambda path: path[1:], content):
                write_tar(piece)
            record = entry.record(content)
            line = index_line(record)
            write_index(line)
            if counts(entry.path):
                self._state.update(line)
            part.entries, part.bytes = part.entries + 1, part.bytes + record.get("size", 0)
            unseen.discard(as_listed(entry.path))
        write_tar(END_OF_ARCHIVE)
        for path in sorted(unseen):
            stat = self.layout.fs.stat(path)
            if stat and stat.is_socket:
                self.skipped.append({"path": path, "reason": "socket"})
            else:
                self._unaccounted.append(path)
