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
from ...sandbox.discovery.finder import SandboxFinder
from ...sandbox.discovery.inventory import list_sandboxes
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
    for target in settings.targets:
        found = list_sandboxes(SandboxFinder(Options.from_params(target), CallResult()), target["name"])
        failures += found.problems
        if (labels := target.get("container_labels")) and not (target["name"] or found.targets or found.problems):
            hint = "If they are gone for good, take the labels off the timer with lifeboat_backup_schedule=never."
            failures.append(Failure(Code.SANDBOX_NOT_FOUND, f"no container has {' and '.join(labels)}", hint=hint))
        for name, gateway, workspace in found.targets:
            try:
                if target["name"] is None and _is_scheduled_by_name(settings, target, name, workspace):
                    continue
                place = {"name": name, "gateway": gateway, "workspace": workspace or target["workspace"]}
                _save_and_check({**target, **place}, discovered=target["name"] is None)
            except Exception as error:
                failures.append(Failure.of(error).about(name))
    return failures


def _is_scheduled_by_name(settings: WatchSettings, unnamed: dict[str, Any], name: str, workspace: str | None) -> bool:
    """Return whether a discovered sandbox has options of its own, or was taken off the schedule."""
    labels = unnamed.get("container_labels")
    named = [
        each for each in settings.targets if each["name"] == name and each.get("container_labels") in (None, labels)
    ]
    if labels:
        return bool(named) or name in settings.variables.get(TAKEN_OFF, ())
    for target in named or ([unnamed] if name in settings.variables.get(TAKEN_OFF, ()) else []):
        finder = SandboxFinder(Options.from_params(target), CallResult())
        finder.choose_workspace(name, finder.options.gateway)
        if finder.options.workspace == workspace:
            return True
    return False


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
            options,
            report,
            {**params, "state": "present", "backup_id": None, "label": None},
            discovered=discovered,
            by_timer=True,
        )
    finally:
        log_result(report)
    saved = report.results["backup"]
    log(f"{params['name']}: its state is in backup {saved['id']} ({saved['consistency']})")
    return str(saved["id"])
