"""Probe a sandbox's agent once, or verify that it stays healthy through a settle window."""

from __future__ import annotations

import time

from ..core.errors import UNKNOWN_ANSWER, Code, Failure, Transient, unknown_answer
from ..core.retry import Policy, attempts, retry
from ..engine import dependencies, healthcheck
from ..engine.client import TIMED_OUT, Output
from ..engine.container import STOPPED, Container
from ..nemoclaw import control, profiles
from ..owners.base import MAIN_PROCESS_ENDED, PROBE_SECONDS
from ..sandbox.options import Health
from ..sandbox.sandbox import Sandbox
from . import agent

CANNOT_RUN = "check-cannot-run"
_DEFAULT_SETTLE_SECONDS = 5.0
# On a loaded host, as after a reboot, real OpenClaw has taken 157 s.
_AGENT_BOOT_SECONDS = 300.0
_DEFAULT_TIMEOUT = 120
_WHILE_INCONCLUSIVE = Policy(0.5, 3.0, kinds=frozenset({Transient.BUSY, Transient.NO_ANSWER}))
_AGENT_CODES = (Code.AGENT_UNHEALTHY, Code.AGENT_SUPERVISOR_ABSENT, Code.AGENT_REFUSED, Code.AGENT_HEALTH_UNKNOWN)


def probe(sandbox: Sandbox, container: Container, health: Health) -> Failure | None:
    """Check health once. Return the failure, or None if healthy.

    Anything that prevents an answer is `agent-health-unknown`.
    """
    if container.status != "running":
        return Failure(Code.AGENT_UNHEALTHY, container.describe_run())
    try:
        _run_check(sandbox, container, health)
    except Failure as failure:
        if failure.code is Code.CONTAINER_IDENTITY_CHANGED:
            raise
        if failure.reason == TIMED_OUT and not sandbox.owner.traits.has_relay:
            return Failure(Code.AGENT_UNHEALTHY, "its health check gave no answer in time", reason="silent")
        if failure.reason == UNKNOWN_ANSWER and failure.code not in _AGENT_CODES:
            return unknown_answer(failure.message, Code.AGENT_HEALTH_UNKNOWN)
        return failure if failure.code in _AGENT_CODES else Failure(Code.AGENT_HEALTH_UNKNOWN, failure.message)
    return None


def _run_check(sandbox: Sandbox, container: Container, health: Health) -> None:
    """Run the health check that applies, and raise unless it passes."""
    # A check's output is never quoted: it can hold anything.
    problem = None
    seconds = health.timeout or PROBE_SECONDS
    if health.lacks_credential:
        health = _health_from_options(sandbox)
    sandbox.owner.check_main_process()
    is_shared = sandbox.owner.traits.is_shared_with_others
    if is_shared and (stopped_peer := dependencies.dead_namespace_owner(sandbox.engine, container)):
        problem = f"it shares a namespace with {stopped_peer.name}, which has stopped since this container started"
    elif health.command:
        if status := _status_of("health.command", sandbox.owner.run(container.id, health.command, seconds)):
            problem = f"health.command exited with status {status}"
    elif health.http:
        answer = sandbox.owner.http_status(container, health.http["port"], health.http["path"], seconds)
        if answer not in health.http["status"]:
            problem = f"port {health.http['port']} " + (
                f"answered with status {answer}" if answer else "did not answer"
            )
    elif sandbox.nemoclaw.deployment:
        agent.ask_fabric(sandbox, container.id)
    elif sandbox.nemoclaw.agent:
        agent.ask(sandbox, container, sandbox.nemoclaw.agent)
    else:
        problem = _healthcheck_problem(sandbox, container)
    if problem and (agent.has_helper(sandbox, container.id) or sandbox.nemoclaw.deployment):
        # They can tell why, and the cause chooses the repair.
        supervisor = probe(sandbox, container, Health())
        if supervisor and supervisor.code in (Code.AGENT_SUPERVISOR_ABSENT, Code.AGENT_REFUSED):
            raise supervisor
    if problem:
        raise Failure(Code.AGENT_UNHEALTHY, problem)


def _healthcheck_problem(sandbox: Sandbox, container: Container) -> str | None:
    """Return what the container's HEALTHCHECK finds wrong. It is run anew, since the engine may not for minutes."""
    if container.engine_health in (None, "healthy"):
        return None
    if check := healthcheck.of(container):
        try:
            output = sandbox.engine.run(container.id, check.command, seconds=check.seconds)
            if not _status_of("the container's health check", output):
                return None
        except Failure as failure:
            if failure.reason != TIMED_OUT:
                raise
    if container.engine_health == "starting":
        raise Failure(Code.AGENT_HEALTH_UNKNOWN, "the container's health check has not passed yet")
    return f"the container's health check says {container.engine_health}"


def _status_of(check: str, output: Output) -> int:
    """Return a check's exit status, or raise if its program could not be run."""
    if healthcheck.could_not_run(output):
        message = f"{check} cannot run, since it calls a program that the container lacks or cannot start"
        raise Failure(Code.AGENT_HEALTH_UNKNOWN, message, hint="Correct the check, or set `health`.", reason=CANNOT_RUN)
    return output.status


def check_can_be_proven(sandbox: Sandbox, container: Container) -> None:
    """Refuse to replace a running container by one of the same image, if its check cannot run there."""
    has_command = sandbox.health.command or container.engine_health not in (None, "healthy")
    fault = probe(sandbox, container, sandbox.health) if has_command else None
    if fault and fault.reason == CANNOT_RUN:
        raise fault


