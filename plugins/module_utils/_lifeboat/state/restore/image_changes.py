"""What a container has done to its image's files since a backup of all that it wrote."""

from __future__ import annotations

from ...core import paths
from ...core.errors import Code, Failure
from ...engine.files.filesystem import ADDED, Filesystem
from ..capture.plan import plan_capture
from ..files import writing
from ..files.host_metadata import has_gained_xattrs
from ..files.host_view import HostView
from ..files.reading import MANGLED, as_listed, odd_folder_of, outside_of, read
from ..format.manifest import Part
from ..format.scope import Scope
from ..tar.index import Index
from ..tar.item import FOLDER
from ..tar.tarstream import read_entries
from .comparison import Comparison


class ImageFileChanges:
    def __init__(self, fs: Filesystem, scope: Scope, part: Part, index: Index, trees: list[str]) -> None:
        self._fs, self._scope, self._index, self._trees = fs, scope, index, trees
        self._odd_in_backup = set(part.odd_folders)
        # The backup answers for what is at or below these.
        self._is_open = outside_of([*part.deleted, *trees])
        self.added: list[str] = []
        self._to_copy: dict[str, bool] = {}
        self._odd: set[str] = set()
        self._clears_acls = False
        self._unread: list[str] = []
        self._protected: set[str] = set()
        # An engine may go on listing what was put back.
        self._put_back: set[str] = set()
        self._odd_put_back: set[str] = set()

    @property
    def altered(self) -> list[str]:
        return sorted({*self._to_copy, *self._odd})

    @property
    def marked(self) -> list[str]:
        """Folders of the image that have gained extended attributes, which writing them again does not remove."""
        with HostView(self._fs) as view:
            return [path for path, deep in self._to_copy.items() if not deep and has_gained_xattrs(view, path)]

    def keeps_folder(self, path: str) -> bool:
        return not self._to_copy.get(path, path not in self._odd)

    def sockets(self) -> list[str]:
        return [path for path in self._unread if (stat := self._fs.stat(path)) and stat.is_socket]

    def _is_later(self, path: str) -> bool:
        if path in self._index or path in self._put_back or not self._is_open(path):
            return False
        saved_above = next((self._index[folder] for folder in paths.ancestors(path) if folder in self._index), None)
        return not (saved_above and saved_above.type != FOLDER) and odd_folder_of(path) not in self._odd_in_backup

    def find(self, listed: dict[str, int]) -> None:
        layout = plan_capture(self._fs, self._scope, listed=listed)
        layer, changes = layout.parts[0], layout.changes
        self._protected = paths.ancestors_of_all([*layout.left_out, *self._trees])
        self._odd = set(layer.odd_folders) - self._odd_in_backup - self._odd_put_back
        self.added, self._to_copy, self._unread = [], {}, []
        if not any(map(self._is_later, changes)):
            self._odd = set()
            return
        now = Comparison(Index())
        now.take(self._fs, layout.entries(layer))
        present, self._clears_acls = now.found, now.has_acls
        self._unread = [path for path in layout.expected(layer) if path not in present and not odd_folder_of(path)]
        added = []
        for path in filter(self._is_later, present):
            if changes.get(as_listed(path)) != ADDED and not odd_folder_of(path):
                # A folder's own owner and mode are put back. What is in it is listed by itself.
                # Under a read-only root, only the making of a mount point can have changed it.
                if self._fs.can_write("/"):
                    self._to_copy[path] = not present[path]
            elif path not in self._protected:
                added.append(path)
        self.added = paths.topmost(added)
        self._to_copy.update((path, True) for path in layer.deleted if self._is_later(path) and not odd_folder_of(path))
        stays = outside_of(self.added)
        self._odd = {path for path in self._odd if stays(path) and changes.get(path) != ADDED}
        self._odd = {path for path in self._odd if self._is_later(f"{path}/{MANGLED}")}

    def copy_from_image(self) -> None:
        fs = self._fs
        if not self.altered:
            return
        whole = {path for path, deep in self._to_copy.items() if deep}
        deep = whole | self._odd
        reads = [(path, path in deep) for path in self.altered if deep.isdisjoint(paths.ancestors(path))]
        unmounted, not_whole = outside_of(mount.path for mount in fs.mounts_below("/")), outside_of(whole)

        def wanted(path: str) -> bool:
            is_asked = path in self._to_copy or not not_whole(path) or odd_folder_of(path) in self._odd
            return is_asked and unmounted(path) and path not in self._index and not self._scope.is_excluded(path)

        with writing.from_image(fs, reads, wanted) as (tar, shipped):
            for path, item in shipped.items():
                if item.type != FOLDER and path in self._protected:
                    message = f"the image has no folder at {path}, where this container has one with excluded files"
                    raise Failure(Code.RESTORE_CONFLICT, message, hint="Move those files away, then run again.")
            entries = read_entries(tar, "/", "the image")
            ready = (writing.as_saved(each, shipped[each.path], clear_acls=self._clears_acls) for each in entries)
            writing.upload(fs, fs.holder("/"), ready)
        found = Comparison(shipped)
        found.take(fs, read(fs, [each for each in reads if each[0] in shipped or each[0] in self._odd], wanted))
        self._put_back |= shipped.keys() - {*found.lacking, *found.differing}
        self._odd_put_back |= self._odd - set(map(odd_folder_of, [*found.lacking, *found.differing]))
