"""Stream a container's state into a directory, or only measure it."""

from __future__ import annotations

import shutil
import tarfile
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import Code, Failure
from ...core.text import some_of
from ...engine.container import STOPPED
from ...engine.files.filesystem import LAYER
from ..files.host_metadata import HostMetadata
from ..files.host_view import HostView
from ..files.reading import as_listed, outside_of
from ..format import gaps
from ..format.gaps import Gaps
from ..format.manifest import COLD, LIVE, Part
from ..format.runtime_files import has_runtime_file_name
from ..format.sink import OpenSink, discard
from ..format.writer import Packer, PartWriter
from ..sqlite import databases
from ..sqlite.databases import AT_REST, COPY, JOURNAL, UNCHECKED, UNPROVEN, WAL, Database
from ..sqlite.live_copy import LiveCopy, Reading, is_truncated_by_a_change
from ..tar.item import DIRECTORY
from ..tar.tarstream import Entry
from .one_moment import Fingerprints
from .plan import CapturePlan

# What an entry costs in the store beyond its content: two headers, padding and a line in the index.
BYTES_PER_ENTRY = 5 * tarfile.BLOCKSIZE
_MAX_READINGS = 30
_MAX_TRUNCATIONS_AT_ONE_FILE = 10
# A copy that is not of one moment is made again, unless that would take long.
_MAX_COPIES = 3
_SECONDS_FOR_COPIES = 30
_MAX_REPORTED_FILES = 1000


@dataclass(frozen=True)
class Capture:
    """The result of copying a container's state: what a manifest says about it."""

    # The plan of the last copy, with the entries and bytes of its parts filled in.
    plan: CapturePlan
    digest: str
    consistency: str
    databases: list[Database]
    skipped: list[dict[str, str]]
    gaps: Gaps
    bytes_to_store: int


def capture_state(plan: CapturePlan, open_sink: OpenSink = discard, spool: Path | None = None) -> Capture:
    """Copy every part of a plan into the sinks, and fill in the parts' counts.

    Live databases are copied through the directory `spool`. Without one this is a dry run, which does not check
    whether the copy would be of one moment.
    """
    return _Copier(plan, open_sink, spool).run()


