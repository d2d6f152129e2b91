"""Remember a recreate that did not cure a sandbox, so that a repair does not make the same one again."""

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
_AGAIN = "`ansible-playbook lifeboat.recovery.recreate -e lifeboat_force=true -e lifeboat_names=NAME`"


def note(sandbox: Sandbox, container: Container) -> None:
    with suppress(OSError), synced_file(sandbox.folder / _FILE) as file:
        file.write(_circumstances(sandbox, container))


def forget(sandbox: Sandbox) -> None:
    """Call it for a sandbox that is healthy, whose next sickness is a new one."""
    with suppress(OSError):
        if not sandbox.report.check_mode and (sandbox.folder / _FILE).exists():
            (sandbox.folder / _FILE).unlink()


def would_repeat(sandbox: Sandbox, container: Container) -> bool:
    with suppress(OSError, Failure):
        return bounded.read_file(sandbox.folder / _FILE, bounded.SMALL_FILE_BYTES) == _circumstances(sandbox, container)
    return False


def refusal(fault: Failure) -> Failure:
    message = f"{fault.message}; a recreate did not cure that, and nothing has changed since"
    return Failure(fault.code, message, hint=f"Read {CONTAINER_LOG}, and fix the cause.", reason=_REASON)


def offer_again(failure: Failure) -> Failure:
    """Say how to insist on the recreate, unless the hint has a more promising command."""
    if failure.reason == _REASON and failure.next_run is None:
        failure.next_run = NextRun("recreate", ("lifeboat_force=true",))
        failure.hint += f" To try the recreate again, run {_AGAIN}."
    return failure


def _circumstances(sandbox: Sandbox, container: Container) -> bytes:
    """Sum up what could make a recreate end otherwise. The files do not count, since any run changes some."""
    facts = [
        container.id,
        container.config_fingerprint,
        asdict(sandbox.health),
        asdict(sandbox.scope),
        sandbox.options.timeout,
    ]
    facts += [sandbox.journal.restores, processes.boot_id()]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest().encode()
