"""Hand the files that `excludes` keeps out of every backup from one container to the next."""

from __future__ import annotations

from collections.abc import Iterator

from ...engine.files.filesystem import Filesystem
from ..capture.plan import plan_capture
from ..files import writing
from ..format.scope import Scope
from ..tar.index import Index
from ..tar.tarstream import Entry
from .restore import Restoration
from .source import Source


def carry(giver: Filesystem, taker: Filesystem, scope: Scope) -> None:
    """Copy them and read them back, with no copy in the store. Both are stopped, and share their mounts."""
    if not (scope.excludes and taker.can_write("/")):
        return
    layout = plan_capture(giver, Scope(), lenient=True)
    part, index = layout.changes_among(Scope(excludes=scope.excludes).is_excluded), Index()

    def entries() -> Iterator[Entry]:
        return writing.seen(giver, layout.entries(part))

    for entry in entries():
        index.add(entry.item())
    if index or part.deleted:
        source = Source(part, index, entries, Scope(), lambda: giver.container, giver.container.image_id, [])
        Restoration.from_source(taker, source).apply()
