"""Run restic, keep its secrets off command lines and out of messages, and translate its errors."""

from __future__ import annotations

import codecs
import copy
import io
import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ...core.errors import Code, Failure, Transient, host_io
from ...core.io import bounded
from ...core.io.memory_file import memory_file
from ...core.parsing import typed
from ...core.parsing.environment_file import read_variables
from ...core.retry import Policy, retry
from ...core.text import REDACTED
from ...host import account

NO_REPOSITORY, WRONG_PASSWORD, LOCKED, STALLED = "no-repository", "wrong-password", "locked", "stalled"
MISMATCHED_KEYS, KEY_REMOVED = "mismatched-keys", "key-removed"
# Each backend has its own words for it. S3 also says "does not exist in our records", of a wrong access key.
_IS_ABSENT = r"(?i:no such file|n.t exist(?! in our)|not ?found|\b404\b)"
# A pattern of restic's message, then our reason and hint. Its exit statuses tell these apart only from 0.17 on.
_KNOWN_ERRORS = (
    ("wrong password", WRONG_PASSWORD, "Check `restic.password_file`."),
    (
        "config or key .* is damaged",
        MISMATCHED_KEYS,
        "The repository has a key that does not match its config, as when several hosts ran `restic init` at once. "
        "Move the key that the message names out of its directory keys/, until restic opens it.",
    ),
    (f"keys/[0-9a-f]{{64}}: {_IS_ABSENT}", KEY_REMOVED, "One of the repository's keys was being changed. Run again."),
    ("already locked", LOCKED, "Wait for the other restic, or raise `timeout`. `restic list locks` shows it."),
    (
        # Up to 0.18 it asks "Is there a repository at ...?" even of a server that is down, or that refuses the login.
        f"unable to open config file: .*{_IS_ABSENT}",
        NO_REPOSITORY,
        "Check that `restic.repository` can be reached. To create it, set `restic.init: true`.",
    ),
)
# Restic prints these and still exits with status 0: `tag` always, `forget` in 0.17 and 0.18, `snapshots` always.
_LEFT_UNDONE = re.compile(r"unable to (?:modify the tags for snapshot|remove <?snapshot)")
_UNREAD_SNAPSHOT = re.compile(r"(?:could not|failed to) load snapshot ([0-9a-f]{8})[0-9a-f]*: (.*)")
_WHILE_BUSY = Policy(first_pause=0.5, longest_pause=10, kinds=frozenset({Transient.BUSY}))
_PASSWORDS = ("RESTIC_PASSWORD", "RESTIC_PASSWORD_FILE", "RESTIC_PASSWORD_COMMAND")
_MAX_STDOUT_BYTES = 64 << 20
_MAX_STDERR_BYTES = 1 << 16


@dataclass(frozen=True)
class Settings:
    """The `restic` option of a module."""

    repository: str | None
    password_file: str | None
    environment_file: str | None
    options: Sequence[str]
    executable: str | None
    init: bool


def open_restic(settings: Settings, *, timeout: float, stall_timeout: float, may_cache: bool) -> ResticCli:
    """Find restic, read its environment file, and return a runner. Raise if a repository or a password is missing."""
    program = shutil.which(settings.executable or "restic", path=account.search_path())
    if program is None:
        raise Failure(Code.RESTIC_MISSING, f"{settings.executable or 'restic'} is not installed, or not executable")
    argv = [program, *(f"--option={option}" for option in settings.options)]
    if not may_cache:
        argv.append("--no-cache")
    file = settings.environment_file
    from_file = read_variables(Path(file), "restic.environment_file") if file else {}
    secrets = sorted((value for value in from_file.values() if len(value) > 5), key=len, reverse=True)
    env = _environment(settings, from_file)
    return ResticCli(settings, argv, env, secrets, timeout=timeout, stall_timeout=stall_timeout)


