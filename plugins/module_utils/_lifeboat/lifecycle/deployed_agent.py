"""Start the agent of a NemoClaw v1 sandbox, which only `nemoclaw apply` can do.

An apply covers the whole deployment, and replaces every sandbox in it that is not running. So first all of them are
made Ready and saved, and the plan is read.
"""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace

from ..backups import saving
from ..core.errors import Code, Failure
from ..health import probes
from ..nemoclaw.v1.deployment import DO_NOT_APPLY
from ..owners.two_containers import owner_of
from ..sandbox import locking
from ..sandbox.options import Health
from ..sandbox.sandbox import Sandbox
from . import host_gpus, in_place, preflight, run_state

APPLY = "apply"


def start(sandbox: Sandbox, *, wakes_others: bool = False) -> None:
    """Save the deployment's sandboxes, and run `nemoclaw apply` if its plan only starts agents.

    One that was stopped on purpose blocks that, unless `wakes_others` is set.
    """
    with ExitStack() as locks:
        others = _others(sandbox)
        for other in others:
            locks.enter_context(locking.locked(other))
            _bring_up(other, sandbox, wake=wakes_others)
        why = "before `nemoclaw apply`"
        saved = [saving.save_before_risk(each, each.container().id, each.scope, why) for each in (sandbox, *others)]
        commands = sandbox.nemoclaw.commands(sandbox.engine)
        # A plan writes into the state directory.
        if not sandbox.report.check_mode:
            commands.check_plan()
        sandbox.report.diff(sandbox.name, {"agent": "down"}, {"agent": "running"})
        if sandbox.record_action(APPLY, f"`nemoclaw apply` in {commands.directory.path}, to start its agent"):
            commands.apply([str(backup.directory) for backup in saved if backup])
            # The state directory now names the new agents. With an older copy, an apply would start second ones.
            for each in (sandbox, *others):
                with each.warn_on_failure("save its deployment's new state"):
                    saving.save_quietly_if_changed(each, each.container().id, each.scope)


def start_and_prove(sandbox: Sandbox, container_id: str) -> None:
    """Raise unless a sandbox that has just been started becomes healthy. A deployed one gets its agent first."""
    if sandbox.nemoclaw.deployment:
        fault = probes.wait_until_healthy(sandbox, container_id, Health(), seconds=sandbox.options.timeout, settle=0)
        if fault and fault.code is Code.AGENT_SUPERVISOR_ABSENT:
            start(sandbox)
    probes.prove(sandbox, container_id, sandbox.health)


def _others(sandbox: Sandbox) -> list[Sandbox]:
    """Return the deployment's other sandboxes, without the options that describe this one's workload."""
    gateway, deployment = sandbox.owner.gateway(), sandbox.nemoclaw.deployment
    if gateway is None or deployment is None:
        raise AssertionError("only a deployed sandbox has others")
    options = replace(sandbox.options, pin=None, paths=None, excludes=None, health=None)
    records, declared = gateway.records(), deployment.directory.sandbox_names
    return [
        Sandbox(
            replace(sandbox.identity, name=name, sandbox_id=records[name].id),
            owner_of(sandbox.engine, name, options.timeout, records[name].id, lambda: gateway),
            options,
            sandbox.report,
            deployment=deployment,
        )
        for name in declared
        if name != sandbox.name and name in records
    ]


def _bring_up(other: Sandbox, waiting: Sandbox, *, wake: bool) -> None:
    if (outage := other.journal.outage) and in_place.is_only_a_stop(other):
        if not other.record_action("settle", "finish an interrupted start"):
            return
        in_place.finish(other, outage, was_interrupted=True)
    container = other.container()
    if other.journal.has_open_work or (not wake and run_state.is_stopped_on_purpose(other, container)):
        why = "has unfinished work" if other.journal.has_open_work else "was stopped on purpose"
        message = f"the agent of {waiting.name} needs an apply, which would replace {other.name}, since that {why}"
        hint = f"Run the playbook `start` for {other.name}, which starts both agents. {DO_NOT_APPLY}"
        raise Failure(Code.APPLY_REFUSED, message, hint=hint, reason="unsafe-plan")
    if not other.owner.is_up(container):
        preflight.check_startable(other, container)
        host_gpus.check_before_start(other, container)
        if other.record_action("start", f"container {container.id}, which an apply would otherwise replace"):
            in_place.start(other, container)
