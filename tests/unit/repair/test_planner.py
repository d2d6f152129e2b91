"""The order of repairs, as tables. The planner needs no engine."""

import itertools

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.errors import Code
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.repair.planner import (
    Condition,
    Recreate,
    Situation,
    Step,
    Workload,
    is_last,
    next_step,
    plan,
)

SICK, ABSENT, UNKNOWN, REFUSED = (
    Code.AGENT_UNHEALTHY,
    Code.AGENT_SUPERVISOR_ABSENT,
    Code.AGENT_HEALTH_UNKNOWN,
    Code.AGENT_REFUSED,
)
PLAIN = Workload(recreate_can_fix_agent=True, recreate=Recreate.AVAILABLE)
WITH_HELPER = Workload(has_helper=True, can_restart_agent=True)
RESTARTS_ITSELF = Workload(can_restart_agent=True, failure_can_be_final=True)
KEEPALIVE = WITH_HELPER._replace(is_keepalive=True, needs_start_command=True, recreate=Recreate.AVAILABLE)
DEPLOYED = Workload(is_deployed=True, failure_can_be_final=True)


def situation(condition, workload=PLAIN, fault=None, **facts):
    return Situation(Condition[condition], workload, fault, **facts)


def sandbox(*arguments, **facts):
    return situation(*arguments, forwards_are_down=True, **facts)


def with_recreate(workload, availability):
    return workload._replace(recreate=Recreate[availability])


PLANS = {
    "healthy": (situation("RUNNING"), ""),
    "interrupted work": (situation("INTERRUPTED"), "settle"),
    "gateway stopped": (situation("GATEWAY_STOPPED"), "start-gateway"),
    "stopped container": (situation("STOPPED"), "start"),
    "paused container": (situation("SUSPENDED"), "start"),
    "unhealthy container": (situation("RUNNING", PLAIN, SICK), "restart"),
    "health unknown": (situation("RUNNING", PLAIN, UNKNOWN), ""),
    "dead forward": (sandbox("RUNNING", WITH_HELPER), "start-forward"),
    "unhealthy agent": (sandbox("RUNNING", WITH_HELPER, SICK), "recover-agent start-forward"),
    "unhealthy agent, risky": (sandbox("RUNNING", RESTARTS_ITSELF, SICK), "save recover-agent start-forward"),
    "agent refuses": (sandbox("RUNNING", WITH_HELPER, REFUSED), ""),
    "supervisor gone": (sandbox("RUNNING", WITH_HELPER, ABSENT), "restart start-forward"),
    "keepalive without agent": (sandbox("RUNNING", KEEPALIVE, ABSENT), "recreate start-forward"),
    "keepalive, recreate forbidden": (sandbox("RUNNING", with_recreate(KEEPALIVE, "FORBIDDEN"), ABSENT), ""),
    "keepalive, recreate failed before": (sandbox("RUNNING", with_recreate(KEEPALIVE, "FAILED_BEFORE"), ABSENT), ""),
    "keepalive, recreate unsupported": (sandbox("RUNNING", with_recreate(KEEPALIVE, "UNSUPPORTED"), ABSENT), "save"),
    "keepalive that no restart helps": (sandbox("RUNNING", Workload(is_keepalive=True), SICK), ""),
    "stopped keepalive": (sandbox("STOPPED", KEEPALIVE), "start recreate start-forward"),
    "paused keepalive": (sandbox("SUSPENDED", KEEPALIVE), "start start-forward"),
    "Error": (sandbox("NEEDS_REVIVE", RESTARTS_ITSELF), "revive start-forward"),
    "keepalive in Error": (sandbox("NEEDS_REVIVE", KEEPALIVE), "revive recreate start-forward"),
    "deployed agent down": (situation("RUNNING", DEPLOYED, ABSENT), "save apply"),
    "deployed sandbox down": (situation("STOPPED", DEPLOYED), "start save apply"),
    "deployed agent's server hangs": (situation("RUNNING", DEPLOYED, SICK), "restart save apply"),
    "deployed agent of unknown health": (situation("RUNNING", DEPLOYED, UNKNOWN), ""),
    "dead end": (sandbox("DEAD_END", WITH_HELPER), "save"),
    "dead end, rebuild allowed": (sandbox("DEAD_END", WITH_HELPER, may_rebuild=True), "save rebuild start-forward"),
    "Shields drifted": (situation("RUNNING", WITH_HELPER, shields_have_drifted=True), "restore-shields-access"),
    "Shields drifted, stopped": (
        sandbox("STOPPED", WITH_HELPER, shields_have_drifted=True),
        "restore-shields-access start start-forward",
    ),
    "a start would break the seal": (
        sandbox("STOPPED", with_recreate(WITH_HELPER, "AVAILABLE"), start_would_break_seal=True),
        "recreate start-forward",
    ),
}


