"""Make a stopped container hold exactly what a part of a backup holds, and verify that by reading it back."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ...core import paths
from ...core.errors import Code, Failure, host_io
from ...core.text import some_of
from ...engine.files.filesystem import ADDED, BIND, DELETED, LAYER, Filesystem
from ..capture.capture import BYTES_PER_ENTRY
from ..capture.plan import list_changes
from ..files import writing
from ..files.reading import mangled_parent_of, outside_of, peek
from ..format.manifest import Part
from ..format.reader import Backup
from ..format.runtime_files import runtime_files_in
from ..tar.index import Index
from ..tar.item import DEFAULT_ACL, DIRECTORY, FILE, Item
from ..tar.tarstream import Entry
from . import mount_checks, old_image_files
from .comparison import Comparison
from .image_changes import ImageFileChanges
from .new_volumes import NewVolumes, find_new_volumes
from .source import Source

# Each deletion through the engine is a request of its own, which takes about as long as writing this much. When there
# are many that no view can make, entire directories are cleared and filled again.
_FEW_DELETIONS = 8
_BYTES_PER_DELETION = 4 << 20


def _as_seen_inside(fs: Filesystem, saved: Index) -> Index:
    """Return the index with owners as the container sees them.

    Release 1.0.0 saved the owners of a remapped container as they are on the host's disk.
    """
    if not fs.remapping:
        return saved
    index = Index()
    for item in saved.values():
        uid, gid = fs.remapping.inside(item.uid, item.gid)
        index.add(item._replace(uid=uid, gid=gid))
    return index


class Restoration:
    """The restore of one part into a container. Get one from `of` or `from_source`. Only `apply` writes."""

    def __init__(self, fs: Filesystem, source: Source, old_image_items: dict[str, Item]) -> None:
        self.fs = fs
        self.part = source.part
        self._source = source
        self._scope = source.scope
        self._other_trees = source.other_trees
        # The saved entries that only hold an old image's content, and so are not written.
        self._old_image_items = old_image_items
        # Paths that only the container has, that differ, and that only the backup has.
        self.surplus: list[str] = []
        self.differing: list[str] = []
        self.lacking: list[str] = []

    @staticmethod
    def of(fs: Filesystem, backup: Backup, part: Part, *, dry_run: bool = False) -> Restoration:
        """Compare a container with a part of a backup, and return the restoration. See `from_source`."""
        return Restoration.from_source(fs, Source.of(backup, part), dry_run=dry_run)

    @staticmethod
    def from_source(fs: Filesystem, source: Source, *, dry_run: bool = False) -> Restoration:
        """Compare a container with a source, and return the restoration. Raise if mounts are in the way.

        With `dry_run` no container is created to read an image, so more paths may seem to differ.
        """
        restoration: Restoration
        if not (root := source.part.root):
            restoration = _Changes(fs, source, {} if dry_run else old_image_files.find(fs, source))
        elif fs.holder(root).path == root and fs.holder(root).kind == BIND and source.index[root].type == FILE:
            restoration = _HostFile(fs, source, {})
        else:
            restoration = _Tree(fs, source, {})
        restoration._inspect()
        return restoration

    def _inspect(self) -> None:
        """Decide which saved entries are restored, check the mounts, and compare the container with the backup."""
        # In a bind mount, runtime files may belong to a process on the host that is still running.
        is_bind = self.fs.holder(self.part.top).kind == BIND
        self._runtime_files = set() if is_bind else runtime_files_in(self._source)
        self._index = _as_seen_inside(self.fs, self._source.index)
        if self._runtime_files or self._old_image_items:
            self._index = self._index.without({*self._runtime_files, *self._old_image_items})
        self._clears_acls = any(DEFAULT_ACL in item.all_xattrs for item in self._index.special())
        mount_checks.check_mounts(self.fs, self.part, self._index)
        self._paths_to_mounts = mount_checks.paths_to_mounts(self.fs) - {"/"}
        with self.fs.engine.views.keeping():
            self._has_view = self.fs.view_of(self.part.top) is not None
            self._compare()

    @property
    def differences(self) -> list[str]:
        """Return the paths that differ.

        Runtime files are ignored: a running container has its own, and they are no reason to stop it.
        """
        return sorted(
            path for path in (*self.surplus, *self.differing, *self.lacking) if path not in self._runtime_files
        )

    @property
    def growth(self) -> int:
        """Return the bytes that `apply` adds to the engine's disk."""
        written = self._to_write()
        added = sum(self._index[path].size for path in written) + BYTES_PER_ENTRY * len(self.lacking)
        if self._has_view:
            added -= sum(item.holes for item in self._index.special() if item.path in written and item.can_keep_holes)
        return max(0, added - self._comparison.bytes_freed(written))

    @property
    def warnings(self) -> list[str]:
        """Return warnings about what the restore cannot undo."""
        kept = [path for path in self._with_extra_xattrs() if path not in self.surplus]
        return [f"extended attributes added since the backup stay on {some_of(kept)}"] if kept else []

    @property
    def with_unsaved_acl(self) -> list[str]:
        """Return the files to overwrite that have an ACL, or may have, which the backup could not see."""
        return self._comparison.with_unsaved_acl

    def check_writable(self) -> None:
        """Raise if the container cannot take this restore."""
        if not self.fs.can_write(self.part.top):
            message = f"{self.part.top} is read-only or belongs to the host in this container"
            raise Failure(Code.RESTORE_CONFLICT, message)
        top = self.part.top
        is_mount = top != "/" and self.fs.holder(top).path == top
        if is_mount and self._index[top].type != (DIRECTORY if self._comparison.found.get(top) else FILE):
            raise Failure(Code.RESTORE_CONFLICT, f"the mount at {top} is not of the type that the backup has there")
        if self._paths_to_mounts:
            stays = outside_of([*self.surplus, *filter(self._replaces_all_at, [*self.differing, *self.lacking])])
            for path in sorted(self._paths_to_mounts):
                if not stays(path):
                    raise Failure(Code.RESTORE_CONFLICT, f"the restore would change {path}, which leads to a mount")
        if self.fs.can_write("/"):
            return
        if links := self._links_out_of_mount() & {*self.differing, *self.lacking}:
            message = f"the engine cannot make {min(links)}, a relative link out of its volume, under a read-only root"
            raise Failure(Code.RESTORE_CONFLICT, message, hint="Make that link in the container, then run again.")

    def apply(self) -> None:
        """Write the differences, verify the result by reading it back, and sync the disks."""
        self.check_writable()
        cleared_acls = self._clears_acls
        self._write()
        self._compare()
        if self.differences and (self._clears_acls != cleared_acls or self._has_more_to_write()):
            self._write()
            self._compare()
        if self.differences:
            message = f"after the restore, the container differs from the backup in {some_of(self.differences)}"
            raise Failure(Code.RESTORE_MISMATCH, message)
        if self._old_image_items:
            old_image_files.apply_owners_and_modes(self.fs, self._source, self._old_image_items)
        self.fs.sync()

    def _is_saved_directory(self, path: str) -> bool:
        return path in self._index and self._index[path].type == DIRECTORY

    def _replaces_all_at(self, path: str) -> bool:
        """Return whether writing `path` also removes whatever is below it."""
        return not (self._is_saved_directory(path) and self._comparison.found.get(path, True))

    def _record(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self.differing = list(comparison.differing)
        self.lacking = comparison.lacking
        self._clears_acls |= comparison.has_acls

    def _check_spared(self, protected: set[str]) -> None:
        """Raise if the restore would remove a directory with excluded files, which no safety copy has."""
        for path in protected:
            if path in self.part.deleted or (path in self._index and not self._is_saved_directory(path)):
                message = f"the backup has no directory at {path}, where this container has one with excluded files"
                raise Failure(Code.RESTORE_CONFLICT, message, hint="Move those files away, then run again.")

    def _to_write(self) -> set[str]:
        return self._comparison.to_write()

    def _with_extra_xattrs(self) -> list[str]:
        return self._comparison.with_extra_xattrs

    def _links_out_of_mount(self) -> set[str]:
        if self.fs.holder(self.part.top).path == "/" or self.fs.can_link_out_of_mounts:
            return set()
        return {item.path for item in self._index.special() if mount_checks.leaves_its_mount(self.fs, item)}

    def _may_keep_holes(self, item: Item) -> bool:
        return item.can_keep_holes and not item.linked_to and self.fs.holder(item.path).path != item.path

    def _write_saved(self) -> None:
        written = self._comparison.to_write()
        mount = self.fs.holder(self.part.top)
        if outward := written & self._links_out_of_mount():
            if self.fs.can_write("/"):
                mount = self.fs.holder("/")
            else:
                # They differ only in their times, or `check_writable` would have refused.
                written -= outward
        if not written:
            return
        if any(item.first_name and item.mode & 0o6000 and item.path in written for item in self._index.special()):
            # Making a link clears these bits, and Docker sets them again only if the tar is unpacked at the root.
            mount = self.fs.upload_target_for_top(mount)
        sparse = {item.path for item in self._index.special() if self._may_keep_holes(item) and item.path in written}
        with self.fs.engine.views.keeping():
            # The engine would fill the holes, so it makes such a file empty, and a view then writes the content.
            view = self.fs.view_of(self.part.top, writable=True) if sparse else None
            emptied = sparse if view else set()
            writing.upload(self.fs, mount, (self._as_saved(each, emptied) for each in self._source.entries(written)))
            if view:
                for entry in self._source.entries(sparse):
                    writing.fill_with_holes(view, entry)

    def _as_saved(self, entry: Entry, emptied: set[str]) -> Entry:
        if entry.path in emptied:
            entry.info.size, entry.blocks = 0, ()
        return writing.as_saved(entry, self._index[entry.path], clear_acls=self._clears_acls)

    def _remove_directly(self) -> None:
        """Delete what a view can of a large surplus, and leave the rest in `surplus`."""
        if len(self.surplus) > _FEW_DELETIONS:
            saved = [path for path in self.surplus if path in self._index]
            self.surplus = saved + self.fs.remove_directly(path for path in self.surplus if path not in self._index)

    def _has_more_to_write(self) -> bool:
        return False

    def _compare(self) -> None:
        """Read the container, and set `surplus`, `differing` and `lacking`."""
        raise NotImplementedError

    def _write(self) -> None:
        """Delete the surplus and write the saved entries, as the last comparison found necessary."""
        raise NotImplementedError


class _Tree(Restoration):
    """The restore of a complete tree: a state path or a mount."""

    def _compare(self) -> None:
        top = self.part.top
        mount_checks.check_ancestors(self.fs, top)
        mounts = [mount.path for mount in self.fs.mounts_below(top)]
        is_ours = outside_of([*self._other_trees, *(path for path in mounts if path not in self._index)])
        # Mounts and excluded files are not state, so neither they nor the directories above them may go.
        self._protected = {*mounts, *self._paths_to_mounts, *paths.ancestors_of_all([*mounts, *self._other_trees])}
        above_excluded: set[str] = set()

        def wanted(path: str) -> bool:
            if self._scope.is_excluded(path):
                if is_ours(path) and not self._scope.is_excluded(paths.parent(path)):
                    above_excluded.update(paths.ancestors(path))
                return False
            return is_ours(path)

        comparison = Comparison(self._index)
        comparison.scan(self.fs, [(top, True)], wanted, prune=True)
        self._record(comparison)
        self._sockets = comparison.sockets
        self._check_spared(above_excluded)
        self._protected |= above_excluded
        if not self.fs.can_write("/"):
            self._protected |= paths.ancestors_of_all(self._links_out_of_mount())
            # From Docker 29.7 on, a volume cannot be emptied in one request there.
            self._protected.add(self.fs.holder(top).path)
        surplus = [path for path in comparison.found if path not in self._index]
        surplus += [path for path in comparison.with_extra_xattrs if self.fs.holder(path).path != path]
        self.surplus = paths.topmost(path for path in surplus if path not in self._protected)

    def _paths_to_clear(self) -> list[str]:
        """Return the paths to remove before the next comparison: entire directories, if that is faster."""
        to_refill = self.part.bytes + 8 * BYTES_PER_ENTRY * self.part.entries
        # The host's files are deleted one by one, since a directory may hold what the archive does not show.
        is_bind = self.fs.holder(self.part.top).kind == BIND
        if is_bind or len(self.surplus) <= max(_FEW_DELETIONS, to_refill // _BYTES_PER_DELETION):
            return [path for path in self.surplus if path in self._index]
        return paths.topmost(map(self._widest_removable, self.surplus))

    def _widest_removable(self, path: str) -> str:
        while path != self.part.top and paths.parent(path) not in self._protected:
            path = paths.parent(path)
        return path

    def _to_write(self) -> set[str]:
        stays = outside_of(self._paths_to_clear())
        written = self._comparison.to_write()
        written.update(path for path in self._index if not stays(path))
        return written

    def _stale_sockets(self) -> list[str]:
        """Return the sockets to delete.

        They are not differences, since a running container has live ones, but a restore leaves none that it knows of.
        """
        if self.fs.holder(self.part.top).kind == BIND:
            return []
        if self._has_view or not self.fs.container.has_run or self.fs.holder(self.part.top).kind != LAYER:
            return self._sockets
        listed = (path for path, kind in list_changes(self.fs).items() if kind != DELETED)
        unseen = (
            path
            for path in listed
            if path not in self._comparison.found and self._comparison.found.get(paths.parent(path))
        )
        ours = (path for path in unseen if not self._scope.is_excluded(path) and self.fs.holder(path).kind == LAYER)
        return [path for path in ours if (stat := self.fs.stat(path)) and stat.is_socket]

    def _write(self) -> None:
        self._remove_directly()
        if to_clear := self._paths_to_clear():
            for directory in to_clear:
                self.fs.remove(directory)
            self._compare()
        for path in paths.topmost([*self.surplus, *self._stale_sockets()]):
            self.fs.remove(path)
        self._write_saved()


class _HostFile(_Tree):
    """The restore of a single bind-mounted file, which is written from the host.

    The engine can only replace a file, and a mount point cannot be replaced.
    """

    def check_writable(self) -> None:
        super().check_writable()
        source = self.fs.holder(self.part.top).source
        if not os.access(source, os.W_OK):
            message = f"this user cannot write {source}, which is mounted at {self.part.top}"
            raise Failure(
                Code.PERMISSION_DENIED, message, hint="Run as its owner or as root, or name it in `excludes`."
            )

    def _write(self) -> None:
        if not self.differences:
            return
        source = self.fs.holder(self.part.top).source
        item = self._index[self.part.top]
        with host_io(f"write {source}"), open(source, "r+b") as file:
            for entry in self._source.entries({item.path}):
                file.writelines(entry.blocks)
            file.truncate()
            file.flush()
            (now,) = (entry.info for entry in peek(self.fs, item.path))
            if (now.uid, now.gid, now.mode) != (item.uid, item.gid, item.mode):
                os.fchown(file.fileno(), item.uid, item.gid)
                os.fchmod(file.fileno(), item.mode)
            os.fsync(file.fileno())


class _Changes(Restoration):
    """The restore of changes to the image's files. If they are the entire state, later changes are also undone."""

    def __init__(self, fs: Filesystem, source: Source, old_image_items: dict[str, Item]) -> None:
        super().__init__(fs, source, old_image_items)
        self._image_changes: ImageFileChanges | None = None
        self._volumes: NewVolumes | None = None

    def _compare(self) -> None:
        self._check_directories_are_not_links()
        comparison = Comparison(self._index)
        mangled_parents = set(self.part.odd_folders)
        is_ours = outside_of([*self._other_trees, *(mount.path for mount in self.fs.mounts_below("/"))])

        def is_reachable(path: str) -> bool:
            """Return whether the parent is a real directory. The engine would follow a symlink there."""
            return paths.parent(path) == "/" or comparison.found.get(paths.parent(path), False)

        def reads() -> Iterator[tuple[str, bool]]:
            return (each for each in self.part.reads if is_reachable(each[0]))

        above_excluded: set[str] = set()

        def wanted(path: str) -> bool:
            if path in self._index or not mangled_parents or mangled_parent_of(path) not in mangled_parents:
                return path in self._index
            if self._scope.is_excluded(path):
                above_excluded.update(paths.ancestors(path))
                return False
            return is_ours(path)

        comparison.scan(self.fs, reads(), wanted)
        self._record(comparison)
        self._protected = above_excluded | paths.ancestors_of_all(mount.path for mount in self.fs.mounts)
        surplus = [path for path in comparison.found if path not in self._index and path not in self._protected]
        surplus += [path for path in self.part.deleted if is_reachable(path) and self.fs.stat(path)]
        if self._scope.has_exclusions or self._source.is_entire_layer:
            self._compare_listed_changes(surplus)
        self.surplus = paths.topmost(surplus)

    def _compare_listed_changes(self, surplus: list[str]) -> None:
        """Check the engine's list of changes, and add to `surplus` what was created since the backup."""
        listed = list_changes(self.fs)
        excluded = (path for path, kind in listed.items() if kind != DELETED and self._scope.is_excluded(path))
        self._check_spared(paths.ancestors_of_all(excluded))
        if self._source.is_entire_layer:
            self._volumes = self._volumes or find_new_volumes(self.fs, self._source, self._index)
            surplus += self._volumes.surplus()
            self._image_changes = self._image_changes or ImageFileChanges(
                self.fs, self._scope, self.part, self._index, self._other_trees
            )
            self._image_changes.find(listed)
            surplus += self._image_changes.added
            self.differing += self._image_changes.altered

    def _check_directories_are_not_links(self) -> None:
        """Raise if a saved directory is a symlink in the container's different image.

        A directory that is unpacked over such a symlink, for example /lib, would break that image.
        """
        if self.fs.container.image_id != self._source.image_id:
            for path, _deep in self.part.reads:
                is_link = self._is_saved_directory(path) and (stat := self.fs.stat(path)) and stat.link_target
                if is_link and list_changes(self.fs).get(paths.as_listed(path)) != ADDED:
                    raise Failure(
                        Code.RESTORE_CONFLICT, f"{path} is a directory in the backup and a symlink in the image"
                    )

    def _replaces_all_at(self, path: str) -> bool:
        return not (self._image_changes and self._image_changes.keeps_directory(path)) and super()._replaces_all_at(
            path
        )

    def _with_extra_xattrs(self) -> list[str]:
        return self._comparison.with_extra_xattrs + (
            self._image_changes.with_extra_xattrs if self._image_changes else []
        )

    def _has_more_to_write(self) -> bool:
        """Return whether a second pass is needed.

        Recreating a directory shows which of the image's files it has lost.
        """
        return bool(self._image_changes and self._image_changes.altered)

    def _write(self) -> None:
        self._remove_directly()
        sockets = self._image_changes.sockets() if self._image_changes else []
        for path in paths.topmost([*self.surplus, *sockets]):
            self.fs.remove(path)
        if self._image_changes:
            self._image_changes.copy_from_image()
        if self._volumes:
            self._volumes.fill()
        self._write_saved()
