"""Undo what a container has done to its image's files since a backup of its entire writable layer."""

from __future__ import annotations

from ...core import paths
from ...core.errors import Code, Failure
from ...core.paths import MANGLED, as_listed
from ...engine.files.filesystem import ADDED, Filesystem
from ..capture.plan import plan_capture
from ..files import writing
from ..files.reading import mangled_parent_of, outside_of
from ..format.manifest import Part
from ..format.scope import Scope
from ..tar.index import Index
from ..tar.item import ACCESS_ACL, DEFAULT_ACL, DIRECTORY
from ..tar.tarstream import read_entries
from .comparison import Comparison


class ImageFileChanges:
    """The changes that the backup does not cover. `find` lists them, and `copy_from_image` reverts them."""

    def __init__(self, fs: Filesystem, scope: Scope, part: Part, index: Index, trees: list[str]) -> None:
        self._fs = fs
        self._scope = scope
        self._index = index
        self._trees = trees
        self._mangled_in_backup = set(part.odd_folders)
        # The backup covers everything at or below its deletions and its trees.
        self._is_uncovered = outside_of([*part.deleted, *trees])
        self.added: list[str] = []
        # Each path to copy from the image, and whether with everything below it.
        self._to_copy: dict[str, bool] = {}
        self._mangled_parents: set[str] = set()
        self._clears_acls = False
        self._unread: list[str] = []
        self._protected: set[str] = set()
        # An engine may keep listing a path that was reverted.
        self._reverted: set[str] = set()
        self._mangled_reverted: set[str] = set()

    @property
    def altered(self) -> list[str]:
        """Return the paths that must be copied from the image again."""
        return sorted({*self._to_copy, *self._mangled_parents})

    @property
    def with_extra_xattrs(self) -> list[str]:
        """Return the image's directories that have gained extended attributes, which a write keeps."""
        fs = self._fs
        with fs.engine.views.keeping():
            view = fs.view_of("/")
            directories = (path for path, deep in self._to_copy.items() if not deep)
            return [path for path in directories if view and view.gained_xattrs(path) - {ACCESS_ACL, DEFAULT_ACL}]

    def keeps_directory(self, path: str) -> bool:
        """Return whether reverting leaves the contents of the directory at `path` alone."""
        return not self._to_copy.get(path, path not in self._mangled_parents)

    def sockets(self) -> list[str]:
        """Return the sockets among the changes that the archive did not hold."""
        return [path for path in self._unread if (stat := self._fs.stat(path)) and stat.is_socket]

    def _needs_revert(self, path: str) -> bool:
        """Return whether a change at `path` is neither covered by the backup nor already reverted."""
        if path in self._index or path in self._reverted or not self._is_uncovered(path):
            return False
        saved_above = next((self._index[above] for above in paths.ancestors(path) if above in self._index), None)
        if saved_above and saved_above.type != DIRECTORY:
            return False
        return mangled_parent_of(path) not in self._mangled_in_backup

    def find(self, listed: dict[str, int]) -> None:
        """Sort the engine's list of changes into `added`, to be deleted, and `altered`."""
        plan = plan_capture(self._fs, self._scope, listed=listed)
        layer = plan.parts[0]
        changes = plan.changes
        self._protected = paths.ancestors_of_all([*plan.left_out, *self._trees])
        self._mangled_parents = set(layer.odd_folders) - self._mangled_in_backup - self._mangled_reverted
        self.added = []
        self._to_copy = {}
        self._unread = []
        if not any(map(self._needs_revert, changes)):
            self._mangled_parents = set()
            return
        now = Comparison(Index())
        now.scan(self._fs, layer.reads, plan.wanted(layer), prune=True)
        present = now.found
        self._clears_acls = now.has_acls
        self._unread = [path for path in plan.expected(layer) if path not in present and not mangled_parent_of(path)]
        added = []
        for path in filter(self._needs_revert, present):
            if changes.get(as_listed(path)) != ADDED and not mangled_parent_of(path):
                # A directory's own owner and mode are put back. Its contents are listed separately.
                # Under a read-only root, only the making of a mount point can have changed it.
                if self._fs.can_write("/"):
                    self._to_copy[path] = not present[path]
            elif path not in self._protected:
                added.append(path)
        self.added = paths.topmost(added)
        self._to_copy.update(
            (path, True) for path in layer.deleted if self._needs_revert(path) and not mangled_parent_of(path)
        )
        stays = outside_of(self.added)
        self._mangled_parents = {path for path in self._mangled_parents if stays(path) and changes.get(path) != ADDED}
        self._mangled_parents = {path for path in self._mangled_parents if self._needs_revert(f"{path}/{MANGLED}")}

    def copy_from_image(self) -> None:
        """Write the image's version of each altered path, and record which ones read back."""
        fs = self._fs
        if not self.altered:
            return
        subtrees = {path for path, deep in self._to_copy.items() if deep}
        deep = subtrees | self._mangled_parents
        reads = [(path, path in deep) for path in self.altered if deep.isdisjoint(paths.ancestors(path))]
        unmounted = outside_of(mount.path for mount in fs.mounts_below("/"))
        outside_subtrees = outside_of(subtrees)

        def wanted(path: str) -> bool:
            is_asked = (
                path in self._to_copy or not outside_subtrees(path) or mangled_parent_of(path) in self._mangled_parents
            )
            return is_asked and unmounted(path) and path not in self._index and not self._scope.is_excluded(path)

        with writing.from_image(fs, reads, wanted) as (tar, shipped):
            for path, item in shipped.items():
                if item.type != DIRECTORY and path in self._protected:
                    message = f"the image has no directory at {path}, where this container has one with excluded files"
                    raise Failure(Code.RESTORE_CONFLICT, message, hint="Move those files away, then run again.")
            entries = read_entries(tar, "/", "the image")
            ready = (writing.as_saved(each, shipped[each.path], clear_acls=self._clears_acls) for each in entries)
            writing.upload(fs, fs.holder("/"), ready)
        found = Comparison(shipped)
        found.scan(fs, [each for each in reads if each[0] in shipped or each[0] in self._mangled_parents], wanted)
        self._reverted |= shipped.keys() - {*found.lacking, *found.differing}
        self._mangled_reverted |= self._mangled_parents - set(
            map(mangled_parent_of, [*found.lacking, *found.differing])
        )
