"""Implement the `_backups` module: list, verify, drill or remove backups, or list or extract the files of one."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...backups.sources import Sources, query_of, remotes_by_name
from ...core import paths
from ...core.call_result import CallResult
from ...core.errors import Code, Failure, host_io
from ...core.io.durable import private_opener
from ...engine.connection import require_sdk
from ...sandbox import backup_records
from ...sandbox.options import Options, check_name
from ...state.format.reader import ID_PATTERN, Backup
from ...state.store import catalog
from ...state.store.catalog import CatalogEntry
from ...state.store.store import LATEST
from ...state.store.tempdir import temporary_directory
from ...state.tar.item import FILE
from .. import backup, backup_info, drill

_MAX_FILES_LISTED = 10_000


def run(options: Options, report: CallResult, params: dict[str, Any]) -> None:
    """Take the action on the named sandbox's backups, or on those of every name. Raise the first failure at the end."""
    _check(params)
    report.results["backups"] = []
    failures = []
    try:
        remotes = remotes_by_name(options, report, params["name"]) if options.restic else {}
    except Failure as failure:
        remotes = {}
        failures.append(failure)
    names = [params["name"]] if params["name"] else sorted({*_names_in(options.store), *remotes} - set(params["skip"]))
    for name in names:
        sources = Sources(options, report, name)
        entries = [
            each for each in catalog.listed(sources.local_backups, remotes.get(name, [])) if _is_wanted(each, params)
        ]
        try:
            if entries:
                _Task(options, report, {**params, "name": name}, sources).run(entries)
        except Failure as failure:
            failures.append(failure.about(name))
    if failures:
        raise failures[0]


def _check(params: dict[str, Any]) -> None:
    action = params["action"]
    needs = {"remove": ("name", "backup_id"), "files": ("name",), "fetch": ("name", "path")}.get(action, ())
    variables = {"name": "lifeboat_names", "backup_id": "lifeboat_backup_id", "path": "lifeboat_path"}
    # A name that only the inventory gives is no choice.
    given = {**params, "name": params["name"] if params["is_chosen"] else None}
    if missing := [variables[option] for option in needs if not given[option]]:
        raise Failure(Code.INVALID_INPUT, f"lifeboat_action={action} needs {' and '.join(missing)}")
    if params["path"] and not (params["path"].startswith("/") and paths.is_canonical(paths.tidy(params["path"]))):
        raise Failure(Code.INVALID_INPUT, f"lifeboat_path must be absolute and free of '..', not {params['path']!r}")
    if params["source_host"] and action != "list" and not params["is_only_host"]:
        message = f"each host of this run would {action} the backups of {params['source_host']}"
        raise Failure(Code.INVALID_INPUT, message, hint="Choose one host with --limit.")


def _names_in(store: Path) -> list[str]:
    """Return the names that have a backup in the store."""
    names = set()
    with host_io(f"list {store}"):
        for found in store.glob("*/*Z-*"):
            with suppress(Failure):
                names.update([check_name(found.parent.name)] if ID_PATTERN.fullmatch(found.name) else [])
    return sorted(names)


def _is_wanted(entry: CatalogEntry, params: dict[str, Any]) -> bool:
    """Return whether this host is to deal with a backup. Hosts can share a repository, and each checks its own."""
    if params["source_host"]:
        return entry.is_readable and entry.facts.host == params["source_host"]
    return params["action"] == "list" or entry.is_of(None)


