"""Hand the files that `excludes` keeps out of every backup from one container to the next."""

from __future__ import annotations

from collections.abc import Iterator

from ..engine.filesystem import Filesystem
from . import upload
from .index import Index
from .layout import Layout
from .restore import Restoration
from .scope import Scope
from .source import Source
from .tarstream import Entry


def carry(giver: Filesystem, taker: Filesystem, scope: Scope) -> None:
    """Copy them and read them back, with no copy in the store. Both are stopped, and share their mounts."""
    if not (scope.excludes and taker.can_write("/")):
        return
    layout = Layout(giver, Scope(), lenient=True)
    part, index = layout.changes_among(Scope(excludes=scope.excludes).is_excluded), Index()

    def entries() -> Iterator[Entry]:
        return upload.seen(giver, layout.entries(part))

    for entry in entries():
        index.add(entry.item())
    if index or part.deleted:
        source = Source(part, index, entries, Scope(), lambda: giver.container, giver.container.image_id, [])
        Restoration.from_source(taker, source).apply()
