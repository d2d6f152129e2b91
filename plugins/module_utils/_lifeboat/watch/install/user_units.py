"""Install or remove one user's units and the files that they run."""

from __future__ import annotations

import os
from contextlib import ExitStack
from pathlib import Path

from ...core.errors import Code, Failure
from ...core.retry import Policy, retry, wait_until
from ...engine.connection import find_endpoint, require_sdk
from ...host import account, lock, systemd
from ..settings import WatchSettings
from ..watch_paths import WatchPaths
from . import unit_files
from .file_changes import FileChanges, wants_link

_MANAGER_START_SECONDS = 30
_WHILE_HEALING = Policy(0.5, 2.0, seconds=120, codes=frozenset({Code.SANDBOX_BUSY}))


def has_login_manager() -> bool:
    """Return whether the user's systemd manager is the one that the system starts and stops.

    Linger affects no other.
    """
    usual = f"/run/user/{os.geteuid()}"
    return systemd.is_init_system() and account.environment().get("XDG_RUNTIME_DIR", usual) == usual


def directories(purpose: str = "watch") -> tuple[Path, WatchPaths]:
    """Return the unit directory and the watch's paths.

    They come from the manager's environment, which can differ from this login's.
    """
    environment = systemd.manager_environment() or {}
    home = Path(environment.get("HOME") or account.home())
    config = environment.get("XDG_CONFIG_HOME") or home / ".config"
    data = environment.get("XDG_DATA_HOME") or home / ".local/share"
    return Path(config, "systemd/user"), WatchPaths(Path(data, "lifeboat", purpose))


def install(changes: FileChanges, settings: WatchSettings, program: bytes) -> None:
    """Write the watch's program and units, and start the units that are inactive or outdated."""
    ensure_manager(changes)
    directory, paths = directories()
    changed_files = write_program(changes, paths, settings, program)
    rewritten = write_units(
        changes, directory, unit_files.user_units(paths, settings), unit_files.SHUTDOWN, unit_files.USER_WANTED_BY
    )
    # Never the shutdown unit, whose restart would stop the sandboxes.
    outdated = {
        unit_files.TIMER: unit_files.TIMER in rewritten,
        unit_files.FORWARDS: unit_files.FORWARDS in rewritten or bool(changed_files),
    }
    for name in (unit_files.SHUTDOWN, unit_files.TIMER, unit_files.FORWARDS):
        # Without the boot unit: installing the watch must not repair anything.
        ensure_active(changes, name, "--job-mode=ignore-requirements", is_outdated=outdated.get(name, False))


def write_units(
    changes: FileChanges, directory: Path, texts: dict[str, str], enabled: str, wanted_by: str
) -> list[str]:
    """Write the units and enable one of them. Return the names of those that changed."""
    rewritten = [name for name, text in texts.items() if changes.write_unit(directory / name, text)]
    if (changes.enable(directory / enabled, wanted_by) or rewritten) and not changes.report.check_mode:
        systemd.control("daemon-reload")
    return rewritten


def ensure_active(changes: FileChanges, name: str, *options: str, is_outdated: bool) -> None:
    """Start a unit that is inactive, or restart one that is outdated."""
    is_active = systemd.is_active(name)
    if is_active and not is_outdated:
        return
    verb = "restart" if is_active else "start"
    if changes.act(verb, name):
        systemd.control(verb, *options, name)


def write_program(changes: FileChanges, paths: WatchPaths, settings: WatchSettings, program: bytes) -> list[Path]:
    """Write the program, its settings and its launcher. Return the paths that changed."""
    private = {
        paths.program: program,
        paths.settings: settings.as_bytes(),
        paths.launcher: os.fsencode(unit_files.launcher(paths, settings.python)),
    }
    return [path for path, content in private.items() if changes.write_private(path, content)]


def ensure_manager(changes: FileChanges) -> None:
    """Enable linger if that is allowed, and raise unless the user's systemd manager is running."""
    user = account.user_name()
    is_starting = False
    linger = f"sudo loginctl enable-linger {user}"
    if has_login_manager() and not systemd.lingers(user):
        # Most systems let users do this for themselves.
        is_starting = changes.report.check_mode or systemd.enable_linger(user)
        if is_starting:
            changes.act("enable-linger", user)
        else:
            changes.report.warn(user, f"the last logout ends the units, and stops the sandboxes; run `{linger}`")
    if changes.report.check_mode and has_login_manager():
        return
    if not wait_until(lambda: systemd.manager_environment() is not None, _MANAGER_START_SECONDS if is_starting else 0):
        message = f"user {user} has no running systemd manager; on a host that systemd has booted, run `{linger}`"
        raise Failure(Code.INVALID_INPUT, message, hint="Or let the role become root, and it does that itself.")


def check_units_reach_engines(settings: WatchSettings) -> None:
    """Raise if the units could not use an engine's socket that this login can.

    A manager keeps the groups that it began with, and linger keeps the manager through every logout.
    """
    require_sdk()
    # The units get nothing from this login.
    os.environ.pop("DOCKER_HOST", None)
    for docker_host in settings.docker_hosts:
        socket = find_endpoint(docker_host or settings.own("environment").get("DOCKER_HOST")).removeprefix("unix://")
        if not os.access(socket, os.W_OK) or systemd.succeeds_in_a_unit("test", "-w", socket):
            continue
        # Otherwise it was the probe that failed.
        if systemd.succeeds_in_a_unit("test", "!", "-w", socket):
            message = (
                f"the units of {account.user_name()} could not use {socket}, since the user's systemd manager is older "
                f"than the membership in its group; reboot, or run `sudo systemctl restart user@{os.geteuid()}.service`"
            )
            hint = "Either ends the user's services, a gateway among them. Then run this playbook again."
            raise Failure(Code.ENGINE_PERMISSION_DENIED, message, hint=hint)


def remove(changes: FileChanges) -> None:
    """Remove the watch's units and files. The sandboxes keep running."""
    remove_units(changes, "watch", unit_files.USER_UNITS, unit_files.SHUTDOWN, unit_files.USER_WANTED_BY)


def remove_units(changes: FileChanges, purpose: str, names: tuple[str, ...], enabled: str, wanted_by: str) -> None:
    """Remove units and the directory of their program, after waiting for a run that is in progress."""
    directory, paths = directories(purpose)
    with ExitStack() as held:
        # If a repair were interrupted now, nothing would be left to finish it.
        if paths.directory.is_dir() and not changes.report.check_mode:
            retry(lambda: held.enter_context(lock.hold(paths.lock, "this user's sandboxes")), _WHILE_HEALING)
        files = [wants_link(directory / enabled, wanted_by), *(directory / name for name in names)]
        _remove_and_stop(changes, files, names, enabled)
        changes.remove(paths.directory)


def _remove_and_stop(changes: FileChanges, files: list[Path], names: tuple[str, ...], enabled: str) -> None:
    # The files go first, so that the shutdown unit has no command left that stops the sandboxes.
    removed = [file for file in files if changes.remove(file)]
    if not changes.report.check_mode and systemd.manager_environment() is not None:
        if removed or systemd.is_active(enabled):
            systemd.control("daemon-reload")
        patterns = [f"[{name[0]}]{name[1:]}" for name in names]
        # A pattern matches only what is loaded, while the name of a unit that is not loaded is an error.
        # The mode keeps the stop from propagating to a backup, which is part of the shutdown unit.
        systemd.control("stop", "--job-mode=ignore-requirements", *patterns)
        systemd.control("reset-failed", *patterns)
