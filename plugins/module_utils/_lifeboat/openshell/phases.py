"""Stop and start one sandbox, in the order that keeps its phase out of Error and Deleting.

Every 2 s the gateway polls the OLDEST container of a sandbox and reacts to any change in it, while stop, start
and a reconcile every 60 s take the NEWEST. Only in the phase Stopped does it ignore the containers.
docs/how-it-works.md has more.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress

from ..core.clock import CLOCK
from ..core.errors import RECOVER, Code, Failure, unknown_answer
from ..core.retry import Policy, attempts, retry
from ..engine.client import Engine
from ..engine.container import RUNNING, STOPPED, Container
from .errors import error_of
from .gateway import Gateway
from .versions import Generation

ONE_POLL_SECONDS = 2.5
_UNTIL_REACHABLE = Policy(0.5, 2.0, codes=frozenset({Code.GATEWAY_UNREACHABLE}))
_WHILE_NOT_READY = Policy(0.5, 2.0, retries=3, codes=frozenset({Code.SANDBOX_NOT_READY, Code.GATEWAY_UNREACHABLE}))
# The CLI's own wait cannot see that the container has died, so it is kept short and the waiting is done here.
SHORT_WAIT = {"OPENSHELL_LIFECYCLE_TIMEOUT": "2"}


def wait_until_exit_is_polled(container: Container) -> None:
    """Wait until the gateway has polled once since the container exited."""
    CLOCK.sleep(min(ONE_POLL_SECONDS, max(0, container.finished_at + ONE_POLL_SECONDS - time.time())))


class Phases:
    """Stops and starts a sandbox on OpenShell 0.0.105 to 0.0.110. Subclasses cover the other generations."""

    # The phases that mean it was stopped on purpose, and those from which `sandbox start` and `sandbox stop` work.
    stopped_phases: tuple[str, ...] = ("Stopped",)
    startable: tuple[str, ...] = ("Stopped", "Stopping", "Starting")
    stoppable: tuple[str, ...] = ("Ready", "Stopping", "Stopped")
    # Whether the phase Error ends when a poll sees the container start.
    error_heals = True

    def __init__(
        self,
        gateway: Gateway,
        engine: Engine,
        name: str,
        sandbox_id: str,
        containers: Callable[[], list[Container]],
        timeout: float,
    ) -> None:
        self._gateway, self._engine, self._name, self._sandbox_id = gateway, engine, name, sandbox_id
        self._containers, self._timeout = containers, timeout

    def current(self) -> str:
        """Return the sandbox's phase, or raise if the gateway has no record with its ID."""
        record = self._gateway.records().get(self._name)
        if record is None or record.id != self._sandbox_id:
            message = f"gateway {self._gateway.name} has no record of sandbox {self._name} with ID {self._sandbox_id}"
            raise Failure(Code.SANDBOX_RECORD_MISSING, message)
        return record.phase

    def describe(self, phase: str) -> str:
        """Describe a phase other than Ready, with its cause if the gateway gives one."""
        return f"phase {phase}"

    def start_blocker(self, phase: str) -> Failure | None:
        """Return the failure to report if no start can leave this phase, or else None."""
        if phase != "Deleting":
            return None
        message = f"sandbox {self._name} is in phase Deleting, which OpenShell never leaves"
        return Failure(Code.SANDBOX_RECORD_MISSING, message, hint="Save it with `sandbox_backup`; then rebuild it.")

    def can_stop(self) -> bool:
        return self.current() in self.stoppable

    def start(self, container_id: str) -> None:
        """Start the sandbox, and wait until it is Ready with this container."""
        phase = self._usable_phase()
        if phase == "Stopping":
            self._stop_through_gateway()
        if phase in self.startable:
            retry(lambda: self._start_through_gateway(container_id), _UNTIL_REACHABLE, seconds=self._timeout)
        else:
            # The gateway refuses to start from here, but follows the container back to Ready.
            self._start_through_engine(container_id)
        self._wait_until_ready(container_id)

    def stop(self, good_id: str) -> None:
        """Bring the sandbox to a phase in which its containers may change.

        `good_id` is a container that is known to work. It is started first if the current phase allows no stop.
        """

        def attempt() -> None:
            phase = self._usable_phase()
            if phase not in self.stoppable:
                self._start_through_engine(good_id)
                self._wait_until_ready(good_id)
            if phase != "Stopped":
                self._stop_through_gateway()

        retry(attempt, _WHILE_NOT_READY, seconds=self._timeout)

    def stop_if_possible(self) -> None:
        """Try to stop the sandbox through the gateway, and ignore a failure."""
        if self.current() in ("Ready", "Stopping"):
            # The phase can leave Ready at any moment. `stop` handles that case.
            with suppress(Failure):
                self._stop_through_gateway()

    def _start_through_engine(self, container_id: str) -> None:
        if self.error_heals:
            # A poll that missed the exit sees no change in the start, and a reconcile's Error would last a minute.
            wait_until_exit_is_polled(self._engine.get(container_id))
        self._engine.start(container_id)

    def _start_through_gateway(self, container_id: str) -> None:
        output = self._gateway.cli.run("sandbox", "start", self._name, env=SHORT_WAIT)
        if output.status and self._engine.get(container_id).run_state != RUNNING:
            failure = error_of(output, f"start sandbox {self._name}")
            if failure.code is Code.OPENSHELL_FAILED:
                self._usable_phase()
                raise Failure(Code.SANDBOX_NOT_READY, failure.message)
            # If only the CLI's short wait timed out, our own wait reports the cause better.
            if failure.code is not Code.SANDBOX_NOT_READY:
                raise failure

    def _stop_through_gateway(self) -> None:
        doing = f"stop sandbox {self._name}"
        with self._engine.changing():
            self._gateway.cli.run_checked(doing, "sandbox", "stop", self._name, seconds=30 + self._timeout)
        if (phase := self.current()) != "Stopped":
            raise Failure(Code.SANDBOX_NOT_READY, f"sandbox {self._name} is in phase {phase} after a stop")

    def _usable_phase(self) -> str:
        """Return the current phase, or raise if no start can leave it."""
        if fault := self.start_blocker(phase := self.current()):
            raise fault
        return phase

    def _wait_until_ready(self, container_id: str) -> None:
        restart_at = time.monotonic() + 3 * ONE_POLL_SECONDS
        suspect_phases = {"Error", "Provisioning"}
        for _attempt in attempts(seconds=self._timeout):
            phase = self._usable_phase()
            container = self._engine.get(container_id)
            if container.run_state == STOPPED:
                raise Failure(Code.SANDBOX_NOT_READY, f"{container.describe_run()} before the sandbox was Ready")
            if phase == "Ready":
                return
            if phase in suspect_phases and time.monotonic() > restart_at and self._containers()[0].id != container_id:
                # The gateway took the phase from the dead, newer duplicate, in a reconcile or at its own start. Only a
                # change in this container corrects that. Provisioning may be a slow start, so it gets only one restart.
                suspect_phases.discard("Provisioning")
                self._engine.stop(container_id)
                CLOCK.sleep(ONE_POLL_SECONDS)
                self._engine.start(container_id)
                restart_at = time.monotonic() + 3 * ONE_POLL_SECONDS
        message = f"sandbox {self._name} is still in phase {phase} after {self._timeout:g} s"
        raise Failure(Code.SANDBOX_NOT_READY, message)


