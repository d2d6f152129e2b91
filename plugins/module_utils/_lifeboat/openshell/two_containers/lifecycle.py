"""Stop and start a sandbox on OpenShell 0.1, by what its gateway says of it. docs/openshell-0.1.md has the table.

Only the gateway can give a workload its supervisor, so the engine starts nothing here.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import count
from typing import Any

from ...core.clock import CLOCK
from ...core.errors import CONTAINER_LOG, RECOVER_WITH_REBUILD, Code, Failure, unknown_answer
from ...core.known_secrets import quoted
from ...core.parsing import typed
from ...core.retry import attempts, wait_until
from ...engine.container import RUNNING, STOPPED
from ..errors import CliError, error_of
from ..phases import ONE_POLL_SECONDS, SHORT_WAIT, Phases
from .layout import supervisor_of

START_FAILED = "start-failed"
PHASES = (
    *("Provisioning", "Ready", "Error", "Deleting", "Unknown", "Stopping", "Stopped", "Starting"),
    *("Completed", "Suspending", "Suspended"),
)
_REVIVED_BY_A_GATEWAY_START = ("ContainerRuntimeRestart", "ContainerStopped")
_MAX_STARTS = 2


@dataclass(frozen=True)
class RecordState:
    """What `sandbox get` says about a sandbox's lifecycle."""

    phase: str
    # Of its condition Ready.
    reason: str
    message: str
    exit_code: int | None
    has_pending_operation: bool
    has_timed_out: bool
    is_cleaned_up: bool

    @classmethod
    def parse(cls, record: Any) -> RecordState:
        """Read a record. Raise ValueError, LookupError or TypeError if it has another shape."""
        conditions = typed.load(list[dict[str, Any]], record["conditions"], "conditions")
        ready = next((each for each in conditions if each["type"] == "Ready"), {})
        attempt = typed.load(dict[str, Any], record.get("provisioning") or {}, "provisioning")
        fields = {
            "phase": record["phase"],
            "reason": ready.get("reason", ""),
            "message": ready.get("message", ""),
            "exit_code": record.get("exit_code"),
            "has_pending_operation": attempt.get("driver_operation_pending", False),
            "has_timed_out": bool(attempt.get("timeout_time")),
            "is_cleaned_up": bool(attempt.get("cleanup_completed_time")),
        }
        return typed.load(cls, fields, "the record")

    @property
    def has_main_process_ended(self) -> bool:
        """Return whether only the main process has ended. Both containers then go on running."""
        return self.phase == "Completed" or (self.phase, self.reason) == ("Error", "MainProcessFailed")

    @property
    def has_other_error(self) -> bool:
        return self.phase == "Error" and not (self.has_main_process_ended or self.has_timed_out)

    @property
    def refuses_commands(self) -> bool:
        """Return whether the gateway takes neither a stop nor a start until it has finished something."""
        return self.has_pending_operation or (self.phase == "Error" and self.has_timed_out and not self.is_cleaned_up)

    @property
    def is_restarting(self) -> bool:
        """Return whether the gateway's own restart policy is at work."""
        return self.phase == "Starting" and self.exit_code is not None

    @property
    def is_coming_up(self) -> bool:
        return self.phase in ("Provisioning", "Starting", "Unknown") and not self.is_restarting

    @property
    def is_changing(self) -> bool:
        return self.refuses_commands or self.is_coming_up or self.is_restarting or self.phase == "Suspending"

    def describe(self) -> str:
        return f"phase {self.phase}" + (f" ({quoted(f'{self.reason}: {self.message}')})" if self.reason else "")


