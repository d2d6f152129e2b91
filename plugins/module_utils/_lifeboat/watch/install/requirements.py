"""Check that a host has what the units need, before they are installed."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys

from ...core.errors import Code, Failure
from ...engine.connection import require_sdk
from ...host import account, commands
from ..run.playbook_runs import utf8_locale

_OLDEST_ANSIBLE = (2, 16)
_REMEDY = "run `ansible-playbook lifeboat.recovery.host -e lifeboat_host_pull=true` for this host"


def _missing(what: str) -> Failure:
    return Failure(Code.INVALID_INPUT, f"{what}; {_REMEDY}", hint="Run that command, then this playbook again.")


def find_ansible(given: str) -> str:
    """Return the directory of ansible-pull, which expects ansible and ansible-playbook beside it."""
    search_path = given or os.pathsep.join([account.search_path(), os.path.dirname(sys.executable)])
    found = shutil.which("ansible-pull", path=search_path)
    if found is None:
        raise _missing(f"user {account.user_name()} has no ansible-pull{f' in {given}' if given else ''}")
    return os.path.dirname(os.path.abspath(found))


def check(ansible_dir: str, *, with_git: bool) -> None:
    """Raise unless the host has the Docker SDK, systemd, a recent ansible-core and, if it is needed, git."""
    require_sdk()
    if not shutil.which("systemctl", path=account.search_path()):
        raise Failure(
            Code.INVALID_INPUT, "this host has no systemd", hint="Leave it out, and heal it from a controller."
        )
    if with_git and not shutil.which("git", path=account.search_path()):
        raise _missing("this host has no git")
    version = _version_of(os.path.join(ansible_dir, "ansible-pull"))
    if version is None or version < _OLDEST_ANSIBLE:
        raise _missing(f"ansible-pull in {ansible_dir} does not run, or is older than ansible-core 2.16")


def _version_of(program: str) -> tuple[int, int] | None:
    """Return the ansible-core version that a program reports, or None if it does not run."""
    env = {**account.environment(), **utf8_locale(), "HOME": os.environ["HOME"]}
    try:
        _status, stdout, _stderr = commands.run(
            [program, "--version"], "ansible-pull", 120, env=env, cwd="/", stdin=subprocess.DEVNULL
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(r"\[core ([0-9]+)\.([0-9]+)", stdout)
    return (int(found[1]), int(found[2])) if found else None