def _health_from_options(sandbox: Sandbox) -> Health:
    """Return this call's `health`, to stand in for a journaled one whose path was withheld."""
    if sandbox.options.health is None:
        message = "the journal does not keep a health.http.path that holds a credential, and this call has no `health`"
        raise Failure(Code.AGENT_HEALTH_UNKNOWN, message, hint="Give the same `health` to every task.")
    return sandbox.options.health


def settle_seconds(sandbox: Sandbox, health: Health) -> float:
    if health.settle is not None:
        return health.settle
    return profiles.SETTLE_SECONDS if sandbox.nemoclaw.agent else _DEFAULT_SETTLE_SECONDS


def boot_seconds(sandbox: Sandbox) -> float:
    """Return how long a boot may take. A `timeout` below the default is taken as meant."""
    timeout = sandbox.options.timeout
    return max(timeout, _AGENT_BOOT_SECONDS) if sandbox.nemoclaw.agent and timeout >= _DEFAULT_TIMEOUT else timeout


def wait_until_healthy(
    sandbox: Sandbox, container_id: str, health: Health, *, seconds: float, settle: float
) -> Failure | None:
    """Wait until one run of the container has passed for `settle` seconds in a row.

    Return None if it does, or else the last failure.
    """
    passing_since = None
    started_at = None
    fault = None
    for _attempt in attempts(seconds=seconds + settle):
        container = sandbox.engine.get(container_id)
        reading = probe(sandbox, container, health)
        if reading is None:
            if started_at not in (None, container.started_at):
                passing_since = None
                fault = Failure(Code.AGENT_UNHEALTHY, "the container keeps restarting")
            passing_since = passing_since or time.monotonic()
            started_at = container.started_at
            if time.monotonic() - passing_since >= settle:
                return None
            continue
        if _waiting_is_useless(sandbox, container, reading):
            return reading
        passing_since = None
        fault = reading
    return fault or Failure(
        Code.AGENT_HEALTH_UNKNOWN, f"the agent did not pass for {settle:g} s in a row before the timeout"
    )


def may_be_transient(fault: Failure) -> bool:
    """Return whether a failure that gets no repair can also be seen during a boot that succeeds."""
    return fault.code is Code.AGENT_HEALTH_UNKNOWN or fault.reason == control.UNSAFE_CONFIG


def _waiting_is_useless(sandbox: Sandbox, container: Container, fault: Failure) -> bool:
    if fault.reason in (UNKNOWN_ANSWER, MAIN_PROCESS_ENDED):
        return True
    starts_no_agent = sandbox.nemoclaw.loses_agent_at_stop(container) or sandbox.nemoclaw.deployment is not None
    agent_is_lost = fault.code is Code.AGENT_SUPERVISOR_ABSENT and starts_no_agent
    is_refused_for_good = fault.code is Code.AGENT_REFUSED and not may_be_transient(fault)
    return agent_is_lost or is_refused_for_good or container.run_state == STOPPED


def after_start(sandbox: Sandbox, container_id: str, health: Health) -> Failure | None:
    """Wait for an agent that has just been started to be healthy. Return the failure, if any."""
    if sandbox.nemoclaw.entry and sandbox.nemoclaw.entry.fields.get("stopped") is True:
        command = " ".join(sandbox.nemoclaw.entry.command("start"))
        sandbox.warn(f"NemoClaw's registry still says that it is stopped; `{command}` corrects that")
    settle = settle_seconds(sandbox, health)
    fault = wait_until_healthy(sandbox, container_id, health, seconds=boot_seconds(sandbox), settle=settle)
    if fault or health.command or health.http:
        return fault
    return agent.await_readiness(sandbox, container_id)


def prove(sandbox: Sandbox, container_id: str, health: Health) -> None:
    """Raise unless a container that has just been started becomes healthy and can run commands."""
    if fault := after_start(sandbox, container_id, health):
        raise fault
    await_ready(sandbox, container_id, with_agent=not (health.command or health.http))


def _ask_helper_once(sandbox: Sandbox, container_id: str) -> None:
    # A check of the user's own has the last word on what is healthy.
    if not (sandbox.health.command or sandbox.health.http):
        agent.ask_helper(sandbox, container_id)


def await_ready(sandbox: Sandbox, container_id: str, *, with_agent: bool) -> None:
    """Wait until commands can run in the sandbox.

    Commands go by name, so `with_agent` checks the agent by container ID before each try.
    """

    def guard() -> None:
        if with_agent:
            _ask_helper_once(sandbox, container_id)

    sandbox.owner.await_ready(container_id, guard, sandbox.options.timeout)


def confirm_managed(sandbox: Sandbox, container_id: str) -> None:
    """Raise unless NemoClaw's helper says that the agent is healthy. Only a missing answer is retried."""
    retry(lambda: _ask_helper_once(sandbox, container_id), _WHILE_INCONCLUSIVE, seconds=sandbox.options.timeout)


def confirm(sandbox: Sandbox, container_id: str, health: Health) -> None:
    """Raise unless the container passes once. Use it for a run that has been through its settle window."""
    if fault := wait_until_healthy(sandbox, container_id, health, seconds=sandbox.options.timeout, settle=0):
        raise fault
