"""The restic edge: run it, keep its secrets off command lines and out of messages, and translate its errors."""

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
from ...core.parsing import typed
from ...core.retry import Policy, retry
from ...core.text import REDACTED
from ...host import account

NO_REPOSITORY, WRONG_PASSWORD, LOCKED, STALLED = "no-repository", "wrong-password", "locked", "stalled"
MISMATCHED_KEYS = "mismatched-keys"
# Each backend has its own words for it. S3 also says "does not exist in our records", of a wrong access key.
_IS_ABSENT = r"(?i:no such file|n.t exist(?! in our)|not ?found|\b404\b)"
# A pattern of what restic says, and then our reason and hint. Its exit statuses tell these apart only from 0.17 on.
_KNOWN = (
    ("wrong password", WRONG_PASSWORD, "Check `restic.password_file`."),
    (
        "config or key .* is damaged",
        MISMATCHED_KEYS,
        "The repository has a key that does not fit its config, as when several hosts ran `restic init` at once. "
        "Move the key that the message names out of its folder keys/, until restic opens it.",
    ),
    ("already locked", LOCKED, "Wait for the other restic, or raise `timeout`. `restic list locks` shows it."),
    (
        # Up to 0.18 it asks "Is there a repository at ...?" even of a server that is down, or that refuses the login.
        f"unable to open config file: .*{_IS_ABSENT}",
        NO_REPOSITORY,
        "Check that `restic.repository` can be reached. To create it, set `restic.init: true`.",
    ),
)
# Restic says these and still ends with status 0: `tag` always, `forget` in 0.17 and 0.18, `snapshots` always.
_LEFT_UNDONE = re.compile(r"unable to (?:modify the tags for snapshot|remove <?snapshot)")
_UNREAD_SNAPSHOT = re.compile(r"(?:could not|failed to) load snapshot ([0-9a-f]{8})[0-9a-f]*: (.*)")
_WHILE_LOCKED = Policy(first_pause=0.5, longest_pause=10, kinds=frozenset({Transient.BUSY}))
_ASSIGNMENT = re.compile(r"""(?:export\s+)?([A-Za-z_]\w*)\s*=\s*(?:"(.*)"|'(.*)'|(.*))""", re.ASCII)
_EXPANDS, _IS_UNCLEAR = re.compile(r"[$`\\]"), re.compile(r"""["']|\s#""")
_PASSWORDS = ("RESTIC_PASSWORD", "RESTIC_PASSWORD_FILE", "RESTIC_PASSWORD_COMMAND")
_MOST_LISTED_BYTES, _MOST_SAID_BYTES = 64 << 20, 1 << 16


@dataclass(frozen=True)
class Settings:
    repository: str | None
    password_file: str | None
    environment_file: str | None
    options: Sequence[str]
    executable: str | None
    init: bool


def Restic(settings: Settings, *, timeout: float, stall_timeout: float, may_cache: bool) -> ResticCli:
    """Find restic, read its environment file, and return a runner. Raise if a repository or a password is missing."""
    program = shutil.which(settings.executable or "restic", path=account.search_path())
    if program is None:
        raise Failure(Code.RESTIC_MISSING, f"{settings.executable or 'restic'} is not installed, or not executable")
    argv = [program, *(f"--option={option}" for option in settings.options)]
    if not may_cache:
        argv.append("--no-cache")
    from_file = _read_variables(Path(settings.environment_file)) if settings.environment_file else {}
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
        self._said = ""

    @property
    def address(self) -> str:
        return self._env.get("RESTIC_REPOSITORY") or self._env["RESTIC_REPOSITORY_FILE"]

    def password(self) -> bytes:
        """Return the password, from where restic would take it."""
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
        other = copy.copy(self)
        other._env = {name: value for name, value in self._env.items() if name not in _PASSWORDS}
        other._env["RESTIC_PASSWORD_FILE"] = str(file)
        return other

    def run(self, *words: str, cwd: Path | None = None, given: bytes = b"") -> bytes:
        """Return what restic prints. `given` is its standard input, of a line or so."""

        def attempt() -> bytes:
            try:
                with self.output(*words, cwd=cwd, given=given) as output:
                    if len(text := output.read(_MOST_LISTED_BYTES + 1)) > _MOST_LISTED_BYTES:
                        raise bounded.too_much("the output of restic", _MOST_LISTED_BYTES)
                    return text
            except Failure as failure:
                if failure.reason == LOCKED:
                    # It removes only the locks of processes that are gone.
                    with suppress(Failure), self.output("unlock"):
                        pass
                raise

        return retry(attempt, _WHILE_LOCKED, seconds=self.timeout)

    def snapshots(self, *tags: str) -> list[dict[str, Any]]:
        """Those with all the tags. It takes no lock, so that a repository that is read-only will do."""
        text = self.run("snapshots", "--no-lock", "--json", f"--tag={','.join(tags)}")
        # With no lock, one may also have been forgotten since it was listed.
        unread = (short_id for short_id, why in _UNREAD_SNAPSHOT.findall(self._said) if not re.search(_IS_ABSENT, why))
        self.unread_snapshots = sorted(set(unread))
        try:
            return typed.load(list[dict[str, Any]], typed.parse(text) or [], "the list")
        except ValueError as error:
            raise Failure(Code.RESTIC_FAILED, f"restic's list of snapshots cannot be read: {error}") from error

    @contextmanager
    def output(self, *words: str, cwd: Path | None = None, given: bytes = b"") -> Iterator[io.BufferedReader]:
        with host_io("run restic"), tempfile.TemporaryFile() as errors, open(os.memfd_create("given"), "w+b") as stdin:
            os.pwrite(stdin.fileno(), given, 0)
            streams: dict[str, Any] = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": errors}
            # With no terminal, neither restic nor its ssh can ask for anything.
            process = subprocess.Popen([*self._argv, *words], cwd=cwd, env=self._env, start_new_session=True, **streams)
            try:
                source = _Output(process, self._stall_timeout, lambda why: self._failure(words[0], errors, why))
                output: io.BufferedReader = io.BufferedReader(source, 1 << 20)
                yield output
                while output.read(1 << 20):
                    pass
            finally:
                _end(process)
            self._said = _said_in(errors)
            if _LEFT_UNDONE.search(self._said):
                raise self._failure(words[0], errors, stalled=False)

    def _failure(self, command: str, errors: IO[bytes], stalled: bool) -> Failure:
        said = _said_in(errors)
        known = next((each[1:] for each in _KNOWN if re.search(each[0], said)), ("", ""))
        reason, hint = (STALLED, "") if stalled else known
        for secret in self._secrets:
            said = said.replace(secret, REDACTED)
        how = f"made no progress in {self._stall_timeout:g} s" if stalled else "failed"
        code = Code.NO_SPACE if "no space left on device" in said else Code.RESTIC_FAILED
        message, transient = f"restic {command} {how}: {said[-500:]}", Transient.BUSY if reason == LOCKED else None
        return Failure(code, message, hint=hint, reason=reason, transient=transient)


