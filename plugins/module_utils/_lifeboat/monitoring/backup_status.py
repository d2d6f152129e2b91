"""Tell whether a sandbox's backups work, and whether its owner's backup timer does."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ..host import account, systemd
from ..sandbox import backup_records
from ..sandbox.discovery.inventory import finding

SERVICE, TIMER = "lifeboat-backup.service", "lifeboat-backup.timer"


def of_sandbox(directory: Path, last_good: dict[str, str] | None) -> tuple[dict[str, Any], list[dict[str, str]]]:
    """Return when it was last checked, saved, sent and drilled, and a finding for each of those that is failing."""
    backup, upload, drill = (backup_records.read(directory / name) for name in backup_records.FILES)
    saved = last_good and last_good["created"]
    # A check counts only while the state that it found is that of the backup to rely on.
    is_current = last_good is not None and backup.digest == last_good["digest"]
    checked = max(backup.succeeded, saved) if is_current and backup.succeeded and saved else saved
    findings = [
        (backup, finding("backup-failing", f"its backups have failed since {backup.failing_since}: {backup.error}")),
        (
            upload,
            finding("upload-failing", f"sending to restic has failed since {upload.failing_since}: {upload.error}"),
        ),
        (drill, finding("drill-failing", f"its drills have failed since {drill.failing_since}: {drill.error}")),
    ]
    status = {"checked": checked, "saved": saved, "sent": upload.succeeded, "drilled": drill.succeeded}
    return status, [found for record, found in findings if record.failing_since]


def of_timer() -> list[dict[str, str]]:
    """Return a finding if this user has a backup timer that does not run, or whose last run failed."""
    config = os.environ.get("XDG_CONFIG_HOME") or account.home() / ".config"
    if not os.path.exists(os.path.join(config, "systemd/user", TIMER)):
        return []
    if not systemd.is_active(TIMER):
        return [finding("backup-timer-stopped", f"{TIMER} is installed and is not running")]
    data = os.environ.get("XDG_DATA_HOME") or account.home() / ".local/share"
    if (last_run := backup_records.read(Path(data, "lifeboat/backup", backup_records.TIMER_RUN))).failing_since:
        return [finding("backup-timer-failing", f"the last run of {SERVICE} failed: {last_run.error}")]
    result = (systemd.describe_unit(SERVICE, "Result") or {}).get("Result")
    if result != ["success"]:
        return [finding("backup-timer-failing", f"the last run of {SERVICE} failed")]
    return []
