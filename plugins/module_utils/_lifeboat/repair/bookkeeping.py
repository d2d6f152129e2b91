"""Record what later runs must know of a sandbox that works. It is apart from the repairs, for a short import."""

from __future__ import annotations

from ..engine.container import Container
from ..lifecycle import forwarding, run_state
from ..openshell.containers import gateway_port
from ..sandbox.sandbox import Sandbox
from . import failed_recreate
from .diagnosis import Diagnosis


def record_no_repair_needed(sandbox: Sandbox, found: Diagnosis) -> None:
    """Update the records of a sandbox that is healthy or stopped on purpose."""
    end_incident(sandbox, found.container)
    forwarding.remember(sandbox, found.forwards)
    remember_gateway(sandbox, found)
    if found.healthy:
        failed_recreate.forget(sandbox)
    elif found.container:
        run_state.remember_if_finished(sandbox, found.container)


def end_incident(sandbox: Sandbox, container: Container | None = None) -> None:
    if sandbox.activity_log:
        sandbox.activity_log.end_incident(container)


def remember_gateway(sandbox: Sandbox, found: Diagnosis) -> None:
    """Journal the gateway of a sandbox whose container does not name it, for a run that finds the gateway down."""
    if found.container and gateway_port(found.container) is None and sandbox.journal.gateway != sandbox.gateway_name:
        sandbox.journal.gateway = sandbox.gateway_name
        sandbox.save_journal()
