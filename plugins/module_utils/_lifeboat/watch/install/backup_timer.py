"""Install or remove one user's backup timer."""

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
from ...core.parsing import times
from ...core.text import some_of
from ...host import account, commands
from ...sandbox.options import Options, check_name
from ..settings import WatchSettings
from ..watch_paths import WatchPaths
from . import unit_files, user_units
from .file_changes import FileChanges

_PURPOSE = "backup"
ENVIRONMENT = "lifeboat_watch_environment"
# The names that were removed from the timer, and that discovery must skip.
TAKEN_OFF = "taken_off"
ALERTS = ("lifeboat_notify", "lifeboat_backup_ping_url")
Target = dict[str, Any]


def install(changes: FileChanges, settings: WatchSettings, program: bytes, schedule: str, jitter: int) -> None:
    """Add the sandboxes of `settings` to the timer. Those that are already scheduled stay."""
    _validate(settings, schedule, jitter)
    user_units.ensure_manager(changes)
    user_units.check_units_reach_engines(settings)
    directory, paths = user_units.directories(_PURPOSE)
    installed = _read_installed(changes, paths)
    others = [target for target in installed.targets if not _is_among(target, settings.targets)] if installed else []
    if installed:
        settings = _merged(installed, others, settings)
    user_units.write_program(changes, paths, settings, program)
    texts = unit_files.backup_units(paths, schedule, jitter)
    rewritten = user_units.write_units(changes, directory, texts, unit_files.BACKUP_TIMER, unit_files.TIMERS_TARGET)
    if others and unit_files.BACKUP_TIMER in rewritten:
        changes.report.warn(account.user_name(), f"one timer serves all, so {schedule} now applies to {_names(others)}")
    user_units.ensure_active(changes, unit_files.BACKUP_TIMER, is_outdated=unit_files.BACKUP_TIMER in rewritten)


def remove(changes: FileChanges, settings: WatchSettings, program: bytes) -> None:
    """Remove the named sandboxes of `settings` from the timer.

    The timer goes with the last one, or if none is named.
    """
    names = {target["name"] for target in settings.targets if target["name"] and not target["container_labels"]}
    paths = user_units.directories(_PURPOSE)[1]
    is_for_all = any(target["name"] is None and not target["container_labels"] for target in settings.targets)
    installed = None if is_for_all else _read_installed(changes, paths)
    others = [target for target in installed.targets if not _is_among(target, settings.targets)] if installed else []
    if not (installed and others):
        both = (unit_files.BACKUP_TIMER, unit_files.BACKUP)
        user_units.remove_units(changes, _PURPOSE, both, unit_files.BACKUP_TIMER, unit_files.TIMERS_TARGET)
        return
    has_discovery = any(target["name"] is None for target in others)
    taken_off = sorted({*installed.variables.get(TAKEN_OFF, ()), *names}) if has_discovery else []
    remaining = replace(installed, targets=others, variables={**installed.variables, TAKEN_OFF: taken_off})
    user_units.write_program(changes, paths, remaining, program)
    changes.report.warn(account.user_name(), f"the timer stays, for {_names(others)}")


def _read_installed(changes: FileChanges, paths: WatchPaths) -> WatchSettings | None:
    """Return the timer's current settings, or None if they are missing or damaged."""
    if not paths.settings.exists():
        return None
    try:
        return WatchSettings.read(paths.settings)
    except Failure as failure:
        if failure.code is not Code.INVALID_INPUT:
            raise
        changes.report.warn(account.user_name(), f"what was scheduled before is not known: {failure.message}")
        return None


def _is_among(target: Target, others: list[Target]) -> bool:
    """Return whether one of `others` names the same sandbox. An unset gateway, workspace or engine matches any."""

    def is_same(other: Target) -> bool:
        pairs = ({target.get(key), other.get(key)} - {None} for key in ("gateway", "workspace", "docker_host"))
        has_same_labels = other.get("container_labels") == target.get("container_labels")
        # With labels, a name only gives options to a container that has them.
        is_by_name = other["name"] is not None and not other.get("container_labels")
        is_alike = other["name"] == target["name"] and (has_same_labels or is_by_name)
        return is_alike and all(len(values) < 2 for values in pairs)

    return any(map(is_same, others))


