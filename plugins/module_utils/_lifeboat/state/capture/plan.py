"""Divide a container's state into parts, and read the entries of each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice

from ...core import limits, paths
from ...core.errors import Code, Failure
from ...core.paths import as_listed
from ...core.text import some_of
from ...engine.connection import NAME_TOO_LONG
from ...engine.files.filesystem import ADDED, CHANGED, DELETED, LAYER, STORE, SYSTEM, TMPFS, VOLUME, Filesystem
from ...engine.view.client import View
from ..files.reading import Wanted, mangled_parent_of, names_in_root, outside_of, read, scan
from ..format import gaps
from ..format.manifest import Part
from ..format.scope import Scope
from ..sqlite.databases import WAL
from ..tar.tarstream import Entry

# With more changes than this directly in one directory, one request for all of it is faster than one for each.
_CROWDED = 64


def plan_capture(
    fs: Filesystem, scope: Scope, *, lenient: bool = False, listed: dict[str, int] | None = None
) -> CapturePlan:
    """Divide a container's state into the parts of a backup. This only reads, and refuses all that a backup would.

    `lenient` is for a safety copy, which must accept the container as it is. `listed` is the engine's list of changes,
    if the caller already has it. The plan keeps and modifies that dictionary.
    """
    plan = CapturePlan(fs, scope, lenient=lenient)
    with fs.engine.views.keeping():
        plan.build(listed)
    return plan


class CapturePlan:
    """The parts that a backup of a container will have, and how to read each. `plan_capture` makes one."""

    def __init__(self, fs: Filesystem, scope: Scope, *, lenient: bool) -> None:
        self.fs = fs
        self.scope = scope
        self._lenient = lenient
        self.parts: list[Part] = []
        # The changes to the writable layer that are in scope, each with its kind.
        self.changes: dict[str, int] = {}
        # The mounts, and the changes that are excluded or lie under a mount.
        self.left_out: list[str] = []
        # The changes outside the state paths that the user is told about.
        self.outside: list[str] = []
        self.skipped: list[dict[str, str]] = []
        self.gaps = gaps.Gaps()
        self._wanted: dict[str, Wanted] = {}
        self._expected: dict[str, list[str]] = {}
        self._statuses: dict[str, dict[str, bytes]] = {}

    def build(self, listed: dict[str, int] | None) -> None:
        """Inspect the container and fill in the plan."""
        fs = self.fs
        scope = self.scope
        mounts = [mount.path for mount in fs.mounts_below("/")]
        self._above_mounts = paths.ancestors_of_all(mounts)
        self._in_layer = self._in_tree("/")
        self.changes = list_changes(fs) if listed is None else listed
        unwanted = [path for path in self.changes if not self._in_layer(path)]
        for path in unwanted:
            del self.changes[path]
        self.left_out = [*mounts, *unwanted]
        roots = [path for path in scope.paths if not scope.is_excluded(path) and self._can_be_saved(path)]
        # The engine compares only sizes, times, modes and owners with the image's. The state paths are read in full.
        if not (scope.paths and scope.outside_changes == "ignore") and fs.view_of("/") is None:
            self.gaps.add_not_checked("/", gaps.EDITS)
        self._add_databases_of_logs()
        if scope.paths:
            self._add_outside_changes(roots)
        else:
            self._add_changes("layer", self.changes, even_if_empty=True)
        self._add_trees(roots)
        self._check_limits()

    def refreshed(self) -> CapturePlan:
        """Return a new plan of the same scope, for the container as it is now."""
        return plan_capture(self.fs, self.scope, lenient=self._lenient)

    def changes_among(self, chosen: Wanted) -> Part:
        """Add and return a part that holds the chosen changes and the directories above them."""
        changes = {path: kind for path, kind in self.changes.items() if chosen(path)}
        above = paths.ancestors_of_all(changes) - changes.keys()
        self._add_changes("chosen", {**dict.fromkeys(above, CHANGED), **changes}, shallow=above, even_if_empty=True)
        return self.parts[-1]

    def entries(self, part: Part) -> Iterator[Entry]:
        """Yield a part's entries from the container."""
        return read(self.fs, part.all_reads, self._wanted[part.name], prune=True)

    def scan(self, part: Part, view: View, wanted: Wanted | None = None) -> Iterator[tuple[str, bytes]]:
        """Yield the path and status of a part's entries, or of the `wanted` ones among them."""
        for top, deep in part.all_reads:
            yield from scan(view, top, deep, wanted or self._wanted[part.name])

    def statuses(self, part: Part, view: View) -> dict[str, bytes]:
        """Return the result of `scan`, which is kept for `take_statuses`. Raise if a limit is exceeded."""
        if part.name not in self._statuses:
            room = limits.ENTRIES - sum(map(len, self._statuses.values()))
            found = dict(islice(self.scan(part, view), room + 1))
            limits.check_entries(limits.ENTRIES - room + len(found))
            for path in found:
                limits.check_path(path)
            self._statuses[part.name] = found
        return self._statuses[part.name]

    def take_statuses(self, part: Part, view: View) -> dict[str, bytes]:
        """Return `statuses` for the caller to change. The next call scans again."""
        self.statuses(part, view)
        return self._statuses.pop(part.name)

    def wanted(self, part: Part) -> Wanted:
        """Return a predicate for the paths that belong in a part."""
        return self._wanted[part.name]

    def expected(self, part: Part) -> list[str]:
        """Return the paths that the engine says exist, and that the part's archive should therefore hold."""
        return self._expected[part.name]

    def _check_limits(self) -> None:
        if len(self.parts) > limits.PARTS:
            raise limits.exceeded("the state", limits.PARTS, "paths and volumes")
        limits.check_entries(sum(map(len, self._expected.values())))
        for part in self.parts:
            for path in (*self.expected(part), *part.deleted):
                limits.check_path(path)

    def _add_databases_of_logs(self) -> None:
        """Treat an image's database as changed if its write-ahead log is.

        The engine sees no change until the log is replayed into the database, which can happen at any moment.
        """
        logs = (path for path, kind in self.changes.items() if kind != DELETED and path.endswith(WAL))
        for path in [log.removesuffix(WAL) for log in logs]:
            stat = self.fs.stat(path) if path not in self.changes and self._in_layer(path) else None
            if stat and not stat.is_directory:
                self.changes[path] = CHANGED

    def _can_be_saved(self, path: str) -> bool:
        """Return True if a state path can be saved. If not, raise, or return False if lenient.

        A path on a tmpfs or in the store raises even in a lenient plan.
        """
        if self.fs.holder(path).kind in (TMPFS, SYSTEM):
            raise _on_tmpfs(path)
        if self.fs.holder(path).kind == STORE:
            place = "its owner's directory" if self.fs.holder(path).path in self.fs.off_limits else "the store"
            raise Failure(Code.STATE_PATH_INVALID, f"the state path {path} is in {place}, which is never saved")
        # A safety copy keeps a link that has taken the place of a state path, since the restore replaces it.
        must_be_real = paths.parent(path) if self._lenient else path
        if (real := self.fs.resolve(must_be_real)) != must_be_real:
            problem = f"goes through a symlink; name {real} instead"
        elif self.fs.stat(path) is None:
            problem = "does not exist in the container"
        else:
            return True
        if self._lenient:
            return False
        raise Failure(Code.STATE_PATH_INVALID, f"the state path {path} {problem}")

    def _add_trees(self, declared: list[str]) -> None:
        """Add a part for each state path and for each mount that is saved."""
        roots = set(declared)
        tops = declared if self.scope.paths else ["/"]
        for mount in {mount for top in tops for mount in self.fs.mounts_below(top)}:
            if mount.kind == SYSTEM or self.scope.is_excluded(mount.path):
                continue
            if mount.kind == TMPFS and self.scope.paths:
                raise _on_tmpfs(mount.path)
            if mount.is_data:
                roots.add(mount.path)
            elif mount.path not in roots:
                self.skipped.append({"path": mount.path, "reason": "read-only" if mount.kind == VOLUME else mount.kind})
        for root in sorted(roots):
            holder = self.fs.holder(root)
            if not any(paths.is_below(root, other) and self.fs.holder(other) == holder for other in roots):
                self._add_tree(root, self._in_tree(root))
        if self.scope.other_volumes:
            self._add_other_volumes(roots)

    def _add_other_volumes(self, roots: set[str]) -> None:
        for mount in sorted(self.fs.mounts, key=lambda mount: mount.path):
            if mount.is_data and mount.path not in roots and not self.scope.is_excluded(mount.path):
                self._add_tree(mount.path, self._in_tree(mount.path, beside=roots), restored=False)

    def _add_tree(self, root: str, wanted: Wanted, *, restored: bool = True) -> None:
        holder = self.fs.holder(root)
        number = sum(bool(part.root) for part in self.parts) + 1
        volume = holder.volume if holder.volume and holder.path == root else None
        part = Part(f"tree-{number}", root, holder.kind, restored, volume=volume)
        self.parts.append(part)
        self._wanted[part.name] = wanted
        listed = (path for path, kind in self.changes.items() if kind != DELETED and paths.is_below(path, root))
        self._expected[part.name] = [as_listed(root), *listed]

    def _in_tree(self, root: str, beside: Collection[str] = ()) -> Wanted:
        """Return a predicate that rejects excluded paths, and mounts and `beside` paths below `root`."""
        others = (other for other in beside if paths.is_below(other, root))
        unmounted = outside_of([*others, *(mount.path for mount in self.fs.mounts_below(root))])
        # The closure must not hold the plan: that cycle would keep its large lists alive until a garbage collection.
        is_excluded = self.scope.is_excluded
        return lambda path: unmounted(path) and not is_excluded(path)

    def _add_outside_changes(self, roots: Collection[str]) -> None:
        """Add the parts "parents" and "outside", for changes that are not in the state paths."""
        above = paths.ancestors_of_all(roots)
        beside = outside_of(roots)
        changes = {path: kind for path, kind in self.changes.items() if beside(path)}
        # The directories that lead to the state keep their owners and modes.
        self._add_changes(
            "parents", {path: CHANGED for path, kind in changes.items() if path in above and kind != DELETED}
        )
        if self.scope.outside_changes == "ignore":
            return
        parents = {paths.parent(path) for path in [*changes, *self.left_out]} | above | self._above_mounts
        leaves = (path for path in changes if path not in parents and not self.scope.is_scratch(path))
        self.outside = sorted(path for path in leaves if self._is_worth_reporting(path, changes[path]))
        if self.outside and self.scope.outside_changes == "refuse" and not self._lenient:
            raise Failure(Code.OUTSIDE_CHANGES_REFUSED, f"changed outside the state paths: {some_of(self.outside)}")
        self._add_changes("outside", changes, restored=self.scope.outside_changes == "carry", shallow=above)

    def _is_worth_reporting(self, leaf: str, kind: int) -> bool:
        """Return whether a change with no changes below it is worth reporting.

        The engine also lists a directory in which a temporary file was created and deleted.
        """
        stat = self.fs.stat(leaf) if kind == CHANGED else None
        return not (stat and stat.is_directory)

    def _add_changes(
        self,
        name: str,
        changes: dict[str, int],
        *,
        restored: bool = True,
        shallow: Collection[str] = (),
        even_if_empty: bool = False,
    ) -> None:
        """Add a part of changes to the image's files. Paths in `shallow` are never read recursively."""
        if not changes and not even_if_empty:
            return
        present = sorted(path for path, kind in changes.items() if kind != DELETED)
        # A name that the list has mangled cannot be asked for, and may stand for several. So all such names in
        # its directory are saved, and a restore deletes the others.
        mangled_parents = {directory for directory in map(mangled_parent_of, changes) if directory and directory != "/"}
        deleted = paths.topmost(
            path for path, kind in changes.items() if kind == DELETED and mangled_parent_of(path) not in mangled_parents
        )
        for path in filter(mangled_parent_of, deleted):
            self.gaps.add_not_carried(gaps.DELETIONS, path)
        crowded = {directory for directory, count in Counter(map(paths.parent, present)).items() if count > _CROWDED}
        never_deep = {"/", *self._above_mounts, *shallow}

        def is_deep(path: str) -> bool:
            if path in mangled_parents:
                return True
            return path not in never_deep and (path in crowded or changes.get(path) == ADDED)

        reads = [(path, is_deep(path)) for path in present if not any(map(is_deep, paths.ancestors(path)))]
        if any(mangled_parent_of(path) == "/" for path, _deep in reads):
            # Saving all such names in `/` would read the entire container each time, so look up their real spelling.
            real_names = (
                path for path in names_in_root(self.fs) if mangled_parent_of(path) and as_listed(path) in present
            )
            reads = [each for each in reads if mangled_parent_of(each[0]) != "/"] + [
                (path, True) for path in sorted(real_names)
            ]
        self.parts.append(Part(name, None, LAYER, restored, reads, deleted, odd_folders=sorted(mangled_parents)))
        beside_trees = outside_of(self.scope.paths if mangled_parents else ())
        in_layer = self._in_layer

        def wanted(path: str) -> bool:
            if mangled_parents and mangled_parent_of(path) in mangled_parents:
                return in_layer(path) and beside_trees(path)
            return changes.get(as_listed(path), DELETED) != DELETED

        self._wanted[name] = wanted
        self._expected[name] = present


def list_changes(fs: Filesystem) -> dict[str, int]:
    """Return the engine's list of changes to the writable layer, with a useful error if a path is too long."""
    try:
        return fs.changes()
    except Failure as failure:
        if failure.reason != NAME_TOO_LONG:
            raise
        hint = "Nothing was changed. Find it with `find / -xdev -type d` in the container, and shorten or delete it."
        message = limits.exceeded("a path in the writable layer", limits.PATH_BYTES, "bytes").message
        raise Failure(Code.LIMIT_EXCEEDED, f"{message}, and the engine cannot list its changes", hint=hint) from failure


def _on_tmpfs(path: str) -> Failure:
    message = f"{path} is a tmpfs or a kernel mount: the engine cannot read it, and a stop wipes it"
    return Failure(Code.STATE_PATH_INVALID, message)
