"""Set the owners and modes that a Shields-locked OpenClaw needs in order to start.

They are read and set from outside, so that this works before the start and runs no code in the sandbox.
"""

from __future__ import annotations

import tarfile

from ..core import paths
from ..core.errors import Code, Failure
from ..engine.files.filesystem import Filesystem
from ..state.files.reading import peek

_SEALED_HOME, _TRAVERSABLE, _ROOT_ONLY = 0o1775, 0o710, 0o700


def _header(fs: Filesystem, path: str) -> tarfile.TarInfo | None:
    return next((entry.info for entry in peek(fs, path)), None)


def _sandbox_group(fs: Filesystem) -> int:
    """Return the gid of the group `sandbox` in the container's /etc/group."""
    for entry in peek(fs, "/etc/group"):
        lines = next(iter(entry.blocks), b"").splitlines()
        for name, _password, number, *_members in (line.split(b":") + [b""] * 2 for line in lines):
            if name == b"sandbox" and number.isdigit():
                return int(number)
    raise Failure(Code.SHIELDS_ACCESS_FAILED, "the image has no group called sandbox")


def needed_fixes(fs: Filesystem, config_dir: str) -> dict[str, tarfile.TarInfo]:
    """Return the correct header of each directory whose owner or mode is wrong.

    Raise on any drift that is not known.
    """
    home_dir = paths.parent(config_dir)
    credentials_dir = f"{config_dir}/credentials"
    home, config, credentials = (_header(fs, path) for path in (home_dir, config_dir, credentials_dir))
    if not (home and home.isdir() and config and config.isdir()) or config.uid or config.mode & 0o022:
        message = f"NemoClaw says that its Shields are up, but {config_dir} is not a directory only root can write"
        raise Failure(Code.SHIELDS_ACCESS_FAILED, message, hint="Run `nemoclaw NAME shields up`, then start it again.")
    group = _sandbox_group(fs)
    # OpenShell gives the home to the sandbox's user at a start, and the agent then refuses to boot.
    wanted = {home_dir: (home, _SEALED_HOME)}
    if credentials:
        ownership = credentials.uid, credentials.gid, credentials.mode & 0o7777
        is_known = credentials.isdir() and ownership in ((0, 0, _ROOT_ONLY), (0, group, _TRAVERSABLE))
        if not is_known or fs.holder(credentials_dir) != fs.holder(config_dir):
            raise Failure(
                Code.SHIELDS_ACCESS_FAILED, f"{credentials_dir} is not the sealed directory that Shields leave"
            )
        wanted[credentials_dir] = (credentials, _TRAVERSABLE)
    return {
        path: _directory_header(current, group, mode)
        for path, (current, mode) in wanted.items()
        if (current.uid, current.gid, current.mode & 0o7777) != (0, group, mode)
    }


def _directory_header(current: tarfile.TarInfo, group: int, mode: int) -> tarfile.TarInfo:
    directory = tarfile.TarInfo()
    directory.type, directory.gid, directory.mode, directory.mtime = tarfile.DIRTYPE, group, mode, current.mtime
    return directory


def fix_permissions(fs: Filesystem, config_dir: str) -> None:
    """Fix the owners and modes, and verify them. Extracting a directory over a directory keeps its contents."""
    for path, directory in needed_fixes(fs, config_dir).items():
        if fs.can_write(path):
            holder = fs.holder(path)
            mount = fs.upload_target_for_top(holder) if holder.path == path else holder
            directory.name = fs.name_in(mount, path)
            fs.write(mount, directory.tobuf(tarfile.PAX_FORMAT, "utf-8") + bytes(1024))
    if remaining := list(needed_fixes(fs, config_dir)):
        raise Failure(Code.SHIELDS_ACCESS_FAILED, f"the owner and mode of {remaining[0]} could not be set")
