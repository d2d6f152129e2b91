"""Create a restic repository that other hosts may be creating at the same moment.

`restic init` takes no lock. If several run at once, each leaves a key file with its own master key, and only one
config survives. Restic then uses the first key that the password opens, which may not match that config. So each host
uses a provisional password of its own. The host whose key matches has won: it removes the other keys, and changes its
own to the real password.
"""

from __future__ import annotations

import hashlib
import secrets
from contextlib import suppress
from pathlib import Path

from ...core.errors import Code, Failure, host_io
from ...core.io.durable import replace_file
from ...core.parsing import typed
from ...core.retry import Policy, attempts
from ...host import account, lock
from .restic_cli import MISMATCHED_KEYS, NO_REPOSITORY, WRONG_PASSWORD, ResticCli

_WHILE_ANOTHER_CREATES = Policy(first_pause=1, longest_pause=5, seconds=60)
# The winner runs restic three times, on a host that may be busy.
_MIN_SECONDS = 20


def create_repository(restic: ResticCli) -> bool:
    """Create the repository, or wait until the real password opens it. Return whether this call created it."""
    stem = account.state_directory() / "restic" / hashlib.sha256(restic.address.encode()).hexdigest()[:16]
    password_file = stem.with_suffix(".password")
    timeout = 3 * max(restic.timeout, _MIN_SECONDS)
    with lock.hold(stem.with_suffix(".lock"), "the creation of the restic repository", timeout):
        try:
            return _create(restic, password_file)
        except Failure as failure:
            # After any other failure, that password may be the only one that opens the repository.
            if failure.reason in (WRONG_PASSWORD, NO_REPOSITORY):
                _remove_password(password_file)
            raise


def _create(restic: ResticCli, password_file: Path) -> bool:
    real_password = restic.password()
    refusal = _refusal(restic)
    if refusal is None:
        _remove_password(password_file)
        return False
    provisional = restic.with_password_file(password_file)
    init_failure = _init(provisional, password_file) if refusal.reason == NO_REPOSITORY else None
    has_won = False
    seconds = max(restic.timeout, _MIN_SECONDS if password_file.exists() else 0)
    for _attempt in attempts(_WHILE_ANOTHER_CREATES, seconds=seconds):
        has_won = password_file.exists() and _claim(provisional, real_password)
        refusal = None if has_won else _refusal(restic)
        if refusal is None:
            break
        if init_failure and refusal.reason == NO_REPOSITORY and "already" not in init_failure.message:
            # Nobody else is creating it, so waiting cannot help.
            break
    if refusal:
        raise init_failure if init_failure and refusal.reason == NO_REPOSITORY else refusal
    _remove_password(password_file)
    return has_won


def _init(provisional: ResticCli, password_file: Path) -> Failure | None:
    """Run `restic init` with a provisional password. Return its failure, since another host may have been quicker."""
    # The password is kept on disk, so that the next run can finish the work of an interrupted one.
    with host_io(f"write {password_file}"):
        if not password_file.exists():
            replace_file(password_file, secrets.token_hex(32).encode())
    try:
        provisional.run("init")
    except Failure as failure:
        return failure
    return None


def _refusal(restic: ResticCli) -> Failure | None:
    """Return None if the repository opens, or the failure if a creation in progress could explain it."""
    try:
        restic.run("cat", "--no-lock", "config")
    except Failure as failure:
        if failure.reason not in (NO_REPOSITORY, WRONG_PASSWORD):
            raise
        return failure
    return None


def _claim(provisional: ResticCli, real_password: bytes) -> bool:
    """Return True if the provisional key matches the config, after switching it to the real password."""
    try:
        listing = provisional.run("key", "list", "--no-lock", "--json")
    except Failure as failure:
        if failure.reason not in (NO_REPOSITORY, WRONG_PASSWORD, MISMATCHED_KEYS):
            raise
        return False
    try:
        others = [key["id"] for key in typed.parse(listing) if not key["current"]]
    except (ValueError, LookupError, TypeError) as error:
        raise Failure(Code.RESTIC_FAILED, "restic's list of keys cannot be read") from error
    # A repository may be append-only. Keys whose passwords nobody has are harmless.
    for key in others:
        with suppress(Failure):
            provisional.run("key", "remove", str(key))
    try:
        provisional.run("key", "passwd", stdin=real_password + b"\n")
    except Failure:
        return False
    return True


def _remove_password(password_file: Path) -> None:
    with host_io(f"remove {password_file}"):
        password_file.unlink(missing_ok=True)
