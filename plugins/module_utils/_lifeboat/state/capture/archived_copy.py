"""Copy a part through the engine's archive API, where no view can be had. Every pass reads all of it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ...core import limits
from ...core.errors import Code, Failure
from ..files.archives import is_truncated_by_a_change
from ..files.entries import HardLinks, status_of
from ..files.reading import Found, Wanted
from ..format import segments
from ..tar.tarstream import BLOCK_SIZE, Entry
from .contents import Change
from .part_copy import Changes, PartCopy

_MAX_READINGS = 30
_MAX_TRUNCATIONS_AT_ONE_FILE = 10


class ArchivedCopy(PartCopy):
    """The copy of a part that only the engine's archive shows."""

    is_exact = False

    def begin(self, *, has_writers: bool) -> None:
        self.has_read = True
        self._is_outdated = False
        for entries in segments.split(self._first_reading(has_writers), lambda entry: (entry.path, entry.info.size)):
            found: list[Found] = []
            segment = self._writer.write(self._recorded(entries, found))
            self._add(self._keep(segment, found), found)
        if not self._segments:
            self._add(self._keep(self._writer.write(()), []), [])

    def _recorded(self, entries: Iterable[Entry], found: list[Found]) -> Iterator[Entry]:
        links = HardLinks()
        for entry in entries:
            limits.check_path(entry.path)
            status = self.statuses[entry.path] = status_of(entry)
            limits.check_entries(len(self.statuses))
            found.append((entry.path, status, links.of(entry.path, status, "")))
            yield entry

    def _first_reading(self, has_writers: bool) -> Iterator[Entry]:
        """Yield the entries up to where a change truncates the archive. The next pass reads the rest."""
        is_truncated = False

        def padded(blocks: Iterable[bytes], size: int) -> Iterator[bytes]:
            nonlocal is_truncated
            try:
                for block in blocks:
                    size -= len(block)
                    yield block
            except Failure as failure:
                if not (has_writers and is_truncated_by_a_change(failure)):
                    raise
                is_truncated = True
                yield from (bytes(min(BLOCK_SIZE, size - start)) for start in range(0, size, BLOCK_SIZE))

        try:
            for entry in self.plan.entries(self.part):
                entry.blocks = padded(entry.blocks, entry.info.size)
                yield entry
                if is_truncated:
                    return
        except Failure as failure:
            if not (has_writers and is_truncated_by_a_change(failure)):
                raise

    def _look_again(self, changes: Changes, matters: Wanted) -> dict[str, bytes]:
        truncated_at: list[str] = []
        while True:
            statuses: dict[str, bytes] = {}
            path = self.part.top
            try:
                for entry in self.plan.entries(self.part):
                    path = entry.path
                    statuses[path] = self._update(entry, changes, matters)
                return statuses
            except Failure as failure:
                if not is_truncated_by_a_change(failure):
                    raise
                truncated_at.append(path)
                if matters(path):
                    changes.rewritten.add(path)
                self._is_outdated = True
                if len(truncated_at) == _MAX_READINGS or truncated_at.count(path) == _MAX_TRUNCATIONS_AT_ONE_FILE:
                    hint = "Leave out with `excludes` what changes there, or take a backup with `consistency: cold`."
                    message = f"{failure.message}, in {len(truncated_at)} readings, and last at {path}"
                    raise Failure(Code.BACKUP_INCOMPLETE, message, hint=hint) from failure

    def _update(self, entry: Entry, changes: Changes, matters: Wanted) -> bytes:
        status = status_of(entry)
        content = self._contents.update(entry) if entry.info.isreg() else Change.NONE
        self._note(changes, matters, entry.path, status, content)
        return status
