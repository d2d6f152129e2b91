"""Divide a container's state into parts, and read the entries of each."""

from __future__ import annotations

import re
import tarfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator

from ..core import paths
from ..core.errors import Code, Failure
from ..core.text import some_of
from ..engine.filesystem import ADDED, CHANGED, DELETED, LAYER, SYSTEM, TMPFS, VOLUME, Filesystem
from .manifest import Part
from .scope import Scope
from .tarstream import BLOCK_SIZE, Entry, read_entries

# Past this many changes directly in one folder, reading all of it beats asking for each.
_CROWDED = 64
_UNDECODABLE = re.compile("[\udc80-\udcff]")

Wanted = Callable[[str], bool]


def as_listed(path: str) -> str:
    """A path as the engine's list of changes spells it."""
    return _UNDECODABLE.sub("\ufffd", path)


def outside_of(folders: Iterable[str]) -> Wanted:
    exact = frozenset(folders)
    prefixes = tuple(f"{folder}/" for folder in exact)
    return lambda path: path not in exact and not path.startswith(prefixes)


def read(fs: Filesystem, reads: Iterable[tuple[str, bool]], wanted: Wanted) -> Iterator[Entry]:
    """The wanted entries at or, for a deep read, below each path. A path that is not there yields nothing."""
    for path, deep in reads:
        # Hard links whose first name is not wanted, so that their content went by without being kept.
        orphans: dict[str, list[Entry]] = {}
        for entry in _read_path(fs, path, deep):
            if not wanted(entry.path):
                continue
            if entry.info.islnk() and not wanted(entry.info.linkname):
                orphans.setdefault(entry.info.linkname, []).append(entry)
            else:
                yield entry
        for first, *others in orphans.values():
            yield from _read_path(fs, first.path, deep=False)
            for other in others:
                other.info.type, other.info.linkname = tarfile.LNKTYPE, first.path
                yield other


def _read_path(fs: Filesystem, path: str, deep: bool) -> Iterator[Entry]:
    stream = fs.read(path, BLOCK_SIZE if deep else 1 << 15)
    if stream is None:
        return
    with stream:
        for entry in read_entries(stream, paths.parent(path), path):
            yield entry
            if not deep:
                return


