"""Check each layer of a sandbox, lowest first, and describe what was found to the planner. Nothing here writes."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from ..core.errors import RECOVER, UNKNOWN_ANSWER, Code, Failure, Transient
from ..engine.container import STOPPED, Container
from ..health import agent, probes
from ..lifecycle import forwarding, run_state, shield_access
from ..nemoclaw.v1.deployment import DO_NOT_APPLY
from ..openshell.forwards.forwarder import Forward
from ..owners import duplicates
from ..recreate import support, terminal_error
from ..sandbox.sandbox import Sandbox
from . import failed_recreate, gateway_service, planner
from .planner import Condition, Recreate, Situation, Workload

_NO_ANSWER = (
    Code.ENGINE_UNREACHABLE,
    Code.ENGINE_PERMISSION_DENIED,
    Code.AGENT_HEALTH_UNKNOWN,
    Code.FORWARD_STATE_UNAVAILABLE,
)


@dataclass
class Diagnosis:
    layers: list[dict[str, Any]] = field(default_factory=list)
    container: Container | None = None
    # The fault of the lowest layer that has one.
    fault: Failure | None = None
    agent_fault: Failure | None = None
    # What keeps any start from working.
    dead_end: Failure | None = None
    # What forbids any change.
    blocker: Failure | None = None
    stopped_on_purpose: bool = False
    needs_revive: bool = False
    may_be_transient: bool = False
    gateway_is_starting: bool = False
    # The forwards that work.
    forwards: list[Forward] = field(default_factory=list)
    # None if there is nothing to plan, or a fault kept the diagnosis from getting that far.
    situation: Situation | None = None
    plan: list[str] = field(default_factory=list)

    @property
    def healthy(self) -> bool:
        return self.fault is None

    @property
    def is_worth_waiting(self) -> bool:
        return self.gateway_is_starting or (self.may_be_transient and not self.blocker)

    def add_passed(self, layer: str, detail: str, **evidence: Any) -> None:
        self.layers.append({"name": layer, "status": "ok", "detail": detail, "evidence": evidence})

    def add_failed(self, fault: Failure, layer: str = "", **evidence: Any) -> None:
        status = "unknown" if fault.code in _NO_ANSWER else "failed"
        evidence["code"] = fault.code.public_name
        if fault.reason:
            evidence["reason"] = fault.reason
        name = layer or fault.code.layer
        self.layers.append({"name": name, "status": status, "detail": fault.message, "evidence": evidence})
        self.fault = self.fault or fault

    def add(self, layer: str, fault: Failure | None, detail: str, **evidence: Any) -> None:
        """Add a layer that has failed with `fault` or, if that is None, has passed with `detail`."""
        if fault:
            self.add_failed(fault, layer, **evidence)
        else:
            self.add_passed(layer, detail, **evidence)

    @contextmanager
    def catching(self, layer: str = "") -> Iterator[None]:
        """Add a failure that is raised in the context as a failed layer."""
        try:
            yield
        except Failure as failure:
            self.add_failed(failure, layer)


def diagnose(sandbox: Sandbox, *, use_cached_listings: bool = False) -> Diagnosis:
    """Check each layer, and return the first fault and a plan for its repair.

    Set `use_cached_listings` only before the call has changed or waited for anything.
    """
    found, engine = Diagnosis(), sandbox.engine
    endpoint = engine.connection.endpoint
    found.add_passed("engine", f"{endpoint}, version {engine.version}", endpoint=endpoint, version=engine.version)
    with found.catching(), sandbox.owner.cached_listings() if use_cached_listings else nullcontext():
        _check_layers(sandbox, found)
    if found.container and found.fault and found.fault.reason == UNKNOWN_ANSWER:
        found.dead_end, found.may_be_transient = found.fault, False
        found.situation = Situation(Condition.DEAD_END)
    found.plan = planner.plan(found.situation) if found.situation else []
    if found.plan and found.container and sandbox.owner.traits.is_shared_with_others and not found.stopped_on_purpose:
        _check_nobody_else_is_in_charge(sandbox, found.container, found)
    if found.blocker:
        found.plan = []
    return found


def observe_workload(sandbox: Sandbox, container: Container, *, has_just_run: bool = False) -> Workload:
    """Return what the planner needs to know to fix an agent. `has_just_run` means that the repair has started it."""
    traits = sandbox.owner.traits
    needs_start_command = sandbox.nemoclaw.needs_start_command(container)
    # Finding out can take a search for the gateway's database, so it is done only where it matters.
    may_need_recreate = needs_start_command or traits.recreate_can_fix_agent
    exited_with_zero = has_just_run and traits.exit_status_is_meaningful and container.has_exited_successfully
    return Workload(
        is_keepalive=sandbox.owner.is_keepalive(container),
        is_deployed=sandbox.nemoclaw.deployment is not None,
        needs_start_command=needs_start_command,
        has_helper=agent.has_helper(sandbox, container.id),
        can_restart_agent=agent.can_be_restarted(sandbox, container.id),
        failure_can_be_final=sandbox.owner.capabilities.failure_can_be_final,
        recreate_can_fix_agent=traits.recreate_can_fix_agent,
        recreate=_recreate_availability(sandbox, container) if may_need_recreate else Recreate.FORBIDDEN,
        exited_with_zero=exited_with_zero,
        may_be_job=exited_with_zero and run_state.may_be_job(sandbox, container),
    )


def _recreate_availability(sandbox: Sandbox, container: Container) -> Recreate:
    if not sandbox.options.allow_recreate:
        return Recreate.FORBIDDEN
    if failed_recreate.would_repeat(sandbox, container):
        return Recreate.FAILED_BEFORE
    return Recreate.AVAILABLE if support.is_supported(sandbox) else Recreate.UNSUPPORTED


def _check_layers(sandbox: Sandbox, found: Diagnosis) -> None:
    if sandbox.journal.has_open_work:
        # Whatever runs now may be a replacement that was never filled.
        found.situation = Situation(Condition.INTERRUPTED)
        _check_nemoclaw(sandbox, found)
        message = f"a recreate, rebuild, restart, revive or restore of {sandbox.name} is unfinished"
        raise Failure(Code.TRANSACTION_ABANDONED, message)
    container = found.container = sandbox.container(sandbox.options.pin)
    if not _check_gateway(sandbox, found):
        _check_container(container, found)
        return
    _check_nemoclaw(sandbox, found)
    is_ready = _check_phase(sandbox, container, found)
    is_running = _check_container(container, found)
    is_ready = _check_supervisor(sandbox, found) and is_ready
    has_drifted = _check_shields(sandbox, container, found)
    # Until they have been checked, the forwards are taken to be down.
    has_forwards = bool(forwarding.agent_ports(sandbox))
    situation = Situation(Condition.RUNNING, shields_have_drifted=has_drifted, forwards_are_down=has_forwards)
    if not (is_ready and is_running):
        found.stopped_on_purpose = run_state.is_stopped_on_purpose(sandbox, container)
        found.situation = _when_down(sandbox, container, found, situation)
    elif fault := _check_agent(sandbox, container, found):
        found.situation = situation._replace(agent_fault=fault.code, workload=observe_workload(sandbox, container))
    elif sandbox.owner.traits.has_relay:
        found.situation = situation._replace(forwards_are_down=False)
        _check_access(sandbox, container, found, situation)


def _when_down(sandbox: Sandbox, container: Container, found: Diagnosis, situation: Situation) -> Situation:
    workload = observe_workload(sandbox, container)
    if found.dead_end:
        may_rebuild = terminal_error.may_rebuild(sandbox, container, found.dead_end)
        return situation._replace(condition=Condition.DEAD_END, workload=workload, may_rebuild=may_rebuild)
    if found.needs_revive:
        condition = Condition.NEEDS_REVIVE
    else:
        has_processes = container.status in ("running", "paused") and sandbox.owner.start_keeps_processes()
        condition = Condition.SUSPENDED if has_processes else Condition.STOPPED
    breaks_seal = (
        container.run_state == STOPPED
        and shield_access.start_would_break_seal(sandbox, container)
        and sandbox.owner.can_stop()
    )
    if breaks_seal:
        workload = workload._replace(recreate=_recreate_availability(sandbox, container))
    return situation._replace(condition=condition, workload=workload, start_would_break_seal=breaks_seal)


def _check_nobody_else_is_in_charge(sandbox: Sandbox, container: Container, found: Diagnosis) -> None:
    """Block the repair of a container that is in another user's recreate, or that a manager looks after."""
    try:
        duplicates.check_no_foreign_transaction(sandbox.engine, sandbox.name)
        sandbox.owner.check_can_start(container)
    except Failure as blocker:
        found.fault = found.blocker = blocker


