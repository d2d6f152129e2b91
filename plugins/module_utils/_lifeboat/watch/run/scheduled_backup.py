"""Run the backup timer's job, without Ansible."""

from __future__ import annotations

from functools import partial
from typing import Any

from ...backups.saving import WHILE_UNREACHABLE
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
from .scheduled_check import ScheduledCheck

# The next chance may be a day away, so wait for a repair that is in progress.
_WHILE_BUSY = Policy(first_pause=2, longest_pause=30, seconds=900, codes=frozenset({Code.SANDBOX_BUSY}))


def save_all(settings: WatchSettings) -> list[Failure]:
    """Back up each scheduled sandbox in turn, check its backups if that is due, and return the failures."""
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
                _save_and_check({**target, "name": name, "gateway": gateway}, discovered=target["name"] is None)
            except Exception as error:
                failures.append(Failure.of(error).about(name))
    return failures


def _save_and_check(params: dict[str, Any], *, discovered: bool) -> None:
    finder = SandboxFinder(Options.from_params(params), CallResult())
    sandbox = retry(lambda: finder.sandbox(params["name"], discovered=discovered), WHILE_UNREACHABLE)
    check = ScheduledCheck(params, sandbox.directory)
    # Before the backup, so that it writes anew whatever is found damaged.
    damaged = check.find_damaged() if check.is_due() else None
    backup_id = retry(partial(_save, params, discovered=discovered), _WHILE_BUSY)
    if damaged is not None:
        check.finish(backup_id, damaged)


def _save(params: dict[str, Any], *, discovered: bool) -> str:
    options, report = Options.from_params(params), CallResult()
    try:
        backup.run(
            options, report, {**params, "state": "present", "backup_id": None, "label": None}, discovered=discovered
        )
    finally:
        log_result(report)
    saved = report.results["backup"]
    log(f"{params['name']}: its state is in backup {saved['id']} ({saved['consistency']})")
    return str(saved["id"])