class Layout:
    """Building one only reads, and refuses all that a backup would refuse.

    A lenient one is for a safety copy, which must take the container as it finds it.
    """

    def __init__(self, fs: Filesystem, scope: Scope, *, lenient: bool = False) -> None:
        self.fs, self.scope, self._lenient = fs, scope, lenient
        self.parts: list[Part] = []
        self.outside: list[str] = []
        self.skipped: list[dict[str, str]] = []
        self._wanted: dict[str, Wanted] = {}
        self._expected: dict[str, list[str]] = {}
        mounts = [mount.path for mount in fs.mounts_below("/")]
        self._above_mounts = paths.ancestors_of_all(mounts)
        unmounted = outside_of(mounts)
        listed = fs.changes()
        self.changes = {path: kind for path, kind in listed.items() if unmounted(path) and not scope.is_excluded(path)}
        self.left_out = [*mounts, *(listed.keys() - self.changes.keys())]
        roots = [path for path in scope.paths if self._can_be_saved(path)]
        if scope.paths:
            self._add_changes_beside(roots)
        else:
            self._add_changes("layer", self.changes)
        self._add_trees(roots)

    def entries(self, part: Part) -> Iterator[Entry]:
        return read(self.fs, [(part.root, True)] if part.root else part.reads, self._wanted[part.name])

    def expected(self, part: Part) -> list[str]:
        """Paths that the engine says exist, and that the part's archive should therefore hold."""
        return self._expected[part.name]

    def _can_be_saved(self, path: str) -> bool:
        if self.fs.holder(path).kind in (TMPFS, SYSTEM):
            raise _on_tmpfs(path)
        if (real := self.fs.resolve(path)) != path:
            problem = f"goes through a symlink; name {real} instead"
        elif self.fs.stat(path) is None:
            problem = "does not exist in the container"
        else:
            return True
        if self._lenient:
            return False
        raise Failure(Code.STATE_PATH_INVALID, f"the state path {path} {problem}")

    def _add_trees(self, declared: list[str]) -> None:
        roots = set(declared)
        tops = declared if self.scope.paths else ["/"]
        for mount in {mount for top in tops for mount in self.fs.mounts_below(top)}:
            if mount.kind == SYSTEM or self.scope.is_excluded(mount.path):
                continue
            if mount.kind == TMPFS and self.scope.paths:
                raise _on_tmpfs(mount.path)
            if mount.volume and mount.writable and mount.kind != TMPFS:
                roots.add(mount.path)
            elif mount.path not in roots:
                self.skipped.append({"path": mount.path, "reason": "read-only" if mount.kind == VOLUME else mount.kind})
        for root in sorted(roots):
            holder = self.fs.holder(root)
            if not any(paths.is_below(root, other) and self.fs.holder(other) == holder for other in roots):
                self._add_tree(root)
        for mount in sorted(self.fs.mounts, key=lambda mount: mount.path) if self.scope.other_volumes else ():
            is_other = mount.path not in roots and not self.scope.is_excluded(mount.path)
            if is_other and mount.kind == VOLUME and mount.writable:
                self._add_tree(mount.path, restored=False)

    def _add_tree(self, root: str, *, restored: bool = True) -> None:
        holder, number = self.fs.holder(root), sum(bool(part.root) for part in self.parts) + 1
        volume = holder.volume if holder.volume and holder.path == root else None
        part = Part(f"tree-{number}", root, holder.kind, restored, volume=volume)
        self.parts.append(part)
        self._wanted[part.name] = self._in_tree(root)
        listed = (path for path, kind in self.changes.items() if kind != DELETED and paths.is_below(path, root))
        self._expected[part.name] = [root, *listed]

    def _in_tree(self, root: str) -> Wanted:
        unmounted = outside_of(mount.path for mount in self.fs.mounts_below(root))
        return lambda path: unmounted(path) and not self.scope.is_excluded(path)

    def _add_changes_beside(self, roots: Collection[str]) -> None:
        above, beside = paths.ancestors_of_all(roots), outside_of(roots)
        changes = {path: kind for path, kind in self.changes.items() if beside(path)}
        # The folders that lead to the state keep their owners and modes.
        self._add_changes(
            "parents", {path: CHANGED for path, kind in changes.items() if path in above and kind != DELETED}
        )
        if self.scope.outside_changes == "ignore":
            return
        parents = {paths.parent(path) for path in [*changes, *self.left_out]} | above | self._above_mounts
        leaves = (path for path in changes if path not in parents and not self.scope.is_scratch(path))
        self.outside = sorted(path for path in leaves if self._holds_something(path, changes[path]))
        if self.outside and self.scope.outside_changes == "refuse" and not self._lenient:
            raise Failure(Code.OUTSIDE_CHANGES_REFUSED, f"changed outside the state paths: {some_of(self.outside)}")
        self._add_changes("outside", changes, restored=self.scope.outside_changes == "carry", shallow=above)

    def _holds_something(self, leaf: str, kind: int) -> bool:
        """A folder counts as changed after a temporary file has come and gone in it."""
        stat = self.fs.stat(leaf) if kind == CHANGED else None
        return not (stat and stat.is_folder)

    def _add_changes(
        self, name: str, changes: dict[str, int], *, restored: bool = True, shallow: Collection[str] = ()
    ) -> None:
        if not changes and name != "layer":
            return
        present = {path for path, kind in changes.items() if kind != DELETED}
        deleted = paths.topmost(changes.keys() - present)
        crowded = {folder for folder, count in Counter(map(paths.parent, present)).items() if count > _CROWDED}
        deep = {path for path in present if changes[path] == ADDED} | crowded
        deep -= {"/", *self._above_mounts, *shallow}
        # A name that the list has mangled cannot be asked for, only met on the way through its folder.
        deep |= {paths.parent(path) for path in present if "\ufffd" in path} - {"/"}
        reads = [(path, path in deep) for path in sorted(present) if deep.isdisjoint(paths.ancestors(path))]
        self.parts.append(Part(name, None, LAYER, restored, reads, deleted))
        self._wanted[name] = lambda path: as_listed(path) in present
        self._expected[name] = sorted(present)


def _on_tmpfs(path: str) -> Failure:
    message = f"{path} is a tmpfs or a kernel mount: the engine cannot read it, and a stop wipes it"
    return Failure(Code.STATE_PATH_INVALID, message)
