"""Remember a recreate that did not fix a sandbox, so that a repair does not make the same one again."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict

from ..core.errors import CONTAINER_LOG, Failure, NextRun
from ..core.io import bounded
from ..core.io.durable import synced_file
from ..engine.container import Container
from ..host import processes
from ..sandbox.sandbox import Sandbox

_FILE = "failed-recreate"
_REASON = "recreate-failed-before"
_FORCE_COMMAND = "`ansible-playbook lifeboat.recovery.recreate -e lifeboat_force=true -e lifeboat_names=NAME`"


def note(sandbox: Sandbox, container: Container) -> None:
    """Record that a recreate did not fix this container."""
    with suppress(OSError), synced_file(sandbox.directory / _FILE) as file:
        file.write(_circumstances(sandbox, container))


def forget(sandbox: Sandbox) -> None:
    """Drop the record. Call this for a healthy sandbox, since its next failure is a new one."""
    with suppress(OSError):
        if not sandbox.report.check_mode and (sandbox.directory / _FILE).exists():
            (sandbox.directory / _FILE).unlink()


def would_repeat(sandbox: Sandbox, container: Container) -> bool:
    """Return whether a recreate has already failed under the same circumstances."""
    with suppress(OSError, Failure):
        return bounded.read_file(sandbox.directory / _FILE, bounded.SMALL_FILE_BYTES) == _circumstances(
            sandbox, container
        )
    return False


def refusal(fault: Failure) -> Failure:
    """Return the failure to report in place of repeating the recreate."""
    message = f"{fault.message}; a recreate did not fix that, and nothing has changed since"
    return Failure(fault.code, message, hint=f"Read {CONTAINER_LOG}, and fix the cause.", reason=_REASON)


def add_force_hint(failure: Failure) -> Failure:
    """Add to a refusal how to force the recreate, unless its hint has a more promising command."""
    if failure.reason == _REASON and failure.next_run is None:
        failure.next_run = NextRun("recreate", ("lifeboat_force=true",))
        failure.hint += f" To try the recreate again, run {_FORCE_COMMAND}."
    return failure


def _circumstances(sandbox: Sandbox, container: Container) -> bytes:
    """Hash all that could change the outcome of a recreate. Files do not count, since any run changes some."""
    facts = [
        container.id,
        container.config_fingerprint,
        asdict(sandbox.health),
        asdict(sandbox.scope),
        sandbox.options.timeout,
        sandbox.journal.restores,
        processes.boot_id(),
    ]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest().encode()
