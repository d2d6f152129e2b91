"""The edge to the `openshell` command: find it and run it."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

from ..core.errors import Code, Failure, Transient, host_io
from ..core.text import without_colour
from ..engine.client import Output
from ..host import account
from .errors import error_of

CALL_SECONDS = 30.0


def find_executable(given: str | None) -> str:
    wanted = given or os.environ.get("NEMOCLAW_OPENSHELL_BIN") or "openshell"
    found = shutil.which(wanted, path=account.search_path())
    if not found:
        raise Failure(Code.OPENSHELL_MISSING, f"cannot find the OpenShell CLI ({wanted})")
    return os.path.abspath(found)


@dataclass(frozen=True)
class Cli:
    executable: str
    gateway: str | None = None
    # None for calls, and releases, that know no workspaces.
    workspace: str | None = None
    endpoint: str | None = None

    def command(self, *arguments: str) -> list[str]:
        # NemoClaw knows its forwards by this very spelling and order.
        flags = {"--gateway": self.gateway, "--gateway-endpoint": self.endpoint, "--workspace": self.workspace}
        given = (word for flag, value in flags.items() if value for word in (flag, value))
        return [self.executable, *given, *arguments]

    def run(self, *arguments: str, seconds: float = CALL_SECONDS, env: Mapping[str, str] | None = None) -> Output:
        with host_io("run openshell"):
            try:
                done = subprocess.run(
                    self.command(*arguments), capture_output=True, timeout=seconds, check=False, **_setting(env)
                )
            except subprocess.TimeoutExpired:
                message = f"`openshell {' '.join(arguments[:2])}` gave no answer in {seconds:g} s"
                raise Failure(Code.GATEWAY_UNREACHABLE, message, transient=Transient.NO_ANSWER) from None
        return Output(done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace"))

    def spawn(self, *arguments: str, output: IO[bytes] | None, prefix: Sequence[str]) -> subprocess.Popen[bytes]:
        """For what outlives the call. It never gets a pipe, whose reader would wait for it to end."""
        sink = output or subprocess.DEVNULL
        with host_io("run openshell"):
            return subprocess.Popen([*prefix, *self.command(*arguments)], stdout=sink, stderr=sink, **_setting(None))

    def must(self, doing: str, *arguments: str, **options: Any) -> str:
        output = self.run(*arguments, **options)
        if output.status:
            raise error_of(output, doing)
        return without_colour(output.stdout)

    def json(self, doing: str, *arguments: str) -> Any:
        try:
            return json.loads(self.must(doing, *arguments, "-o", "json"))
        except ValueError as error:
            raise Failure(Code.OPENSHELL_FAILED, f"cannot {doing}: openshell did not answer in JSON") from error


def _setting(env: Mapping[str, str] | None) -> dict[str, Any]:
    environment = {**account.environment(), **(env or {})}
    return {"stdin": subprocess.DEVNULL, "env": environment, "cwd": "/", "start_new_session": True}
