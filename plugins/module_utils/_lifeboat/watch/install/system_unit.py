"""Install what needs root for one user: linger, and the unit that is ordered against the engine."""

from __future__ import annotations

import pwd
from pathlib import Path

from ...core.errors import Code, Failure
from ...host import systemd
from . import unit_files
from .file_changes import FileChanges, wants_link

_UNIT_DIRECTORY = Path("/etc/systemd/system")


def unit_file(uid: int) -> Path:
    return _UNIT_DIRECTORY / unit_files.system_unit_name(uid)


def install(changes: FileChanges, user: str, stop_seconds: int) -> None:
    """Enable linger for the user, then write, enable and start the system unit."""
    uid = pwd.getpwnam(user).pw_uid
    should_enable_linger = not systemd.lingers(user) and changes.act("enable-linger", user)
    if should_enable_linger and not systemd.enable_linger(user):
        raise Failure(Code.HOST_IO_FAILED, f"`loginctl enable-linger {user}` failed", hint="Run it to see why.")
    file = unit_file(uid)
    changed = [changes.write_unit(file, unit_files.system_unit(uid, stop_seconds))]
    changed += [changes.enable(file, wanted_by) for wanted_by in unit_files.SYSTEM_WANTED_BY]
    if any(changed) and not changes.report.check_mode:
        systemd.control("daemon-reload", system=True)
    for name in (f"user@{uid}.service", file.name):
        if not systemd.is_active(name, system=True) and changes.act("start", name):
            systemd.control("start", name, system=True)


def remove(changes: FileChanges, user: str) -> None:
    """Remove and stop the system unit. Linger stays: without it, the next logout would end the user's gateway."""
    file = unit_file(pwd.getpwnam(user).pw_uid)
    files = [*(wants_link(file, wanted_by) for wanted_by in unit_files.SYSTEM_WANTED_BY), file]
    removed = [each for each in files if changes.remove(each)]
    if removed and not changes.report.check_mode:
        systemd.control("daemon-reload", system=True)
        if systemd.is_active(file.name, system=True):
            systemd.control("stop", file.name, system=True)