def _check_gateway(sandbox: Sandbox, found: Diagnosis) -> bool:
    try:
        description = sandbox.check_owner()
    except Failure as fault:
        service = gateway_service.service_of(sandbox) if fault.code is Code.GATEWAY_UNREACHABLE else None
        found.gateway_is_starting = bool(service and service.is_running)
        if service and not service.is_running:
            found.situation = Situation(Condition.GATEWAY_STOPPED)
        elif fault.code is Code.GATEWAY_UNREACHABLE and service is None:
            gateway_service.with_no_service_hint(sandbox, fault)
        found.add_failed(fault, gateway=sandbox.gateway_name, service=service and service.name)
        return False
    if gateway := sandbox.owner.gateway():
        found.add_passed("gateway", str(description), gateway=gateway.name, version=gateway.version.text)
    return True


def _check_nemoclaw(sandbox: Sandbox, found: Diagnosis) -> None:
    try:
        if sandbox.nemoclaw.lock:
            sandbox.nemoclaw.lock.check_gates()
    except Failure as fault:
        # A `nemoclaw` command at work is no fault, and a repair waits for it.
        if fault.code is Code.SANDBOX_BUSY:
            return
        found.blocker = fault
        gateway = sandbox.owner.gateway()
        is_stopped = found.container is not None and found.container.run_state == STOPPED
        if fault.code is Code.SHIELDS_AUTO_RESTORE_REQUIRED and gateway and is_stopped:
            # `shields up` needs it running, and NemoClaw's gate lets nothing of ours start it.
            fault.commands.insert(0, shlex.join(gateway.cli.command("sandbox", "start", sandbox.name)))
        found.add_failed(fault)