def _merged(installed: WatchSettings, others: list[Target], given: WatchSettings) -> WatchSettings:
    """Return the `given` settings with the `others` that stay scheduled."""
    names = {target["name"] for target in given.targets}
    taken_off = [] if None in names else [name for name in installed.variables.get(TAKEN_OFF, ()) if name not in names]
    # The others may need a variable that this run was not given.
    environment = {**(installed.variables[ENVIRONMENT] if others else {}), **given.variables[ENVIRONMENT]}
    kept = {name: installed.variables[name] for name in ALERTS if others and name in installed.variables}
    # Sorted, so that scheduling a sandbox again is idempotent.
    targets = _sorted_targets([*others, *given.targets])
    return replace(
        given, targets=targets, variables={**kept, **given.variables, ENVIRONMENT: environment, TAKEN_OFF: taken_off}
    )


def settings_for(targets: list[Target], variables: dict[str, Any], python: str) -> WatchSettings:
    """Return the timer's settings for these sandboxes, from the role's variables."""
    alerts = {name: variables[name] for name in ALERTS if variables[name]}
    return WatchSettings(
        {ENVIRONMENT: variables["environment"], TAKEN_OFF: [], **alerts}, _sorted_targets(targets), python, ""
    )


def seconds_between_checks(target: Target) -> int | None:
    """Return how often a sandbox's backups are verified and drilled, or None for never."""
    # A timer that release 1.0.0 installed has no such key.
    every = target.get("check_every", "7d")
    return None if every == "never" else times.span(every, "lifeboat_backup_check_every")


def _sorted_targets(targets: list[Target]) -> list[Target]:
    return sorted(
        targets,
        key=lambda target: (target["name"] or "", target.get("gateway") or "", target.get("container_labels") or []),
    )


def _names(targets: list[Target]) -> str:
    return some_of([target["name"] or _chosen_by(target) for target in targets])


def _chosen_by(target: Target) -> str:
    labels = target.get("container_labels")
    return f"the containers with {' and '.join(labels)}" if labels else "every OpenShell sandbox"


def _validate(settings: WatchSettings, schedule: str, jitter: int) -> None:
    """Validate the settings now, because nobody watches the timer's first run."""
    if not _is_schedule(schedule):
        message = f"lifeboat_backup_schedule must be `never`, or a calendar event such as daily, not {schedule!r}"
        raise Failure(Code.INVALID_INPUT, message, hint="Try it with `systemd-analyze calendar`.")
    if not 0 <= jitter < 10**8:
        raise Failure(Code.INVALID_INPUT, "lifeboat_backup_jitter must be a number of seconds")
    settings.check_environment("lifeboat_backup_environment")
    settings.check_alerts("lifeboat_backup_ping_url")
    for target in settings.targets:
        RequestedRetention.checked(target)
        seconds_between_checks(target)
        options = Options.from_params(target)
        name = "any" if target["name"] is None else check_name(target["name"])
        if options.restic:
            # This finds the program and reads its variables, and does not yet reach the repository.
            _repository = Sources(options, CallResult(), name).restic_backups


def _is_schedule(text: str) -> bool:
    """Return whether the text is a calendar event. If systemd-analyze cannot run, only its characters are checked."""
    if not re.fullmatch(r"[\w*][\w*:,./~+ -]*", text, re.ASCII):
        return False
    with suppress(OSError, subprocess.TimeoutExpired):
        argv = ["systemd-analyze", "calendar", text]
        status, _stdout, _stderr = commands.run(argv, "systemd-analyze", 30, env=account.environment())
        return status == 0
    return True
