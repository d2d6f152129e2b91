"""The edge to the `openshell` command: find it, run it, and classify its errors."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..core.errors import Code, Failure, host_io
from ..core.text import without_colour
from ..engine.client import Output
from ..host import account

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
# The gateway and workspace are always given as arguments, and log settings would write into parsed output.
_INHERITED = re.compile(r"XDG_\w+|LC_\w+|LANG|TMPDIR|SSL_CERT_(FILE|DIR)|(?i:(https?|no)_proxy)")
_CALL_SECONDS = 30.0
_MOST_OUTPUT = 16 << 20

_GATEWAY_DOWN = (
    *("failed to connect to gateway", "tcp connect error", "client error (Connect)", "transport error"),
    *("No active gateway", "No gateway configured", "Unknown gateway"),
)
_NOT_READY_YET = (
    *("is not ready (phase:", "sandbox is not ready", "sandbox must be Ready to stop"),
    *("supervisor session not connected", "supervisor session disconnected"),
    *("relay channel dropped", "relay channel timed out", "relay open timed out"),
    *('message: "No such file or directory (os error 2)"', 'message: "Connection refused (os error 111)"'),
    *("exec relay closed before the command reported an exit status", "waiting for sandbox to reach"),
)


def find_executable(given: str | None) -> str:
    folders = os.pathsep.join([os.environ.get("PATH", ""), str(account.home() / ".local/bin"), _SYSTEM_PATH])
    found = shutil.which(given or "openshell", path=folders)
    if not found:
        raise Failure(Code.OPENSHELL_MISSING, f"cannot find the OpenShell CLI ({given or 'openshell'})")
    return found


def error_of(output: Output, doing: str) -> Failure:
    """The CLI colours its errors and wraps them mid-phrase, behind box-drawing characters."""
    text = " ".join(re.sub("[\u00d7\u2502\u251c\u2570\u2500\u25b6]", " ", without_colour(output.stderr)).split())
    text = text.removeprefix("Error: ") or f"exit status {output.status}"
    code = Code.OPENSHELL_FAILED
    if any(phrase in text for phrase in _GATEWAY_DOWN):
        code = Code.GATEWAY_UNREACHABLE
    elif any(phrase in text for phrase in _NOT_READY_YET):
        code = Code.SANDBOX_NOT_READY
    return Failure(code, f"cannot {doing}: {text}")


@dataclass(frozen=True)
class Cli:
    executable: str
    gateway: str | None
    workspace: str

    def on(self, gateway: str) -> Cli:
        return replace(self, gateway=gateway)

    def run(self, *arguments: str, seconds: float = _CALL_SECONDS, env: Mapping[str, str] | None = None) -> Output:
        target = ["-g", self.gateway] if self.gateway else []
        # Older releases reject --workspace, and must still get as far as telling their version.
        workspace = [] if arguments[0] in ("--version", "status") else ["--workspace", self.workspace]
        environment = {
            **{name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)},
            "HOME": str(account.home()),
            "PATH": os.pathsep.join(filter(None, [os.environ.get("PATH"), _SYSTEM_PATH])),
            **(env or {}),
        }
        # Files, not pipes: a background forward inherits them, and a pipe's reader would wait for it to end.
        with host_io("run openshell"), tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            try:
                status = subprocess.run(
                    [self.executable, *target, *workspace, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    env=environment,
                    cwd="/",
                    timeout=seconds,
                    start_new_session=True,
                    check=False,
                ).returncode
            except subprocess.TimeoutExpired:
                message = f"`openshell {' '.join(arguments[:2])}` gave no answer in {seconds:g} s"
                raise Failure(Code.GATEWAY_UNREACHABLE, message) from None
            said = (os.pread(file.fileno(), _MOST_OUTPUT, 0).decode(errors="replace") for file in (stdout, stderr))
            return Output(status, *said)

    def must(self, doing: str, *arguments: str, **options: Any) -> str:
        output = self.run(*arguments, **options)
        if output.status:
            raise error_of(output, doing)
        return output.stdout

    def json(self, doing: str, *arguments: str) -> Any:
        try:
            return json.loads(without_colour(self.must(doing, *arguments, "-o", "json")))
        except ValueError as error:
            raise Failure(Code.OPENSHELL_FAILED, f"cannot {doing}: openshell did not answer in JSON") from error
