"""Ask about a sandbox's agent, and restart it: through NemoClaw's helper or, where there is none, by its own means."""

from __future__ import annotations

from contextlib import suppress

from ..core.errors import Code, Failure
from ..core.retry import attempts
from ..engine.container import Container
from ..nemoclaw import checks, control
from ..nemoclaw.profiles import Profile
from ..sandbox.sandbox import Sandbox

# An agent that asks for credentials is alive.
_ALIVE = (200, 401)
_RESTART_SECONDS = 210.0


def has_helper(sandbox: Sandbox, container_id: str) -> bool:
    """As far as is known. The first request tells."""
    return (
        bool(sandbox.nemoclaw.agent and sandbox.nemoclaw.agent.is_managed)
        and container_id not in sandbox.nemoclaw.containers_without_helper
    )


def ask_helper(sandbox: Sandbox, container_id: str, action: str = "probe") -> bool:
    """False if there is no helper to ask. Otherwise it fails unless the agent is healthy."""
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
    if not ask_helper(sandbox, container.id):
        status = sandbox.owner.http_status(container, profile.health_port or 0, profile.health_path)
        if status not in _ALIVE:
            answer = f"answered with status {status}" if status else "did not answer"
            raise Failure(
                Code.AGENT_UNHEALTHY, f"{profile.health_path} on the agent's port {profile.health_port} {answer}"
            )


def await_readiness(sandbox: Sandbox, container_id: str) -> Failure | None:
    """Wait for an agent that has just come up to say that it can work. Returns the fault if it never does.

    Only a start is judged by this. A channel that fails later makes OpenClaw unready too, and no restart mends that.
    """
    profile = sandbox.nemoclaw.agent
    if not (profile and profile.readiness_path) or has_helper(sandbox, container_id):
        return None
    container, status = sandbox.engine.get(container_id), None
    for _attempt in attempts(seconds=sandbox.options.timeout):
        with suppress(Failure):
            status = sandbox.owner.http_status(container, profile.health_port or 0, profile.readiness_path)
        # An agent from before that path has no such page.
        if status and status < 500:
            return None
        sandbox.owner.check_pin(container_id)
    answer = f"answered with status {status}" if status else "did not answer"
    message = f"the agent came up, but did not become ready: {profile.readiness_path} {answer}"
    hint = "Read `nemoclaw NAME logs`; a messaging channel may be failing. The next `recover` starts its forwards."
    return Failure(Code.AGENT_HEALTH_UNKNOWN, message, hint=hint, reason="not-ready")


def how_it_is_asked(sandbox: Sandbox, container: Container) -> str:
    if sandbox.health.command or sandbox.health.http:
        return "health.command" if sandbox.health.command else "health.http"
    if sandbox.nemoclaw.agent:
        return "NemoClaw's control helper" if has_helper(sandbox, container.id) else "the agent's health endpoint"
    return "the container's health check" if container.engine_health else "the container's status"


def can_be_replaced(sandbox: Sandbox, container_id: str) -> bool:
    """Whether there is a way to restart the agent alone."""
    if sandbox.nemoclaw.agent is None or has_helper(sandbox, container_id):
        return sandbox.nemoclaw.agent is not None
    is_too_risky = sandbox.nemoclaw.agent.restart_is_risky and sandbox.owner.capabilities.failure_can_be_final
    return bool(sandbox.nemoclaw.agent.manifest.restart_command) and not is_too_risky


def replace(sandbox: Sandbox, container_id: str) -> bool:
    """False if the agent would not restart itself. Its health is the caller's to prove."""
    control.persist(lambda: ask_helper(sandbox, container_id, "recover"))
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
    if sandbox.nemoclaw.entry and (
        obstacle := checks.check_mcp(sandbox.nemoclaw.entry, _runner(sandbox, container_id))
    ):
        sandbox.warn(f"its MCP servers were not checked: {obstacle}")


def check_inference(sandbox: Sandbox, container_id: str) -> int | None:
    """The route's HTTP status, where there is a route and a way to ask."""
    is_wanted = sandbox.nemoclaw.profile is None or sandbox.nemoclaw.profile.manifest.check_inference
    if not (is_wanted and sandbox.nemoclaw.entry and checks.has_inference_route(sandbox.nemoclaw.entry)):
        return None
    status = checks.check_inference(sandbox.nemoclaw.entry, _runner(sandbox, container_id))
    if status is None:
        sandbox.warn("its inference route was not checked: the image has nothing to ask with")
    return status