@pytest.mark.parametrize(("given", "actions"), PLANS.values(), ids=PLANS)
def test_the_plan_if_every_step_goes_well(given, actions):
    assert plan(given) == actions.split()


def steps_taken(given, faults):
    """Return the steps of a run in which the agent has each of `faults` in turn after a step."""
    for fault in faults:
        step = next_step(given)
        if is_last(step):
            return [*given.done, step]
        given = given._replace(agent_fault=fault, done=(*given.done, step))
    raise AssertionError(f"the repair does not end: {given.done}")


RUNS = {
    "slow boot": (situation("RUNNING", PLAIN, SICK), [None], "WAIT_FOR_BOOT START_FORWARDS"),
    "a restart does not help": (situation("RUNNING", PLAIN, SICK), [SICK], "WAIT_FOR_BOOT RESTART RECREATE"),
    "a start is not repeated as a restart": (situation("STOPPED"), [SICK], "START RECREATE"),
    "an unpause is followed by a restart": (situation("SUSPENDED"), [SICK, None], "START RESTART START_FORWARDS"),
    "recreate forbidden": (situation("STOPPED", with_recreate(PLAIN, "FORBIDDEN")), [SICK], "START GIVE_UP"),
    "recreate failed before": (
        situation("STOPPED", with_recreate(PLAIN, "FAILED_BEFORE")),
        [SICK],
        "START REFUSE_REPEATED_RECREATE",
    ),
    "a check that cannot tell stops nothing": (
        situation("RUNNING", PLAIN, UNKNOWN),
        [UNKNOWN],
        "WAIT_FOR_BOOT GIVE_UP",
    ),
    "a job finishes": (
        situation("STOPPED", PLAIN._replace(exited_with_zero=True, may_be_job=True)),
        [SICK],
        "START LEAVE_FINISHED",
    ),
    "a service exits with 0": (situation("STOPPED", PLAIN._replace(exited_with_zero=True)), [SICK], "START GIVE_UP"),
    "the helper fails": (sandbox("RUNNING", WITH_HELPER, SICK), [SICK], "WAIT_FOR_BOOT RESTART_AGENT GIVE_UP"),
    "a dead agent cannot restart itself": (
        sandbox("RUNNING", RESTARTS_ITSELF, SICK),
        [SICK],
        "WAIT_FOR_BOOT RESTART_AGENT RESTART GIVE_UP",
    ),
    "unhealthy after a revive": (sandbox("NEEDS_REVIVE", RESTARTS_ITSELF), [SICK], "REVIVE RESTART_AGENT GIVE_UP"),
    "a keepalive loses its supervisor": (
        sandbox("RUNNING", KEEPALIVE, SICK),
        [SICK, ABSENT],
        "WAIT_FOR_BOOT RESTART_AGENT RECREATE",
    ),
    "an apply is never repeated": (
        situation("RUNNING", DEPLOYED, ABSENT),
        [ABSENT, SICK],
        "WAIT_FOR_BOOT APPLY GIVE_UP",
    ),
    "a rebuilt keepalive": (sandbox("DEAD_END", KEEPALIVE, may_rebuild=True), [ABSENT], "REBUILD RECREATE"),
}


@pytest.mark.parametrize(("given", "faults", "steps"), RUNS.values(), ids=RUNS)
def test_the_steps_if_the_agent_stays_broken(given, faults, steps):
    taken = steps_taken(given, [*faults, *faults[-1:] * 5])
    assert [step.name for step in taken] == steps.split()


def test_every_repair_ends_repeats_no_step_and_does_only_what_is_allowed():
    workloads = [
        with_recreate(workload, availability.name)
        for workload in (PLAIN, WITH_HELPER, RESTARTS_ITSELF, KEEPALIVE, DEPLOYED)
        for availability in Recreate
    ]
    outcomes = list(itertools.product([None, SICK, ABSENT, UNKNOWN], repeat=3))
    for condition, workload, may_rebuild, faults in itertools.product(Condition, workloads, [False, True], outcomes):
        steps = steps_taken(Situation(condition, workload, may_rebuild=may_rebuild), [*faults, SICK, SICK])
        assert len(steps) == len(set(steps))
        assert Step.RECREATE not in steps or workload.recreate is Recreate.AVAILABLE
        assert Step.REBUILD not in steps or may_rebuild
        assert Step.RESTART not in steps or not (workload.is_keepalive and workload.needs_start_command)