def _environment(settings: Settings, from_file: dict[str, str]) -> dict[str, str]:
    overrides = {
        "RESTIC_REPOSITORY": settings.repository,
        "RESTIC_PASSWORD_FILE": settings.password_file,
        "SSH_AUTH_SOCK": from_file.get("SSH_AUTH_SOCK") or os.environ.get("SSH_AUTH_SOCK"),
        "TZ": "UTC",
    }
    env = {**account.environment(), **from_file, **{key: value for key, value in overrides.items() if value}}
    if not {"RESTIC_REPOSITORY", "RESTIC_REPOSITORY_FILE"} & env.keys():
        raise Failure(Code.INVALID_INPUT, "restic needs `repository`, or RESTIC_REPOSITORY in `environment_file`")
    if env.keys().isdisjoint(_PASSWORDS):
        raise Failure(Code.INVALID_INPUT, "restic needs `password_file`, or a password in `environment_file`")
    return env


class ResticCli:
    """Run restic commands on one repository."""

    def __init__(
        self,
        settings: Settings,
        argv: list[str],
        env: dict[str, str],
        secrets: list[str],
        *,
        timeout: float,
        stall_timeout: float,
    ) -> None:
        self.settings = settings
        self.timeout = timeout
        self._argv = argv
        self._env = env
        # The values to redact from restic's messages, longest first.
        self._secrets = secrets
        self._stall_timeout = stall_timeout
        # The short IDs of the snapshots that the last listing could not read, and so left out.
        self.unread_snapshots: list[str] = []
        self._stderr = ""

    @property
    def address(self) -> str:
        """Return the repository's location, or the file that names it."""
        return self._env.get("RESTIC_REPOSITORY") or self._env["RESTIC_REPOSITORY_FILE"]

    def password(self) -> bytes:
        """Return the password, read from where restic would read it."""
        with host_io("read restic's password"):
            if command := self._env.get("RESTIC_PASSWORD_COMMAND"):
                text = _output_of(command, self._env, self.timeout)
            elif file := self._env.get("RESTIC_PASSWORD_FILE"):
                text = bounded.read_file(Path(file), bounded.SMALL_FILE_BYTES).removeprefix(codecs.BOM_UTF8).strip()
            else:
                text = os.fsencode(self._env["RESTIC_PASSWORD"])
        if not text or b"\n" in text or b"\0" in text:
            raise Failure(Code.INVALID_INPUT, "the password of a new restic repository must be one line of text")
        return text

    def with_password_file(self, file: Path) -> ResticCli:
        """Return a runner for the same repository that uses another password."""
        other = copy.copy(self)
        other._env = {name: value for name, value in self._env.items() if name not in _PASSWORDS}
        other._env["RESTIC_PASSWORD_FILE"] = str(file)
        return other

    def run(self, *arguments: str, cwd: Path | None = None, stdin: bytes = b"") -> bytes:
        """Run a command and return its output, retrying while a lock or a key is in the way. `stdin` must be short."""

        def attempt() -> bytes:
            try:
                with self.output(*arguments, cwd=cwd, stdin=stdin) as output:
                    if len(text := output.read(_MAX_STDOUT_BYTES + 1)) > _MAX_STDOUT_BYTES:
                        raise bounded.limit_exceeded("the output of restic", _MAX_STDOUT_BYTES)
                    return text
            except Failure as failure:
                if failure.reason == LOCKED:
                    # It removes only the locks of processes that are gone.
                    with suppress(Failure), self.output("unlock"):
                        pass
                raise

        return retry(attempt, _WHILE_BUSY, seconds=self.timeout)

    def snapshots(self, *tags: str) -> list[dict[str, Any]]:
        """Return the snapshots that have all the tags.

        This takes no lock, so it works on a read-only repository.
        """
        text = self.run("snapshots", "--no-lock", "--json", f"--tag={','.join(tags)}")
        # With no lock, one may also have been forgotten since it was listed.
        unread = (
            short_id for short_id, why in _UNREAD_SNAPSHOT.findall(self._stderr) if not re.search(_IS_ABSENT, why)
        )
        self.unread_snapshots = sorted(set(unread))
        try:
            return typed.load(list[dict[str, Any]], typed.parse(text) or [], "the list")
        except ValueError as error:
            raise Failure(Code.RESTIC_FAILED, f"restic's list of snapshots cannot be read: {error}") from error

    @contextmanager
    def output(self, *arguments: str, cwd: Path | None = None, stdin: bytes = b"") -> Iterator[io.BufferedReader]:
        """Run a command, and yield its output as a stream. Raise if it fails or stalls."""
        with host_io("run restic"), tempfile.TemporaryFile() as errors, memory_file(stdin) as file:
            streams: dict[str, Any] = {"stdin": file, "stdout": subprocess.PIPE, "stderr": errors}
            # With no terminal, neither restic nor its ssh can ask for anything.
            process = subprocess.Popen(
                [*self._argv, *arguments], cwd=cwd, env=self._env, start_new_session=True, **streams
            )
            try:
                source = _Output(
                    process, self._stall_timeout, lambda stalled: self._failure(arguments[0], errors, stalled)
                )
                output: io.BufferedReader = io.BufferedReader(source, 1 << 20)
                yield output
                while output.read(1 << 20):
                    pass
            finally:
                _stop(process)
            self._stderr = _read_stderr(errors)
            if _LEFT_UNDONE.search(self._stderr):
                raise self._failure(arguments[0], errors, stalled=False)

    def _failure(self, command: str, errors: IO[bytes], stalled: bool) -> Failure:
        stderr = _read_stderr(errors)
        known = next((each[1:] for each in _KNOWN_ERRORS if re.search(each[0], stderr)), ("", ""))
        reason, hint = (STALLED, "") if stalled else known
        for secret in self._secrets:
            stderr = stderr.replace(secret, REDACTED)
        how = f"made no progress in {self._stall_timeout:g} s" if stalled else "failed"
        code = Code.NO_SPACE if "no space left on device" in stderr else Code.RESTIC_FAILED
        message = f"restic {command} {how}: {stderr[-500:]}"
        transient = Transient.BUSY if reason in (LOCKED, KEY_REMOVED) else None
        return Failure(code, message, hint=hint, reason=reason, transient=transient)


