"""Query and control systemd, usually the user's own manager."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from ..core.errors import Code, Failure
from ..core.io.durable import sync_directory
from ..core.known_secrets import quoted
from . import account, commands, processes

_CALL_SECONDS = 15.0
_LINGER_DIRECTORY = Path("/var/lib/systemd/linger")


def _run(*argv: str, seconds: float = _CALL_SECONDS) -> subprocess.CompletedProcess[str] | None:
    """Run a program, and return None if it cannot be started or times out."""
    with suppress(OSError, subprocess.TimeoutExpired):
        ended = commands.run(list(argv), argv[0], seconds, env=account.environment(), stdin=subprocess.DEVNULL)
        return subprocess.CompletedProcess(argv, *ended)
    return None


def describe_unit(name: str, *properties: str) -> dict[str, list[str]] | None:
    """Return these properties of a user unit, or None if there is no such unit or no manager to ask."""
    done = _run("systemctl", "--user", "show", f"--property={','.join(('LoadState', *properties))}", "--", name)
    if done is None:
        return None
    described: dict[str, list[str]] = {}
    for line in done.stdout.splitlines():
        key, _separator, value = line.partition("=")
        described.setdefault(key, []).append(value)
    return described if described.get("LoadState") == ["loaded"] else None


def start_unit(name: str, seconds: float, code: Code) -> None:
    """Start a user unit, and raise a failure with `code` if it does not start."""
    # A unit that failed too often at boot refuses to start until this is done.
    _run("systemctl", "--user", "reset-failed", "--", name)
    done = _run("systemctl", "--user", "start", "--", name, seconds=seconds)
    if done is None or done.returncode:
        message = f"cannot start {name}: {quoted(done.stderr) if done else 'systemctl gave no answer'}"
        raise Failure(code, message, hint=f"Read `journalctl --user -u {name}`.")


def control(*arguments: str, system: bool = False, seconds: float = 60) -> str:
    """Run systemctl, and return its output. Raise if it fails."""
    done = _run("systemctl", "--system" if system else "--user", *arguments, seconds=seconds)
    if done is None or done.returncode:
        message = f"`systemctl {' '.join(arguments)}` failed: {quoted(done.stderr) if done else 'it gave no answer'}"
        raise Failure(Code.HOST_IO_FAILED, message, hint=f"Read `journalctl{'' if system else ' --user'} -e`.")
    return done.stdout


def is_active(name: str, *, system: bool = False) -> bool:
    done = _run("systemctl", "--system" if system else "--user", "is-active", "--quiet", "--", name)
    return done is not None and done.returncode == 0


def manager_environment() -> dict[str, str] | None:
    """Return the environment that the user's units start with, or None if there is no manager to ask."""
    done = _run("systemctl", "--user", "show-environment")
    if done is None or done.returncode:
        return None
    pairs = (line.partition("=") for line in done.stdout.splitlines())
    return {name: _unquoted(value) for name, _separator, value in pairs}


def _unquoted(value: str) -> str:
    """Undo systemctl's quoting. It writes a value that a shell would misread as $'...', with C's escapes."""
    if not value.startswith("$'"):
        return value
    return os.fsdecode(os.fsencode(value[2:-1]).decode("unicode_escape").encode("latin-1"))


def is_init_system() -> bool:
    """Tell whether systemd is this host's init system."""
    return Path("/run/systemd/system").is_dir()


def lingers(user: str) -> bool:
    """Tell whether lingering is enabled for a user.

    logind writes the name with C's escapes, which shows in one such as DOMAIN\\user.
    """
    marked = re.sub(rb"""[\\"']""", rb"\\\g<0>", os.fsencode(user))
    name = "".join(chr(byte) if byte < 127 else f"\\{byte:03o}" for byte in marked)
    return (_LINGER_DIRECTORY / name).exists()


def enable_linger(user: str) -> bool:
    """Enable lingering for a user, and return whether that worked."""
    done = _run("loginctl", "--no-ask-password", "enable-linger", "--", user)
    # logind does not sync its mark.
    with suppress(OSError):
        sync_directory(_LINGER_DIRECTORY)
        sync_directory(_LINGER_DIRECTORY.parent)
    return done is not None and done.returncode == 0


def succeeds_in_a_unit(*argv: str) -> bool:
    """Run a brief command as the user's manager runs a unit, and return whether it succeeded."""
    words = (word.replace("$", "$$") for word in argv)
    done = _run("systemd-run", "--user", "--quiet", "--collect", "--service-type=oneshot", "--", *words)
    return done is not None and done.returncode == 0


def is_in_service() -> bool:
    """Tell whether this process runs in a systemd service.

    When a service ends, systemd kills all that it started, in whatever process session.
    """
    return processes.service_of(os.getpid()) is not None


def scope_prefix(name: str) -> list[str] | None:
    """Return the prefix that runs one command in a scope outside this service, or None if that is not possible.

    The command keeps the process and its ID.
    """
    if program := shutil.which("systemd-run", path=account.search_path()):
        for manager in ("--system", "--user") if os.geteuid() == 0 else ("--user",):
            prefix = [program, manager, "--scope", "--collect", "--quiet"]
            if (done := _run(*prefix, "--", "true")) and done.returncode == 0:
                # The scope of an earlier attempt may not be gone yet.
                return [*prefix, f"--unit={name[:200]}-{os.urandom(3).hex()}", "--"]
    return None
