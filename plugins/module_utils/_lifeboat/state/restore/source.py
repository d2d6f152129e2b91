"""Describe what a restoration writes: a part of a backup, or files that come straight from another container."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

from ...core import paths
from ...engine.container import Container
from ..format.manifest import Part
from ..format.reader import Backup
from ..format.scope import Scope
from ..tar.index import Index
from ..tar.tarstream import Entry


@dataclass(frozen=True)
class Source:
    """The entries of one part, and what a restoration must know about their origin."""

    part: Part
    index: Index
    # Yields the entries at these paths.
    entries: Callable[[Collection[str]], Iterator[Entry]]
    scope: Scope
    # The container that the files were in, and its image.
    container: Callable[[], Container]
    image_id: str
    # The roots of the other parts below this one. Those parts restore them, even if the target has no mount there.
    other_trees: list[str]
    # Whether it is the entire writable layer, so that every path that it lacks must match the image.
    is_entire_layer: bool = False
    # Whether its scratch files are those that OpenShell and its agent make for one container alone.
    has_foreign_scratch: bool = False

    @classmethod
    def of(cls, backup: Backup, part: Part) -> Source:
        """Return the source for one part of a backup."""
        manifest = backup.manifest
        roots = (other.root for other in manifest.parts if other.root and (other.restored or not part.restored))
        return cls(
            part,
            backup.index(part),
            partial(backup.entries, part),
            manifest.scope,
            lambda: backup.container,
            manifest.image_id,
            [root for root in roots if paths.is_below(root, part.top)],
            is_entire_layer=not (part.root or manifest.scope.paths),
            has_foreign_scratch=part.name == "outside" and bool(manifest.identity.sandbox_id),
        )
