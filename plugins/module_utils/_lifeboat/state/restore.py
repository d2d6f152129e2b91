"""Make a stopped container hold exactly what a part of a backup holds, and prove it by reading back."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from ..core import paths
from ..core.errors import Code, Failure
from ..core.text import some_of
from ..engine.filesystem import ADDED, DELETED, VOLUME, Filesystem
from .backup import Backup
from .layout import Layout, as_listed, outside_of, read
from .manifest import Part, fingerprint
from .tarstream import Entry, in_large_blocks

# Each deletion is a request of its own. Past this many, whole folders are cleared and filled again.
_FEW_DELETIONS = 8


def _fingerprints(entries: Iterable[Entry]) -> dict[str, bytes]:
    return {entry.path: fingerprint(entry.record()) for entry in entries}


def _upload(fs: Filesystem, top: str, entries: Iterable[Entry]) -> None:
    mount = fs.holder(top)
    name_of = partial(fs.name_in, mount)
    fs.write(mount, in_large_blocks(piece for entry in entries for piece in entry.packed(name_of)))


class Restoration:
    """Building one reads the target, and refuses what could not be written. Only `apply` changes it."""

    def __init__(self, fs: Filesystem, backup: Backup, part: Part) -> None:
        self.fs, self.part = fs, part
        self._backup = backup
        self._index = backup.index(part)
        self._scope = backup.manifest.scope
        self._top = part.root or "/"
        # Paths of the target that the backup lacks, or has otherwise, or has alone.
        self.surplus: list[str] = []
        self.differing: list[str] = []
        self.lacking: list[str] = []
        self._check_mounts()
        self._compare()

    @staticmethod
    def of(fs: Filesystem, backup: Backup, part: Part) -> Restoration:
        return (_Tree if part.root else _Changes)(fs, backup, part)

    @property
    def differences(self) -> list[str]:
        return sorted([*self.surplus, *self.differing, *self.lacking])

    def check_writable(self) -> None:
        if not self.fs.can_write(self._top):
            raise Failure(Code.RESTORE_CONFLICT, f"{self._top} is read-only or belongs to the host in this container")

    def apply(self) -> None:
        self.check_writable()
        self._write()
        self._compare()
        if self.differences:
            message = f"after the restore, the container differs from the backup in {some_of(self.differences)}"
            raise Failure(Code.RESTORE_MISMATCH, message)

    def _check_mounts(self) -> None:
        saved = self._index.fingerprints
        for mount in self.fs.mounts_below(self._top):
            # A new image may put a volume where the old one had a plain folder. That can be filled.
            fillable = mount.kind == VOLUME and mount.writable and mount.path in self._index.folders
            if mount.path in saved and not fillable:
                raise Failure(Code.RESTORE_CONFLICT, f"the backup holds {mount.path}, where this container has a mount")
            for folder in paths.ancestors(mount.path):
                if (folder in saved and folder not in self._index.folders) or folder in self.part.deleted:
                    raise Failure(Code.RESTORE_CONFLICT, f"the backup has no folder at {folder}, above a mount")

    def _note(self, found: dict[str, bytes]) -> None:
        saved = self._index.fingerprints
        self.lacking = [path for path in saved if path not in found]
        self.differing = [path for path in saved if found.get(path, saved[path]) != saved[path]]

    def _write_saved(self) -> None:
        if self.part.entries:
            _upload(self.fs, self._top, self._backup.entries(self.part, self._index))

    def _compare(self) -> None:
        raise NotImplementedError

    def _write(self) -> None:
        raise NotImplementedError


class _Tree(Restoration):
    def _compare(self) -> None:
        above = paths.parent(self._top)
        if self.fs.resolve(above) != above:
            raise Failure(Code.RESTORE_CONFLICT, f"{above} goes through a symlink in this container")
        mounts = [mount.path for mount in self.fs.mounts_below(self._top)]
        unmounted = outside_of(path for path in mounts if path not in self._index.folders)
        # Mounts and excluded files are not state, so neither they nor the folders above them may go.
        self._protected = {*mounts, *paths.ancestors_of_all(mounts)}

        def wanted(path: str) -> bool:
            if self._scope.is_excluded(path):
                self._protected.update(paths.ancestors(path))
                return False
            return unmounted(path)

        found = _fingerprints(read(self.fs, [(self._top, True)], wanted))
        self._note(found)
        saved = self._index.fingerprints
        self.surplus = paths.topmost(path for path in found if path not in saved and path not in self._protected)

    def _write(self) -> None:
        if len(self.surplus) > _FEW_DELETIONS:
            for folder in paths.topmost(map(self._widest_removable, self.surplus)):
                self.fs.remove(folder)
            self._compare()
        for path in self.surplus:
            self.fs.remove(path)
        self._write_saved()

    def _widest_removable(self, path: str) -> str:
        while path != self._top and paths.parent(path) not in self._protected:
            path = paths.parent(path)
        return path


class _Changes(Restoration):
    """Changes to the image's files. Where they are the whole state, later changes to the target are undone."""

    def _compare(self) -> None:
        saved = self._index.fingerprints
        self._check_folders_are_not_links()
        self._note(_fingerprints(read(self.fs, self.part.reads, saved.__contains__)))
        self.surplus = [path for path in self.part.deleted if self.fs.stat(path)]
        self._added: list[str] = []
        self._from_image: list[tuple[str, bool]] = []
        if not self._scope.paths:
            self._find_later_changes()

    def _check_folders_are_not_links(self) -> None:
        """A folder unpacked over one of another image's symlinks, such as /lib, would break that image."""
        if self.fs.container.image_id != self._backup.manifest.image_id:
            for path, _deep in self.part.reads:
                if path in self._index.folders and (stat := self.fs.stat(path)) and stat.link_target:
                    raise Failure(Code.RESTORE_CONFLICT, f"{path} is a folder in the backup and a symlink in the image")

    def _find_later_changes(self) -> None:
        saved, layout = self._index.fingerprints, Layout(self.fs, self._scope)
        not_deleted = outside_of(self.part.deleted)
        protected = paths.ancestors_of_all(layout.left_out)
        listed = {as_listed(path) for path in saved}
        later = {path: kind for path, kind in layout.changes.items() if path not in listed or "\ufffd" in path}
        if not any(not_deleted(path) and path not in protected for path in later):
            return
        present = {entry.path: entry.info.isdir() for entry in layout.entries(layout.parts[0])}
        gone = [path for path, kind in later.items() if kind == DELETED]
        added, altered = [], []
        for path, is_folder in present.items():
            if path in saved or path in protected or not not_deleted(path):
                continue
            if layout.changes[as_listed(path)] == ADDED:
                added.append(path)
            elif not is_folder:
                altered.append(path)
        self._added = paths.topmost(added)
        self._from_image = [(path, True) for path in paths.topmost(filter(not_deleted, [*gone, *altered]))]
        self.surplus += self._added
        self.differing += [path for path, _deep in self._from_image]

    def _write(self) -> None:
        for path in self._added:
            self.fs.remove(path)
        if self._from_image:
            self._copy_from_image()
        self._write_saved()
        for path in self.part.deleted:
            if self.fs.stat(path):
                self.fs.remove(path)

    def _copy_from_image(self) -> None:
        """An image's files can only be read through a container. This one never runs."""
        engine, target = self.fs.engine, self.fs.container
        name = f"lifeboat-image-reader-{target.id[:12]}"
        if left_behind := engine.named(name):
            engine.remove(left_behind.id, anonymous_volumes=True)
        reader_id = engine.create(name, {"Image": target.image_id, "Entrypoint": ["/"], "NetworkDisabled": True})
        try:
            image = Filesystem(engine, engine.get(reader_id))
            unmounted = outside_of(mount.path for mount in self.fs.mounts_below("/"))
            _upload(self.fs, "/", read(image, self._from_image, unmounted))
        finally:
            with suppress(Failure):
                engine.remove(reader_id, anonymous_volumes=True)
