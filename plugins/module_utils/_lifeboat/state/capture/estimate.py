"""Measure the state without saving it, so that a state that exceeds a limit is refused before the outage."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass

from ...core import limits
from ...core.errors import Code, Failure
from ...engine.container import STOPPED
from ...engine.files.filesystem import LAYER
from ...engine.view.status import size_of
from ..format.manifest import Part, check_size
from ..format.reuse import EarlierSegments
from .capture import BYTES_PER_ENTRY
from .layout import lay_out, signatures
from .plan import CapturePlan


@dataclass
class SizeEstimate:
    """Upper estimates of the space that a state takes. They count holes."""

    in_layer: int = 0
    in_mounts: int = 0
    # How much of both an earlier backup has, as it is now.
    shared: int = 0
    entries: int = 0
    # Whether a view shows all of it.
    is_exact: bool = True

    @property
    def total(self) -> int:
        return self.in_layer + self.in_mounts


def estimate_size(plan: CapturePlan, earlier: EarlierSegments) -> SizeEstimate:
    """Measure the state, and raise if a limit is exceeded. Without a view, that reads its mounts."""
    lists = {"parts": [vars(part) for part in plan.parts], "outside": plan.outside}
    check_size(json.dumps(lists, indent=1).encode(), "the list of changes in the backup's manifest")
    estimate = SizeEstimate()
    fs = plan.fs
    with fs.engine.views.keeping():
        for part in plan.parts:
            size = 0
            if view := fs.view_of(part.top):
                for found in lay_out(part, plan.statuses(part, view)):
                    in_segment = sum(size_of(status) for _path, status, _link in found) + BYTES_PER_ENTRY * len(found)
                    size += in_segment
                    estimate.shared += in_segment if earlier.has(signatures(found)[1]) else 0
                    estimate.entries += len(found)
            elif part.storage == LAYER:
                estimate.is_exact = False
                estimate.entries += len(plan.expected(part))
            else:
                estimate.is_exact = False
                size = sum(_sizes_from_engine(plan, part, estimate))
            limits.check_entries(estimate.entries)
            if part.storage == LAYER:
                estimate.in_layer += size
            else:
                estimate.in_mounts += size
        if fs.view_of("/") is None:
            estimate.in_layer = fs.engine.layer_bytes(fs.container.id) + BYTES_PER_ENTRY * len(plan.changes)
    return estimate


def _sizes_from_engine(plan: CapturePlan, part: Part, estimate: SizeEstimate) -> Iterator[int]:
    try:
        for entry in plan.entries(part):
            estimate.entries += 1
            limits.check_path(entry.path)
            limits.check_entries(estimate.entries)
            yield entry.info.size + BYTES_PER_ENTRY
    except Failure as failure:
        # A file that shrinks while it is read truncates the archive. The count so far is then the estimate.
        if failure.code is not Code.BACKUP_INCOMPLETE or plan.fs.container.run_state == STOPPED:
            raise
