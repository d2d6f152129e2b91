"""Implement the `sandbox` module."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ..core.call_result import CallResult
from ..core.errors import Failure
from ..engine.container import STOPPED, Container
from ..lifecycle import deployed_agent, forwarding, host_gpus, in_place, preflight, run_state, shield_access
from ..recreate import terminal_error
from ..repair import gateway_service, interrupted, runner
from ..sandbox import locking
from ..sandbox.discovery.finder import SandboxFinder
from ..sandbox.options import Options
from ..sandbox.sandbox import Sandbox


def run(options: Options, report: CallResult, params: dict[str, Any]) -> None:
    """Start, stop or restart a sandbox."""
    sandbox = SandboxFinder(options, report).sandbox(params["name"])
    results = report.results
    results["container_id"] = None
    with locking.locked(sandbox, with_nemoclaw=False):
        try:
            _reach_state(sandbox, params["state"])
        finally:
            with suppress(Failure):
                results["container_id"] = sandbox.container().id


def _reach_state(sandbox: Sandbox, state: str) -> None:
    if state == "started":
        runner.repair(sandbox, wake=True)
        return
    if state == "restarted" and not gateway_service.ensure(sandbox):
        return
    locking.lock_nemoclaw(sandbox)
    if not interrupted.resume(sandbox):
        return
    container = sandbox.container(sandbox.options.pin)
    sandbox.check_owner()
    if state == "stopped":
        _stop(sandbox, container)
    elif container.run_state == STOPPED or sandbox.owner.start_blocker():
        runner.repair(sandbox, wake=True)
    else:
        _restart(sandbox, container)


def _stop(sandbox: Sandbox, container: Container) -> None:
    """Stop the sandbox and its forwards, and record that the stop is on purpose."""
    if container.run_state != STOPPED or not run_state.is_stopped_on_purpose(sandbox, container):
        preflight.check_stoppable(container)
        sandbox.owner.check_can_start(container)
        host_gpus.check_before_stop(sandbox, container)
        shield_access.check_stop_can_be_undone(sandbox, container)
        run_state.backup_before_losing_agent(sandbox, container, sandbox.scope)
        sandbox.report.diff(sandbox.name, {"state": container.status}, {"state": "stopped on purpose"})
        if not sandbox.record_action("stop", f"container {container.id}"):
            return
        run_state.stop_and_record(sandbox, container)
    if forwarder := sandbox.owner.forwarder():
        for forward in forwarder.running().values():
            if sandbox.record_action("stop-forward", str(forward.port)):
                forwarder.release(forward.port)


def _restart(sandbox: Sandbox, container: Container) -> None:
    """Restart the container in place, check its health, and start its forwards again."""
    binds = forwarding.current_binds(sandbox)
    shield_access.restore_access(sandbox, container.id)
    try:
        in_place.restart(sandbox, container)
        if not sandbox.report.check_mode:
            deployed_agent.start_and_prove(sandbox, container.id)
        forwarding.finish_startup(sandbox, container.id, binds, all_down=sandbox.report.check_mode)
    except Failure as failure:
        if not terminal_error.is_left_in_error(sandbox):
            raise
        runner.continue_from_error(sandbox, failure, binds)
