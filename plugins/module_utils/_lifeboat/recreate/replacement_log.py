"""The engine removes a container's log with it, and a failed replacement's is what tells why it failed."""

from __future__ import annotations

import shlex
from pathlib import Path

from ..core.errors import Code, Failure, host_io
from ..core.io.durable import private_opener
from ..engine.container import Container
from ..sandbox.sandbox import Sandbox

_FILE = "rolled-back.log"
_LINES = 1000
_BYTES = 1 << 20


def keep(sandbox: Sandbox, replacement: Container) -> Path | None:
    """A log can hold credentials, so it goes into a private file and never into a result."""
    file = sandbox.folder / _FILE
    with sandbox.warn_on_failure("keep the replacement's log"), host_io(f"write {file}"):
        file.unlink(missing_ok=True)
        if output := sandbox.engine.log(replacement, _LINES):
            with open(file, "wb", opener=private_opener) as kept:
                kept.write(output[-_BYTES:])
            sandbox.warn(f"the end of the replacement's log is kept in {file}")
            return file
    return None


def point_to(file: Path, cause: Failure) -> None:
    """The usual hint would lead to the original's log."""
    if cause.code in (Code.AGENT_UNHEALTHY, Code.SANDBOX_NOT_READY):
        reading = f"Read the replacement's log with `less {shlex.quote(str(file))}`."
        cause.hint = f"{reading} If it is only slow, raise `timeout`."
