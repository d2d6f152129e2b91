"""Verify a sandbox's backups and drill the newest, when the backup timer finds that this is due."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...core.call_result import CallResult
from ...core.errors import Code, Failure, host_io
from ...core.io import bounded
from ...core.io.durable import replace_file
from ...core.parsing import typed
from ...core.text import some_of
from ...operations import drill
from ...sandbox import backup_records
from ...sandbox.options import Options
from ...state.store.store import BackupDirectory
from ..install.backup_timer import seconds_between_checks
from .log import log, log_result

# The timer's own jitter must not put a check off by a whole run.
_EARLY_SHARE = 0.05


class ScheduledCheck:
    """The check of one sandbox's backups. `params` are its options on the timer, and `directory` is its journal's."""

    def __init__(self, params: dict[str, Any], directory: Path) -> None:
        self._params = params
        self._options = Options.from_params(params)
        self._record = directory / "last-check.json"

    def is_due(self) -> bool:
        """Return whether the last check that passed is long enough ago."""
        if (interval := seconds_between_checks(self._params)) is None:
            return False
        with suppress(OSError, ValueError, LookupError, TypeError, Failure):
            age = time.time() - typed.parse(bounded.read_file(self._record, bounded.SMALL_FILE_BYTES))["time"]
            return not 0 <= age < interval * (1 - _EARLY_SHARE)
        return True

    def find_damaged(self) -> list[str]:
        """Read every backup in the store, and return the IDs of the damaged ones. No later backup links to those."""
        backups = BackupDirectory(self._options.store, self._params["name"]).all()
        # Another run may remove one meanwhile.
        return [backup.id for backup in backups if not backup.is_intact and backup.directory.exists()]

    def finish(self, backup_id: str, damaged: list[str]) -> None:
        """Drill a backup, and record the check. Raise if either step found a fault, so that the next run repeats it."""
        name, report = self._params["name"], CallResult()
        choice = {"backup_id": backup_id, "before": None, "source_host": None, "from_restic": False, "image": None}
        try:
            drill.run(self._options, report, {"name": name, "start": self._params.get("check_start"), **choice})
        finally:
            log_result(report)
        if damaged:
            hint = f"Backup {backup_id} is intact. Check the disk, and remove those with `state: absent`."
            failure = Failure(Code.BACKUP_CORRUPT, f"these backups are damaged: {some_of(damaged)}", hint=hint)
            backup_records.note_failure(self._record.with_name(backup_records.DRILL), failure)
            raise failure
        with host_io(f"write {self._record}"):
            replace_file(self._record, json.dumps({"format": 1, "time": time.time(), "backup_id": backup_id}).encode())
        log(f"{name}: its backups are intact, and {backup_id} has passed a drill")