class _EngineDrivenPhases(Phases):
    """Before 0.0.105 the phase only follows the container, and is Error while that is stopped."""

    stopped_phases = startable = ()

    def can_stop(self) -> bool:
        return True

    def stop(self, good_id: str) -> None:
        self._engine.stop(good_id)


class _FinalErrorPhases(Phases):
    """From 0.0.111 to 0.0.116 no command leaves the phase Error."""

    error_heals = False

    def start_blocker(self, phase: str) -> Failure | None:
        if phase != "Error":
            return super().start_blocker(phase)
        message = f"sandbox {self._name} is in phase Error, which no command of OpenShell leaves"
        return Failure(Code.REBUILD_REQUIRED, message, hint=Code.CONTAINER_NOT_RUNNING.hint, next_run=RECOVER)

    def can_stop(self) -> bool:
        return self.current() in (*self.stoppable, "Error")

    def stop(self, good_id: str) -> None:
        try:
            super().stop(good_id)
        except Failure as failure:
            # The gateway ignores container changes in Error, as in Stopped.
            if failure.code is not Code.REBUILD_REQUIRED and self.current() != "Error":
                raise


class _UnknownPhases(Phases):
    """From 0.0.117 on, a sandbox that has one container is of no release that is known. Only the gateway may act."""

    error_heals = False

    def can_stop(self) -> bool:
        return True

    def start(self, container_id: str) -> None:
        self._check_phase_is_among("Ready", *self.startable)
        super().start(container_id)

    def stop(self, good_id: str) -> None:
        self._check_phase_is_among(*self.stoppable)
        super().stop(good_id)

    def _check_phase_is_among(self, *known: str) -> None:
        if (phase := self._usable_phase()) not in known:
            version = self._gateway.version.text
            message = (
                f"no way out of the phase {phase} is known for a sandbox with one container on OpenShell {version}"
            )
            raise unknown_answer(message, Code.OPENSHELL_VERSION_UNSUPPORTED)


PHASES_BY_GENERATION: dict[Generation, type[Phases]] = {
    Generation.ENGINE_DRIVEN: _EngineDrivenPhases,
    Generation.ERROR_RECOVERS: Phases,
    Generation.ERROR_IS_FINAL: _FinalErrorPhases,
    Generation.LATER: _UnknownPhases,
}
