"""Put one owner's backup timer in place, or take it away."""

from __future__ import annotations

import re
import subprocess
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...backups.retention_rules import RequestedRetention
from ...backups.sources import Sources
from ...core.call_result import CallResult
from ...core.errors import Code, Failure
from ...core.text import some_of
from ...host import account, commands
from ...sandbox.options import Options, check_name
from ..settings import Settings
from ..watch_paths import WatchPaths
from . import unit_files, user_units
from .file_changes import Changes

_PURPOSE = "backup"
ENVIRONMENT, TAKEN_OFF = "lifeboat_watch_environment", "taken_off"
Target = dict[str, Any]


def install(changes: Changes, settings: Settings, program: bytes, schedule: str, jitter: int) -> None:
    """Schedule the sandboxes of `settings`, beside those that are scheduled already."""
    _check(settings, schedule, jitter)
    user_units.reach_manager(changes)
    folder, places = user_units.folders(_PURPOSE)
    earlier = _installed(changes, places)
    others = [target for target in earlier.targets if not _is_among(target, settings.targets)] if earlier else []
    if earlier:
        settings = _joined(earlier, others, settings)
    user_units.write_program(changes, places, settings, program)
    texts = unit_files.backup_units(places, schedule, jitter)
    rewritten = user_units.write_units(changes, folder, texts, unit_files.BACKUP_TIMER, unit_files.TIMERS_TARGET)
    if others and unit_files.BACKUP_TIMER in rewritten:
        changes.report.warn(account.user_name(), f"one timer serves all, so {schedule} now applies to {_names(others)}")
    user_units.keep_active(changes, unit_files.BACKUP_TIMER, is_outdated=unit_files.BACKUP_TIMER in rewritten)


def remove(changes: Changes, settings: Settings, program: bytes) -> None:
    """Take the named sandboxes of `settings` off the timer. The timer goes with the last, or if none is named."""
    names = {target["name"] for target in settings.targets}
    places = user_units.folders(_PURPOSE)[1]
    earlier = None if None in names else _installed(changes, places)
    others = [target for target in earlier.targets if not _is_among(target, settings.targets)] if earlier else []
    if not (earlier and others):
        both = (unit_files.BACKUP_TIMER, unit_files.BACKUP)
        user_units.remove_units(changes, _PURPOSE, both, unit_files.BACKUP_TIMER, unit_files.TIMERS_TARGET)
        return
    finds_more = any(target["name"] is None for target in others)
    taken_off = sorted({*earlier.variables.get(TAKEN_OFF, ()), *names}) if finds_more else []
    left = replace(earlier, targets=others, variables={**earlier.variables, TAKEN_OFF: taken_off})
    user_units.write_program(changes, places, left, program)
    changes.report.warn(account.user_name(), f"the timer stays, for {_names(others)}")


def _installed(changes: Changes, places: WatchPaths) -> Settings | None:
    if not places.settings.exists():
        return None
    try:
        return Settings.read(places.settings)
    except Failure as failure:
        if failure.code is not Code.INVALID_INPUT:
            raise
        changes.report.warn(account.user_name(), f"what was scheduled before is not known: {failure.message}")
        return None


def _is_among(target: Target, others: list[Target]) -> bool:
    def is_same(other: Target) -> bool:
        places = ({target.get(key), other.get(key)} - {None} for key in ("gateway", "workspace", "docker_host"))
        return other["name"] == target["name"] and all(len(values) < 2 for values in places)

    return any(map(is_same, others))


def _joined(earlier: Settings, others: list[Target], given: Settings) -> Settings:
    names = {target["name"] for target in given.targets}
    taken_off = [] if None in names else [name for name in earlier.variables.get(TAKEN_OFF, ()) if name not in names]
    # The others may need a variable that this run was not given.
    environment = {**(earlier.variables[ENVIRONMENT] if others else {}), **given.variables[ENVIRONMENT]}
    # In one order whichever came last, so that scheduling one again changes nothing.
    targets = _in_order([*others, *given.targets])
    return replace(given, targets=targets, variables={ENVIRONMENT: environment, TAKEN_OFF: taken_off})


def settings_for(targets: list[Target], environment: dict[str, Any], python: str) -> Settings:
    return Settings({ENVIRONMENT: environment, TAKEN_OFF: []}, _in_order(targets), python, "")


def _in_order(targets: list[Target]) -> list[Target]:
    return sorted(targets, key=lambda target: (target["name"] or "", target.get("gateway") or ""))


def _names(targets: list[Target]) -> str:
    return some_of([target["name"] or "every OpenShell sandbox" for target in targets])


def _check(settings: Settings, schedule: str, jitter: int) -> None:
    """Now, since nobody watches the timer's first run."""
    if not _is_schedule(schedule):
        message = f"lifeboat_backup_schedule must be `never`, or a calendar event such as daily, not {schedule!r}"
        raise Failure(Code.INVALID_INPUT, message, hint="Try it with `systemd-analyze calendar`.")
    if not 0 <= jitter < 10**8:
        raise Failure(Code.INVALID_INPUT, "lifeboat_backup_jitter must be a number of seconds")
    settings.check_environment("lifeboat_backup_environment")
    for target in settings.targets:
        RequestedRetention.checked(target)
        options = Options.from_params(target)
        name = "any" if target["name"] is None else check_name(target["name"])
        if options.restic:
            # This finds the program and reads its variables, and does not yet reach the repository.
            _repository = Sources(options, CallResult(), name).offsite


def _is_schedule(text: str) -> bool:
    if not re.fullmatch(r"[\w*][\w*:,./~+ -]*", text, re.ASCII):
        return False
    with suppress(OSError, subprocess.TimeoutExpired):
        return (
            commands.run(["systemd-analyze", "calendar", text], "systemd-analyze", 30, env=account.environment())[0]
            == 0
        )
    return True
