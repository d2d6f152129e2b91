"""Carry out the steps that the planner chooses. Nothing here decides which comes next."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress

from ..backups import saving, space, stop_guard
from ..core.clock import CLOCK
from ..core.errors import Code, Failure
from ..engine.container import RUNNING, STOPPED, Container
from ..health import agent, probes
from ..lifecycle import dependents, deployed_agent, forwarding, host_gpus, in_place, preflight, run_state, shield_access
from ..recreate import terminal_error, transaction
from ..sandbox.journal import COMMITTED, RESTORED
from ..sandbox.sandbox import Sandbox
from ..state.capture.plan import plan_capture
from . import failed_recreate
from .diagnosis import Diagnosis
from .planner import Condition, Situation, Step

# An absent agent is probed twice, this far apart, so that one in the middle of its launch is not missed.
_SECOND_PROBE_SECONDS = 1.0


class Repair:
    """The repair of one sandbox. After each step, `fault` is what is wrong with its agent, if anything."""

    def __init__(self, sandbox: Sandbox, container: Container, found: Diagnosis, forwards: dict[str, str]) -> None:
        self.sandbox = sandbox
        self.container = container
        self.fault = found.agent_fault
        # The address of each port to forward once the agent is healthy.
        self.forwards = forwards
        self._found = found

    def take(self, step: Step, situation: Situation) -> None:
        """Take one step. A step that gives up raises the failure to report."""
        steps: dict[Step, Callable[[], None]] = {
            Step.REBUILD: self._rebuild,
            Step.REVIVE: self._revive,
            Step.START: self._start,
            Step.WAIT_FOR_BOOT: self._wait_for_boot,
            Step.RESTART_AGENT: self._restart_agent,
            Step.RESTART: self._restart,
            Step.APPLY: self._apply,
            Step.RECREATE: self._recreate,
            Step.START_FORWARDS: lambda: self._start_forwards(situation),
            Step.LEAVE_FINISHED: self._leave_finished,
            Step.SAVE_AND_GIVE_UP: self._save_and_give_up,
            # The transaction saves the state and refuses, as it does when a user asks for the recreate.
            Step.REFUSE_UNSUPPORTED_RECREATE: self._recreate,
            Step.REFUSE_REPEATED_RECREATE: self._refuse_repeated_recreate,
        }
        if step not in steps:
            raise self._failure
        steps[step]()

    @property
    def _failure(self) -> Failure:
        failure = self.fault or self._found.dead_end or self._found.fault
        if failure is None:
            raise AssertionError("a healthy sandbox is not repaired")
        return failure

    def _prove(self) -> None:
        if not self.sandbox.report.check_mode:
            self.fault = probes.after_start(self.sandbox, self.container.id, self.sandbox.health)

    def _wait_for_boot(self) -> None:
        """Give an agent that was started recently the rest of its boot time, so that it is not restarted for that."""
        sandbox = self.sandbox
        shield_access.restore_access(sandbox, self.container.id)
        if self.fault is None or sandbox.report.check_mode:
            return
        timeout = probes.boot_seconds(sandbox)
        left = min(timeout, timeout - (time.time() - self.container.started_time))
        seconds = max(left, _SECOND_PROBE_SECONDS)
        self.fault = probes.wait_until_healthy(sandbox, self.container.id, sandbox.health, seconds=seconds, settle=0)
        if self.fault is None:
            # One that has only just come up is as unproven as one that we started.
            self._prove()

    def _start(self) -> None:
        sandbox, container = self.sandbox, self.container
        if container.status != "paused":
            preflight.check_startable(sandbox, container)
        if container.run_state == STOPPED:
            shield_access.check_start_keeps_seal(sandbox, container)
        host_gpus.check_before_start(sandbox, container)
        # A refusal can wait, since NemoClaw's own remedies need the container running.
        with suppress(Failure):
            shield_access.restore_access(sandbox, container.id)
        sandbox.report.diff(sandbox.name, {"state": container.status}, {"state": RUNNING})
        if sandbox.record_action("start", f"container {container.id}"):
            in_place.start(sandbox, container)
            shield_access.restore_access(sandbox, container.id)
            stop_guard.release(sandbox, container.id)
            dependents.restart_dependents(sandbox, container.id)
        self._prove()

    def _revive(self) -> None:
        with suppress(Failure):
            shield_access.restore_access(self.sandbox, self.container.id)
        in_place.restart_from_error(self.sandbox, self.container, self.forwards)
        self._prove()

    def _restart_agent(self) -> None:
        sandbox, container_id = self.sandbox, self.container.id
        if sandbox.owner.capabilities.failure_can_be_final:
            saving.save_before_risk(sandbox, container_id, sandbox.scope, "before its agent is restarted")
        sandbox.report.diff(sandbox.name, {"agent": "unhealthy"}, {"agent": "healthy"})
        if agent.has_helper(sandbox, container_id):
            how = "ask the agent's supervisor to replace it"
        else:
            how = "run the agent's own restart command"
        if sandbox.record_action("recover-agent", how) and agent.restart(sandbox, container_id):
            self._prove()

    def _restart(self) -> None:
        in_place.restart(self.sandbox, self.sandbox.engine.get(self.container.id))
        self._prove()

    def _apply(self) -> None:
        deployed_agent.start(self.sandbox, wakes_others=self._found.stopped_on_purpose)
        self._prove()

    def _start_forwards(self, situation: Situation) -> None:
        was_restarted = situation.condition is not Condition.RUNNING or Step.RESTART in situation.done
        all_down = self.sandbox.report.check_mode and was_restarted
        forwarding.finish_startup(self.sandbox, self.container.id, self.forwards, all_down=all_down)

    def _leave_finished(self) -> None:
        run_state.record_stop(self.sandbox, self.sandbox.engine.get(self.container.id), {})

    def _save_and_give_up(self) -> None:
        terminal_error.save_state(self.sandbox, self.container)
        raise self._failure

    def _rebuild(self) -> None:
        terminal_error.save_state(self.sandbox, self.container)
        terminal_error.run_rebuild(self.sandbox, self.container, self._failure, self.forwards)

    def prove_rebuilt(self) -> None:
        """Go on with the container that a rebuild has made, and prove its agent."""
        self.container = self.sandbox.container()
        self._prove()

    def _refuse_repeated_recreate(self) -> None:
        raise failed_recreate.refusal(self._failure)

    def _recreate(self) -> None:
        """Recreate the container with all that it has changed and, only if that fails, with just its state paths."""
        self._confirm_agent_is_absent()
        for carries_all in (True, False):
            try:
                self._recreate_once(carries_all=carries_all)
                return
            except Failure as failure:
                if not (failure.undone and failure.code.layer in ("agent", "phase")):
                    raise
                if not (carries_all and self._has_changes_outside_paths()):
                    failed_recreate.note(self.sandbox, self.container)
                    raise
                self.sandbox.warn(f"a recreate with its changes outside the state paths failed: {failure.message}")

    def _confirm_agent_is_absent(self) -> None:
        sandbox, fault = self.sandbox, self.fault
        if fault and fault.code is Code.AGENT_SUPERVISOR_ABSENT and not sandbox.report.check_mode:
            CLOCK.sleep(_SECOND_PROBE_SECONDS)
            again = probes.probe(sandbox, sandbox.container(self.container.id), sandbox.health)
            if again is None or again.code is not Code.AGENT_SUPERVISOR_ABSENT:
                raise fault

    def _has_changes_outside_paths(self) -> bool:
        sandbox = self.sandbox
        if sandbox.scope.outside_changes != "save" or sandbox.options.only_declared:
            return False
        if terminal_error.is_left_in_error(sandbox) or sandbox.engine.inspect(self.container.id) is None:
            return False
        return bool(plan_capture(sandbox.files(self.container.id), sandbox.scope).outside)

    def _recreate_once(self, *, carries_all: bool) -> None:
        sandbox = self.sandbox
        with space.ONE_COPY_AT_A_TIME:
            old = sandbox.container(self.container.id)
            tx = transaction.begin(
                sandbox, old, run_state_after=RUNNING, forwards=self.forwards, carries_all=carries_all
            )
            transaction.advance(sandbox, tx, RESTORED)
        with terminal_error.rebuild_after_failed_rollback(sandbox, tx):
            transaction.advance(sandbox, tx, COMMITTED, check_inference=True)
