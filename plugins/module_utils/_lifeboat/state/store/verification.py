"""Check all that can be checked of a backup without an engine."""

from __future__ import annotations

import shutil
from contextlib import suppress
from pathlib import Path

from ...core.errors import Code, Failure
from ...core.text import some_of
from ..format.manifest import Part
from ..format.reader import Backup
from ..sqlite import databases
from ..sqlite.databases import AT_REST, COPY, DAMAGED, JOURNAL, WAL
from .tempdir import scratch_folder


def verify(backup: Backup, store: Path) -> dict[str, str]:
    """Its checksums, its indexes and its databases. Returns what the check of each database gave."""
    # A copy, so that the indexes of many backups are not in memory at once.
    backup = Backup(backup.folder)
    backup.audit()
    verdicts: dict[str, str] = {}
    for part in backup.manifest.parts:
        files = (entry for entry in backup.entries(part) if entry.info.isreg())
        if found := {entry.path for entry in files if databases.is_database(databases.head_of(entry))}:
            with scratch_folder(store) as scratch:
                verdicts.update(_check(backup, part, found, scratch))
    if damaged := [path for path, verdict in verdicts.items() if verdict == DAMAGED]:
        raise Failure(Code.DATABASE_DAMAGED, f"in backup {backup.id}, the integrity check fails on {some_of(damaged)}")
    return verdicts


def check_those_at_rest(draft: Backup) -> None:
    """Notes each verdict in the manifest. A live copy was checked as it was made."""
    due = {each.path: each for each in draft.manifest.databases or () if each.copy == AT_REST}
    for part in draft.manifest.parts if due else ():
        # With no room for a check, the backup is still wanted.
        with suppress(Failure), scratch_folder(draft.folder) as scratch:
            found = due.keys() & draft.index(part).keys()
            for path, verdict in _check(draft, part, found, scratch).items() if found else ():
                due[path].check = verdict


def _check(backup: Backup, part: Part, found: set[str], scratch: Path) -> dict[str, str]:
    """Each is checked once its logs have come by, so that few take room at a time."""
    index, verdicts = backup.index(part), {}
    due = {path: {path + suffix for suffix in ("", WAL, JOURNAL)} & index.keys() for path in found}
    folders = {path: scratch / str(number) for number, path in enumerate(found)}
    for entry in backup.entries(part):
        for path in {entry.path, databases.owner_of(entry.path)[0]} & found:
            if entry.path in due[path]:
                folders[path].mkdir(exist_ok=True)
                with open(folders[path] / (COPY + entry.path[len(path) :]), "wb") as file:
                    file.writelines(entry.blocks)
                due[path].remove(entry.path)
                if not due[path]:
                    verdicts[path] = databases.check(folders[path])
                    shutil.rmtree(folders[path])
    return verdicts
