"""Copy a part through a direct view, reading only the files whose status has changed."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack

from ...core import limits, paths
from ...engine.files.filesystem import BIND
from ...engine.view.client import View
from ...engine.view.status import NO_STATUS, has_rare_fields, is_directory, is_file
from ..files.reading import Found, Wanted, with_content
from ..format.manifest import Part
from ..format.reuse import EarlierSegments
from ..format.segments import Segment, SegmentWriter
from ..tar.tarstream import Entry
from .layout import lay_out, signatures
from .part_copy import Changes, PartCopy
from .plan import CapturePlan
from .tails import Tail


class ViewedCopy(PartCopy):
    """The copy of a part that a view shows."""

    is_exact = True

    def __init__(
        self, plan: CapturePlan, part: Part, writer: SegmentWriter, earlier: EarlierSegments, view: View
    ) -> None:
        super().__init__(plan, part, writer, earlier)
        self._view = view
        # The entries directly in each directory that is watched for changes, once they are known.
        self._children: dict[str, set[str]] = {}
        # Those directories, while a pass is to leave them as they are.
        self.held_still: Collection[str] = ()

    def begin(self, *, has_writers: bool) -> None:
        # The host's own programs may have a bind mount's files open.
        at_rest = not has_writers and self.part.storage != BIND
        self.statuses = self.plan.take_statuses(self.part, self._view)
        self._is_outdated = False
        since_scan: dict[str, bytes | None] = {}
        for found in lay_out(self.part, self.statuses):
            shape, stamps = signatures(found)
            if (segment := self._earlier.find(stamps)) is None:
                self.has_read = True
                if self._earlier.has(shape):
                    # It was probably restored, or too new to be recognised, and is the same.
                    described = self._writer.write(self._entries(found, since_scan, at_rest), dry_run=True)
                    segment = self._earlier.find(described.lines_checksum)
                segment = self._keep(segment or self._writer.write(self._entries(found, since_scan, at_rest)), found)
            self._add(segment, found)
        self._apply(since_scan)

    def _entries(self, found: list[Found], since_scan: dict[str, bytes | None], at_rest: bool) -> Iterator[Entry]:
        """Yield the entries with their content. Then make `found` say what was read, and note what has changed."""
        statuses = {}
        for entry, status in with_content(self.plan.fs, self._view, found, at_rest=at_rest):
            statuses[entry.path] = status
            self._note_reliability(entry)
            yield entry
        since_scan.update((path, statuses.get(path)) for path, was, _link in found if statuses.get(path) != was)
        found[:] = [(path, statuses[path], link) for path, _was, link in found if path in statuses]

    def _apply(self, since_scan: dict[str, bytes | None]) -> None:
        """Record what changed between the scan and the reading."""
        # The other names of such a file may now be the only ones, and have no content in the tars.
        linked = set(filter(has_rare_fields, map(self.statuses.__getitem__, since_scan)))
        self._unsure.update(path for path, status in (self.statuses.items() if linked else ()) if status in linked)
        for path, status in since_scan.items():
            self._is_outdated = True
            if status:
                self.statuses[path] = status
            else:
                del self.statuses[path]

    def _note_reliability(self, entry: Entry) -> None:
        if entry.info.isreg() and not entry.reliable_status:
            self._unsure.add(entry.path)
        elif entry.path in self._unsure:
            self._unsure.remove(entry.path)
            self._is_outdated = True

    def _look_again(self, changes: Changes, matters: Wanted) -> dict[str, bytes]:
        still, self._children = self.held_still, {}
        if not still:
            return self._update(self.plan.scan(self.part, self._view), changes, matters)
        wanted, held = self.plan.wanted(self.part), self.statuses

        def is_wanted(path: str) -> bool:
            return wanted(path) and (path in held or paths.parent(path) not in still)

        scanned = self.plan.scan(self.part, self._view, is_wanted)
        statuses = {path: status for path, status in held.items() if path in still or paths.parent(path) in still}
        statuses.update(self._update((each for each in scanned if each[0] not in statuses), changes, matters))
        return statuses

    def catch_up_in(self, directories: Iterable[str], changes: Changes, matters: Wanted) -> None:
        """Update only what is directly in some of a tree's directories, which takes far less time than a full pass."""
        wanted = self.plan.wanted(self.part)
        for directory in directories:
            if directory not in self._children:
                self._children[directory] = {path for path in self.statuses if paths.parent(path) == directory}

            def descends(path: str, top: str = directory) -> bool:
                return wanted(path) and (path == top or not is_directory(self.statuses.get(path) or NO_STATUS))

            scanned = [each for each in self._view.walk(directory, descends) if wanted(each[0])]
            statuses = self._update(scanned, changes, matters)
            for path in self._children[directory] - statuses.keys():
                self._note(changes, matters, path, None)
                self.statuses.pop(path, None)
            self._children[directory] = {path for path in statuses if paths.parent(path) == directory}
            self.statuses.update(statuses)

    def _update(self, scanned: Iterable[tuple[str, bytes]], changes: Changes, matters: Wanted) -> dict[str, bytes]:
        """Compare statuses with the copy's, read the files that may differ, and return its new statuses."""
        statuses: dict[str, bytes] = {}
        to_read: list[Found] = []
        for path, status in scanned:
            was = self.statuses.get(path)
            if was == status and path not in self._unsure:
                statuses[path] = was
            elif not is_file(status):
                self._note(changes, matters, path, status)
                statuses[path] = status
            elif was and self._is_settled(path, matters):
                statuses[path] = was
            else:
                statuses[path] = status
                to_read.append((path, status, None))
        limits.check_entries(len(statuses))
        gone = {each[0] for each in to_read}
        for entry, status in with_content(self.plan.fs, self._view, to_read, at_rest=False):
            self._note(changes, matters, entry.path, status, self._contents.update(entry))
            self._note_reliability(entry)
            statuses[entry.path] = status
            gone.remove(entry.path)
        for path in gone:
            del statuses[path]
        return statuses

    def open_tails(self, files: Iterable[str], cleanup: ExitStack) -> dict[str, Tail]:
        """Open those of the files that are this part's, until `cleanup` runs."""
        own = [path for path in files if is_file(self.statuses.get(path) or NO_STATUS)]
        tails = {}
        for opened, path in zip(self._view.open(own), own):
            if opened:
                cleanup.callback(os.close, descriptor := os.dup(opened[1]))
                tails[path] = Tail(descriptor, self.statuses[path])
        return tails

    def finish(self) -> list[Segment]:
        if self._is_outdated and self.part.root:
            self.statuses = _in_tar_order(self.statuses)
        return super().finish()


def _in_tar_order(statuses: dict[str, bytes]) -> dict[str, bytes]:
    return {
        path: statuses[path] for path in sorted(statuses, key=lambda path: paths.as_bytes(path).replace(b"/", b"\0"))
    }
