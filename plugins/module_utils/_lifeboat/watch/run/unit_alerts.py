"""Alert on how a run of the watch or of the backup timer went, and ping its dead man's switch if all is well."""

from __future__ import annotations

import json
import socket
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...core.errors import Failure
from ...monitoring import alerts, report_alerts
from ...monitoring.alerts import BACKUPS_FAIL, FINE, NEEDS_OPERATOR, Observation
from ..settings import WatchSettings
from ..watch_paths import WatchPaths
from .log import log


def after_healing(paths: WatchPaths, settings: WatchSettings, report: Path | None, why_none: str) -> None:
    """Alert on the report of a healing run, or on the lack of one."""
    subject = f"the watch on {socket.gethostname()}"
    observations = [Observation("watch", subject, NEEDS_OPERATOR, why_none)]
    is_well = False
    with suppress(OSError, ValueError, LookupError, TypeError):
        if report:
            data = json.loads(report.read_bytes())
            observations = [Observation("watch", subject, FINE), *report_alerts.observations_of(data)]
            is_well = any(host["sandboxes"] for host in data["hosts"]) and not data["summary"]["needs_operator"]
    _send(paths, settings, observations, "lifeboat_watch_ping_url" if is_well else None)


def after_backups(paths: WatchPaths, settings: WatchSettings, failures: Sequence[Failure]) -> None:
    host = socket.gethostname()
    # A message begins with the sandbox's name.
    causes = tuple(f"{failure.message.partition(':')[0]} [{failure.code.public_name}]" for failure in failures)
    # A long line is cut, so all the causes come first.
    detail = "; ".join([", ".join(causes), *(failure.message for failure in failures)])
    failing = Observation("timer", f"{host}:", BACKUPS_FAIL, detail, causes)
    observation = failing if failures else Observation("timer", f"the backup timer on {host}", FINE)
    _send(paths, settings, [observation], None if failures else "lifeboat_backup_ping_url")


def _send(
    paths: WatchPaths, settings: WatchSettings, observations: list[Observation], ping_variable: str | None
) -> None:
    faults = alerts.send(paths.directory, settings.variables.get("lifeboat_notify"), observations)
    if ping_variable:
        faults += alerts.ping(settings.variables.get(ping_variable), ping_variable)
    for fault in faults:
        log(fault)