class TwoContainerPhases(Phases):
    """Stops and starts a sandbox from 0.0.117 on."""

    stopped_phases = ("Stopped", "Suspended")
    # Why this call could not take the sandbox out of Error.
    _dead_end: Failure | None = None

    def current(self) -> str:
        if (phase := super().current()) not in PHASES:
            raise unknown_answer(f"sandbox {self._name} is in the phase {quoted(phase)}, which is not known")
        return phase

    def state(self) -> RecordState:
        """Return the state of the sandbox's record."""
        doing = f"read the record of sandbox {self._name}"
        record = self._gateway.cli.json(doing, "sandbox", "get", self._name)
        try:
            state = RecordState.parse(record)
            if record["id"] != self._sandbox_id or state.phase not in PHASES:
                self.current()
                raise ValueError("it differs from the list")
        except (ValueError, LookupError, TypeError) as error:
            raise unknown_answer(f"cannot {doing}: the answer has an unknown format") from error
        return state

    def describe(self, phase: str) -> str:
        return self.state().describe()

    def start_blocker(self, phase: str) -> Failure | None:
        if phase != "Error":
            return super().start_blocker(phase)
        if self._dead_end is None and not self._gateway.version.can_stop_from_error:
            state = self.state()
            return self._cannot_leave_error(state) if state.has_other_error else None
        return self._dead_end

    def _cannot_leave_error(self, state: RecordState) -> Failure:
        version = self._gateway.version.text
        message = f"sandbox {self._name} is in {state.describe()}, which no command of OpenShell {version} leaves"
        if state.reason not in _REVIVED_BY_A_GATEWAY_START:
            hint = f"Upgrade OpenShell to 0.1.6 or later. {Code.REBUILD_REQUIRED.hint.replace('Run', 'Or run')}"
            return Failure(Code.REBUILD_REQUIRED, message, hint=hint, next_run=RECOVER_WITH_REBUILD)
        hint = "Restart its gateway, which brings it back as it is. That restarts the gateway's other sandboxes too."
        return Failure(Code.SANDBOX_NOT_READY, message, hint=hint, reason="needs-gateway-restart")

    def can_stop(self) -> bool:
        return True

    def is_supervised(self) -> bool:
        supervisor = supervisor_of(self._engine, self._sandbox_id)
        return supervisor is not None and supervisor.status == "running"

    def start(self, container_id: str) -> None:
        refusal = None
        for starts in count():
            if not (state := self.state()).phase.startswith("Suspend"):
                self._engine.unpause(container_id)
            # A start that was accepted is waited for. One that was refused, or that an earlier run left, is not.
            is_stuck = state.phase == "Starting" and not (state.is_restarting or state.refuses_commands)
            if state.is_changing and not (is_stuck and (refusal or not starts)):
                state = self._wait_while_changing()
            if fault := self.start_blocker(state.phase):
                raise fault
            if state.phase == "Ready" and self._engine.get(container_id).run_state == RUNNING and self.is_supervised():
                return
            if starts == _MAX_STARTS or (starts and state.has_main_process_ended):
                raise self._start_failure(state, refusal)
            if state.phase == "Starting" and refusal:
                self._interrupt_start(container_id)
            elif state.phase not in ("Starting", "Suspended"):
                self._bring_to_rest(container_id)
            refusal = self._ask_to_start("resume" if state.phase == "Suspended" else "start")

    def _wait_while_changing(self) -> RecordState:
        """Return the state once the gateway has finished what it is doing. Raise if it does not, or cannot."""
        for _attempt in attempts(seconds=self._timeout):
            if not (state := self.state()).is_changing:
                return state
            if state.reason == "ConfigurationInvalid":
                break
        raise self._still_waiting(state)

    def _ask_to_start(self, verb: str) -> Failure | None:
        """Run `sandbox start` or `sandbox resume`, and return the gateway's refusal, if any."""
        output = self._gateway.cli.run("sandbox", verb, self._name, seconds=30 + self._timeout, env=SHORT_WAIT)
        if not output.status or CliError(output.stderr).has("waiting for sandbox to reach"):
            return None
        refusal = error_of(output, f"{verb} sandbox {self._name}")
        # A start in place of a resume would discard the memory that the suspension kept.
        if refusal.code is Code.GATEWAY_UNREACHABLE or verb == "resume":
            raise refusal
        return refusal

    def _start_failure(self, state: RecordState, refusal: Failure | None) -> Failure:
        message = f"after a start, sandbox {self._name} is in {state.describe()}"
        message += f"; {refusal.message}" if refusal else ""
        if not state.has_other_error:
            return Failure(Code.SANDBOX_NOT_READY, message)
        hint = f"Read {CONTAINER_LOG}, and the gateway's log. {Code.REBUILD_REQUIRED.hint.replace('Run', 'Or run')}"
        self._dead_end = Failure(
            Code.REBUILD_REQUIRED, message, hint=hint, next_run=RECOVER_WITH_REBUILD, reason=START_FAILED
        )
        return self._dead_end

    def _still_waiting(self, state: RecordState) -> Failure:
        message = f"sandbox {self._name} is still in {state.describe()}"
        if state.has_pending_operation:
            message += ", and its gateway has an operation on it pending"
            hint = (
                "If the gateway crashed meanwhile, no command clears that, and it cannot be deleted either. "
                "Create a sandbox of another name, and restore into that with `source_name`."
            )
            return Failure(Code.SANDBOX_NOT_READY, message, hint=hint, reason="operation-pending")
        if state.refuses_commands:
            hint = "Do not delete it. Run again when the gateway has cleaned up after the timeout."
            return Failure(Code.SANDBOX_NOT_READY, message, hint=hint, reason="cleanup-pending")
        if state.reason == "ConfigurationInvalid":
            hint = "Correct the policy or the provider that the message names."
            return Failure(Code.SANDBOX_NOT_READY, message, hint=hint, reason="configuration-invalid")
        return Failure(Code.SANDBOX_NOT_READY, message)

    def stop(self, good_id: str) -> None:
        for _attempt in attempts(seconds=self._timeout):
            state = self.state()
            if not (state.refuses_commands or state.is_coming_up):
                break
        if state.phase == "Deleting" and (fault := self.start_blocker(state.phase)):
            raise fault
        if state.refuses_commands:
            raise self._still_waiting(state)
        if state.is_coming_up:
            self._interrupt_start(good_id)
        else:
            self._bring_to_rest(good_id)

    def _interrupt_start(self, container_id: str) -> None:
        """End a start that hangs. The gateway refuses a stop until it has seen the workload exit."""
        if not self._gateway.version.can_stop_from_error:
            raise self._still_waiting(self.state())
        self._engine.stop(container_id, self._timeout)
        wait_until(lambda: not self.state().is_coming_up, self._timeout)
        self._bring_to_rest(container_id)

    def _bring_to_rest(self, container_id: str) -> None:
        """Stop both containers, and reach the phase Stopped where this release can."""
        if self.current() != "Stopped":
            output = self._gateway.cli.run("sandbox", "stop", self._name, seconds=30 + self._timeout, env=SHORT_WAIT)
            state = self.state()
            # Up to 0.1.6 the gateway stops nothing once the main process has ended, and starts it from there.
            can_start_anyway = state.has_main_process_ended or (state.phase == "Error" and state.has_timed_out)
            if state.has_other_error and CliError(output.stderr).has("sandbox must be Ready"):
                self._dead_end = self._cannot_leave_error(state)
            elif state.phase != "Stopped" and not can_start_anyway:
                raise error_of(output, f"stop sandbox {self._name}, which is in {state.describe()}")
        if self._engine.get(container_id).run_state != STOPPED:
            self._engine.stop(container_id, self._timeout)
            # The driver answers the supervisor's exit by stopping the workload, which must not be the next run of it.
            CLOCK.sleep(ONE_POLL_SECONDS)
