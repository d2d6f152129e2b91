"""Look at each layer of a sandbox, lowest first, and plan the lightest repair. Nothing here writes."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from ..core.errors import Code, Failure, Transient
from ..engine.container import STOPPED, Container
from ..health import agent, probes
from ..lifecycle import forwarding, revive, run_state, shield_access
from ..lifecycle.forwarding import START_FORWARD
from ..openshell.containers import is_keepalive
from ..openshell.forwards.forwarder import Forward
from ..owners import duplicates
from ..owners.base import IN_ONE_CALL, IN_STEPS
from ..recreate import terminal_error
from ..sandbox.sandbox import Sandbox
from . import failed_recreate, gateway_service

SETTLE, START, RECOVER_AGENT, RESTART = "settle", "start", "recover-agent", "restart"
SAVE, RECREATE, REBUILD = "save", "recreate", "rebuild"
_NO_ANSWER = (
    *(Code.ENGINE_UNREACHABLE, Code.ENGINE_PERMISSION_DENIED),
    *(Code.AGENT_HEALTH_UNKNOWN, Code.FORWARD_STATE_UNAVAILABLE),
)


@dataclass
class Diagnosis:
    layers: list[dict[str, Any]] = field(default_factory=list)
    container: Container | None = None
    fault: Failure | None = None
    is_up: bool = False
    stopped_on_purpose: bool = False
    needs_revive: bool = False
    # What keeps any start from working, or any change from being made.
    dead_end: Failure | None = None
    blocker: Failure | None = None
    # What is wrong with the agent itself.
    agent_fault: Failure | None = None
    # Whether a fault is of a kind that waiting may cure.
    may_pass: bool = False
    gateway_is_starting: bool = False
    forwards: list[Forward] = field(default_factory=list)
    plan: list[str] = field(default_factory=list)

    @property
    def healthy(self) -> bool:
        return self.fault is None

    @property
    def is_worth_waiting(self) -> bool:
        return self.gateway_is_starting or (self.may_pass and not self.blocker)

    def passed(self, layer: str, detail: str, **evidence: Any) -> None:
        self.layers.append({"name": layer, "status": "ok", "detail": detail, "evidence": evidence})

    def failed(self, fault: Failure, layer: str = "", **evidence: Any) -> None:
        status = "unknown" if fault.code in _NO_ANSWER else "failed"
        evidence.update(code=fault.code.public_name, **({"reason": fault.reason} if fault.reason else {}))
        name = layer or fault.code.layer
        self.layers.append({"name": name, "status": status, "detail": fault.message, "evidence": evidence})
        self.fault = self.fault or fault

    def judged(self, layer: str, fault: Failure | None, detail: str, **evidence: Any) -> None:
        if fault:
            self.failed(fault, layer, **evidence)
        else:
            self.passed(layer, detail, **evidence)

    @contextmanager
    def noting_failure(self, layer: str = "") -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            self.failed(failure, layer)


def diagnose(sandbox: Sandbox, *, is_first: bool = False) -> Diagnosis:
    """The first of a call, before it has changed or waited for anything, may share listings with other sandboxes."""
    found, engine = Diagnosis(), sandbox.engine
    endpoint = engine.connection.endpoint
    found.passed("engine", f"{endpoint}, version {engine.version}", endpoint=endpoint, version=engine.version)
    with found.noting_failure(), sandbox.owner.cached_listings() if is_first else nullcontext():
        _look(sandbox, found)
    if found.plan and found.container and not sandbox.identity.sandbox_id and not found.stopped_on_purpose:
        _look_for_other_masters(sandbox, found.container, found)
    if found.blocker:
        found.plan = []
    return found


def _look(sandbox: Sandbox, found: Diagnosis) -> None:
    if sandbox.journal.has_open_work:
        # Whatever runs now may be a replacement that was never filled.
        found.plan = [SETTLE]
        message = f"a recreate, rebuild, restart, revive or restore of {sandbox.name} is unfinished"
        _look_at_nemoclaw(sandbox, found)
        raise Failure(Code.TRANSACTION_ABANDONED, message)
    container = found.container = sandbox.container(sandbox.options.pin)
    if not _look_at_gateway(sandbox, found):
        _look_at_container(container, found)
        return
    _look_at_nemoclaw(sandbox, found)
    found.is_up = all([_look_at_phase(sandbox, container, found), _look_at_container(container, found)])
    amend = _look_at_shields(sandbox, container, found)
    forwards = [START_FORWARD] if forwarding.agent_ports(sandbox) else []
    if not found.is_up:
        found.stopped_on_purpose = run_state.is_stopped_on_purpose(sandbox, container)
        cure = _recreate_plan(sandbox, forwards) if starts_without_agent(sandbox, container) else forwards
        if found.dead_end:
            found.plan = [
                SAVE,
                *([REBUILD, *cure] if terminal_error.may_rebuild(sandbox, container, found.dead_end) else []),
            ]
        elif sandbox.options.allow_recreate and starts_only_if_recreated(sandbox, container):
            found.plan = _recreate_plan(sandbox, forwards)
        elif found.needs_revive:
            # Its container is stopped on the way, so a keepalive comes back without its agent.
            cure = _recreate_plan(sandbox, forwards) if sandbox.needs_start_command(container) else forwards
            found.plan = [*amend, revive.REVIVE, *cure]
        else:
            found.plan = [*amend, START, *cure]
        return
    found.agent_fault = probes.probe(sandbox, container, sandbox.health)
    asked = agent.how_it_is_asked(sandbox, container)
    found.judged("agent", found.agent_fault, f"healthy by {asked}", asked=asked, keepalive=is_keepalive(container))
    if found.agent_fault:
        found.may_pass = probes.may_pass(found.agent_fault)
        found.plan = [*amend, *_cure_plan(sandbox, container, found.agent_fault, forwards)]
    elif sandbox.owner.gateway():
        found.plan = amend
        _look_at_access(sandbox, container, found)


def _look_for_other_masters(sandbox: Sandbox, container: Container, found: Diagnosis) -> None:
    """Bar the repair of a plain container that another user's recreate, or a manager, is in charge of."""
    try:
        duplicates.check_no_foreign_transaction(sandbox.engine, sandbox.name)
        sandbox.owner.check_can_start(container)
    except Failure as blocker:
        found.fault = found.blocker = blocker


