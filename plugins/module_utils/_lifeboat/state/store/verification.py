"""Run every check of a backup that needs no engine."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ...core.errors import Code, Failure
from ...core.text import some_of
from ..format.manifest import Part
from ..format.reader import Backup
from ..sqlite import databases
from ..sqlite.databases import COPY, DAMAGED, JOURNAL, WAL
from ..tar.index import Index
from .tempdir import temporary_directory


def verify(backup: Backup, store: Path) -> dict[str, str]:
    """Verify a backup's checksums, indexes and databases, or raise. Return each database's verdict, by path."""
    # A copy, so that the indexes of many backups are not in memory at once.
    backup = Backup(backup.directory)
    backup.verify_deep()
    verdicts: dict[str, str] = {}
    for part in backup.manifest.parts:
        files = (entry for entry in backup.entries(part) if entry.info.isreg())
        if found := {entry.path for entry in files if databases.is_database(databases.head_of(entry))}:
            with temporary_directory(store) as scratch:
                verdicts.update(_check(backup, part, found, scratch))
    if damaged := [path for path, verdict in verdicts.items() if verdict == DAMAGED]:
        raise Failure(Code.DATABASE_DAMAGED, f"in backup {backup.id}, the integrity check fails on {some_of(damaged)}")
    return verdicts


def check_databases(draft: Backup, known: Mapping[str, str], *, only_known: bool) -> dict[str, str]:
    """Record the verdict on each of a draft's databases in its manifest, and return those by a hash of its files.

    One whose verdict is `known` by that hash is not checked again.
    """
    verdicts = {}
    for part in draft.manifest.parts if draft.manifest.databases else ():
        index = draft.index(part)
        held = {each.path: each for each in draft.manifest.databases or () if each.path in index}
        keys = {path: _hash_of_files(index, path) for path in held}
        found = {path: known[key] for path, key in keys.items() if key in known}
        if (unknown := held.keys() - found.keys()) and not only_known:
            # If there is no space for a check, the backup is still wanted.
            with suppress(Failure), temporary_directory(draft.directory) as scratch:
                found.update(_check(draft, part, unknown, scratch))
        for path, verdict in found.items():
            held[path].check = verdicts[keys[path]] = verdict
    return verdicts


def _hash_of_files(index: Index, database: str) -> str:
    files = (index.get(database + suffix) for suffix in ("", WAL, JOURNAL))
    return hashlib.sha256(ascii([item and item.sha256 for item in files]).encode()).hexdigest()


def _check(backup: Backup, part: Part, found: set[str], scratch: Path) -> dict[str, str]:
    """Extract and check the databases at the paths in `found`, and return their verdicts.

    Each is checked and deleted as soon as its logs are extracted, so that few take space at a time.
    """
    index = backup.index(part)
    verdicts = {}
    pending = {path: {path + suffix for suffix in ("", WAL, JOURNAL)} & index.keys() for path in found}
    directories = {path: scratch / str(number) for number, path in enumerate(found)}
    for entry in backup.entries(part, set().union(*pending.values())):
        for path in {entry.path, databases.split_side_file(entry.path)[0]} & found:
            if entry.path in pending[path]:
                directories[path].mkdir(exist_ok=True)
                with open(directories[path] / (COPY + entry.path[len(path) :]), "wb") as file:
                    file.writelines(entry.blocks)
                pending[path].remove(entry.path)
                if not pending[path]:
                    verdicts[path] = databases.check(directories[path])
                    shutil.rmtree(directories[path])
    return verdicts
