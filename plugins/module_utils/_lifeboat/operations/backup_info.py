"""Implement the `sandbox_backup_info` module."""

from __future__ import annotations

from typing import Any

from ..backups.sources import Sources, query_of
from ..core.call_result import CallResult
from ..core.errors import Code, Failure
from ..nemoclaw.migrate import snapshots
from ..sandbox.options import Options
from ..state.format.reader import Backup
from ..state.store import catalog, verification
from ..state.store.catalog import CatalogEntry
from ..state.store.tempdir import temporary_directory


def run(options: Options, report: CallResult, params: dict[str, Any]) -> None:
    """List a sandbox's backups in the store and in restic, and NemoClaw's snapshots of it."""
    sources = Sources(options, report, params["name"])
    results = report.results
    results["nemoclaw_snapshots"] = list(snapshots.listed(options.nemoclaw_dir, params["name"]))
    # If restic cannot be asked, the failed result still lists the local backups.
    results["backups"] = [describe(sources, each, verify=False) for each in catalog.listed(sources.local_backups, [])]
    backups = catalog.listed(sources.local_backups, sources.remotes())
    if params["backup_id"]:
        sources.local_backups.check_reference(params["backup_id"])
        try:
            candidates = catalog.candidates(
                backups, query_of(params, or_other=True), None, str(sources.local_backups.directory)
            )
            backups = [catalog.first_accepted(candidates)[0]]
        except Failure as failure:
            if failure.code is not Code.BACKUP_NOT_FOUND:
                raise
            backups = []
    elif params["source_host"]:
        backups = [each for each in backups if each.is_readable and each.facts.host == params["source_host"]]
    results["backups"] = [describe(sources, each, verify=params["verify"]) for each in backups]


def describe(sources: Sources, entry: CatalogEntry, *, verify: bool) -> dict[str, Any]:
    """Describe one backup. With `verify`, check each of its copies and report a failure in the description."""
    described = entry.describe()
    store = sources.local_backups.root

    def check(backup: Backup) -> None:
        verdicts = verification.verify(backup, store)
        known = {each["path"]: each for each in described.get("databases") or ()}
        described["databases"] = [
            {"copy": None, **known.get(path, {}), "path": path, "check": verdicts[path]} for path in verdicts
        ]

    try:
        if entry.local and entry.local.manifest and verify:
            check(entry.local)
        if entry.remote and verify:
            with temporary_directory(store) as scratch:
                fetched = sources.restic_backups.fetch(entry.remote, scratch)
                described.update(
                    {key: value for key, value in fetched.describe().items() if key not in ("path", "held")}
                )
                check(fetched)
    except Failure as failure:
        return {**described, "verified": False, "error": failure.describe()}
    return {**described, "verified": True if verify else None, "error": None}
