"""Put one owner's units and files in place, or take them away."""

from __future__ import annotations

import os
from contextlib import ExitStack
from pathlib import Path

from ...core.errors import Code, Failure
from ...core.retry import Policy, retry, wait_until
from ...host import account, lock, systemd
from ..settings import Settings
from ..watch_paths import WatchPaths
from . import unit_files
from .file_changes import Changes, wants_link

_MANAGER_START_SECONDS = 30
_WHILE_HEALING = Policy(0.5, 2.0, seconds=120, codes=frozenset({Code.SANDBOX_BUSY}))


def has_login_manager() -> bool:
    """Whether the user's manager is the one that the system starts and stops. Linger concerns no other."""
    usual = f"/run/user/{os.geteuid()}"
    return systemd.has_booted_host() and account.environment().get("XDG_RUNTIME_DIR", usual) == usual


def folders(purpose: str = "watch") -> tuple[Path, WatchPaths]:
    """As the manager sees them, which need not be as this login does."""
    seen = systemd.manager_environment() or {}
    home = Path(seen.get("HOME") or account.home())
    config, data = seen.get("XDG_CONFIG_HOME") or home / ".config", seen.get("XDG_DATA_HOME") or home / ".local/share"
    return Path(config, "systemd/user"), WatchPaths(Path(data, "lifeboat", purpose))


def install(changes: Changes, settings: Settings, program: bytes) -> None:
    reach_manager(changes)
    folder, places = folders()
    renewed = write_program(changes, places, settings, program)
    rewritten = write_units(
        changes, folder, unit_files.user_units(places, settings), unit_files.SHUTDOWN, unit_files.USER_WANTED_BY
    )
    # Never the shutdown unit, whose restart would stop the sandboxes.
    outdated = {
        unit_files.TIMER: unit_files.TIMER in rewritten,
        unit_files.FORWARDS: unit_files.FORWARDS in rewritten or bool(renewed),
    }
    for name in (unit_files.SHUTDOWN, unit_files.TIMER, unit_files.FORWARDS):
        # Without the boot unit: to install the watch repairs nothing.
        keep_active(changes, name, "--job-mode=ignore-requirements", is_outdated=outdated.get(name, False))


def write_units(changes: Changes, folder: Path, texts: dict[str, str], enabled: str, wanted_by: str) -> list[str]:
    """Returns the names of those that changed."""
    rewritten = [name for name, text in texts.items() if changes.write_unit(folder / name, text)]
    if (changes.enable(folder / enabled, wanted_by) or rewritten) and not changes.report.check_mode:
        systemd.control("daemon-reload")
    return rewritten


def keep_active(changes: Changes, name: str, *options: str, is_outdated: bool) -> None:
    verb = "start" if not systemd.is_active(name) else "restart" if is_outdated else None
    if verb and changes.act(verb, name):
        systemd.control(verb, *options, name)


def write_program(changes: Changes, places: WatchPaths, settings: Settings, program: bytes) -> list[Path]:
    private = {
        places.program: program,
        places.settings: settings.as_bytes(),
        places.launcher: os.fsencode(unit_files.launcher(places, settings.python)),
    }
    return [path for path, content in private.items() if changes.write_private(path, content)]


def reach_manager(changes: Changes) -> None:
    user, is_coming = account.user_name(), False
    linger = f"sudo loginctl enable-linger {user}"
    if has_login_manager() and not systemd.lingers(user):
        # Most systems let users do this for themselves.
        is_coming = changes.report.check_mode or systemd.enable_linger(user)
        if is_coming:
            changes.act("enable-linger", user)
        else:
            changes.report.warn(user, f"the last logout ends the units, and stops the sandboxes; run `{linger}`")
    if changes.report.check_mode and has_login_manager():
        return
    if not wait_until(lambda: systemd.manager_environment() is not None, _MANAGER_START_SECONDS if is_coming else 0):
        message = f"user {user} has no running systemd manager; on a host that systemd has booted, run `{linger}`"
        raise Failure(Code.INVALID_INPUT, message, hint="Or let the role become root, and it does that itself.")


def remove(changes: Changes) -> None:
    remove_units(changes, "watch", unit_files.USER_UNITS, unit_files.SHUTDOWN, unit_files.USER_WANTED_BY)


def remove_units(changes: Changes, purpose: str, names: tuple[str, ...], enabled: str, wanted_by: str) -> None:
    folder, places = folders(purpose)
    with ExitStack() as held:
        # A repair that is cut off now would have nothing left to finish it.
        if places.folder.is_dir() and not changes.report.check_mode:
            retry(lambda: held.enter_context(lock.hold(places.lock, "this user's sandboxes")), _WHILE_HEALING)
        files = [wants_link(folder / enabled, wanted_by), *(folder / name for name in names)]
        _remove(changes, files, names, enabled)
        changes.remove(places.folder)


def _remove(changes: Changes, files: list[Path], names: tuple[str, ...], enabled: str) -> None:
    # First, so that the shutdown unit ends with no command left to stop the sandboxes.
    removed = [file for file in files if changes.remove(file)]
    if not changes.report.check_mode and systemd.manager_environment() is not None:
        if removed or systemd.is_active(enabled):
            systemd.control("daemon-reload")
        patterns = [f"[{name[0]}]{name[1:]}" for name in names]
        # A pattern matches only what is loaded, where a name would be an error.
        # The mode keeps the stop from passing on to a backup, which is part of the shutdown unit.
        systemd.control("stop", "--job-mode=ignore-requirements", *patterns)
        systemd.control("reset-failed", *patterns)
