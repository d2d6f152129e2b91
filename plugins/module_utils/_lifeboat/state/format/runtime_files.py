"""Recognise runtime files: PID files and locks. If restored without their process, they block its next start."""

from __future__ import annotations

import re

from ...core import paths
from ..files.reading import outside_of
from ..restore.source import Source
from ..tar.index import Index
from ..tar.item import DIRECTORY, FILE, Item

_RUNTIME_DIRECTORIES = r"(?:/var)?/(?:run|tmp|lock)/(?:.*/)?"
_LOCK = re.compile(rf"{_RUNTIME_DIRECTORIES}(?:[^/]*[.-])?(?:pid|lock|lck)|(?:/run|/var)/lock/.+", re.DOTALL)
# A process ID, or that and a host name. A package manager's lock file is larger.
_MAX_PID_BYTES, _MAX_LOCK_BYTES = 12, 64


def has_runtime_file_name(path: str) -> bool:
    """Return whether the path is named like a PID file or a lock."""
    return path.endswith(".pid") or bool(_LOCK.fullmatch(path))


def _is_pid_or_lock_file(item: Item) -> bool:
    if _LOCK.fullmatch(item.path):
        return item.type == FILE and item.size <= _MAX_LOCK_BYTES
    return item.type == FILE and 0 < item.size <= _MAX_PID_BYTES


def runtime_files_in(source: Source) -> set[str]:
    """Return the paths that a restore skips. A path that the user has named explicitly is never among them."""
    index = source.index
    scope = source.scope
    found = _pid_files_and_locks(index)
    if source.has_foreign_scratch:
        found.update(filter(scope.is_scratch, index))
    if found:
        is_not_chosen = outside_of(scope.only if source.has_foreign_scratch else ())
        found = set(filter(is_not_chosen, found)) - {*scope.only, *scope.paths}
        # Keep what a restored entry needs: the target of its hard link, and the directories above it.
        found -= {item.first_name for item in index.special() if item.path not in found}
        found -= paths.ancestors_of_all(path for path in index if path not in found)
    return found


def _pid_files_and_locks(index: Index) -> set[str]:
    """Return the PID files, and the lock files and lock directories in /run, /tmp and similar places."""
    named = (index[path] for path in index if has_runtime_file_name(path))
    return {item.path for item in named if _is_pid_or_lock_file(item) or _is_lock_directory(item)}


def _is_lock_directory(item: Item) -> bool:
    return item.type == DIRECTORY and item.path.endswith((".lock", "-lock", ".lck"))
