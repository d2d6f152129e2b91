"""Restore into volumes that lie where the backup's container had its writable layer."""

from __future__ import annotations

from ...core import paths
from ...engine.files.filesystem import VOLUME, Filesystem
from ..files import writing
from ..files.reading import outside_of
from ..tar.index import Index
from ..tar.item import DIRECTORY
from ..tar.tarstream import read_entries
from .comparison import Comparison
from .source import Source


def find_new_volumes(fs: Filesystem, source: Source, index: Index) -> NewVolumes:
    """Return the container's volumes that lie over saved changes, and that the saved container did not have."""
    found = [mount for mount in fs.mounts if mount.kind == VOLUME and mount.path in source.index]
    known = {mount.get("Name") for mount in source.container().mounts} if found else set()
    tops = [mount.path for mount in found if mount.volume not in known]
    other_mounts = [mount.path for top in tops for mount in fs.mounts_below(top) if mount.path not in tops]
    return NewVolumes(fs, source, index, tops, [*other_mounts, *source.other_trees])


class NewVolumes:
    """Volumes that must end up with the image's files plus the backup's changes.

    They are read in full, because the engine lists no changes of a volume.
    """

    def __init__(self, fs: Filesystem, source: Source, index: Index, tops: list[str], foreign: list[str]) -> None:
        self._fs = fs
        self._source = source
        self._index = index
        self._tops = tops
        self._reads = [(top, True) for top in paths.topmost(tops)]
        # The mounts and trees that this part must leave alone.
        self._foreign = foreign
        self._is_ours = outside_of(foreign)
        self._shipped = Index()

    def surplus(self) -> list[str]:
        """Return what the volumes hold beyond the backup, including the image's files until `fill` runs."""
        staying = {*self._tops, *paths.ancestors_of_all([*self._foreign, *self._tops])}

        def wanted(path: str) -> bool:
            if self._source.scope.is_excluded(path):
                staying.update(paths.ancestors(path))
                return False
            return self._is_ours(path) and path not in self._index

        found = Comparison(self._shipped)
        found.scan(self._fs, self._reads, wanted)
        return [path for path in found.found if path not in staying and path not in self._shipped]

    def fill(self) -> None:
        """Write the image's files that the backup neither replaces nor deletes."""
        index = self._index
        stays = outside_of([*self._source.part.deleted, *self._foreign])

        def wanted(path: str) -> bool:
            is_covered = any(above in index and index[above].type != DIRECTORY for above in paths.ancestors(path))
            return stays(path) and not (path in index or is_covered or self._source.scope.is_excluded(path))

        if self._reads:
            with writing.from_image(self._fs, self._reads, wanted) as (tar, self._shipped):
                writing.upload(self._fs, self._fs.holder("/"), read_entries(tar, "/", "the image"))
