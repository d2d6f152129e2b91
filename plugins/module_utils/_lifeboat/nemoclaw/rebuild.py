"""Run `nemoclaw NAME rebuild`, and know when that can take the state out of a sandbox in Error."""

from __future__ import annotations

import hashlib
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from ..core.errors import Code, Failure, host_io
from ..core.io.durable import private_opener
from ..host import account
from .package import Package
from .registry import RegistryEntry

# Before this release, and for other agents, its backup needs a sandbox in which commands run.
_FIRST_RELEASE = (0, 0, 130)
_AGENTS = ("openclaw", "langchain-deepagents-code")
# It may have to pull or build an image.
_SECONDS = 3000
# NemoClaw leaves out the machine's identity on purpose. The rest comes and goes while an agent runs.
_NOT_CARRIED = re.compile(r"^/sandbox/\.openclaw/(identity|devices)/|(-wal|-shm|-journal|\.lock|\.pid|\.tmp)$")


def is_tied_to(row: RegistryEntry, sandbox_id: str) -> bool:
    return row.fingerprint == hashlib.sha256(sandbox_id.encode()).hexdigest()


def objection(row: RegistryEntry, package: Package | None, sandbox_id: str) -> str | None:
    """Return why NemoClaw could not rebuild this sandbox from Error with its state."""
    if not is_tied_to(row, sandbox_id):
        return "its registry has the fingerprint of another sandbox"
    if row.agent not in _AGENTS:
        return f"it cannot save {row.agent} from a sandbox that is not Ready"
    if package is None or package.version is None or package.version < _FIRST_RELEASE:
        return "no installed release is known to be v0.0.130 or later, which can save a sandbox that is not Ready"
    if not isinstance(row.fields.get("workload"), dict):
        return "its registry does not record the sandbox's image as a `workload`"
    return None


def should_carry(path: str) -> bool:
    return not _NOT_CARRIED.search(path)


def command(row: RegistryEntry) -> list[str]:
    """Return the command. It never has `--force`, with which NemoClaw would go on without the state."""
    return row.command("rebuild", "--yes")


def run(row: RegistryEntry, variables: Mapping[str, str], log: Path) -> int:
    """Return its exit status. It is never killed, and outlives us, since it deletes the sandbox on its way."""
    environment = {**account.environment(), **variables, "NEMOCLAW_NON_INTERACTIVE": "1"}
    with host_io("run nemoclaw"), open(log, "wb", opener=private_opener) as output:
        process = subprocess.Popen(
            command(row),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment,
            cwd=account.home(),
            start_new_session=True,
        )
    try:
        return process.wait(_SECONDS)
    except subprocess.TimeoutExpired:
        message = f"`nemoclaw {row.name} rebuild` is still running after {_SECONDS} s, as process {process.pid}"
        raise Failure(Code.SANDBOX_BUSY, message, hint=f"Read {log}, and run again when it has ended.") from None
