"""Validate that a backup, which may come from anywhere, can write only inside the paths that it declares.

Each check raises ValueError. A backup is also validated before it is published, so none is made that would be refused.
"""

from __future__ import annotations

import re
import sys

from ...core import limits, paths
from ...core.errors import Code, Failure
from ...engine.files.filesystem import LAYER
from ..files.reading import outside_of
from ..tar.item import DIRECTORY, FILE, Item
from .manifest import ATTACHMENTS, Manifest, Part
from .scope import Scope


def check_manifest(manifest: Manifest) -> None:
    """Raise unless the manifest is within the limits and each part lies within the declared scope."""
    scope = manifest.scope
    parts = manifest.parts
    if len(parts) > limits.PARTS:
        raise limits.exceeded("the backup", limits.PARTS, "parts")
    if any(part.entries < 0 or part.bytes < 0 for part in parts):
        raise ValueError("a part has a negative size")
    if any(part.split and (min(part.split) < 1 or sum(part.split) != part.entries) for part in parts):
        raise ValueError("a part's tars do not add up to its entries")
    limits.check_entries(sum(part.entries for part in parts), "the backup")
    _check_scope(scope)
    if manifest.attached.keys() - set(ATTACHMENTS):
        raise ValueError("it names an attachment that no release writes")
    if any(skipped.keys() != {"path", "reason"} for skipped in manifest.skipped):
        raise ValueError("something that it skipped has no path or no reason")
    roots = [part.root for part in parts if part.root]
    if len({part.name for part in parts}) < len(parts) or len(set(roots)) < len(roots):
        raise ValueError("two parts have the same name or root")
    for part in parts:
        _check_part(part, scope)


def _check_part(part: Part, scope: Scope) -> None:
    roots = [part.root] if part.root else []
    for path in (*roots, *part.deleted, *part.odd_folders, *(path for path, _deep in part.reads)):
        limits.check_path(path)
        if path == "/" or not paths.is_canonical(path):
            raise ValueError("it names a path outside the backup")
    is_declared = _is_declared_change(part, scope) if part.root is None else _is_declared_tree(part, scope)
    if not is_declared:
        raise ValueError(f"its part {part.name[:40]!r} is not within the paths that it declares")


def _check_scope(scope: Scope) -> None:
    try:
        checked = Scope.checked(scope.paths, scope.excludes, scope.outside_changes, scope.scratch)
    except Failure as failure:
        if failure.code is Code.LIMIT_EXCEEDED:
            raise
        raise ValueError(failure.message) from failure
    if checked.paths != scope.paths or scope.outside_changes not in ("save", "carry", "refuse", "ignore"):
        raise ValueError("its scope is not one that a backup can have")


def _is_declared_tree(part: Part, scope: Scope) -> bool:
    if not (part.root and re.fullmatch(r"tree-[0-9]{1,9}", part.name)):
        return False
    if part.reads or part.deleted or part.odd_folders or scope.is_excluded(part.root):
        return False
    return not part.restored or not scope.paths or not outside_of(scope.paths)(part.root)


def _is_declared_change(part: Part, scope: Scope) -> bool:
    if part.storage != LAYER or part.volume or any(map(scope.is_excluded, part.deleted)):
        return False
    if not scope.paths:
        return part.name == "layer"
    if part.name == "parents":
        return not part.deleted and not part.odd_folders
    return part.name == "outside" and (scope.outside_changes == "carry" or not part.restored)


class PartValidator:
    """Validate a part's entries, which must be added in tar order."""

    def __init__(self, part: Part, scope: Scope, parts: list[Part]) -> None:
        self._part = part
        self._scope = scope
        # The type of each entry so far, by path.
        self._types: dict[str, str] = {}
        trees = [other.root for other in parts if other.root and other is not part]
        trees = [root for root in trees if paths.is_below(root, part.top)]
        self._beside_trees = outside_of(trees)
        self._above_trees = paths.ancestors_of_all(trees)
        self._parents = paths.ancestors_of_all(scope.paths) if part.name == "parents" else None
        self._reads = dict(part.reads)
        self._read_recursively: set[str] = set()
        for path in part.deleted:
            if path in self._above_trees or not self._beside_trees(path):
                raise ValueError(f"the part deletes {path}, which another part holds")

    def add(self, item: Item) -> None:
        """Validate the next entry."""
        part = self._part
        path = item.path
        directory = paths.parent(path)
        limits.check_path(path)
        if path in self._types:
            raise ValueError(f"it lists {path} twice")
        # The part itself must create the parent of each entry, so that none is written through a link.
        has_parent = path == part.root or self._types.get(directory) == DIRECTORY or directory == part.top == "/"
        if not has_parent or not self._is_declared(item):
            raise ValueError(f"it lists {path}, which is not properly inside {part.top}")
        if len(path) - len(directory) > 64 and len(paths.as_bytes(path.rpartition("/")[2])) > 255:
            raise ValueError(f"it lists {path}, whose name is too long")
        if item.first_name and self._types.get(item.first_name, DIRECTORY) == DIRECTORY:
            raise ValueError(f"it lists {path} as a hard link to something other than an earlier entry")
        if item.linked_to and (item.type, self._types.get(item.linked_to)) != (FILE, FILE):
            raise ValueError(f"it lists {path} as linked, which only two files can be")
        self._types[sys.intern(path)] = sys.intern(item.type)

    def _is_declared(self, item: Item) -> bool:
        path = item.path
        if self._scope.is_excluded(path) or not self._beside_trees(path):
            return False
        if item.type != DIRECTORY and path in self._above_trees:
            return False
        if self._parents is not None and (item.type != DIRECTORY or path not in self._parents):
            return False
        if self._part.root:
            return True
        # A restore verifies by reading `part.reads`, so those must cover every entry.
        is_in_recursive_read = paths.parent(path) in self._read_recursively
        if item.type == DIRECTORY and (is_in_recursive_read or self._reads.get(path)):
            self._read_recursively.add(path)
        return is_in_recursive_read or path in self._reads

    def close(self) -> None:
        """Run the checks that need all the entries."""
        if self._part.root and self._part.root not in self._types:
            raise ValueError(f"it lacks {self._part.root}")
        for path in self._part.deleted:
            if path in self._types:
                raise ValueError(f"it lists {path}, which the manifest says is deleted")
