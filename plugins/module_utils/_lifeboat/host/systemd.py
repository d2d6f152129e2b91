"""The user's systemd manager."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path

from ..core.concealed import quoted
from ..core.errors import Code, Failure
from . import account

_CALL_SECONDS = 15.0


def _run(*argv: str, seconds: float = _CALL_SECONDS) -> subprocess.CompletedProcess[str] | None:
    try:
        return subprocess.run(
            argv,
            env=account.environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None


def describe_unit(name: str, *properties: str) -> dict[str, list[str]] | None:
    """None if there is no such unit, or no manager to ask."""
    done = _run("systemctl", "--user", "show", f"--property={','.join(('LoadState', *properties))}", "--", name)
    described: dict[str, list[str]] = {}
    for line in done.stdout.splitlines() if done else ():
        key, _, value = line.partition("=")
        described.setdefault(key, []).append(value)
    return described if described.get("LoadState") == ["loaded"] else None


def start_unit(name: str, seconds: float, code: Code) -> None:
    # A unit that failed too often at boot refuses to start until this is done.
    _run("systemctl", "--user", "reset-failed", "--", name)
    done = _run("systemctl", "--user", "start", "--", name, seconds=seconds)
    if done is None or done.returncode:
        message = f"cannot start {name}: {quoted(done.stderr) if done else 'systemctl gave no answer'}"
        raise Failure(code, message, hint=f"Read `journalctl --user -u {name}`.")


def is_in_service() -> bool:
    """When a service ends, systemd kills all that it began, in whatever process session."""
    try:
        groups = Path("/proc/self/cgroup").read_text().splitlines()
    except OSError:
        return False
    # The unified hierarchy comes last, and is systemd's own only if there is no named one.
    own = next((group for group in groups if ":name=systemd:" in group), groups[-1] if groups else "")
    return own.endswith(".service")


def own_scope() -> list[str] | None:
    """What to put before a command to run it outside this service. The command keeps the process and its ID."""
    if program := shutil.which("systemd-run", path=account.search_path()):
        for manager in ("--system", "--user") if os.geteuid() == 0 else ("--user",):
            prefix = [program, manager, "--scope", "--collect", "--quiet", "--"]
            if (done := _run(*prefix, "true")) and done.returncode == 0:
                return prefix
    return None