class _Copier:
    """Run one capture, which may take several copies of a running container."""

    def __init__(self, plan: CapturePlan, open_sink: OpenSink, spool: Path | None) -> None:
        self._plan = plan
        self._open_sink = open_sink
        self._spool = spool
        self._has_writers = False
        self._fingerprints: Fingerprints | None = None

    def run(self) -> Capture:
        """Copy the state, and decide how consistent the copy is."""
        self._has_writers = self._plan.fs.container.run_state != STOPPED or self._shares_a_mount_in_use()
        changed: list[str] = []
        if self._has_writers and self._spool:
            changed = self._copy_until_stable()
        else:
            self._copy_all()
        if self._was_at_rest():
            if self._missing:
                # The engine logs a file that it cannot read, leaves it out, and reports success.
                raise Failure(Code.BACKUP_INCOMPLETE, f"the engine's archive lacks {some_of(self._missing)}")
            consistency = COLD
        else:
            consistency = self._assess_live_copy(changed)
        size = sum(part.bytes + BYTES_PER_ENTRY * part.entries for part in self._plan.parts)
        return Capture(
            plan=self._plan,
            digest=self._packer.digest,
            consistency=consistency,
            databases=self._databases,
            skipped=sorted(self._skipped, key=lambda skipped: skipped["path"]),
            gaps=self._gaps,
            bytes_to_store=size - self._packer.zeros,
        )

    def _was_at_rest(self) -> bool:
        """Return whether nothing could write to the state from the start of the copy until now."""
        before = self._plan.fs.container
        after = self._plan.fs.engine.get(before.id)
        return not self._has_writers and after.run_state == STOPPED and before.started_at == after.started_at

    def _assess_live_copy(self, changed: list[str]) -> str:
        """Return the consistency of a copy that was not made at rest, and record the files that make it unproven."""
        for database in self._databases:
            if database.copy == AT_REST:
                database.copy = UNPROVEN
        if self._spool is None:
            return LIVE
        unproven = sorted({*changed, *self._unproven_databases()})
        for path in unproven[:_MAX_REPORTED_FILES]:
            self._gaps.add_not_carried(gaps.ONE_MOMENT, path)
        # If it had no writers at first, someone started it during the copy, and there is no reading to compare with.
        return LIVE if self._has_writers and not unproven else UNPROVEN

    def _shares_a_mount_in_use(self) -> bool:
        fs = self._plan.fs
        mounts = {fs.holder(part.top) for part in self._plan.parts if part.storage != LAYER}
        return any("running" in fs.other_users(mount).values() for mount in mounts)

    def _unproven_databases(self) -> list[str]:
        return [database.path for database in self._databases if database.copy == UNPROVEN]

    def _copy_until_stable(self) -> list[str]:
        """Copy until two readings agree or the retries run out.

        Return the files that were rewritten or removed during the last copy.
        """
        deadline = time.monotonic() + _SECONDS_FOR_COPIES
        earlier = self._first_reading()
        for _copy in range(_MAX_COPIES):
            self._plan = self._plan.refreshed()
            self._fingerprints = earlier = Fingerprints(self._plan, earlier)
            self._copy_all()
            changed = self._significant(earlier.changed())
            if not changed or self._unproven_databases() or time.monotonic() > deadline:
                break
        self._fingerprints = None
        return changed

    def _first_reading(self) -> Fingerprints:
        """Read the state without saving it, to have something to compare the first copy with."""
        fingerprints = Fingerprints(self._plan)

        def take(entry: Entry, _is_repeat: bool) -> None:
            if entry.path not in fingerprints:
                fingerprints.add(entry)

        for part in self._plan.parts:
            if part.restored:
                self._read_through(part, take)
        return fingerprints

    def _significant(self, changed: list[str]) -> list[str]:
        """Return the changed paths, without runtime files and databases, which have their own proofs."""
        copied = {database.path for database in self._databases}
        scope = self._plan.scope
        beside_trees = outside_of(part.root for part in self._plan.parts if part.root and part.restored)

        def counts(path: str) -> bool:
            is_runtime_file = has_runtime_file_name(path) or (scope.is_scratch(path) and beside_trees(path))
            return not is_runtime_file and copied.isdisjoint((path, databases.split_side_file(path)[0]))

        return [path for path in changed if counts(path) and path not in self._links_to_databases]

    def _copy_all(self) -> None:
        """Copy every part once, discarding the results of any earlier copy."""
        plan = self._plan
        self._skipped = list(plan.skipped)
        self._gaps = deepcopy(plan.gaps)
        self._databases: list[Database] = []
        self._packer = Packer(plan.scope, plan.parts, self._open_sink)
        self._missing: list[str] = []
        self._links_to_databases: set[str] = set()
        self._first_names: dict[tuple[int, int], str] = {}
        with HostView(plan.fs) as view:
            for part in plan.parts:
                try:
                    self._copy(part, HostMetadata(view))
                except ValueError as error:
                    message = f"the engine's archive of {part.top} could not be restored: {error}"
                    raise Failure(Code.BACKUP_INCOMPLETE, message) from error

    def _copy(self, part: Part, metadata: HostMetadata) -> None:
        with self._packer.part(part, metadata) as writer:
            if self._has_writers:
                self._copy_live(part, writer)
            else:
                for entry in self._plan.entries(part):
                    writer.add(entry)
                self._databases += [Database(path, AT_REST, UNCHECKED, size) for path, size in writer.logs.items()]
        if part.restored:
            for path in writer.with_holes:
                self._gaps.add_not_carried(gaps.HOLES, path)
        self._note_gaps(part, metadata)
        unseen = {path for path in self._plan.expected(part) if path not in writer.types}
        if unseen:
            unseen.difference_update(map(as_listed, writer.types))
        self._account_for(part, unseen, metadata)

    def _copy_live(self, part: Part, writer: PartWriter) -> None:
        """Copy a part that may be changing, with its databases last."""
        deferred = _DeferredDatabases(enabled=self._spool is not None)
        fingerprints = self._fingerprints if part.restored else None
        writer.awaited = deferred.readings

        def take(entry: Entry, is_repeat: bool) -> None:
            if is_repeat and _is_skipped_on_repeat(entry, part, writer):
                return
            if fingerprints:
                fingerprints.watch(entry)
            if not deferred.defers(entry):
                writer.add(entry, may_be_truncated=True)
            if fingerprints:
                fingerprints.add(entry)

        self._read_through(part, take)
        self._databases += [Database(path, UNPROVEN, UNCHECKED, size) for path, size in writer.logs.items()]
        for path, reading in deferred.readings.items():
            self._copy_database(part, writer, path, reading)
        self._links_to_databases.update(deferred.links)
        for link in deferred.links.values():
            if link.info.linkname in writer.types:
                writer.add(link)

    def _read_through(self, part: Part, take: Callable[[Entry, bool], None]) -> None:
        """Pass each of a part's entries to `take`.

        If a change truncates the archive, start again, with `take`'s second argument true.
        """
        truncated_at: list[str] = []
        while True:
            path = part.top
            try:
                for entry in self._plan.entries(part):
                    path = entry.path
                    take(entry, bool(truncated_at))
                return
            except Failure as failure:
                if not is_truncated_by_a_change(failure):
                    raise
                truncated_at.append(path)
                if len(truncated_at) == _MAX_READINGS or truncated_at.count(path) == _MAX_TRUNCATIONS_AT_ONE_FILE:
                    hint = "Leave out with `excludes` what changes there, or take a backup with `consistency: cold`."
                    message = f"{failure.message}, in {len(truncated_at)} readings, and last at {path}"
                    raise Failure(Code.BACKUP_INCOMPLETE, message, hint=hint) from failure

    def _copy_database(self, part: Part, writer: PartWriter, path: str, first: Reading) -> None:
        """Make a consistent copy of a live database, check it, and add it to the part."""
        if self._spool is None:
            raise AssertionError("a live database needs a spool")
        copy = LiveCopy(self._plan.fs, path, first, self._spool)
        if proof := copy.make():
            logs = [suffix for suffix in (WAL, JOURNAL) if (self._spool / (COPY + suffix)).exists()]
            verdict = None
            if path == part.root or not all(writer.may_add(path + suffix) for suffix in logs):
                # The check replays the logs into the database, which then needs no side files.
                verdict = databases.check(self._spool)
                proof = UNPROVEN if verdict == UNCHECKED else proof
            for entry in copy.entries():
                if entry.path == path or verdict is None:
                    writer.declare(entry.path)
                    writer.add(entry)
            self._databases.append(
                Database(path, proof, verdict or databases.check(self._spool), writer.logs.get(path, 0))
            )
        shutil.rmtree(self._spool)

    def _note_gaps(self, part: Part, metadata: HostMetadata) -> None:
        if not metadata.saw_all:
            self._gaps.add_not_checked(part.top, *part.unreported_aspects)
        for path in metadata.losing_xattrs:
            self._gaps.add_not_carried(gaps.XATTRS, path)
        if not part.restored:
            return
        # Each part is restored separately, so a hard link from one to another is not recreated.
        for file, path in metadata.first_names.items():
            if self._first_names.setdefault(file, path) != path:
                self._gaps.add_not_carried(gaps.HARD_LINKS, path)

    def _account_for(self, part: Part, unseen: set[str], metadata: HostMetadata) -> None:
        """Record the part's sockets as skipped, and any other path that the archive lacks as missing."""
        sockets = list(filter(self._plan.wanted(part), dict.fromkeys(metadata.sockets)))
        for path in sorted(unseen - set(map(as_listed, sockets))):
            stat = self._plan.fs.stat(path)
            if stat and stat.is_socket:
                sockets.append(path)
            else:
                self._missing.append(path)
        self._skipped += [{"path": path, "reason": "socket"} for path in sockets]