class _Task:
    """One action on the backups of one name."""

    def __init__(self, options: Options, report: CallResult, params: dict[str, Any], sources: Sources) -> None:
        self._options = options
        self._report = report
        self._params = params
        self._sources = sources

    def run(self, entries: list[CatalogEntry]) -> None:
        action, params = self._params["action"], self._params
        query = query_of({**params, "backup_id": params["backup_id"] or LATEST}, or_other=True)
        self._sources.local_backups.check_reference(query.reference)
        if action in ("list", "verify") and not (params["backup_id"] or params["before"]):
            chosen = entries
        elif matching := list(query.matching(entries)):
            chosen = [catalog.first_accepted(iter(matching))[0]]
        else:
            return
        rows = [self._row(entry) for entry in chosen]
        self._report.results["backups"] += rows
        for entry, row in zip(chosen, rows):
            try:
                row.update(getattr(self, f"_{action}")(entry))
            except Failure as failure:
                row["error"] = failure.describe()

    def _row(self, entry: CatalogEntry) -> dict[str, Any]:
        row = {"name": self._params["name"], "id": entry.id, "is_held": entry.is_held, "error": None}
        row.update(in_store=entry.local is not None, in_restic=entry.remote is not None)
        if not entry.is_readable:
            return {**row, "flaw": "is damaged"}
        facts = entry.facts
        image = facts.image_name
        with suppress(Failure, LookupError):
            # Release 1.0.0 has the name only there.
            image = image or (entry.local.container.config["Image"] if entry.local else "")
        described = {key: getattr(facts, key) for key in ("created", "host", "kind", "label", "bytes", "consistency")}
        return {**row, **described, "flaw": facts.flaw, "image": image or facts.image_id}

    def _list(self, _entry: CatalogEntry) -> dict[str, Any]:
        return {}

    def _verify(self, entry: CatalogEntry) -> dict[str, Any]:
        error = backup_info.describe(self._sources, entry, verify=True)["error"]
        is_corrupt = error and error["code"] == Code.BACKUP_CORRUPT.public_name
        if is_corrupt and (record := drill.record_for(self._sources, entry, self._report)):
            backup_records.note_error(record, error["msg"])
        return {"done": "intact", "error": error}

    def _drill(self, entry: CatalogEntry) -> dict[str, Any]:
        require_sdk()
        choice = {"backup_id": entry.id, "before": None, "from_restic": False, "image": None}
        own = CallResult(check_mode=self._report.check_mode)
        try:
            drill.run(self._options, own, {**self._params, **choice})
        finally:
            self._report.absorb(own)
        if own.check_mode:
            return {"done": "intact, and not drilled in check mode"}
        return {"done": "restored and started" if own.results["drill"]["healthy_by"] else "restored"}

    def _remove(self, entry: CatalogEntry) -> dict[str, Any]:
        name = self._params["name"]
        if self._params["backup_id"] == LATEST:
            raise Failure(Code.INVALID_INPUT, "removing 'latest' would take another backup at every run; give its ID")
        if entry.local:
            require_sdk()
            backup.remove(self._options, self._report, name, entry.id)
        elif entry.remote and self._report.act(name, "forget-backup", entry.id):
            self._sources.restic_backups.remove([entry.remote])
        return {"done": "would be removed" if self._report.check_mode else "removed"}

    def _files(self, entry: CatalogEntry) -> dict[str, Any]:
        top = paths.tidy(self._params["path"] or "/")
        with temporary_directory(self._options.store) as scratch:
            opened = self._sources.open(entry, scratch)
            items = {
                path: item
                for part in opened.manifest.parts
                for path, item in opened.index(part).items()
                if paths.is_within(path, top)
            }
        shown = [items[path] for path in sorted(items)[:_MAX_FILES_LISTED]]
        files = [{key: getattr(item, key) for key in ("path", "type", "mode", "uid", "gid", "size")} for item in shown]
        return {"files": files, "files_not_listed": len(items) - len(shown)}

    def _fetch(self, entry: CatalogEntry) -> dict[str, Any]:
        path = paths.tidy(self._params["path"])
        with temporary_directory(self._options.store) as scratch:
            opened = self._sources.open(entry, scratch)
            if self._report.check_mode:
                _extract(opened, path, None)
                return {"done": f"has {path}"}
            copy = Path(self._params["directory"], f"{self._params['name']}-{entry.id}")
            _extract(opened, path, copy)
        return {"copy": str(copy), "file": path}


def _extract(opened: Backup, path: str, copy: Path | None) -> None:
    """Write one regular file of a backup to a private file, if one is given. Raise if the backup has no such file."""
    for part in opened.manifest.parts:
        if (item := opened.index(part).get(path)) and item.type == FILE:
            opened.verify_part(part)
            with host_io(f"write {copy}"), open(copy or os.devnull, "wb", opener=private_opener) as file:
                for entry in opened.entries(part, {path}):
                    file.writelines(entry.blocks)
            return
    hint = "List its files with lifeboat_action=files."
    raise Failure(Code.BACKUP_NOT_FOUND, f"backup {opened.id} has no regular file {path}", hint=hint)
