"""Ask NeMo Fabric about the agent of a NemoClaw v1 sandbox. It is not the main process, and can be down alone."""

from __future__ import annotations

from collections.abc import Callable

from ...core.errors import RECOVER, Code, Failure, unknown_answer
from ...core.known_secrets import quoted
from ...core.parsing import typed
from ...engine.client import Output
from .state_directory import StateDirectory

_PROGRAM = "/opt/fabric/bin/fabric-agent-ctl"


def check(directory: StateDirectory, name: str, sandbox_id: str, run: Callable[[list[str]], Output]) -> None:
    """Raise unless the agent runs. `run` runs a command in its sandbox."""
    agent = directory.agent_of(name)
    if agent is None or agent.sandbox_id != sandbox_id:
        message = f"the deployment in {directory.path} records no agent in the sandbox {sandbox_id}"
        raise unknown_answer(message, Code.AGENT_HEALTH_UNKNOWN)
    if agent.runtime_id is None:
        raise _stopped("it has never started")
    # Without these two, the check is of Fabric's server, and passes while the agent is down.
    if fault := _fault_in(run([_PROGRAM, "check", "--agent", agent.name, "--runtime-id", agent.runtime_id])):
        raise fault


def _stopped(why: str) -> Failure:
    hint = Code.CONTAINER_NOT_RUNNING.hint
    return Failure(Code.AGENT_SUPERVISOR_ABSENT, f"its agent does not run: {why}", hint=hint, next_run=RECOVER)


def _fault_in(output: Output) -> Failure | None:
    try:
        reply = typed.parse(output.stdout.encode())
        result = reply["result"] or {}
        outcome, code = result.get("outcome"), quoted(str((reply["error"] or {}).get("code")))
        is_active = (result.get("runtime") or {}).get("state") == "active"
        if (output.status, reply["status"], outcome, result.get("scope")) == (0, "succeeded", "passed", "runtime"):
            return None
    except (ValueError, LookupError, TypeError, AttributeError):
        outcome, code, is_active = None, f"exit status {output.status}", False
    # Some agents have no health check, and are known only to run.
    if outcome == "unsupported" and is_active:
        return None
    # The first comes with the outcome "unknown".
    if code == "runtime_unavailable" or outcome == "failed":
        return _stopped(code)
    if code == "host_unavailable":
        return Failure(Code.AGENT_UNHEALTHY, "Fabric's server in the sandbox does not answer")
    if outcome == "unknown":
        return Failure(Code.AGENT_HEALTH_UNKNOWN, f"Fabric cannot tell whether the agent is healthy: {code}")
    return unknown_answer(
        f"`fabric-agent-ctl check` gave an answer that is not known ({code})", Code.AGENT_HEALTH_UNKNOWN
    )