def _is_skipped_on_repeat(entry: Entry, part: Part, writer: PartWriter) -> bool:
    """Return whether a repeated entry is already saved, or its parent was not saved as a directory."""
    directory = entry.path.rpartition("/")[0]
    has_parent = entry.path == part.root or not directory or writer.types.get(directory) == DIRECTORY
    return entry.path in writer.types or not has_parent


class _DeferredDatabases:
    """The databases of a part, which are saved last, once there is a consistent copy of each.

    The first reading of each is kept, to compare the next one with.
    """

    def __init__(self, *, enabled: bool) -> None:
        self._is_enabled = enabled
        self.readings: dict[str, Reading] = {}
        self.links: dict[str, Entry] = {}

    def defers(self, entry: Entry) -> bool:
        """Defer an entry if it is a database, a log of one or a hard link to one. Return whether it was deferred."""
        if not self._is_enabled:
            return False
        if entry.info.islnk() and entry.info.linkname in self.readings:
            self.links[entry.path] = entry
            return True
        if not entry.info.isreg():
            return False
        path, suffix = databases.split_side_file(entry.path)
        if suffix in (WAL, JOURNAL) and path in self.readings:
            self.readings[path].add(suffix, entry)
        elif databases.is_database(databases.head_of(entry)):
            reading = Reading()
            reading.add("", entry)
            self.readings[entry.path] = reading
        else:
            return False
        return True