def _look_at_gateway(sandbox: Sandbox, found: Diagnosis) -> bool:
    try:
        described = sandbox.check_owner()
    except Failure as fault:
        service = gateway_service.service_of(sandbox) if fault.code is Code.GATEWAY_UNREACHABLE else None
        found.gateway_is_starting = bool(service and service.is_running)
        if service and not service.is_running:
            found.plan = [gateway_service.START_GATEWAY]
        elif fault.code is Code.GATEWAY_UNREACHABLE and service is None:
            gateway_service.with_advice(sandbox, fault)
        found.failed(fault, gateway=sandbox.gateway_name, service=service and service.unit)
        return False
    if gateway := sandbox.owner.gateway():
        found.passed("gateway", str(described), gateway=gateway.name, version=gateway.version.text)
    return True


def _look_at_nemoclaw(sandbox: Sandbox, found: Diagnosis) -> None:
    try:
        if sandbox.nemoclaw_lock:
            sandbox.nemoclaw_lock.check_gates()
    except Failure as fault:
        # A `nemoclaw` command at work is no fault, and a repair waits for it.
        if fault.code is not Code.SANDBOX_BUSY:
            found.blocker = fault
            gateway, container = sandbox.owner.gateway(), found.container
            is_down = container is not None and container.run_state == STOPPED
            if fault.code is Code.SHIELDS_AUTO_RESTORE_REQUIRED and gateway and is_down:
                # `shields up` needs it running, and NemoClaw's gate lets nothing of ours start it.
                fault.commands.insert(0, shlex.join(gateway.cli.command("sandbox", "start", sandbox.name)))
            found.failed(fault)


def _look_at_phase(sandbox: Sandbox, container: Container, found: Diagnosis) -> bool:
    if phase := sandbox.owner.phase():
        fault = None
        if phase != "Ready":
            found.dead_end = terminal_error.find(sandbox, container)
            found.needs_revive = phase == "Error" and sandbox.owner.error_is_final() and not found.dead_end
            hint = Code.CONTAINER_NOT_RUNNING.hint if found.needs_revive else ""
            fault = found.dead_end or Failure(Code.SANDBOX_NOT_READY, f"the sandbox is in phase {phase}", hint=hint)
        found.judged("phase", fault, phase, phase=phase)
    return phase in (None, "Ready")


