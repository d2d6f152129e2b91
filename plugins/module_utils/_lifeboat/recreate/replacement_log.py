"""Keep the log of a failed replacement, which tells why it failed. The engine removes a log with its container."""

from __future__ import annotations

import shlex
from pathlib import Path

from ..core.errors import Code, Failure, host_io
from ..core.io.durable import private_opener
from ..engine.container import Container
from ..sandbox.sandbox import Sandbox

_FILE = "rolled-back.log"
_MAX_LINES = 1000
_MAX_BYTES = 1 << 20


def keep(sandbox: Sandbox, replacement: Container) -> Path | None:
    """Write the end of the replacement's log to a private file, and return that file, or None.

    A log can hold credentials, so a result gets only its last lines, redacted.
    """
    file = sandbox.directory / _FILE
    with sandbox.warn_on_failure("keep the replacement's log"), host_io(f"write {file}"):
        file.unlink(missing_ok=True)
        if output := sandbox.engine.log(replacement, _MAX_LINES):
            with open(file, "wb", opener=private_opener) as kept:
                kept.write(output[-_MAX_BYTES:])
            sandbox.warn(f"the end of the replacement's log is kept in {file}")
            return file
    return None


def point_to(file: Path, cause: Failure) -> None:
    """Point the failure's hint to the kept log. The usual hint would lead to the original's log."""
    if cause.code in (Code.AGENT_UNHEALTHY, Code.SANDBOX_NOT_READY):
        reading = f"Read the replacement's log with `less {shlex.quote(str(file))}`."
        cause.hint = f"{reading} If it is only slow, raise `timeout`."
