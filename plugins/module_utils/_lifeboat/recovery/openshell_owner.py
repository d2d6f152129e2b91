"""Drive a sandbox through its OpenShell gateway, in the order that keeps its phase out of Error and Deleting.

Every 2 s the gateway looks at the OLDEST container of a sandbox and reacts to any change in it, while stop, start
and a reconcile every 60 s take the NEWEST. Only the phase Stopped is deaf to all that. docs/how-it-works.md has more.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from ..core.errors import Code, Failure
from ..core.retry import Policy, attempts, retry
from ..engine.client import Engine, Output
from ..engine.container import RUNNING, STOPPED, Container
from ..openshell import gateway
from ..openshell.cli import Cli, error_of
from ..openshell.forwards import Forwarder
from .owner import PROBE_SECONDS, Owner

_ONE_POLL_SECONDS = 2.5
_STOPPABLE = ("Ready", "Stopping", "Stopped")
_UNTIL_READY = Policy(0.1, 2.0, codes=frozenset({Code.SANDBOX_NOT_READY, Code.GATEWAY_UNREACHABLE}))
_UNTIL_REACHABLE = Policy(0.5, 2.0, codes=frozenset({Code.GATEWAY_UNREACHABLE}))
# Under load, about one command in a hundred reads as a silent exit status 1, even `true`.
_LOST_STATUS = Policy(0.05, 0.2, retries=3)
# The CLI's own wait cannot see that the container has died, so it is kept short and the waiting is done here.
_SHORT_WAIT = {"OPENSHELL_LIFECYCLE_TIMEOUT": "2"}
_HTTP_STATUS_SCRIPT = """
if command -v curl >/dev/null; then curl --noproxy '*' -s -o /dev/null -m 5 -w 'HTTP/1.1 %{http_code}' "$1"
elif command -v wget >/dev/null; then http_proxy= wget -S -O /dev/null "$1" 2>&1
else exit 127; fi
"""


class OpenShellOwner(Owner):
    kind = "openshell"
    default_paths = ("/sandbox",)
    scratch = (*Owner.scratch, "/var/run", "/var/log/openshell*", "/etc/openshell-tls")
    chosen_settings = ("User", "WorkingDir", "Entrypoint", "Cmd", "PATH", "HOME", "TERM")
    recreate_cures_sickness = False

    def __init__(self, engine: Engine, name: str, timeout: float, sandbox_id: str, find_cli: Callable[[], Cli]):
        super().__init__(engine, name, timeout)
        self.sandbox_id = sandbox_id
        self._find_cli = find_cli

    @cached_property
    def _connected(self) -> tuple[Cli, str]:
        # Late, because a backup needs no gateway.
        return gateway.connect(self._find_cli())

    @property
    def _cli(self) -> Cli:
        return self._connected[0]

    @property
    def gateway(self) -> str | None:
        with suppress(Failure):
            return self._find_cli().gateway or self._cli.gateway
        return None

    def containers(self) -> list[Container]:
        return self.engine.containers(label=[f"{gateway.ID_LABEL}={self.sandbox_id}"])

    def check(self) -> str:
        self.phase()
        if any("openshell.managed" in container.labels for container in self.containers()):
            message = "this sandbox runs on OpenShell's Podman driver, which deletes it when a twin is removed"
            raise Failure(Code.OPENSHELL_VERSION_UNSUPPORTED, message)
        return f"{self.gateway}, OpenShell {self._connected[1]}"

    def check_can_start(self, container: Container) -> None:
        gateway.check_token(container)

    def phase(self) -> str:
        record = gateway.records(self._cli).get(self.name)
        if record is None or record.id != self.sandbox_id:
            message = f"gateway {self.gateway} has no record of sandbox {self.name} with ID {self.sandbox_id}"
            raise Failure(Code.SANDBOX_RECORD_MISSING, message)
        return record.phase

    def run_state(self, container: Container) -> str:
        return STOPPED if self.looks_stopped_on_purpose(container) else RUNNING

    def is_up(self, container: Container) -> bool:
        return super().is_up(container) and self.phase() == "Ready"

    def looks_stopped_on_purpose(self, container: Container) -> bool:
        return container.run_state == STOPPED and self.phase() == "Stopped"

    def can_stop(self) -> bool:
        return self.phase() in _STOPPABLE

    def start(self, container_id: str) -> None:
        self._check_is_newest(container_id)
        phase = self._live_phase()
        if phase == "Stopping":
            self._stop_through_gateway()
        if phase in ("Stopped", "Stopping", "Starting"):
            retry(lambda: self._start_through_gateway(container_id), _UNTIL_REACHABLE, seconds=self.timeout)
        else:
            # The gateway refuses to start from here, but follows the container back to Ready.
            self.engine.start(container_id)
        self._await_phase_ready(container_id)

    def stop(self, container_id: str) -> None:
        self._check_is_newest(container_id)
        self._reach_stopped(container_id)
        # Someone may have started it behind the gateway's back.
        self.engine.stop(container_id)

    def halt(self, container_id: str) -> None:
        if self.phase() in ("Ready", "Stopping"):
            # Ready can lapse at any moment. Then `clear_for_swap` takes the long way round.
            with suppress(Failure):
                self._stop_through_gateway()
        self.engine.stop(container_id)

    def clear_for_swap(self, good_id: str) -> None:
        # Removing a container in any other phase can leave the sandbox in Deleting for good.
        self._reach_stopped(good_id)
        self.engine.stop(good_id)

    def clear_for_removal(self, running_id: str) -> None:
        self.stop(running_id)

    def set_aside(self, container_id: str, name: str) -> None:
        message = f"container {container_id}, which is not ours, carries the sandbox's labels"
        raise Failure(Code.SANDBOX_AMBIGUOUS, message)

    def absorb_swap(self) -> None:
        # A change that the gateway first saw after the start would read as the sandbox's own death.
        time.sleep(_ONE_POLL_SECONDS)

    def _reach_stopped(self, good_id: str) -> None:
        def attempt() -> None:
            phase = self._live_phase()
            if phase not in _STOPPABLE:
                # Only Ready can be stopped.
                self.engine.start(good_id)
                self._await_phase_ready(good_id)
            if phase != "Stopped":
                self._stop_through_gateway()

        retry(attempt, Policy(0.5, 2.0, retries=3, codes=_UNTIL_READY.codes), seconds=self.timeout)

    def _start_through_gateway(self, container_id: str) -> None:
        output = self._cli.run("sandbox", "start", self.name, env=_SHORT_WAIT)
        if output.status and self.engine.get(container_id).run_state != RUNNING:
            failure = error_of(output, f"start sandbox {self.name}")
            if failure.code is Code.OPENSHELL_FAILED:
                raise Failure(Code.SANDBOX_NOT_READY, failure.message)
            # If only the CLI's short wait ran out, our own wait has the better account of why.
            if failure.code is not Code.SANDBOX_NOT_READY:
                raise failure

    def _stop_through_gateway(self) -> None:
        self._cli.must(f"stop sandbox {self.name}", "sandbox", "stop", self.name, seconds=30 + self.timeout)
        if (phase := self.phase()) != "Stopped":
            raise Failure(Code.SANDBOX_NOT_READY, f"sandbox {self.name} is in phase {phase} after a stop")

    def _live_phase(self) -> str:
        phase = self.phase()
        if phase == "Deleting":
            message = f"sandbox {self.name} is in phase Deleting, which OpenShell never leaves"
            raise Failure(Code.SANDBOX_RECORD_MISSING, message, hint="Save it with `sandbox_backup`; then rebuild it.")
        return phase

    def _await_phase_ready(self, container_id: str) -> None:
        nudge_at = time.monotonic() + 3 * _ONE_POLL_SECONDS
        for _ in attempts(seconds=self.timeout):
            phase, container = self._live_phase(), self.engine.get(container_id)
            if container.run_state == STOPPED:
                raise Failure(Code.SANDBOX_NOT_READY, f"{container.describe_run()} before the sandbox was Ready")
            if phase == "Ready":
                return
            if phase == "Error" and time.monotonic() > nudge_at and self.containers()[0].id != container_id:
                # A reconcile has judged the dead, newer twin. Only a change in this container corrects that.
                self.engine.stop(container_id)
                self.absorb_swap()
                self.engine.start(container_id)
                nudge_at = time.monotonic() + 3 * _ONE_POLL_SECONDS
        raise Failure(Code.SANDBOX_NOT_READY, f"sandbox {self.name} is still in phase {phase} after {self.timeout:g} s")

    def _check_is_newest(self, container_id: str) -> None:
        newest, *others = self.containers() or [self.engine.get(container_id)]
        intruders = [newest] if newest.id != container_id else [c for c in others if c.run_state != STOPPED]
        for intruder in intruders:
            message = f"OpenShell would reach container {intruder.id}, not the pinned {container_id}"
            raise Failure(Code.CONTAINER_IDENTITY_CHANGED, message)

    def _exec(self, container_id: str, argv: list[str]) -> Output:
        self._check_is_newest(container_id)
        limit = ("--timeout", f"{PROBE_SECONDS:.0f}")
        for _ in attempts(_LOST_STATUS):
            output = self._cli.run("sandbox", "exec", "-n", self.name, "--no-tty", *limit, "--", *argv)
            if (output.status, output.stderr.strip()) != (1, ""):
                break
        self._check_is_newest(container_id)
        if output.status == 124:
            raise Failure(Code.SANDBOX_NOT_READY, f"a command in sandbox {self.name} did not end in time")
        if output.status == 1 and (failure := error_of(output, "run a command")).code is not Code.OPENSHELL_FAILED:
            raise failure
        return output

    def await_ready(self, container_id: str) -> None:
        def attempt() -> None:
            if (output := self._exec(container_id, ["true"])).status:
                raise error_of(output, f"run a command in sandbox {self.name}")

        retry(attempt, _UNTIL_READY, seconds=self.timeout)

    def run(self, container_id: str, argv: list[str]) -> int:
        return self._exec(container_id, argv).status

    def http_status(self, container: Container, port: int, path: str) -> int | None:
        # The agent listens in a network namespace of its own, which only OpenShell's exec enters.
        output = self._exec(container.id, ["sh", "-c", _HTTP_STATUS_SCRIPT, "sh", f"http://127.0.0.1:{port}{path}"])
        if output.status == 127:
            raise Failure(Code.AGENT_HEALTH_UNKNOWN, "health.http needs curl or wget in the sandbox")
        found = re.search(r"HTTP/[\d.]+ ([1-5]\d\d)", output.stdout)
        return int(found[1]) if found else None

    def forwarder(self) -> Forwarder:
        return Forwarder(self._cli, self.name, self.sandbox_id)

    def _until_accepted(self, verb: str) -> list[str]:
        cli = self._find_cli()
        target = ["-g", self.gateway] if self.gateway else []
        command = [cli.executable, *target, "--workspace", cli.workspace, "sandbox", verb, self.name]
        return ["sh", "-c", 'until "$@"; do sleep 2; done', "sh", *command]

    def discard_by_hand(self, container_ids: list[str], good_id: str) -> list[list[str]]:
        if not container_ids:
            return []
        # A stop is refused until the sandbox is Ready, which the good container brings about.
        return [
            self.docker_command("stop", *container_ids),
            self.docker_command("start", good_id),
            self._until_accepted("stop"),
            self.docker_command("stop", good_id),
            self.docker_command("rm", *container_ids),
        ]

    def start_by_hand(self, container_id: str) -> list[list[str]]:
        # The first serves the phase Error, and the last the phase Stopped. Each is harmless in the other.
        return [self.docker_command("start", container_id), ["sleep", "3"], self._until_accepted("start")]
