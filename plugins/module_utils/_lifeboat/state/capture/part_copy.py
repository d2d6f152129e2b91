"""Copy one part of a container's state, and keep the copy up to date while the files change."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import filterfalse

from ...core import paths
from ...engine.files.filesystem import CHANGED
from ...engine.view.status import NO_STATUS, Status, is_directory, is_file
from ..files.entries import entry_of
from ..files.reading import Found, Wanted, has_content
from ..format.manifest import Part
from ..format.reuse import EarlierSegments
from ..format.segments import Segment, SegmentWriter
from ..tar.tarstream import Entry
from .contents import Change, Contents
from .layout import lay_out, signatures
from .plan import CapturePlan


@dataclass
class Changes:
    """What one pass found to differ from the copy, of the paths that matter."""

    # Those that were written over, changed in their metadata, or removed.
    rewritten: set[str] = field(default_factory=set)
    # Those that only grew or are new, each with the status that it had.
    grown: dict[str, bytes | None] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.rewritten or self.grown)


class PartCopy(ABC):
    """The copy of one part. Call `begin`, then `catch_up` any number of times, then `finish`. They raise OSError."""

    is_exact: bool

    def __init__(self, plan: CapturePlan, part: Part, writer: SegmentWriter, earlier: EarlierSegments) -> None:
        self.plan = plan
        self.part = part
        self._writer = writer
        self._earlier = earlier
        # The status of each entry when it was copied, in the order of the tars.
        self.statuses: dict[str, bytes] = {}
        # Whether any of it had to be read. If not, it has been as it is since an earlier backup.
        self.has_read = False
        self._contents = Contents(writer)
        self._segments: list[Segment] = []
        self._is_outdated = True
        # The files whose content can differ from the copy even if their status is the same.
        self._unsure: set[str] = set()
        # The files that do not matter, and that a pass has looked at. Later ones leave them alone.
        self._settled: set[str] = set()

    @abstractmethod
    def begin(self, *, has_writers: bool) -> None:
        """Make the first copy, straight into tars."""

    @abstractmethod
    def _look_again(self, changes: Changes, matters: Wanted) -> dict[str, bytes]:
        """Update the content of each file that may have changed, and return the status of every entry."""

    def catch_up(self, plan: CapturePlan, part: Part, changes: Changes, matters: Wanted) -> None:
        """Update the copy to a new plan's part, and add what differs to `changes`."""
        changes.rewritten.update(filter(matters, set(self.part.deleted) ^ set(part.deleted)))
        self.plan, self.part = plan, part
        statuses = self._look_again(changes, matters)
        for path in filterfalse(statuses.__contains__, self.statuses):
            self._note(changes, matters, path, None)
        self.statuses = statuses

    def _note(
        self, changes: Changes, matters: Wanted, path: str, status: bytes | None, content: Change = Change.NONE
    ) -> None:
        """Add an entry's new status, and what became of its content, to `changes`. A time alone is no change."""
        was = self.statuses.get(path)
        if status == was and content is Change.NONE:
            return
        self._is_outdated = True
        if not matters(path):
            return
        if status is None:
            is_rewritten = True
        elif was is None:
            is_rewritten = not is_directory(status) and self.plan.changes.get(paths.as_listed(path)) == CHANGED
        else:
            is_rewritten = content is Change.REWRITTEN or _metadata(status) != _metadata(was)
        if is_rewritten:
            changes.rewritten.add(path)
        elif was is None or content is Change.GREW:
            changes.grown[path] = was

    def _is_settled(self, path: str, matters: Wanted) -> bool:
        """Return whether a file need not be read again. One that does not matter is read by one pass at most."""
        if path in self._settled and is_file(self.statuses.get(path) or NO_STATUS):
            return True
        if not matters(path):
            self._settled.add(path)
        return False

    def forget_growth(self, changes: Changes) -> None:
        """Go back to the files as they were before the pass that found these changes."""
        for path, was in changes.grown.items():
            if was is None:
                self.statuses.pop(path, None)
            elif path in self.statuses:
                self.statuses[path] = was
                self._unsure.add(path)

    def _keep(self, segment: Segment, found: list[Found]) -> Segment:
        """Return a segment that has been read with its signatures, or an earlier backup's that is the same."""
        if segment.checked is None and (known := self._earlier.find(segment.lines_checksum)):
            if segment.file:
                segment.file.unlink()
            segment = known
        shape, stamps = signatures(found)
        is_sure = self.is_exact and self._unsure.isdisjoint(each[0] for each in found)
        return replace(segment, shape=shape, stamps=stamps if is_sure else "")

    def _add(self, segment: Segment, found: list[Found]) -> None:
        self._segments.append(segment)
        self._contents.add_segment(segment, [each[0] for each in found])

    def finish(self) -> list[Segment]:
        """Return the segments of the copy as it is now. Those in which something has changed are written again."""
        if not self._is_outdated or self._writer.directory is None:
            return self._segments
        self._drop_orphans()
        first = {segment.shape: segment for segment in self._segments}
        final = []
        for found in lay_out(self.part, self.statuses):
            segment = first.get(signatures(found)[0])
            if segment is None or any(self._contents.is_spooled(each[0]) for each in found):
                segment = self._writer.write(self._kept_entries(found))
                self._contents.discard_spools(each[0] for each in found)
            final.append(self._keep(segment, found))
        return final

    def _drop_orphans(self) -> None:
        """Drop the entries that lack their directory, which only a change during a pass can cause."""
        kept: dict[str, bytes] = {}
        for path, status in self.statuses.items():
            parent = paths.parent(path)
            if path == self.part.root or parent == "/" or is_directory(kept.get(parent) or NO_STATUS):
                kept[path] = status
        self.statuses = kept

    def _kept_entries(self, found: list[Found]) -> Iterator[Entry]:
        for path, status, link in found:
            entry = entry_of(self.plan.fs, path, Status.of(status), link, seen=self.is_exact)
            if has_content(status, link):
                with self._contents.filling(entry):
                    yield entry
            else:
                yield entry


def _metadata(packed: bytes) -> Status:
    """Return a status without what a write, or another name, changes."""
    status = Status.of(packed)
    link = status.link if isinstance(status.link, bytes) else None
    return status._replace(inode=0, ctime_ns=0, size=0, mtime=0, nanoseconds=0, link=link)
