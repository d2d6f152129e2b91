"""Copy a container's state into segments, or only measure it, and say how consistent and complete the copy is."""

from __future__ import annotations

import tarfile
from copy import deepcopy
from dataclasses import dataclass, field

from ...core.errors import Code, Failure
from ...core.paths import as_listed
from ...core.text import some_of
from ...engine.container import STOPPED
from ...engine.files.filesystem import BIND, LAYER
from ...engine.view.status import Status, has_rare_fields, is_socket
from ..files.entries import carried_xattrs
from ..format import gaps
from ..format.gaps import Gaps
from ..format.manifest import COLD, LIVE
from ..format.reuse import EarlierSegments
from ..format.segments import Segment, SegmentWriter
from ..format.writer import Totals
from ..sqlite.databases import AT_REST, QUIET, UNCHECKED, UNPROVEN, Database, with_side_files
from ..tar.item import Item
from .one_moment import Outcome, Patience, reach_one_moment
from .part_copy import PartCopy
from .plan import CapturePlan
from .state_copy import StateCopy

# What an entry costs in the store beyond its content: two headers, padding and a line in the index.
BYTES_PER_ENTRY = 5 * tarfile.BLOCKSIZE
_MAX_REPORTED_FILES = 1000


@dataclass
class Capture:
    """The result of copying a container's state: its segments, and what a manifest says about it."""

    # The plan of the last pass, with the entries and bytes of its parts filled in.
    plan: CapturePlan
    skipped: list[dict[str, str]]
    gaps: Gaps
    paused_seconds: float
    digest: str = ""
    consistency: str = ""
    databases: list[Database] = field(default_factory=list)
    segments: dict[str, list[Segment]] = field(default_factory=dict)
    # The bytes of holes that a restore keeps, in each part.
    holes: dict[str, int] = field(default_factory=dict)

    @property
    def all_segments(self) -> list[Segment]:
        return [segment for of_part in self.segments.values() for segment in of_part]

    def bytes_in_store(self, *, only_new: bool) -> int:
        """Return the space that the backup takes, or that it adds to the earlier ones."""
        counted = (each for each in self.all_segments if each.checked is None or not only_new)
        return sum(each.bytes - each.zeros + BYTES_PER_ENTRY * each.entries for each in counted)


def capture_state(
    plan: CapturePlan, writer: SegmentWriter, earlier: EarlierSegments, patience: Patience | None
) -> Capture:
    """Copy every part of a plan, and fill in the parts' counts. This raises OSError.

    With no `patience` this is a dry run, which does not check whether the copy would be of one moment.
    """
    fs = plan.fs
    with fs.engine.views.keeping():
        is_shared = _shares_a_mount_in_use(plan)
        has_writers = fs.container.run_state != STOPPED or is_shared
        copy = StateCopy(plan, writer, earlier)
        copy.begin(has_writers=has_writers)
        outcome = Outcome()
        if has_writers and patience:
            has_binds = any(part.storage == BIND and part.restored for part in plan.parts)
            outcome = reach_one_moment(copy, patience, has_other_writers=is_shared or has_binds)
        capture = Capture(copy.plan, list(copy.plan.skipped), deepcopy(copy.plan.gaps), outcome.paused_seconds)
        totals = Totals(plan.scope)
        holders: dict[object, str] = {}
        missing = []
        for part in copy.parts:
            capture.segments[part.part.name] = part.finish()
            totals.add(part.part, capture.segments[part.part.name])
            if part.is_exact:
                _note_exceptions(capture, part, holders)
            else:
                missing += _note_unseen(capture, part)
    capture.digest = totals.digest
    capture.skipped.sort(key=lambda skipped: skipped["path"])
    was_at_rest = not has_writers and _has_stayed_stopped(plan)
    if was_at_rest and missing:
        # The engine logs a file that it cannot read, leaves it out, and reports success.
        raise Failure(Code.BACKUP_INCOMPLETE, f"the engine's archive lacks {some_of(missing)}")
    _assess(capture, totals.logs, outcome, was_at_rest=was_at_rest, was_started=not (has_writers or was_at_rest))
    return capture


def _shares_a_mount_in_use(plan: CapturePlan) -> bool:
    mounts = {plan.fs.holder(part.top) for part in plan.parts if part.storage != LAYER}
    return any("running" in plan.fs.other_users(mount).values() for mount in mounts)


def _has_stayed_stopped(plan: CapturePlan) -> bool:
    before = plan.fs.container
    after = plan.fs.engine.get(before.id)
    return after.run_state == STOPPED and before.started_at == after.started_at


def _assess(capture: Capture, logs: dict[str, int], outcome: Outcome, *, was_at_rest: bool, was_started: bool) -> None:
    """Fill in the consistency of the copy and of each database. One that was started during it had no second pass."""
    for path in sorted(outcome.unproven)[:_MAX_REPORTED_FILES]:
        capture.gaps.add_not_carried(gaps.ONE_MOMENT, path)
    capture.consistency = COLD if was_at_rest else UNPROVEN if was_started or outcome.unproven else LIVE
    for path, size in logs.items():
        is_unproven = was_started or not outcome.unproven.isdisjoint(with_side_files([path]))
        capture.databases.append(
            Database(path, AT_REST if was_at_rest else UNPROVEN if is_unproven else QUIET, UNCHECKED, size)
        )
    for segment in capture.all_segments if was_started else ():
        segment.stamps = ""


def _note_exceptions(capture: Capture, copy: PartCopy, holders: dict[object, str]) -> None:
    """Record what a view has shown that a restore will not bring back. `holders` has the part of each linked file."""
    part = copy.part
    for path, packed in copy.statuses.items():
        if is_socket(packed):
            capture.skipped.append({"path": path, "reason": "socket"})
        elif has_rare_fields(packed):
            status = Status.of(packed)
            if len(carried_xattrs(copy.plan.fs, status)) < len(status.xattrs):
                capture.gaps.add_not_carried(gaps.XATTRS, path)
            # Each part is restored separately, so a hard link from one to another is not recreated.
            if status.link and part.restored and holders.setdefault(status.link, part.name) != part.name:
                capture.gaps.add_not_carried(gaps.HARD_LINKS, path)
    lines = (line for each in capture.segments[part.name] if each.zeros for line in each.read_lines().splitlines(True))
    sparse = [Item.from_line(line) for line in lines if b'"holes":' in line]
    capture.holes[part.name] = sum(item.holes for item in sparse if item.can_keep_holes)
    for item in sparse:
        if item.holes and not item.can_keep_holes and part.restored:
            capture.gaps.add_not_carried(gaps.HOLES, item.path)


def _note_unseen(capture: Capture, copy: PartCopy) -> list[str]:
    """Record what the engine's archive does not show, and return the paths that it should have held and lacks."""
    capture.gaps.add_not_checked(copy.part.top, *copy.part.unreported_aspects)
    unseen = {path for path in copy.plan.expected(copy.part) if path not in copy.statuses}
    if unseen:
        unseen.difference_update(map(as_listed, copy.statuses))
    sockets = [path for path in sorted(unseen) if (stat := copy.plan.fs.stat(path)) and stat.is_socket]
    capture.skipped += [{"path": path, "reason": "socket"} for path in sockets]
    return sorted(unseen.difference(sockets))