def _look_at_container(container: Container, found: Diagnosis) -> bool:
    is_running, state = container.status == "running", container.raw["State"]
    evidence = {"status": container.status, "started_at": container.started_at, "exit_code": state.get("ExitCode")}
    fault = None if is_running else Failure(Code.CONTAINER_NOT_RUNNING, container.describe_run())
    found.judged("container", fault, container.describe_run(), **evidence, out_of_memory=bool(state.get("OOMKilled")))
    return is_running


def _look_at_shields(sandbox: Sandbox, container: Container, found: Diagnosis) -> list[str]:
    with found.noting_failure("shields"):
        if sandbox.shields and (posture := sandbox.shields.posture) != "mutable" and not found.blocker:
            folders = shield_access.drifted(sandbox, container.id)
            message = (
                f"it is locked, and the owner or mode of {' and '.join(folders)} would keep its agent from booting"
            )
            fault = Failure(Code.SHIELDS_ACCESS_FAILED, message, hint=Code.CONTAINER_NOT_RUNNING.hint)
            found.judged("shields", fault if folders else None, posture, posture=posture)
            return [shield_access.RESTORE_ACCESS] if folders else []
    return []


def _look_at_access(sandbox: Sandbox, container: Container, found: Diagnosis) -> None:
    """What lies between a healthy agent and the people who use it."""
    try:
        sandbox.owner.await_ready(container.id, lambda: None, 0)
    except Failure as fault:
        found.may_pass = fault.transient in (Transient.RELAY, Transient.NO_ANSWER)
        found.failed(fault, "exec")
        return
    found.passed("exec", "a command runs through OpenShell")
    agent.check_mcp(sandbox, container.id)
    if (forwarder := sandbox.owner.forwarder()) and forwarding.agent_ports(sandbox):
        working, faults = forwarding.examine(sandbox, forwarder)
        found.forwards = working
        evidence = [{key: getattr(each, key) for key in ("port", "bind", "shape", "pid", "listed")} for each in working]
        detail = f"the agent answers through port {', '.join(str(forward.port) for forward in working)}"
        # What no repair can cure is the more useful thing to hear.
        worst = min(faults, key=lambda fault: fault.code is Code.FORWARD_FAILED, default=None)
        found.judged("forward", worst, detail, working=evidence)
        found.plan += [START_FORWARD] if any(fault.code is Code.FORWARD_FAILED for fault in faults) else []
    with found.noting_failure("inference"):
        if status := agent.check_inference(sandbox, container.id):
            found.passed("inference", f"the route answers with status {status}", status=status)


def starts_without_agent(sandbox: Sandbox, container: Container) -> bool:
    return sandbox.needs_start_command(container) and container.status not in ("running", "paused")


def starts_only_if_recreated(sandbox: Sandbox, container: Container) -> bool:
    is_at_rest = container.run_state == STOPPED
    return is_at_rest and shield_access.start_would_break_seal(sandbox, container) and sandbox.owner.can_stop()


def _recreate_plan(sandbox: Sandbox, forwards: list[str]) -> list[str]:
    if not sandbox.options.allow_recreate or failed_recreate.would_repeat(sandbox, sandbox.container()):
        return []
    allowed = (IN_STEPS, IN_ONE_CALL) if sandbox.options.allow_rebuild else (IN_STEPS,)
    return [RECREATE, *forwards] if revive.recreation(sandbox) in allowed else [SAVE]


def _cure_plan(sandbox: Sandbox, container: Container, fault: Failure, forwards: list[str]) -> list[str]:
    remedy = remedy_for(sandbox, container, fault)
    if remedy == RECREATE:
        return _recreate_plan(sandbox, forwards)
    first = [SAVE] if remedy == RECOVER_AGENT and sandbox.owner.failure_can_be_final() else []
    return [*first, remedy, *forwards] if remedy else []


def remedy_for(sandbox: Sandbox, container: Container, fault: Failure) -> str | None:
    """The first thing to try for a sick agent. Time-outs and refusals have none."""
    if fault.code is Code.AGENT_SUPERVISOR_ABSENT:
        return RECREATE if sandbox.needs_start_command(container) else RESTART
    if fault.code is Code.AGENT_UNHEALTHY:
        if agent.can_be_replaced(sandbox, container.id):
            return RECOVER_AGENT
        # Restarting a keepalive would end all that runs in it, and start nothing.
        return None if is_keepalive(container) else RESTART
    return None
