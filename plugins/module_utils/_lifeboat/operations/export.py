"""Implement the `sandbox_export` module."""

from __future__ import annotations

import json
import os
import tarfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..backups.sources import Sources, query_of
from ..core.call_result import CallResult
from ..core.errors import Code, Failure, host_io
from ..core.io.durable import sync_directory, synced_file
from ..sandbox.options import Options
from ..state.format.reader import MANIFEST_FILE
from ..state.store.export import Export, prepare_export
from ..state.store.tempdir import temporary_directory


def run(options: Options, report: CallResult, params: dict[str, Any]) -> None:
    """Write a backup to `dest` as one archive, unless that is already an export of it."""
    sources = Sources(options, report, params["name"])
    results = report.results
    dest = Path(params["dest"])
    results.update(backup=None, export=None)
    if not dest.is_absolute() or not dest.parent.is_dir():
        raise Failure(
            Code.INVALID_INPUT, f"dest must be an absolute path in a directory that exists, not {str(dest)!r}"
        )
    chosen = sources.choose(query_of(params, or_other=True), None)
    results["backup"] = chosen.describe()
    if os.path.lexists(dest):
        earlier = _manifest_in(dest) if dest.is_file() else {}
        if earlier.get("id") != chosen.id or not isinstance(earlier.get("export"), dict):
            raise Failure(Code.INVALID_INPUT, f"{dest} exists, and is not an export of backup {chosen.id}")
        results["export"] = {**earlier["export"], "path": str(dest)}
        return
    with temporary_directory(options.store) as scratch:
        backup = sources.open(chosen, scratch)
        backup.verify_deep()
        export = prepare_export(backup)
        if report.check_mode:
            with open(os.devnull, "wb") as nowhere:
                export.write(nowhere)
        else:
            _write(export, dest)
    report.act(params["name"], "export", f"backup {chosen.id} to {dest}")
    report.diff(params["name"], {str(dest): "absent"}, {str(dest): "present"})
    results["export"] = {**export.lists, "path": str(dest)}


def _write(export: Export, dest: Path) -> None:
    """Write the export atomically."""
    draft = dest.with_name(f".{dest.name}.draft")
    with host_io(f"write {dest}"):
        try:
            with synced_file(draft) as file:
                export.write(file)
            draft.rename(dest)
        finally:
            draft.unlink(missing_ok=True)
        sync_directory(dest.parent)


def _manifest_in(file: Path) -> dict[str, Any]:
    """Return the manifest in an exported archive, or an empty dict if the file is not one."""
    with suppress(OSError, EOFError, tarfile.TarError, ValueError, TypeError), tarfile.open(file, "r|gz") as tar:
        for member in tar:
            if member.name.partition("/")[2] == MANIFEST_FILE and (content := tar.extractfile(member)):
                return dict(json.load(content))
    return {}
