"""Find SQLite logs outside the state, which SQLite would replay into a restored database from another time."""

from __future__ import annotations

from dataclasses import replace

from ...engine.files.filesystem import Filesystem
from ..files.reading import outside_of
from ..format.reader import Backup
from ..format.scope import Scope
from ..sqlite.databases import SIDE_FILES


def stray_logs(fs: Filesystem, backup: Backup) -> list[str]:
    """Return the side files that exist beside a restored database, and that the restore would not replace.

    That happens if a state path is the database itself, or if `excludes` matches them.
    """
    scope = backup.manifest.scope
    parts = [part for part in backup.manifest.parts if part.restored]

    def is_written(path: str) -> bool:
        return fs.can_write(path) and any(path in backup.index(part) for part in parts)

    found = []
    for database in (each.path for each in backup.manifest.databases or () if is_written(each.path)):
        is_root = any(part.root == database for part in parts)
        logs = (log for log in (database + suffix for suffix in SIDE_FILES) if is_root or scope.is_excluded(log))
        found += [log for log in logs if not is_written(log) and fs.stat(log)]
    return found


def scope_with(scope: Scope, logs: list[str]) -> Scope:
    """Return the scope widened to include `logs`, for the safety copy, which must hold them."""
    beside = filter(outside_of(scope.paths), logs) if scope.paths else ()
    excludes = tuple(each for each in scope.excludes if not any(map(Scope(excludes=(each,)).is_excluded, logs)))
    return replace(scope, paths=tuple(sorted({*scope.paths, *beside})), excludes=excludes).widened_by(logs)