def _check_phase(sandbox: Sandbox, container: Container, found: Diagnosis) -> bool:
    phase = sandbox.owner.phase()
    if not phase:
        return True
    fault = None
    if phase != "Ready":
        found.dead_end = terminal_error.find(sandbox, container)
        found.needs_revive = phase == "Error" and sandbox.owner.capabilities.error_is_final and not found.dead_end
        fault = found.dead_end or Failure(
            Code.SANDBOX_NOT_READY, f"the sandbox is in {sandbox.owner.describe_phase(phase)}"
        )
        if found.needs_revive:
            fault.advise(Code.CONTAINER_NOT_RUNNING.hint, RECOVER)
        elif sandbox.nemoclaw.deployment and not found.dead_end:
            fault.advise(f"{Code.CONTAINER_NOT_RUNNING.hint} {DO_NOT_APPLY}", RECOVER)
    found.add("phase", fault, phase, phase=phase)
    return fault is None


def _check_container(container: Container, found: Diagnosis) -> bool:
    is_running, state = container.status == "running", container.raw["State"]
    evidence = {"status": container.status, "started_at": container.started_at, "exit_code": state.get("ExitCode")}
    fault = None if is_running else Failure(Code.CONTAINER_NOT_RUNNING, container.describe_run())
    found.add("container", fault, container.describe_run(), **evidence, out_of_memory=bool(state.get("OOMKilled")))
    return is_running


def _check_supervisor(sandbox: Sandbox, found: Diagnosis) -> bool:
    with found.catching("supervisor"):
        if detail := sandbox.owner.describe_supervisor():
            found.add_passed("supervisor", detail)
        return True
    return False


def _check_shields(sandbox: Sandbox, container: Container, found: Diagnosis) -> bool:
    """Return whether the owners or modes of a locked sandbox have drifted from what its agent needs to boot."""
    with found.catching("shields"):
        shields = sandbox.nemoclaw.shields
        if shields and (posture := shields.posture) != "mutable" and not found.blocker:
            fault = None
            if drifted := " and ".join(shield_access.drifted_directories(sandbox, container.id)):
                message = f"it is locked, and the owner or mode of {drifted} would keep its agent from booting"
                hint = Code.CONTAINER_NOT_RUNNING.hint
                fault = Failure(Code.SHIELDS_ACCESS_FAILED, message, hint=hint, next_run=RECOVER)
            found.add("shields", fault, posture, posture=posture)
            return fault is not None
    return False


def _check_agent(sandbox: Sandbox, container: Container, found: Diagnosis) -> Failure | None:
    fault = found.agent_fault = probes.probe(sandbox, container, sandbox.health)
    asked = agent.health_check_name(sandbox, container)
    found.add("agent", fault, f"healthy by {asked}", asked=asked, keepalive=sandbox.owner.is_keepalive(container))
    found.may_be_transient = fault is not None and probes.may_be_transient(fault)
    return fault


def _check_access(sandbox: Sandbox, container: Container, found: Diagnosis, with_forwards_down: Situation) -> None:
    """Check what lies between a healthy agent and its users: exec, MCP servers, forwards and the inference route."""
    try:
        sandbox.owner.await_ready(container.id, lambda: None, 0)
    except Failure as fault:
        found.may_be_transient = fault.transient in (Transient.RELAY, Transient.NO_ANSWER)
        found.add_failed(fault, "exec")
        return
    found.add_passed("exec", "a command runs through OpenShell")
    agent.check_mcp(sandbox, container.id)
    if (forwarder := sandbox.owner.forwarder()) and forwarding.agent_ports(sandbox):
        working, faults = forwarding.check_agent_forwards(sandbox, forwarder)
        found.forwards = working
        evidence = [{key: getattr(each, key) for key in ("port", "bind", "shape", "pid", "listed")} for each in working]
        detail = f"the agent answers through port {', '.join(str(forward.port) for forward in working)}"
        # A fault that no repair can fix is the more useful one to report.
        worst = min(faults, key=lambda fault: fault.code is Code.FORWARD_FAILED, default=None)
        found.add("forward", worst, detail, working=evidence)
        if any(fault.code is Code.FORWARD_FAILED for fault in faults):
            found.situation = with_forwards_down
    with found.catching("inference"):
        if status := agent.check_inference(sandbox, container.id):
            found.add_passed("inference", f"the route answers with status {status}", status=status)
