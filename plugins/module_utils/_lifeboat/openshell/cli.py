"""Find the `openshell` command and run it."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from typing import IO, Any, NamedTuple

from ..core.errors import Code, Failure, Transient, host_io, unknown_answer
from ..core.io.memory_file import memory_file
from ..core.parsing import typed
from ..core.text import without_colour
from ..engine.client import Output
from ..host import account, commands
from .errors import error_of

CALL_SECONDS = 30.0


def find_executable(given: str | None) -> str:
    """Return the absolute path of the CLI: the `given` one, NemoClaw's, or the one on the search path."""
    wanted = (given or os.environ.get("NEMOCLAW_OPENSHELL_BIN") or "openshell").rstrip("/")
    found = shutil.which(wanted, path=account.search_path())
    if not found:
        why = " is a directory, not the program" if os.path.isabs(wanted) and os.path.isdir(wanted) else ""
        raise Failure(Code.OPENSHELL_MISSING, f"cannot find the OpenShell CLI ({wanted}{why})")
    return os.path.abspath(found)


class Cli(NamedTuple):
    """The `openshell` command, bound to a gateway and a workspace."""

    executable: str
    gateway: str | None = None
    # None for calls, and releases, that have no workspaces.
    workspace: str | None = None
    endpoint: str | None = None

    def command(self, *arguments: str) -> list[str]:
        """Return the full command line for these arguments."""
        # NemoClaw recognizes its forwards by exactly this spelling and order.
        flags = {"--gateway": self.gateway, "--gateway-endpoint": self.endpoint, "--workspace": self.workspace}
        given = (word for flag, value in flags.items() if value for word in (flag, value))
        return [self.executable, *given, *arguments]

    def run(
        self, *arguments: str, seconds: float = CALL_SECONDS, env: Mapping[str, str] | None = None, stdin: str = ""
    ) -> Output:
        """Run the CLI and return its output, whatever its exit status. Raise if it times out or cannot be run."""
        subject = f"`openshell {' '.join(arguments[:2])}`"
        with host_io("run openshell"), memory_file(stdin.encode()) as stdin_file:
            options = {**_popen_options(env), **({"stdin": stdin_file} if stdin else {})}
            try:
                return Output(*commands.run(self.command(*arguments), subject, seconds, **options))
            except subprocess.TimeoutExpired:
                message = f"{subject} gave no answer in {seconds:g} s"
                raise Failure(Code.GATEWAY_UNREACHABLE, message, transient=Transient.NO_ANSWER) from None
            except ValueError as error:
                # A null byte, which a file or a reply can hold and an argument cannot.
                raise Failure(Code.OPENSHELL_FAILED, f"cannot run {subject}: {error}") from None

    def spawn(self, *arguments: str, output: IO[bytes] | None, prefix: Sequence[str]) -> subprocess.Popen[bytes]:
        """Start a CLI process that outlives this call. It never gets a pipe, whose reader would wait for it to exit."""
        destination = output or subprocess.DEVNULL
        with host_io("run openshell"):
            return subprocess.Popen(
                [*prefix, *self.command(*arguments)], stdout=destination, stderr=destination, **_popen_options(None)
            )

    def run_checked(self, doing: str, *arguments: str, **options: Any) -> str:
        """Run the CLI and return its stdout. If it fails, raise an error that says "cannot `doing`"."""
        output = self.run(*arguments, **options)
        if output.status:
            raise error_of(output, doing)
        return without_colour(output.stdout)

    def json(self, doing: str, *arguments: str) -> Any:
        """Run the CLI with `-o json` and return the parsed output."""
        try:
            return typed.parse(self.run_checked(doing, *arguments, "-o", "json").encode())
        except ValueError as error:
            raise unknown_answer(f"cannot {doing}: openshell did not answer in JSON") from error


def _popen_options(env: Mapping[str, str] | None) -> dict[str, Any]:
    environment = {**account.environment(), **(env or {})}
    return {"stdin": subprocess.DEVNULL, "env": environment, "cwd": "/", "start_new_session": True}
