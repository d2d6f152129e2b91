"""Implement the `sandbox_forward` module."""

from __future__ import annotations

from typing import Any

from ..core.call_result import CallResult
from ..core.errors import RECOVER, Code, Failure
from ..lifecycle import forwarding
from ..openshell.forwards.forwarder import Forwarder
from ..repair import interrupted
from ..sandbox import locking
from ..sandbox.discovery.finder import SandboxFinder
from ..sandbox.options import Options, check_bind, check_port
from ..sandbox.sandbox import Sandbox


def run(options: Options, report: CallResult, params: dict[str, Any]) -> None:
    """Start or stop a sandbox's port forwards."""
    finder = SandboxFinder(options, report)
    requested_ports = None if params["ports"] is None else [check_port(port) for port in params["ports"]]
    bind = check_bind(params["bind"]) if params["bind"] else None
    sandbox = finder.sandbox(params["name"])
    report.results["forwards"] = []
    with locking.locked(sandbox):
        interrupted.check_no_open_work(sandbox)
        container = sandbox.container(sandbox.options.pin)
        sandbox.check_owner()
        forwarder = sandbox.owner.forwarder()
        if forwarder is None:
            if requested_ports:
                raise Failure(Code.FORWARD_UNSUPPORTED, f"{sandbox.name} is a plain container, which has no forwards")
            return
        agent_ports = sandbox.nemoclaw.profile.ports if sandbox.nemoclaw.profile else []
        if params["state"] == "stopped":
            ports = sorted({*agent_ports, *forwarder.tracked()}) if requested_ports is None else requested_ports
            _stop(sandbox, forwarder, ports)
            return
        if not sandbox.owner.is_up(container):
            message = f"sandbox {sandbox.name} is in phase {sandbox.owner.phase()}, and {container.describe_run()}"
            raise Failure(Code.SANDBOX_NOT_READY, message, hint=Code.CONTAINER_NOT_RUNNING.hint, next_run=RECOVER)
        ports = agent_ports if requested_ports is None else requested_ports
        _record_stopped(sandbox, set(sandbox.journal.stopped_forwards) - set(ports))
        work = forwarding.Forwarding(sandbox, container.id)
        report.results["forwards"] = work.ensure(dict.fromkeys(ports, bind))


def _stop(sandbox: Sandbox, forwarder: Forwarder, ports: list[int]) -> None:
    """Stop the forwards of these ports, and record that a repair must not start them again."""
    tracked = forwarder.tracked()
    still_wanted = forwarding.agent_ports(sandbox)
    _record_stopped(sandbox, {*sandbox.journal.stopped_forwards, *(port for port in ports if port in still_wanted)})
    for port in ports:
        # Forget its bind address, so that its next start listens on loopback like any new forward.
        if sandbox.journal.binds.pop(str(port), None):
            sandbox.save_journal()
        forward = tracked.get(port)
        if forward or port in still_wanted:
            sandbox.report.diff(sandbox.name, {f"forward {port}": "wanted"}, {f"forward {port}": "stopped on purpose"})
            if sandbox.record_action("stop-forward", str(port)) and forward:
                forwarder.stop(forward)
        sandbox.report.results["forwards"].append({"port": port, "bind": forward and forward.bind, "state": "stopped"})


def _record_stopped(sandbox: Sandbox, stopped: set[int]) -> None:
    """Journal which forwards are stopped on purpose."""
    if stopped != set(sandbox.journal.stopped_forwards):
        sandbox.journal.stopped_forwards = sorted(stopped)
        sandbox.save_journal()
