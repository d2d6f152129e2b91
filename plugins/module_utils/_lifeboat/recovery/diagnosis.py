"""Look at each layer of a sandbox, lowest first, and plan the lightest repair. Nothing here writes."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..core.errors import Code, Failure
from ..engine.container import Container
from ..nemoclaw.start_command import is_keepalive
from . import forwarding, health, run_state
from .sandbox import Sandbox

SETTLE, START, RECOVER_AGENT, RESTART = "settle", "start", "recover-agent", "restart"
RECREATE, START_FORWARD = "recreate", "start-forward"
_NO_ANSWER = (
    *(Code.ENGINE_UNREACHABLE, Code.ENGINE_PERMISSION_DENIED),
    *(Code.AGENT_HEALTH_UNKNOWN, Code.FORWARD_STATE_UNAVAILABLE),
)


@dataclass
class Diagnosis:
    layers: list[dict[str, str]] = field(default_factory=list)
    container: Container | None = None
    fault: Failure | None = None
    is_up: bool = False
    stopped_on_purpose: bool = False
    plan: list[str] = field(default_factory=list)

    @property
    def healthy(self) -> bool:
        return self.fault is None

    def passed(self, layer: str, detail: str) -> None:
        self.layers.append({"name": layer, "status": "ok", "detail": detail})

    def failed(self, fault: Failure) -> None:
        status = "unknown" if fault.code in _NO_ANSWER else "failed"
        self.layers.append({"name": fault.code.layer, "status": status, "detail": fault.message})
        self.fault = self.fault or fault


def diagnose(sandbox: Sandbox) -> Diagnosis:
    found = Diagnosis()
    found.passed("engine", f"{sandbox.engine.connection.endpoint}, version {sandbox.engine.version}")
    try:
        _look(sandbox, found)
    except Failure as failure:
        found.failed(failure)
    return found


def _look(sandbox: Sandbox, found: Diagnosis) -> None:
    owner = sandbox.owner
    if sandbox.journal.is_unsettled:
        # Whatever runs now may be a replacement that was never filled.
        found.plan = [SETTLE]
        raise Failure(Code.TRANSACTION_ABANDONED, f"a recreate, restart or restore of {sandbox.name} is unfinished")
    container = found.container = sandbox.container(sandbox.options.pin)
    if gateway := sandbox.check_owner():
        found.passed("gateway", gateway)
    phase = owner.phase()
    if phase == "Ready":
        found.passed("phase", phase)
    elif phase:
        found.failed(Failure(Code.SANDBOX_NOT_READY, f"the sandbox is in phase {phase}"))
    if container.status == "running":
        found.passed("container", container.describe_run())
    else:
        found.failed(Failure(Code.CONTAINER_NOT_RUNNING, container.describe_run()))
    found.is_up = found.healthy
    forwards = [START_FORWARD] if forwarding.agent_ports(sandbox) else []
    if not found.is_up:
        found.stopped_on_purpose = run_state.is_stopped_on_purpose(sandbox, container)
        found.plan = [START, *([RECREATE] if _starts_without_agent(sandbox, container) else []), *forwards]
    elif fault := health.probe(sandbox, container, sandbox.health):
        found.failed(fault)
        found.plan = [remedy, *forwards] if (remedy := remedy_for(sandbox, container, fault)) else []
    else:
        found.passed("agent", "its health check passes")
        _look_at_forwards(sandbox, found)


def _starts_without_agent(sandbox: Sandbox, container: Container) -> bool:
    return sandbox.loses_agent_at_stop(container) and container.status not in ("running", "paused")


def _look_at_forwards(sandbox: Sandbox, found: Diagnosis) -> None:
    if ports := forwarding.agent_ports(sandbox):
        if fault := forwarding.fault_of(sandbox):
            found.failed(fault)
            found.plan = [START_FORWARD] if fault.code is Code.FORWARD_FAILED else []
        else:
            found.passed("forward", f"the agent answers through port {', '.join(map(str, ports))}")


def remedy_for(sandbox: Sandbox, container: Container, fault: Failure) -> str | None:
    """The first thing to try for a sick agent. Time-outs and refusals have none."""
    if fault.code is Code.AGENT_SUPERVISOR_ABSENT:
        return RECREATE if sandbox.loses_agent_at_stop(container) else RESTART
    if fault.code is Code.AGENT_UNHEALTHY:
        if sandbox.profile:
            return RECOVER_AGENT
        # Restarting a keepalive would end all that runs in it, and start nothing.
        return None if is_keepalive(container) else RESTART
    return None