def _output_of(command: str, env: dict[str, str], seconds: float) -> bytes:
    try:
        return subprocess.check_output(
            shlex.split(command), env=env, timeout=seconds, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ).strip()
    except (ValueError, subprocess.SubprocessError):
        raise Failure(Code.RESTIC_FAILED, "RESTIC_PASSWORD_COMMAND failed") from None


def _read_stderr(errors: IO[bytes]) -> str:
    errors.seek(max(0, errors.seek(0, os.SEEK_END) - _MAX_STDERR_BYTES))
    return "\n".join(map(_as_text, errors.read().splitlines()))


def _as_text(line: bytes) -> str:
    """Return a line of restic's stderr as plain text.

    From 0.18 on, `--json` also wraps errors in JSON, whose escapes would hide a secret from redaction.
    """
    with suppress(ValueError, LookupError, TypeError):
        return str(typed.parse(line)["message"])
    return line.decode(errors="replace")


class _Output(io.RawIOBase):
    """Restic's standard output. Reading raises if restic stalls, or at the end if it exited with an error."""

    def __init__(
        self, process: subprocess.Popen[bytes], stall_timeout: float, failure: Callable[[bool], Failure]
    ) -> None:
        self._process = process
        self._stall_timeout = stall_timeout
        self._failure = failure

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._process.stdout is None:
            raise AssertionError("restic's output is not piped")
        descriptor = self._process.stdout.fileno()
        deadline = time.monotonic() + self._stall_timeout
        work = _work_done(self._process.pid)
        while not select.select([descriptor], [], [], 0.5)[0]:
            now = _work_done(self._process.pid)
            if now is None or work is None or now > work + 1:
                work = now
                deadline = time.monotonic() + self._stall_timeout
            elif time.monotonic() > deadline:
                raise self._failure(True)
        size = os.readv(descriptor, [buffer])
        if not size and self._process.wait():
            raise self._failure(False)
        return size


def _work_done(pid: int) -> float | None:
    """Return a measure of a process's work so far, or None if it cannot be read.

    Restic prints nothing for long stretches, so this shows its progress. One unit is 64 KiB moved or a second of CPU,
    which is more than its retries use.
    """
    with suppress(OSError, ValueError):
        moved = sum(map(int, Path(f"/proc/{pid}/io").read_text().split()[1:4:2]))
        ticks = sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]))
        return moved / (64 << 10) + ticks / os.sysconf("SC_CLK_TCK")
    return None


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Stop restic if it is still running. SIGINT comes first, because it makes restic release its lock."""
    if process.stdout is None:
        raise AssertionError("restic's output is not piped")
    process.stdout.close()
    if process.poll() is None:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(3)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
