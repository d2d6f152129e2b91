"""Turn what a host knows of a sandbox's backups into faults, which make its row need an operator."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import Any

from ...module_utils._lifeboat.core.errors import Failure
from ...module_utils._lifeboat.core.parsing import times
from .._report import wording
from .._report.schema import parse_time
from .results import Error, Result, error

_READ_THE_TIMERS_LOG = "Read `journalctl --user -u lifeboat-backup`."
HINTS = {
    "backup-failing": "Fix the cause. The next backup that succeeds ends this.",
    "upload-failing": "Run `restic snapshots` with the same repository and password. The next backup sends the rest.",
    "drill-failing": "Fix the cause, then drill it again with the playbook `backups` and lifeboat_action=drill.",
    "backup-timer-failing": f"{_READ_THE_TIMERS_LOG} After the fix, run `systemctl --user start lifeboat-backup`.",
    "backup-timer-stopped": "Run `systemctl --user start lifeboat-backup.timer`.",
}
_BACK_UP = "Back it up, and set lifeboat_backup_schedule to keep doing so."


def among(findings: list[Result]) -> list[Error]:
    """Return the findings that mean that backups do not work, as errors."""
    return [
        error(each["code"], each["msg"], HINTS[each["code"]], "state") for each in findings if each["code"] in HINTS
    ]


def seconds_of(max_age: Any) -> int | None:
    """Return `lifeboat_max_backup_age` in seconds, or None if it is unset. Raise ValueError if it is invalid."""
    try:
        return None if max_age in (None, "") else times.span(str(max_age), "lifeboat_max_backup_age")
    except Failure as failure:
        raise ValueError(failure.message) from None


def overdue(backups: Result, max_seconds: int) -> list[Error]:
    """Return a fault if no good backup is known to have been up to date within the time."""
    if not backups["checked"]:
        return [error("backup-missing", "it has no good backup", _BACK_UP, "state")]
    age = (datetime.now(timezone.utc) - parse_time(backups["checked"])).total_seconds()
    message = f"its last good backup was up to date {wording.duration(age)} ago, which is over lifeboat_max_backup_age"
    return [error("backup-too-old", message, _BACK_UP, "state")] if age > max_seconds else []
