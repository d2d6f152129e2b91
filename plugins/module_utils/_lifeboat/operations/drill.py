"""Implement the `sandbox_drill` module."""

from __future__ import annotations

import hashlib
import os
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from ..backups import space
from ..backups.sources import Sources, query_of
from ..core.call_result import CallResult
from ..core.errors import Code, Failure
from ..engine.client import Engine
from ..engine.connect import connect_engine
from ..engine.connection import Connection, find_endpoint
from ..host import account, lock
from ..openshell.containers import NAME_LABEL, is_managed
from ..restore import drill, new_container
from ..sandbox import backup_records
from ..sandbox.journal import directory_of
from ..sandbox.options import Options
from ..state.store import verification
from ..state.store.catalog import CatalogEntry
from ..state.store.tempdir import temporary_directory


def run(options: Options, report: CallResult, params: dict[str, Any]) -> None:
    """Restore a backup into a temporary container, compare the result with the backup, and start it if asked to.

    The sandbox's lock is not taken, so that a long drill does not delay a repair.
    """
    sources = Sources(options, report, params["name"])
    results = report.results
    results.update(backup=None, drill=None)
    chosen = sources.choose(query_of(params, or_other=True), None, needs_restic=params["from_restic"])
    if params["from_restic"]:
        if chosen.remote is None:
            raise Failure(Code.BACKUP_NOT_FOUND, f"restic does not have backup {chosen.id}")
        chosen.local = None
    results["backup"] = chosen.describe()
    record = None if params["image"] else record_for(sources, chosen, report)
    with backup_records.noting_failure(record):
        results["drill"] = _drill(options, report, params, sources, chosen)
    if record:
        backup_records.note_success(record, chosen.facts)


def record_for(sources: Sources, chosen: CatalogEntry, report: CallResult) -> Path | None:
    """Return the file that records a check of this backup, if it holds the newest state of a sandbox of this host."""
    newest = sources.local_backups.newest_of_any()
    if report.check_mode or not (newest and newest.is_readable and chosen.is_readable and chosen.is_of(None)):
        return None
    is_current = newest.facts.digest == chosen.facts.digest
    return directory_of(chosen.facts.identity) / backup_records.DRILL if is_current else None


def _drill(
    options: Options, report: CallResult, params: dict[str, Any], sources: Sources, chosen: CatalogEntry
) -> dict[str, Any]:
    began = time.monotonic()
    key = hashlib.sha256(f"{os.geteuid()} {params['name']}".encode()).hexdigest()[:16]
    one_at_a_time = lock.hold(
        account.state_directory() / "drills" / f"{params['name']}.lock", f"a drill of {params['name']}"
    )
    drill_lock = nullcontext() if report.check_mode else one_at_a_time
    with drill_lock, temporary_directory(options.store) as scratch:
        backup = sources.open(chosen, scratch)
        verdicts = verification.verify(backup, options.store)
        engine = connect_engine(Connection(find_endpoint(options.docker_host), options.stall_timeout))
        image_id = new_container.image_for(engine, backup, params["image"])
        _check_not_a_sandbox_image(engine, image_id)
        sandbox = drill.as_sandbox(engine, backup, key, options, report)
        workload = drill.workload_of(sandbox, backup) if params["start"] else {}
        compared = healthy_by = None
        if not report.check_mode:
            drill.remove_leftovers(engine, key)
        space.check_engine(engine, backup)
        if not report.check_mode:
            with drill.restored(engine, backup, image_id, key, workload) as container:
                compared = sum(part.entries for part in backup.manifest.parts if part.restored)
                healthy_by = drill.prove(sandbox, container) if workload else None
    checked = [{"path": path, "check": verdict} for path, verdict in verdicts.items()]
    seconds = round(time.monotonic() - began, 2)
    return {
        "compared": compared,
        "databases": checked,
        "image_id": image_id,
        "seconds": seconds,
        "healthy_by": healthy_by,
    }


def _check_not_a_sandbox_image(engine: Engine, image_id: str) -> None:
    labels = ((engine.image(image_id) or {}).get("Config") or {}).get("Labels") or {}
    if is_managed(labels) or NAME_LABEL in labels:
        message = "the image has OpenShell's labels, so a gateway would take the drill's container for a sandbox"
        raise Failure(Code.RESTORE_CONFLICT, message, hint="Set `image` to one that was not committed from a sandbox.")
