"""Create a restic repository that other hosts may be creating at the same moment.

`restic init` takes no lock. Each of several leaves a key to a master key of its own, and one config survives. Restic
then takes the first key that the password opens, which need not fit that config. So each host uses a password of its
own. The one whose key fits has won: it removes the other keys, and gives its own the real password.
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
_LEAST_SECONDS = 20


def found(restic: ResticCli) -> bool:
    """Return, once the real password opens the repository, whether it was this call that made it."""
    stem = account.state_folder() / "restic" / hashlib.sha256(restic.address.encode()).hexdigest()[:16]
    password_file, patience = stem.with_suffix(".password"), 3 * max(restic.timeout, _LEAST_SECONDS)
    with lock.hold(stem.with_suffix(".lock"), "the creation of the restic repository", patience):
        try:
            return _create(restic, password_file)
        except Failure as failure:
            # After any other failure, that password may be the only one that opens the repository.
            if failure.reason in (WRONG_PASSWORD, NO_REPOSITORY):
                _forget(password_file)
            raise


def _create(restic: ResticCli, password_file: Path) -> bool:
    real, refusal = restic.password(), _refusal(restic)
    obstacle, provisional = None, restic.with_password_file(password_file)
    if refusal and refusal.reason == NO_REPOSITORY:
        # On disk, so that the next run can finish the work of one that is cut off.
        with host_io(f"write {password_file}"):
            if not password_file.exists():
                replace_file(password_file, secrets.token_hex(32).encode())
        try:
            provisional.run("init")
        except Failure as failure:
            # Another host may have been quicker.
            obstacle = failure
    has_won, seconds = False, max(restic.timeout, _LEAST_SECONDS if password_file.exists() else 0)
    for _attempt in attempts(_WHILE_ANOTHER_CREATES, seconds=seconds) if refusal else ():
        has_won = password_file.exists() and _claim(provisional, real)
        refusal = None if has_won else _refusal(restic)
        if refusal is None or (obstacle and refusal.reason == NO_REPOSITORY and "already" not in obstacle.message):
            break
    if refusal:
        raise obstacle if obstacle and refusal.reason == NO_REPOSITORY else refusal
    _forget(password_file)
    return has_won


def _refusal(restic: ResticCli) -> Failure | None:
    """Return why the repository does not open, if a creation that is under way could explain that."""
    try:
        restic.run("cat", "--no-lock", "config")
    except Failure as failure:
        if failure.reason not in (NO_REPOSITORY, WRONG_PASSWORD):
            raise
        return failure
    return None


def _claim(provisional: ResticCli, real_password: bytes) -> bool:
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
        provisional.run("key", "passwd", given=real_password + b"\n")
    except Failure:
        return False
    return True


def _forget(password_file: Path) -> None:
    with host_io(f"remove {password_file}"):
        password_file.unlink(missing_ok=True)