def _output_of(command: str, env: dict[str, str], seconds: float) -> bytes:
    try:
        words, nothing = shlex.split(command), subprocess.DEVNULL
        return subprocess.check_output(words, env=env, timeout=seconds, stdin=nothing, stderr=nothing).strip()
    except (ValueError, subprocess.SubprocessError):
        raise Failure(Code.RESTIC_FAILED, "RESTIC_PASSWORD_COMMAND failed") from None


def _said_in(errors: IO[bytes]) -> str:
    errors.seek(max(0, errors.seek(0, os.SEEK_END) - _MOST_SAID_BYTES))
    return "\n".join(map(_as_text, errors.read().splitlines()))


def _as_text(line: bytes) -> str:
    """From 0.18 on, `--json` also wraps the error, with escapes behind which a secret would not be recognised."""
    with suppress(ValueError, LookupError, TypeError):
        return str(typed.parse(line)["message"])
    return line.decode(errors="replace")


class _Output(io.RawIOBase):
    """Its end is a failure unless restic ended well."""

    def __init__(
        self, process: subprocess.Popen[bytes], stall_timeout: float, failure: Callable[[bool], Failure]
    ) -> None:
        self._process, self._stall_timeout, self._failure = process, stall_timeout, failure

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._process.stdout is None:
            raise AssertionError("restic's output is not piped")
        descriptor, deadline = self._process.stdout.fileno(), time.monotonic() + self._stall_timeout
        work = _work_done(self._process.pid)
        while not select.select([descriptor], [], [], 0.5)[0]:
            if (now := _work_done(self._process.pid)) is None or work is None or now > work + 1:
                work, deadline = now, time.monotonic() + self._stall_timeout
            elif time.monotonic() > deadline:
                raise self._failure(True)
        if not (size := os.readv(descriptor, [buffer])) and self._process.wait():
            raise self._failure(False)
        return size


def _work_done(pid: int) -> float | None:
    """Restic is silent for long stretches. One unit is 64 KiB moved, or a second of CPU: more than retries use."""
    with suppress(OSError, ValueError):
        moved = sum(map(int, Path(f"/proc/{pid}/io").read_text().split()[1:4:2]))
        ticks = sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]))
        return moved / (64 << 10) + ticks / os.sysconf("SC_CLK_TCK")
    return None


def _end(process: subprocess.Popen[bytes]) -> None:
    """SIGINT first, on which restic gives back its lock."""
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


def _read_variables(file: Path) -> dict[str, str]:
    with host_io("read `restic.environment_file`"):
        text = bounded.read_file(file, bounded.SMALL_FILE_BYTES).decode("utf-8-sig", "replace")
    variables = {}
    for number, line in enumerate(map(str.strip, re.split(r"\r\n?|\n", text)), 1):
        if line and not line.startswith("#"):
            if "\0" in line or not (found := _ASSIGNMENT.fullmatch(line)):
                raise Failure(Code.INVALID_INPUT, f"line {number} of {file} is not NAME=value")
            if _EXPANDS.search(found[2] or "") or _EXPANDS.search(bare := found[4] or "") or _IS_UNCLEAR.search(bare):
                # A shell and systemd read these in two ways, and a repository keeps the password that it is made with.
                message = f"line {number} of {file} has a comment, a quote or an expansion in its value"
                hint = "Put the value itself in single quotes, and a comment on a line of its own."
                raise Failure(Code.INVALID_INPUT, message, hint=hint)
            variables[found[1]] = found[2] or found[3] or found[4] or ""
    return variables
