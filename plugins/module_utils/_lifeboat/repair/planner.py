"""Decide the next step of a repair. No I/O.

`sandbox_info`, check mode and a real run all ask `next_step`. A real run looks at the sandbox after each step. The
other two go on from `expected_after`.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from ..core.errors import Code


class Step(Enum):
    # What follows these two cannot be foreseen, so the sandbox is diagnosed again after them.
    RESUME_INTERRUPTED = auto()
    START_GATEWAY = auto()
    # These bring a sandbox up, or give one that is up the time to boot.
    REBUILD = auto()
    REVIVE = auto()
    START = auto()
    WAIT_FOR_BOOT = auto()
    # These fix an agent in its container.
    RESTART_AGENT = auto()
    RESTART = auto()
    APPLY = auto()
    # These end a repair that works.
    RECREATE = auto()
    START_FORWARDS = auto()
    LEAVE_FINISHED = auto()
    # These end one that fails.
    SAVE_AND_GIVE_UP = auto()
    REFUSE_UNSUPPORTED_RECREATE = auto()
    REFUSE_REPEATED_RECREATE = auto()
    GIVE_UP = auto()


_INTERMEDIATE = (
    Step.REBUILD,
    Step.REVIVE,
    Step.START,
    Step.WAIT_FOR_BOOT,
    Step.RESTART_AGENT,
    Step.RESTART,
    Step.APPLY,
)


class Condition(Enum):
    """How far a sandbox is from running."""

    INTERRUPTED = auto()
    GATEWAY_STOPPED = auto()
    # Neither a start nor a revive can bring it up.
    DEAD_END = auto()
    NEEDS_REVIVE = auto()
    STOPPED = auto()
    # Its processes exist: it is paused, or its owner does not have it in service.
    SUSPENDED = auto()
    RUNNING = auto()


class Recreate(Enum):
    """Whether a repair can replace the container."""

    FORBIDDEN = auto()
    FAILED_BEFORE = auto()
    UNSUPPORTED = auto()
    AVAILABLE = auto()


class Workload(NamedTuple):
    """What decides between the ways to fix an agent."""

    is_keepalive: bool = False
    # It is a keepalive, and a recreate can give it a command that starts its agent.
    needs_start_command: bool = False
    # Only `nemoclaw apply` starts its agent.
    is_deployed: bool = False
    has_helper: bool = False
    can_restart_agent: bool = False
    failure_can_be_final: bool = False
    recreate_can_fix_agent: bool = False
    recreate: Recreate = Recreate.FORBIDDEN
    exited_with_zero: bool = False
    may_be_job: bool = False


class Situation(NamedTuple):
    """All that is known of a sandbox at one point of its repair."""

    # As the diagnosis found it, before any of the steps in `done`.
    condition: Condition
    workload: Workload = Workload()
    agent_fault: Code | None = None
    may_rebuild: bool = False
    start_would_break_seal: bool = False
    shields_have_drifted: bool = False
    forwards_are_down: bool = False
    done: tuple[Step, ...] = ()


def next_step(situation: Situation) -> Step:
    """Return the lightest step that may help and has not been taken."""
    if not situation.done:
        return _first_step(situation)
    if situation.agent_fault is None:
        return Step.START_FORWARDS
    workload = situation.workload
    if step := _fix_in_place(situation):
        return step
    if workload.exited_with_zero:
        # A new container would end the same way.
        return Step.LEAVE_FINISHED if workload.may_be_job else Step.GIVE_UP
    if workload.needs_start_command:
        recreate_can_help = situation.agent_fault is Code.AGENT_SUPERVISOR_ABSENT
    else:
        recreate_can_help = situation.agent_fault is Code.AGENT_UNHEALTHY and workload.recreate_can_fix_agent
    return _RECREATE_STEPS[workload.recreate] if recreate_can_help else Step.GIVE_UP


_FIRST_STEPS = {
    Condition.INTERRUPTED: Step.RESUME_INTERRUPTED,
    Condition.GATEWAY_STOPPED: Step.START_GATEWAY,
    Condition.NEEDS_REVIVE: Step.REVIVE,
    Condition.STOPPED: Step.START,
    Condition.SUSPENDED: Step.START,
    Condition.RUNNING: Step.WAIT_FOR_BOOT,
}
_RECREATE_STEPS = {
    Recreate.FORBIDDEN: Step.GIVE_UP,
    Recreate.FAILED_BEFORE: Step.REFUSE_REPEATED_RECREATE,
    Recreate.UNSUPPORTED: Step.REFUSE_UNSUPPORTED_RECREATE,
    Recreate.AVAILABLE: Step.RECREATE,
}


def _first_step(situation: Situation) -> Step:
    if situation.condition is Condition.DEAD_END:
        return Step.REBUILD if situation.may_rebuild else Step.SAVE_AND_GIVE_UP
    if situation.start_would_break_seal and situation.workload.recreate is not Recreate.FORBIDDEN:
        return _RECREATE_STEPS[situation.workload.recreate]
    return _FIRST_STEPS[situation.condition]


def _fix_in_place(situation: Situation) -> Step | None:
    """Return the next way to fix the agent that keeps its container. Timeouts and refusals have none."""
    workload, done = situation.workload, situation.done
    if workload.is_deployed and (situation.agent_fault is Code.AGENT_SUPERVISOR_ABSENT or Step.APPLY in done):
        return None if Step.APPLY in done else Step.APPLY
    if Step.RESTART in done:
        return None
    if situation.agent_fault is Code.AGENT_UNHEALTHY:
        if Step.RESTART_AGENT not in done and workload.can_restart_agent:
            return Step.RESTART_AGENT
        # A dead agent cannot restart itself, but a helper that failed to restart it would fail again.
        helper_has_failed = Step.RESTART_AGENT in done and workload.has_helper
        # Restarting a keepalive would end all that runs in it, and start nothing.
        restart_can_help = not (helper_has_failed or workload.is_keepalive)
    elif situation.agent_fault is Code.AGENT_SUPERVISOR_ABSENT:
        restart_can_help = not (workload.needs_start_command or Step.RESTART_AGENT in done)
    else:
        restart_can_help = False
    # If the processes were new after the first step, that was as good as a restart.
    had_processes = situation.condition in (Condition.RUNNING, Condition.SUSPENDED)
    return Step.RESTART if restart_can_help and had_processes else None


def is_last(step: Step) -> bool:
    return step not in _INTERMEDIATE


def expected_after(situation: Situation, step: Step) -> Situation:
    """Return the situation after a step that goes well."""
    if step is Step.WAIT_FOR_BOOT:
        fault = situation.agent_fault
    elif situation.workload.is_deployed and step is not Step.APPLY:
        fault = Code.AGENT_SUPERVISOR_ABSENT
    elif step in (Step.START, Step.REVIVE, Step.REBUILD) and situation.condition is not Condition.SUSPENDED:
        # A keepalive comes up without its agent.
        fault = Code.AGENT_SUPERVISOR_ABSENT if situation.workload.needs_start_command else None
    else:
        fault = None
    return situation._replace(agent_fault=fault, done=(*situation.done, step))


def plan(situation: Situation) -> list[str]:
    """Return the actions of a repair in which every step goes well, as `plan` shows them."""
    step = next_step(situation)
    actions = _actions(situation, step)
    return actions if is_last(step) else actions + plan(expected_after(situation, step))


def _actions(situation: Situation, step: Step) -> list[str]:
    shields = ["restore-shields-access"] if situation.shields_have_drifted else []
    forwards = ["start-forward"] if situation.forwards_are_down else []
    save_first = ["save"] if situation.workload.failure_can_be_final else []
    return {
        Step.RESUME_INTERRUPTED: ["settle"],
        Step.START_GATEWAY: ["start-gateway"],
        Step.REBUILD: ["save", "rebuild"],
        Step.REVIVE: [*shields, "revive"],
        Step.START: [*shields, "start"],
        Step.WAIT_FOR_BOOT: shields,
        Step.RESTART_AGENT: [*save_first, "recover-agent"],
        Step.RESTART: ["restart"],
        Step.APPLY: ["save", "apply"],
        Step.RECREATE: ["recreate", *forwards],
        Step.START_FORWARDS: forwards,
        Step.SAVE_AND_GIVE_UP: ["save"],
        Step.REFUSE_UNSUPPORTED_RECREATE: ["save"],
    }.get(step, [])
