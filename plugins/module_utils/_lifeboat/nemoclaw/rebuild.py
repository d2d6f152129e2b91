"""Run `nemoclaw NAME rebuild`, and decide whether it can save the state of a sandbox in Error."""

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
_TIMEOUT_SECONDS = 3000
# NemoClaw leaves out the machine's identity on purpose. The other files come and go while an agent runs.
_NOT_CARRIED = re.compile(r"^/sandbox/\.openclaw/(identity|devices)/|(-wal|-shm|-journal|\.lock|\.pid|\.tmp)$")


def matches_fingerprint(entry: RegistryEntry, sandbox_id: str) -> bool:
    """Return whether the registry's fingerprint is that of this sandbox ID."""
    return entry.fingerprint == hashlib.sha256(sandbox_id.encode()).hexdigest()


def refusal(entry: RegistryEntry, package: Package | None, sandbox_id: str) -> str | None:
    """Return why NemoClaw could not rebuild this sandbox from Error with its state, or None if it could."""
    if not matches_fingerprint(entry, sandbox_id):
        return "its registry has the fingerprint of another sandbox"
    if entry.agent not in _AGENTS:
        return f"it cannot save {entry.agent} from a sandbox that is not Ready"
    if package is None or package.version is None or package.version < _FIRST_RELEASE:
        return "no installed release is known to be v0.0.130 or later, which can save a sandbox that is not Ready"
    if not isinstance(entry.fields.get("workload"), dict):
        return "its registry does not record the sandbox's image as a `workload`"
    return None


def should_carry(path: str) -> bool:
    """Return whether a NemoClaw rebuild is expected to preserve this path."""
    return not _NOT_CARRIED.search(path)


def command(entry: RegistryEntry) -> list[str]:
    """Return the rebuild command. It never has `--force`, with which NemoClaw would continue without the state."""
    return entry.command("rebuild", "--yes")


def run(entry: RegistryEntry, variables: Mapping[str, str], log: Path) -> int:
    """Run the rebuild with its output in `log`, and return its exit status.

    It is never killed and can outlive this process, because it deletes the sandbox before it creates the new one.
    """
    environment = {**account.environment(), **variables, "NEMOCLAW_NON_INTERACTIVE": "1"}
    with host_io("run nemoclaw"), open(log, "wb", opener=private_opener) as output:
        process = subprocess.Popen(
            command(entry),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment,
            cwd=account.home(),
            start_new_session=True,
        )
    try:
        return process.wait(_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        message = (
            f"`nemoclaw {entry.name} rebuild` is still running after {_TIMEOUT_SECONDS} s, as process {process.pid}"
        )
        raise Failure(Code.SANDBOX_BUSY, message, hint=f"Read {log}, and run again when it has ended.") from None
