"""Keep a container that has moved to another host from starting by itself, and undo that if the move fails."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from ..core.errors import Code, Failure, host_io
from ..core.io import bounded
from ..core.io.durable import replace_file
from ..core.parsing import typed
from ..engine.container import NO_RESTART, STOPPED, Container
from ..sandbox.sandbox import Sandbox

_FILE = "retired.json"


@dataclass(frozen=True)
class _Record:
    container_id: str
    started_at: str
    restart_policy: dict[str, Any]
    format: int = 1


def _record_of(sandbox: Sandbox, container: Container) -> _Record | None:
    with suppress(OSError, ValueError, Failure):
        text = bounded.read_file(sandbox.directory / _FILE, bounded.SMALL_FILE_BYTES)
        if (record := typed.load(_Record, typed.parse(text), _FILE)).container_id == container.id:
            return record
    return None


def is_retired(sandbox: Sandbox, container: Container) -> bool:
    """Return whether a move has left the container behind, and it has not run since."""
    record = _record_of(sandbox, container)
    return record is not None and record.started_at == container.started_at and container.run_state == STOPPED


def _set_policy(sandbox: Sandbox, container: Container, policy: dict[str, Any]) -> None:
    # OpenShell starts nothing that it has stopped.
    is_needed = container.restart_policy != policy and not sandbox.owner.traits.has_phases
    if is_needed and sandbox.record_action("set-restart-policy", str(policy["Name"])):
        sandbox.engine.set_restart_policy(container.id, policy)


def retire(sandbox: Sandbox, container: Container) -> dict[str, Any]:
    """Take a stopped container's restart policy away, and return the policy that it had."""
    if container.run_state != STOPPED:
        raise Failure(Code.ORIGINAL_RAN_SINCE_SAVE, f"someone has started {sandbox.name} in the middle of the move")
    earlier = _record_of(sandbox, container)
    policy = earlier.restart_policy if earlier and container.restart_policy == NO_RESTART else container.restart_policy
    if not sandbox.report.check_mode:
        with host_io(f"write {_FILE}"):
            record = _Record(container.id, container.started_at, policy)
            replace_file(sandbox.directory / _FILE, json.dumps(asdict(record)).encode())
    _set_policy(sandbox, container, NO_RESTART)
    return policy


def reinstate(sandbox: Sandbox, container: Container, policy: dict[str, Any] | None) -> None:
    """Give a container this restart policy, or else the one that it had when it was retired."""
    record = _record_of(sandbox, container)
    if wanted := policy or (record and record.restart_policy):
        _set_policy(sandbox, container, wanted)
    if record and not sandbox.report.check_mode:
        with host_io(f"remove {_FILE}"):
            (sandbox.directory / _FILE).unlink()
