"""The `sandbox_backup_info` module."""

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
from ..state.store.tempdir import scratch_folder


def run(options: Options, report: CallResult, params: dict[str, Any]) -> None:
    sources, results = Sources(options, report, params["name"]), report.results
    results["nemoclaw_snapshots"] = list(snapshots.listed(options.nemoclaw_dir, params["name"]))
    # If restic cannot be asked, the failure still carries the store's own.
    results["backups"] = [_listed(sources, each, verify=False) for each in catalog.listed(sources.shelf, [])]
    backups = catalog.listed(sources.shelf, sources.remotes())
    if params["backup_id"]:
        sources.shelf.check_reference(params["backup_id"])
        try:
            fitting = catalog.candidates(backups, query_of(params, or_other=True), None, str(sources.shelf.folder))
            backups = [catalog.first_accepted(fitting)[0]]
        except Failure as failure:
            if failure.code is not Code.BACKUP_NOT_FOUND:
                raise
            backups = []
    elif params["source_host"]:
        backups = [each for each in backups if each.is_readable and each.facts.host == params["source_host"]]
    results["backups"] = [_listed(sources, each, verify=params["verify"]) for each in backups]


def _listed(sources: Sources, listed: CatalogEntry, *, verify: bool) -> dict[str, Any]:
    described, store = listed.describe(), sources.shelf.root

    def check(backup: Backup) -> None:
        verdicts = verification.verify(backup, store)
        known = {each["path"]: each for each in described.get("databases") or ()}
        described["databases"] = [
            {"copy": None, **known.get(path, {}), "path": path, "check": verdicts[path]} for path in verdicts
        ]

    try:
        if listed.local and listed.local.manifest and verify:
            check(listed.local)
        if listed.remote and verify:
            with scratch_folder(store) as scratch:
                fetched = sources.offsite.fetch(listed.remote, scratch)
                described.update(
                    {key: value for key, value in fetched.describe().items() if key not in ("path", "held")}
                )
                check(fetched)
    except Failure as failure:
        return {**described, "verified": False, "error": failure.describe()}
    return {**described, "verified": True if verify else None, "error": None}
