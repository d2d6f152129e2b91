"""The `sandbox_forward` module."""

from __future__ import annotations

from typing import Any

from ..core.call_result import CallResult
from ..core.errors import RECOVER, Code, Failure
from ..lifecycle import forwarding
from ..openshell.forwards.forwarder import Forwarder
from ..repair import interrupted
from ..sandbox import locking
from ..sandbox.discovery import SandboxFinder
from ..sandbox.options import Options, check_bind, check_port
from ..sandbox.sandbox import Sandbox


def run(options: Options, report: CallResult, params: dict[str, Any]) -> None:
    host = SandboxFinder(options, report)
    named = None if params["ports"] is None else [check_port(port) for port in params["ports"]]
    bind = check_bind(params["bind"]) if params["bind"] else None
    sandbox = host.sandbox(params["name"])
    host.report.results["forwards"] = []
    with locking.locked(sandbox):
        interrupted.check_no_open_work(sandbox)
        container = sandbox.container(sandbox.options.pin)
        sandbox.check_owner()
        forwarder = sandbox.owner.forwarder()
        if forwarder is None:
            if named:
                raise Failure(Code.FORWARD_UNSUPPORTED, f"{sandbox.name} is a plain container, which has no forwards")
            return
        own = sandbox.nemoclaw.profile.ports if sandbox.nemoclaw.profile else []
        if params["state"] == "stopped":
            _stop(sandbox, forwarder, sorted({*own, *forwarder.tracked()}) if named is None else named)
            return
        if not sandbox.owner.is_up(container):
            message = f"sandbox {sandbox.name} is in phase {sandbox.owner.phase()}, and {container.describe_run()}"
            raise Failure(Code.SANDBOX_NOT_READY, message, hint=Code.CONTAINER_NOT_RUNNING.hint, next_run=RECOVER)
        ports = own if named is None else named
        _record_intent(sandbox, set(sandbox.journal.stopped_forwards) - set(ports))
        work = forwarding.Forwarding(sandbox, container.id)
        host.report.results["forwards"] = work.ensure(dict.fromkeys(ports, bind))


def _stop(sandbox: Sandbox, forwarder: Forwarder, ports: list[int]) -> None:
    tracked, still_wanted = forwarder.tracked(), forwarding.agent_ports(sandbox)
    _record_intent(sandbox, {*sandbox.journal.stopped_forwards, *(port for port in ports if port in still_wanted)})
    for port in ports:
        # Its next start is a new forward, and so on loopback.
        if sandbox.journal.binds.pop(str(port), None):
            sandbox.save_journal()
        row = tracked.get(port)
        if row or port in still_wanted:
            sandbox.report.diff(sandbox.name, {f"forward {port}": "wanted"}, {f"forward {port}": "stopped on purpose"})
            if sandbox.record_action("stop-forward", str(port)) and row:
                forwarder.stop(row)
        sandbox.report.results["forwards"].append({"port": port, "bind": row and row.bind, "state": "stopped"})


def _record_intent(sandbox: Sandbox, stopped: set[int]) -> None:
    if stopped != set(sandbox.journal.stopped_forwards):
        sandbox.journal.stopped_forwards = sorted(stopped)
        sandbox.save_journal()
