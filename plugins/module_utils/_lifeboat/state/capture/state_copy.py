"""Hold the copies of all the parts of a state, and bring them up to date together."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import ExitStack

from ...core import paths
from ...engine.view.status import NO_STATUS, Status, is_directory, is_file
from ..files.reading import Wanted, outside_of
from ..format.manifest import Part
from ..format.reuse import EarlierSegments
from ..format.runtime_files import has_runtime_file_name
from ..format.segments import SegmentWriter
from ..sqlite import locks
from ..sqlite.databases import JOURNAL, WAL, WAL_INDEX
from .archived_copy import ArchivedCopy
from .part_copy import Changes, PartCopy
from .plan import CapturePlan
from .tails import read_to_one_moment
from .viewed_copy import ViewedCopy

# The directories in which files have changed, for each copy of a tree.
Busy = dict[ViewedCopy, set[str]]
_SECONDS_IN_TAILS = 0.2


class StateCopy:
    """A copy of a container's state that is being made. The methods raise OSError."""

    def __init__(self, plan: CapturePlan, writer: SegmentWriter, earlier: EarlierSegments) -> None:
        self.plan = plan
        self._writer = writer
        self._earlier = earlier
        self.parts: list[PartCopy] = []
        # The databases that have been seen with a log, and so are whole after any cut.
        self._logged: set[str] = set()

    def _new_copy(self, part: Part) -> PartCopy:
        view = self.plan.fs.view_of(part.top)
        arguments = self.plan, part, self._writer, self._earlier
        return ViewedCopy(*arguments, view) if view else ArchivedCopy(*arguments)

    def begin(self, *, has_writers: bool) -> None:
        """Make the first copy of every part."""
        self.parts = list(map(self._new_copy, self.plan.parts))
        for copy in self.parts:
            copy.begin(has_writers=has_writers)

    def catch_up(self, held_still: Busy | None = None) -> Changes:
        """Make a pass over all of the state, but for what is directly in the `held_still` directories."""
        self.plan = self.plan.refreshed()
        known = {(copy.part.name, copy.part.root): copy for copy in self.parts}
        keys = ((part.name, part.root) for part in self.plan.parts)
        self.parts = [
            known.pop(key) if key in known else self._new_copy(part) for key, part in zip(keys, self.plan.parts)
        ]
        changes = Changes({path for gone in known.values() for path in filter(self._matters(gone), gone.statuses)})
        for copy, part in zip(self.parts, self.plan.parts):
            if isinstance(copy, ViewedCopy):
                copy.held_still = (held_still or {}).get(copy, ())
            copy.catch_up(self.plan, part, changes, self._matters(copy))
        return self._noting_logs(changes)

    def catch_up_in(self, busy: Busy) -> Changes:
        """Make a pass over only what is directly in the busy directories."""
        changes = Changes()
        for copy, directories in busy.items():
            copy.catch_up_in(sorted(directories), changes, self._matters(copy))
        return self._noting_logs(changes)

    def add_busy_directories(self, busy: Busy, changes: Changes) -> bool:
        """Add the directories of these changes to `busy`. Return False if `catch_up_in` cannot look at one of them."""
        trees = [copy for copy in self.parts if isinstance(copy, ViewedCopy) and copy.part.root]
        for path in (*changes.rewritten, *changes.grown):
            holders = [copy for copy in trees if paths.is_within(path, copy.part.top)]
            if (copy := max(holders, key=lambda each: len(each.part.top), default=None)) is None:
                return False
            is_own = path == copy.part.top or is_directory(copy.statuses.get(path, NO_STATUS))
            busy.setdefault(copy, set()).add(path if is_own else paths.parent(path))
        return True

    def cut_growing_files(self, growing: set[str]) -> bool:
        """Make a pass, and return whether it left the copy of one moment, with these files as long as they were then.

        That fails if anything else changes. What else has grown is added to `growing`.
        """
        with ExitStack() as cleanup:
            viewed = (copy for copy in self.parts if isinstance(copy, ViewedCopy))
            tails = {path: tail for copy in viewed for path, tail in copy.open_tails(growing, cleanup).items()}
            if not tails or not read_to_one_moment(tails.values(), _SECONDS_IN_TAILS):
                return False
            changes = self.catch_up()
            growing.update(changes.grown)
            if changes.rewritten or self.half_written():
                return False
            later = {path: copy.statuses[path] for copy in self.parts for path in tails if path in copy.statuses}
            cut = {path: tails[path].status_at_end(status) for path, status in later.items()}
        if not all(map(cut.get, (*tails, *changes.grown))):
            return False
        self.forget_growth(Changes(grown={path: cut[path] for path in changes.grown}))
        return True

    def forget_growth(self, changes: Changes) -> None:
        for copy in self.parts:
            copy.forget_growth(changes)

    def _matters(self, copy: PartCopy) -> Wanted:
        """Return a predicate for the paths of a part whose change would make the copy one of two moments."""
        scope = self.plan.scope
        beside_trees = outside_of(part.root for part in self.plan.parts if part.root and part.restored)

        def matters(path: str) -> bool:
            is_runtime_file = has_runtime_file_name(path) or (scope.is_scratch(path) and beside_trees(path))
            # SQLite rebuilds this file from the log, and its readers change it too.
            is_wal_index = path.endswith(WAL_INDEX) and path.removesuffix(WAL_INDEX) + WAL in copy.statuses
            return copy.part.restored and not (is_runtime_file or is_wal_index)

        return matters

    def _noting_logs(self, changes: Changes) -> Changes:
        self._logged.update(_databases_of([*changes.rewritten, *changes.grown]))
        return changes

    def half_written(self) -> set[str]:
        """Return the SQLite databases that a writer has locked, and that have no log to make them whole again."""
        if not (locked := locks.exclusively_locked_inodes()):
            return set()
        found: set[str] = set()
        for copy in self.parts:
            files = (path for path, status in copy.statuses.items() if is_file(status) and _inode(status) in locked)
            unlogged = (path for path in files if copy.statuses.keys().isdisjoint((path + WAL, path + JOURNAL)))
            found.update(filter(self._matters(copy), unlogged))
        return found - self._logged


def _inode(status: bytes) -> int:
    return Status.of(status).inode


def _databases_of(changed: Collection[str]) -> set[str]:
    return {path.rpartition("-")[0] for path in changed if path.endswith((WAL, JOURNAL))}
