"""Recognise the files by which a process says that it runs. Put back without it, they keep the next from starting."""

from __future__ import annotations

import re

from ..core import paths
from .index import Index
from .item import FILE, FOLDER, Item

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


def scraps_in(index: Index) -> set[str]:
    """Return the process ID files, and the lock files and empty lock folders of /run, /tmp and their like."""
    named = [index[path] for path in index if has_scrap_name(path)]
    found = {item.path for item in named if _is_scrap_file(item)}
    if found:
        found -= {item.first_name for item in index.special()}
    folders = {item.path for item in named if item.type == FOLDER and re.search(r"[.-](?:lock|lck)\Z", item.path)}
    if folders:
        folders -= {paths.parent(path) for path in index if path not in found}
    return found | folders
