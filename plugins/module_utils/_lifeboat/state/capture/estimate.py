"""Measure the state without saving it, so that a state that exceeds a limit is refused before the outage."""

from __future__ import annotations

import json
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ...core import limits
from ...core.errors import Code, Failure
from ...engine.container import STOPPED
from ...engine.files.filesystem import LAYER
from ..files.host_view import HostView
from ..format.manifest import Part, check_size
from .capture import BYTES_PER_ENTRY
from .plan import CapturePlan


@dataclass(frozen=True)
class SizeEstimate:
    """An upper estimate of the space that the state's mounts take in the store."""

    bytes_in_mounts: int


def estimate_size(plan: CapturePlan) -> SizeEstimate:
    """Count the state's entries and the bytes in its mounts, and raise if a limit is exceeded.

    The engine's list of changes has already counted the writable layer. Mounts have no such list.
    """
    entries = sum(len(plan.expected(part)) for part in plan.parts if part.storage == LAYER)
    lists = {"parts": [vars(part) for part in plan.parts], "outside": plan.outside}
    check_size(json.dumps(lists, indent=1).encode(), "the list of changes in the backup's manifest")
    total = 0
    with HostView(plan.fs) as view:
        for part in plan.parts:
            if part.storage == LAYER:
                continue
            try:
                entries, size = _count(_sizes_on_host(view, plan, part), entries)
            except OSError:
                # This user may not read the mount on the host, so the engine has to read it.
                entries, size = _count(_sizes_from_engine(plan, part), entries)
            total += size
    return SizeEstimate(total)


def _sizes_on_host(view: HostView, plan: CapturePlan, part: Part) -> Iterator[tuple[str, int]]:
    for path, status in view.walk(part.top, plan.wanted(part)):
        yield path, status.st_size if stat.S_ISREG(status.st_mode) else 0


def _sizes_from_engine(plan: CapturePlan, part: Part) -> Iterator[tuple[str, int]]:
    try:
        yield from ((entry.path, entry.info.size) for entry in plan.entries(part))
    except Failure as failure:
        # A file that shrinks while it is read truncates the archive. The count so far is then the estimate.
        if failure.code is not Code.BACKUP_INCOMPLETE or plan.fs.container.run_state == STOPPED:
            raise


def _count(sizes: Iterable[tuple[str, int]], entries: int) -> tuple[int, int]:
    """Return `entries` plus the number of these, and the bytes that they take in the store. Raise at a limit."""
    total = 0
    for path, size in sizes:
        entries += 1
        total += size + BYTES_PER_ENTRY
        limits.check_path(path)
        limits.check_entries(entries)
    return entries, total
