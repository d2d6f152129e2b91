"""A backup may come from anywhere. These rules keep all that it can write inside the paths that it declares.

Each raises ValueError. A backup is checked as it is written too, so that none is made that would be refused.
"""

from __future__ import annotations

import re

from ...core import limits, paths
from ...core.errors import Code, Failure
from ...engine.files.filesystem import LAYER
from ..files.reading import outside_of
from ..tar.item import FILE, FOLDER, Item
from .manifest import Manifest, Part
from .scope import Scope


def check_manifest(manifest: Manifest) -> None:
    scope, parts = manifest.scope, manifest.parts
    if len(parts) > limits.PARTS:
        raise limits.exceeded("the backup", limits.PARTS, "parts")
    if any(part.entries < 0 or part.bytes < 0 for part in parts):
        raise ValueError("a part has a negative size")
    limits.check_entries(sum(part.entries for part in parts), "the backup")
    _check_scope(scope)
    if any(skipped.keys() != {"path", "reason"} for skipped in manifest.skipped):
        raise ValueError("something that it skipped has no path or no reason")
    roots = [part.root for part in parts if part.root]
    if len({part.name for part in parts}) < len(parts) or len(set(roots)) < len(roots):
        raise ValueError("two parts have the same name or root")
    for part in parts:
        for path in (
            *filter(None, [part.root]),
            *part.deleted,
            *part.odd_folders,
            *(path for path, _with_all_below in part.reads),
        ):
            limits.check_path(path)
            if path == "/" or not paths.is_tidy(path):
                raise ValueError("it names a path outside the backup")
        if not (_is_declared_change if part.root is None else _is_declared_tree)(part, scope):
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
    """Takes a part's entries in their order."""

    def __init__(self, part: Part, scope: Scope, parts: list[Part]) -> None:
        self._part, self._scope = part, scope
        self.types: dict[str, str] = {}
        trees = [other.root for other in parts if other.root and other is not part]
        trees = [root for root in trees if paths.is_below(root, part.top)]
        self._beside_trees, self._above_trees = outside_of(trees), paths.ancestors_of_all(trees)
        self._parents = paths.ancestors_of_all(scope.paths) if part.name == "parents" else None
        self._reads = dict(part.reads)
        self._read_whole: set[str] = set()
        for path in part.deleted:
            if path in self._above_trees or not self._beside_trees(path):
                raise ValueError(f"the part deletes {path}, which another part holds")

    def add(self, item: Item) -> None:
        path, folder, part = item.path, paths.parent(item.path), self._part
        limits.check_path(path)
        if path in self.types:
            raise ValueError(f"it lists {path} twice")
        # Every entry hangs from a folder that the part itself makes, so none is written through a link.
        hangs = path == part.root or self.types.get(folder) == FOLDER or folder == part.top == "/"
        if not hangs or not self._is_declared(item):
            raise ValueError(f"it lists {path}, which is not properly inside {part.top}")
        if len(path) - len(folder) > 64 and len(paths.as_bytes(path.rpartition("/")[2])) > 255:
            raise ValueError(f"it lists {path}, whose name is too long")
        if item.first_name and self.types.get(item.first_name, FOLDER) == FOLDER:
            raise ValueError(f"it lists {path} as a hard link to something other than an earlier entry")
        if item.linked_to and (item.type, self.types.get(item.linked_to)) != (FILE, FILE):
            raise ValueError(f"it lists {path} as linked, which only two files can be")
        self.types[path] = item.type

    def has_room_for(self, path: str) -> bool:
        return not self._scope.is_excluded(path) and self._beside_trees(path)

    def declare(self, path: str) -> None:
        if not (self._part.root or path in self._reads or paths.parent(path) in self._read_whole):
            self._reads[path] = False
            self._part.reads.append((path, False))
        if path in self._part.deleted:
            self._part.deleted.remove(path)

    def _is_declared(self, item: Item) -> bool:
        path = item.path
        if not self.has_room_for(path):
            return False
        if item.type != FOLDER and path in self._above_trees:
            return False
        if self._parents is not None and (item.type != FOLDER or path not in self._parents):
            return False
        if self._part.root:
            return True
        # What is written must be read back.
        is_in_whole = paths.parent(path) in self._read_whole
        if item.type == FOLDER and (is_in_whole or self._reads.get(path)):
            self._read_whole.add(path)
        return is_in_whole or path in self._reads

    def close(self) -> None:
        if self._part.root and self._part.root not in self.types:
            raise ValueError(f"it lacks {self._part.root}")
        for path in self._part.deleted:
            if path in self.types:
                raise ValueError(f"it lists {path}, which the manifest says is deleted")
