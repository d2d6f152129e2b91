"""Where one name's backups are: the store and, if one is given, a restic repository. It needs no engine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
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
from ..state.restic.repository import Offsite, Remote
from ..state.restic.restic_cli import Restic
from ..state.store import catalog
from ..state.store.catalog import BackupQuery, CatalogEntry
from ..state.store.store import LATEST, BackupDirectory


def query_of(params: dict[str, Any], *, or_other: bool) -> BackupQuery:
    before = params.get("before")
    if before is not None and params["backup_id"] != LATEST:
        raise Failure(Code.INVALID_INPUT, "`before` chooses among all backups, so it does not go with a `backup_id`")
    moment = None if before is None else times.moment(before, "before")
    return BackupQuery(params["backup_id"], moment, params["source_host"], or_other)


class Sources:
    def __init__(self, options: Options, report: CallResult, name: str) -> None:
        self._options, self._report, self._name = options, report, check_name(name)
        self.shelf = BackupDirectory(options.store, name)

    @cached_property
    def offsite(self) -> Offsite:
        options = self._options
        if options.restic is None:
            raise AssertionError("restic is not set")
        patience = {"timeout": options.timeout, "stall_timeout": options.stall_timeout}
        return Offsite(Restic(options.restic, may_cache=not self._report.check_mode, **patience), self._name)

    def remotes(self) -> list[Remote]:
        return (self.remotes_if_there() or []) if self._options.restic else []

    def remotes_if_there(self, *, to_create: bool = False) -> list[Remote] | None:
        """None if there is no repository."""
        remotes = self.offsite.all_if_there(to_create=to_create)
        if warning := self.offsite.blind_spot:
            self._report.warn(self._name, warning)
        return remotes

    def choose(
        self, query: BackupQuery, lineage: Sequence[Identity] | None, *, needs_restic: bool = False
    ) -> CatalogEntry:
        return self.first_accepted(self.candidates(query, lineage, needs_restic=needs_restic))

    def first_accepted(self, fitting: Iterator[CatalogEntry]) -> CatalogEntry:
        chosen, passed_over = catalog.first_accepted(fitting)
        if passed_over:
            newer = some_of([each.id for each in passed_over])
            self._report.warn(self._name, f"backup {chosen.id} is taken, since the newer {newer} is not of one moment")
        return chosen

    def candidates(
        self, query: BackupQuery, lineage: Sequence[Identity] | None, *, needs_restic: bool = False
    ) -> Iterator[CatalogEntry]:
        self.shelf.check_reference(query.reference)
        where = f"{self.shelf.folder}{', with the restic repository,' if self._options.restic else ''}"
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
            fitting = catalog.candidates(catalog.listed(self.shelf, []), query, lineage, where)
            try:
                first = next(fitting)
            except Failure:
                raise unreachable from unreachable.__cause__
            self._report.warn(self._name, f"only the store was searched: {unreachable.message}")
            return chain([first], fitting)
        return catalog.candidates(catalog.listed(self.shelf, remotes), query, lineage, where)

    def open(self, chosen: CatalogEntry, fetch_into: Path) -> Backup:
        if chosen.local and (chosen.remote is None or chosen.local.is_intact):
            return chosen.local
        if chosen.remote is None:
            raise AssertionError("a listed backup is in the store or in restic")
        if chosen.local:
            self._report.warn(self._name, f"{chosen.local.folder} is damaged, so restic's copy of it is used")
        return self.offsite.fetch(chosen.remote, fetch_into)
