"""Check and restart a sandbox's agent: through NemoClaw's helper or, where there is none, by the agent's own means."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from ..core.errors import Code, Failure
from ..core.retry import attempts
from ..engine.container import Container
from ..nemoclaw import checks, control
from ..nemoclaw.profiles import Profile
from ..nemoclaw.v1 import agent_check
from ..sandbox.sandbox import Sandbox

# An agent that asks for credentials is alive.
_ALIVE_STATUSES = (200, 401)
_RESTART_SECONDS = 210.0


def has_helper(sandbox: Sandbox, container_id: str) -> bool:
    """Return whether the container has NemoClaw's helper. It is assumed to until a request shows otherwise."""
    return (
        bool(sandbox.nemoclaw.agent and sandbox.nemoclaw.agent.is_managed)
        and container_id not in sandbox.nemoclaw.containers_without_helper
    )


def ask_helper(sandbox: Sandbox, container_id: str, action: str = "probe") -> bool:
    """Send the helper a request, and raise unless the agent is healthy. Return False if there is no helper."""
    if has_helper(sandbox, container_id):
        sandbox.owner.check_pin(container_id)
        try:
            control.request(sandbox.engine, container_id, action)
        except Failure as failure:
            if failure.reason != control.HELPER_ABSENT:
                raise
            sandbox.nemoclaw.containers_without_helper.add(container_id)
    return has_helper(sandbox, container_id)


def ask(sandbox: Sandbox, container: Container, profile: Profile) -> None:
    """Raise unless the helper, or else the agent's health endpoint, says that the agent is healthy."""
    if not ask_helper(sandbox, container.id):
        status = sandbox.owner.http_status(container, profile.health_port or 0, profile.health_path)
        if status not in _ALIVE_STATUSES:
            answer = f"answered with status {status}" if status else "did not answer"
            raise Failure(
                Code.AGENT_UNHEALTHY, f"{profile.health_path} on the agent's port {profile.health_port} {answer}"
            )


def ask_fabric(sandbox: Sandbox, container_id: str) -> None:
    """Raise unless the agent of a NemoClaw v1 sandbox runs."""
    if deployment := sandbox.nemoclaw.deployment:
        run = partial(sandbox.owner.run, container_id)
        agent_check.check(deployment.directory, sandbox.name, sandbox.identity.sandbox_id, run)


def await_readiness(sandbox: Sandbox, container_id: str) -> Failure | None:
    """Wait for an agent that has just started to report ready. Return the failure if it never does.

    Only a start is judged by this. A channel that fails later makes OpenClaw unready too, and no restart fixes that.
    """
    profile = sandbox.nemoclaw.agent
    if not (profile and profile.readiness_path) or has_helper(sandbox, container_id):
        return None
    container = sandbox.engine.get(container_id)
    status = None
    for _attempt in attempts(seconds=sandbox.options.timeout):
        with suppress(Failure):
            status = sandbox.owner.http_status(container, profile.health_port or 0, profile.readiness_path)
        # An older agent has no such page, so any status below 500 counts.
        if status and status < 500:
            return None
        sandbox.owner.check_pin(container_id)
    answer = f"answered with status {status}" if status else "did not answer"
    message = f"the agent came up, but did not become ready: {profile.readiness_path} {answer}"
    hint = "Read `nemoclaw NAME logs`; a messaging channel may be failing. The next `recover` starts its forwards."
    return Failure(Code.AGENT_HEALTH_UNKNOWN, message, hint=hint, reason="not-ready")


def health_check_name(sandbox: Sandbox, container: Container) -> str:
    """Return the name of the check that decides the sandbox's health."""
    if sandbox.health.command or sandbox.health.http:
        return "health.command" if sandbox.health.command else "health.http"
    if sandbox.nemoclaw.deployment:
        return "`fabric-agent-ctl check`"
    if sandbox.nemoclaw.agent:
        return "NemoClaw's control helper" if has_helper(sandbox, container.id) else "the agent's health endpoint"
    return "the container's health check" if container.engine_health else "the container's status"


def can_be_restarted(sandbox: Sandbox, container_id: str) -> bool:
    """Return whether the agent can be restarted without its container."""
    if sandbox.nemoclaw.agent is None:
        return False
    if has_helper(sandbox, container_id):
        return True
    is_too_risky = sandbox.nemoclaw.agent.restart_is_risky and sandbox.owner.capabilities.failure_can_be_final
    return bool(sandbox.nemoclaw.agent.manifest.restart_command) and not is_too_risky


def restart(sandbox: Sandbox, container_id: str) -> bool:
    """Restart the agent alone. Return False if its restart command failed. The caller verifies its health."""
    control.retry_transient(lambda: ask_helper(sandbox, container_id, "recover"))
    if has_helper(sandbox, container_id) or sandbox.nemoclaw.agent is None:
        return True
    # The restart can cut the very relay that its exit status would come through.
    with suppress(Failure):
        command = list(sandbox.nemoclaw.agent.manifest.restart_command)
        return sandbox.owner.run(container_id, command, _RESTART_SECONDS, once=True).status == 0
    return True


def _runner(sandbox: Sandbox, container_id: str) -> checks.Run:
    return lambda argv, seconds: sandbox.owner.run(container_id, argv, seconds)


def check_mcp(sandbox: Sandbox, container_id: str) -> None:
    """Check the sandbox's MCP servers, and warn if they cannot be checked."""
    entry = sandbox.nemoclaw.entry
    if entry and (obstacle := checks.check_mcp(entry, _runner(sandbox, container_id))):
        sandbox.warn(f"its MCP servers were not checked: {obstacle}")


def check_inference(sandbox: Sandbox, container_id: str) -> int | None:
    """Return the HTTP status of the inference route, or None if there is no route or no way to check it."""
    is_wanted = sandbox.nemoclaw.profile is None or sandbox.nemoclaw.profile.manifest.check_inference
    if not (is_wanted and sandbox.nemoclaw.entry and checks.has_inference_route(sandbox.nemoclaw.entry)):
        return None
    status = checks.check_inference(sandbox.nemoclaw.entry, _runner(sandbox, container_id))
    if status is None:
        sandbox.warn("its inference route was not checked: the image has nothing to ask with")
    return status
