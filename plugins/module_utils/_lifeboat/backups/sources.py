"""Find one name's backups in the store and, if one is given, in a restic repository. This needs no engine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from ..core.call_result import CallResult
from ..core.errors import Code, Failure
from ..core.memo import cached_property
from ..core.parsing import times
from ..core.text import some_of
from ..sandbox.options import Options, check_name
from ..state.format.manifest import Identity
from ..state.format.reader import Backup
from ..state.restic.repository import RemoteBackup, ResticBackups
from ..state.restic.restic_cli import open_restic
from ..state.store import catalog
from ..state.store.catalog import BackupQuery, CatalogEntry
from ..state.store.store import LATEST, BackupDirectory


def query_of(params: dict[str, Any], *, or_other: bool) -> BackupQuery:
    """Build the query that a module's `backup_id`, `before` and `source_host` describe."""
    before = params.get("before")
    if before is not None and params["backup_id"] != LATEST:
        raise Failure(Code.INVALID_INPUT, "`before` chooses among all backups, so it does not go with a `backup_id`")
    moment = None if before is None else times.moment(before, "before")
    return BackupQuery(params["backup_id"], moment, params["source_host"], or_other)


def _restic_backups(options: Options, report: CallResult, name: str | None) -> ResticBackups:
    if options.restic is None:
        raise AssertionError("restic is not set")
    timeouts = {"timeout": options.timeout, "stall_timeout": options.stall_timeout}
    return ResticBackups(open_restic(options.restic, may_cache=not report.check_mode, **timeouts), name)


def remotes_by_name(options: Options, report: CallResult, name: str | None = None) -> dict[str, list[RemoteBackup]]:
    """Return the backups in restic of one name, or of all, newest first."""
    in_restic = _restic_backups(options, report, name and check_name(name))
    found: dict[str, list[RemoteBackup]] = {}
    for remote in in_restic.all_if_repository_exists() or ():
        # Anyone who has the password can write tags.
        with suppress(Failure):
            found.setdefault(check_name(remote.name), []).append(remote)
    if warning := in_restic.listing_warning:
        report.warn("restic", warning)
    return found


class Sources:
    """The store and the restic repository, searched as one."""

    def __init__(self, options: Options, report: CallResult, name: str) -> None:
        self._options = options
        self._report = report
        self._name = check_name(name)
        self.local_backups = BackupDirectory(options.store, name)

    @cached_property
    def restic_backups(self) -> ResticBackups:
        return _restic_backups(self._options, self._report, self._name)

    def remotes(self) -> list[RemoteBackup]:
        """Return the backups in restic, or none if restic is not set or has no repository."""
        return (self.remotes_if_repository_exists() or []) if self._options.restic else []

    def remotes_if_repository_exists(self, *, to_create: bool = False) -> list[RemoteBackup] | None:
        """Return the backups in restic, or None if there is no repository."""
        remotes = self.restic_backups.all_if_repository_exists(to_create=to_create)
        if warning := self.restic_backups.listing_warning:
            self._report.warn(self._name, warning)
        return remotes

    def choose(
        self, query: BackupQuery, lineage: Sequence[Identity] | None, *, needs_restic: bool = False
    ) -> CatalogEntry:
        """Return the best backup that matches the query."""
        return self.first_accepted(self.candidates(query, lineage, needs_restic=needs_restic))

    def first_accepted(self, matching: Iterator[CatalogEntry]) -> CatalogEntry:
        """Return the first accepted candidate, and warn of newer ones that were skipped."""
        chosen, skipped = catalog.first_accepted(matching)
        if skipped:
            newer = some_of([each.id for each in skipped])
            self._report.warn(self._name, f"backup {chosen.id} is taken, since the newer {newer} is not of one moment")
        return chosen

    def candidates(
        self, query: BackupQuery, lineage: Sequence[Identity] | None, *, needs_restic: bool = False
    ) -> Iterator[CatalogEntry]:
        """Return the backups that match the query, best first.

        If restic is unreachable the store alone is searched, unless `needs_restic` or `query.before` is set.
        """
        self.local_backups.check_reference(query.reference)
        where = f"{self.local_backups.directory}{', with the restic repository,' if self._options.restic else ''}"
        try:
            remotes = self.remotes()
        except Failure as unreachable:
            if needs_restic:
                raise
            if query.before:
                unreachable.hint += (
                    " It may have a backup nearer that time. To choose in the store alone, omit `restic`."
                )
                raise
            # A network that is down must not stand in the way of a backup that is right here.
            matching = catalog.candidates(catalog.listed(self.local_backups, []), query, lineage, where)
            try:
                first = next(matching)
            except Failure:
                raise unreachable from unreachable.__cause__
            self._report.warn(self._name, f"only the store was searched: {unreachable.message}")
            return chain([first], matching)
        return catalog.candidates(catalog.listed(self.local_backups, remotes), query, lineage, where)

    def open(self, chosen: CatalogEntry, fetch_into: Path) -> Backup:
        """Return the chosen backup, fetched from restic if the store has no intact copy."""
        if chosen.local and (chosen.remote is None or chosen.local.is_intact):
            return chosen.local
        if chosen.remote is None:
            raise AssertionError("a listed backup is in the store or in restic")
        if chosen.local:
            self._report.warn(self._name, f"{chosen.local.directory} is damaged, so restic's copy of it is used")
        return self.restic_backups.fetch(chosen.remote, fetch_into)
