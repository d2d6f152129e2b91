"""The `sandbox` module."""

from __future__ import annotations

from typing import Any

from ..engine.container import STOPPED, Container
from ..recovery import forwarding, health, ladder, outage, preflight, run_state, settling
from ..recovery.diagnosis import diagnose
from ..recovery.discovery import Host
from ..recovery.sandbox import Sandbox


def run(host: Host, params: dict[str, Any]) -> None:
    sandbox = host.sandbox(params["name"])
    host.report.results["container_id"] = None
    with sandbox.locked():
        if not settling.settle(sandbox):
            return
        container = sandbox.container(sandbox.options.pin)
        host.report.results["container_id"] = container.id
        sandbox.check_owner()
        if params["state"] == "stopped":
            _stop(sandbox, container)
        elif params["state"] == "restarted" and container.run_state != STOPPED:
            _restart(sandbox, container)
        else:
            ladder.climb(sandbox, diagnose(sandbox), allow_recreate=False)


def _stop(sandbox: Sandbox, container: Container) -> None:
    is_down = sandbox.owner.run_state(container) == STOPPED
    if is_down and run_state.is_stopped_on_purpose(sandbox, container):
        return
    preflight.check_stoppable(container)
    sandbox.owner.check_can_start(container)
    run_state.save_doomed_agent(sandbox, container, sandbox.scope)
    sandbox.report.diff(sandbox.name, {"state": container.status}, {"state": "stopped on purpose"})
    if sandbox.act("stop", f"container {container.id}"):
        run_state.record_stop(sandbox, container, forwarding.worth_keeping(sandbox))
        sandbox.owner.stop(container.id)


def _restart(sandbox: Sandbox, container: Container) -> None:
    remembered = forwarding.worth_keeping(sandbox)
    outage.restart(sandbox, container)
    if not sandbox.report.check_mode:
        health.prove(sandbox, container.id, sandbox.health)
    forwarding.bring_back(sandbox, container.id, remembered, all_down=sandbox.report.check_mode)
