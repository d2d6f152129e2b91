"""Copy the files that `excludes` keeps out of every backup from one container to its replacement."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from ...engine.files.filesystem import Filesystem
from ..capture.plan import plan_capture
from ..format.scope import Scope
from ..tar.index import Index
from ..tar.tarstream import Entry
from .restore import Restoration
from .source import Source


def carry(original: Filesystem, replacement: Filesystem, scope: Scope) -> None:
    """Copy the excluded files and verify them, without using the store.

    Both containers must be stopped, and share their mounts.
    """
    if not (scope.excludes and replacement.can_write("/")):
        return
    plan = plan_capture(original, Scope(), lenient=True)
    part = plan.changes_among(Scope(excludes=scope.excludes).is_excluded)
    index = Index()

    def entries(chosen: Collection[str]) -> Iterator[Entry]:
        return (entry for entry in plan.entries(part) if entry.path in chosen)

    for entry in plan.entries(part):
        index.add(entry.item())
    if index or part.deleted:
        source = Source(part, index, entries, Scope(), lambda: original.container, original.container.image_id, [])
        Restoration.from_source(replacement, source).apply()
