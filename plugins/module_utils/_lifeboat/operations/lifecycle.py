"""The `sandbox` module."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ..core.errors import Failure
from ..engine.container import STOPPED, Container
from ..recovery import (
    dead_ends,
    forwarding,
    gateway_repair,
    gpu_supply,
    health,
    ladder,
    outage,
    preflight,
    run_state,
    settling,
    shielding,
)
from ..recovery.discovery import Host
from ..recovery.sandbox import Sandbox


def run(host: Host, params: dict[str, Any]) -> None:
    sandbox, results = host.sandbox(params["name"]), host.report.results
    results["container_id"] = None
    with sandbox.locked(claim=False):
        try:
            _reach(sandbox, params["state"])
        finally:
            with suppress(Failure):
                results["container_id"] = sandbox.container().id


def _reach(sandbox: Sandbox, state: str) -> None:
    if state == "started":
        ladder.repair(sandbox, wake=True)
        return
    if state == "restarted" and not gateway_repair.ensure(sandbox):
        return
    sandbox.claim()
    if not settling.settle(sandbox):
        return
    container = sandbox.container(sandbox.options.pin)
    sandbox.check_owner()
    if state == "stopped":
        _stop(sandbox, container)
    elif container.run_state == STOPPED or sandbox.owner.dead_end():
        ladder.repair(sandbox, wake=True)
    else:
        _restart(sandbox, container)


def _stop(sandbox: Sandbox, container: Container) -> None:
    if container.run_state != STOPPED or not run_state.is_stopped_on_purpose(sandbox, container):
        preflight.check_stoppable(container)
        sandbox.owner.check_can_start(container)
        gpu_supply.check_before_stop(sandbox, container)
        shielding.check_stop_can_be_undone(sandbox, container)
        run_state.save_doomed_agent(sandbox, container, sandbox.scope)
        sandbox.report.diff(sandbox.name, {"state": container.status}, {"state": "stopped on purpose"})
        if not sandbox.act("stop", f"container {container.id}"):
            return
        run_state.stop_and_record(sandbox, container)
    if forwarder := sandbox.owner.forwarder():
        for forward in forwarder.running().values():
            if sandbox.act("stop-forward", str(forward.port)):
                forwarder.release(forward.port)


def _restart(sandbox: Sandbox, container: Container) -> None:
    remembered = forwarding.worth_keeping(sandbox)
    shielding.restore_access(sandbox, container.id)
    try:
        outage.restart(sandbox, container)
        if not sandbox.report.check_mode:
            health.prove(sandbox, container.id, sandbox.health)
        forwarding.open_up(sandbox, container.id, remembered, all_down=sandbox.report.check_mode)
    except Failure as failure:
        if not dead_ends.is_left_in_error(sandbox):
            raise
        ladder.go_on_from_error(sandbox, failure, remembered)
