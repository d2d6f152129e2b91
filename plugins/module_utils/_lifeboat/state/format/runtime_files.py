"""Recognise the files by which a process says that it runs. Put back without it, they keep the next from starting."""

from __future__ import annotations

import re

from ...core import paths
from ..files.reading import outside_of
from ..restore.source import Source
from ..tar.index import Index
from ..tar.item import FILE, FOLDER, Item

_RUNTIME_FOLDERS = r"(?:/var)?/(?:run|tmp|lock)/(?:.*/)?"
_LOCK = re.compile(rf"{_RUNTIME_FOLDERS}(?:[^/]*[.-])?(?:pid|lock|lck)|(?:/run|/var)/lock/.+", re.DOTALL)
# A process ID, or that and a host name. A package manager's lock file is larger.
_MOST_PID_BYTES, _MOST_LOCK_BYTES = 12, 64


def has_scrap_name(path: str) -> bool:
    return path.endswith(".pid") or bool(_LOCK.fullmatch(path))


def _is_scrap_file(item: Item) -> bool:
    if _LOCK.fullmatch(item.path):
        return item.type == FILE and item.size <= _MOST_LOCK_BYTES
    return item.type == FILE and 0 < item.size <= _MOST_PID_BYTES


def scraps_in(source: Source) -> set[str]:
    """Return what is not put back, unless the user has chosen that very path."""
    index, scope = source.index, source.scope
    found = _marks_of_processes(index)
    if source.has_foreign_scratch:
        found.update(filter(scope.is_scratch, index))
    if found:
        chosen = outside_of(scope.only if source.has_foreign_scratch else ())
        found = set(filter(chosen, found)) - {*scope.only, *scope.paths}
        found -= {item.first_name for item in index.special() if item.path not in found}
        found -= paths.ancestors_of_all(path for path in index if path not in found)
    return found


def _marks_of_processes(index: Index) -> set[str]:
    """Return the process ID files, and the lock files and lock folders of /run, /tmp and their like."""
    named = (index[path] for path in index if has_scrap_name(path))
    return {item.path for item in named if _is_scrap_file(item) or _is_lock_folder(item)}


def _is_lock_folder(item: Item) -> bool:
    return item.type == FOLDER and item.path.endswith((".lock", "-lock", ".lck"))
