"""Count the state without saving it, so that what is past a limit is refused before the outage."""

from __future__ import annotations

import json
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ...core import limits
from ...core.errors import Code, Failure
from ...engine.container import STOPPED
from ...engine.files.filesystem import LAYER
from ..files.host_view import HostView
from ..format.manifest import Part, check_size
from .capture import BYTES_PER_ENTRY
from .plan import CapturePlan


class SizeEstimate:
    """The engine's list of changes has counted the writable layer. Mounts have no such list."""

    def __init__(self, layout: CapturePlan) -> None:
        self._layout = layout
        self._entries = sum(len(layout.expected(part)) for part in layout.parts if part.storage == LAYER)
        self.bytes_in_mounts = 0
        lists = {"parts": [vars(part) for part in layout.parts], "outside": layout.outside}
        check_size(json.dumps(lists, indent=1).encode(), "the list of changes in the backup's manifest")
        with HostView(layout.fs) as view:
            for part in layout.parts:
                if part.storage != LAYER:
                    self._count_mount(view, part)

    def _count_mount(self, view: HostView, part: Part) -> None:
        with suppress(OSError):
            walked = view.walk(part.top, self._layout.wanted(part))
            self._add((path, status.st_size * stat.S_ISREG(status.st_mode)) for path, status in walked)
            return
        # This user may not look, so the engine has to read it out.
        self._add(self._read_out(part))

    def _read_out(self, part: Part) -> Iterator[tuple[str, int]]:
        try:
            yield from ((entry.path, entry.info.size) for entry in self._layout.entries(part))
        except Failure as failure:
            # A file that shrinks while it is read cuts the archive short. What was counted so far must do.
            if failure.code is not Code.BACKUP_INCOMPLETE or self._layout.fs.container.run_state == STOPPED:
                raise

    def _add(self, sizes: Iterable[tuple[str, int]]) -> None:
        entries, total = self._entries, self.bytes_in_mounts
        for path, size in sizes:
            entries, total = entries + 1, total + size + BYTES_PER_ENTRY
            limits.check_path(path)
            limits.check_entries(entries)
        self._entries, self.bytes_in_mounts = entries, total


def estimate_size(layout: CapturePlan) -> SizeEstimate:
    """Count the state, and refuse what is past a limit."""
    return SizeEstimate(layout)
