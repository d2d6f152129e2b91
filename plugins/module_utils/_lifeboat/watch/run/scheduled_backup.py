"""Run the backup timer's job, without Ansible."""

from __future__ import annotations

from functools import partial
from typing import Any

from ...core.call_result import CallResult
from ...core.errors import Code, Failure
from ...core.retry import Policy, retry
from ...engine.connection import require_sdk
from ...operations import backup
from ...sandbox.discovery import SandboxFinder
from ...sandbox.inventory import list_sandboxes
from ...sandbox.options import Options
from ..install.backup_timer import TAKEN_OFF
from ..settings import WatchSettings
from .log import log, log_result

# The next chance may be a day away, so wait for a repair that is in progress.
_WHILE_BUSY = Policy(first_pause=2, longest_pause=30, seconds=900, codes=frozenset({Code.SANDBOX_BUSY}))


def save_all(settings: WatchSettings) -> list[Failure]:
    """Back up each scheduled sandbox in turn, and return the failures."""
    require_sdk()
    failures: list[Failure] = []
    # A sandbox that is scheduled by name has options of its own.
    skipped_in_discovery = {target["name"] for target in settings.targets}.union(settings.variables.get(TAKEN_OFF, ()))
    for target in settings.targets:
        found = list_sandboxes(SandboxFinder(Options.from_params(target), CallResult()), target["name"])
        failures += found.problems
        for name, gateway in found.targets:
            if target["name"] is None and name in skipped_in_discovery:
                continue
            try:
                params = {**target, "name": name, "gateway": gateway}
                retry(partial(_save, params, discovered=target["name"] is None), _WHILE_BUSY)
            except Exception as error:
                failures.append(Failure.of(error).about(name))
    return failures


def _save(params: dict[str, Any], *, discovered: bool) -> None:
    options, report = Options.from_params(params), CallResult()
    try:
        backup.run(
            options, report, {**params, "state": "present", "backup_id": None, "label": None}, discovered=discovered
        )
    finally:
        log_result(report)
    saved = report.results["backup"]
    log(f"{params['name']}: its state is in backup {saved['id']} ({saved['consistency']})")
