"""The owner of a sandbox whose container belongs to an OpenShell gateway."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ..core.clock import CLOCK
from ..core.errors import Code, Failure, Transient
from ..core.memo import cached_property
from ..core.retry import Policy, attempts
from ..core.text import may_hold_credential
from ..engine.client import Engine, Output
from ..engine.container import RUNNING, STOPPED, Container
from ..openshell import containers, readiness
from ..openshell.errors import error_of, is_cli_error
from ..openshell.forwards.forwarder import Forwarder
from ..openshell.gateway import Gateway
from ..openshell.phases import ONE_POLL_SECONDS, PHASES_BY_GENERATION, Phases
from ..openshell.versions import Generation
from . import http_inside
from .base import PROBE_SECONDS, Capabilities, Owner, Traits

_CAPABILITIES = {
    Generation.ENGINE_DRIVEN: Capabilities(can_recreate=False),
    Generation.ERROR_RECOVERS: Capabilities(),
    Generation.ERROR_IS_FINAL: Capabilities(can_rebuild=True, error_is_final=True, failure_can_be_final=True),
    Generation.LATER: Capabilities(can_recreate=False, failure_can_be_final=True),
}
# Under load, about one command in a hundred reads as a silent exit status 1, even `true`.
_RETRY_LOST_STATUS = Policy(0.05, 0.2, retries=3)


class OpenShellOwner(Owner):
    """Acts through the `openshell` command, in the order that keeps the gateway's record in step with the engine."""

    traits = Traits(
        label="openshell",
        scratch=("/tmp", "/run", "/var/run", "/var/log/openshell*", "/etc/openshell-tls", "/.openshell"),
        chosen_settings=("User", "WorkingDir", "Entrypoint", "Cmd", "PATH", "HOME", "TERM"),
        has_phases=True,
        has_relay=True,
        exit_status_is_meaningful=False,
        is_shared_with_others=False,
        # What OpenShell binds into a sandbox is its own.
        binds_are_state=False,
        recreate_can_fix_agent=False,
    )
    _exec_flags: tuple[str, ...] = ()

    def __init__(self, engine: Engine, name: str, timeout: float, sandbox_id: str, find_gateway: Callable[[], Gateway]):
        super().__init__(engine, name, timeout)
        self.sandbox_id = sandbox_id
        self._find_gateway = find_gateway
        self._uses_cached_listings = False

    @cached_property
    def _gateway(self) -> Gateway:
        # Looked up at first use, because a backup needs no gateway.
        return self._find_gateway()

    @cached_property
    def _phases(self) -> Phases:
        gateway = self._gateway
        generation = PHASES_BY_GENERATION[gateway.version.generation]
        return generation(gateway, self.engine, self.name, self.sandbox_id, self.containers, self.timeout)

    @property
    def capabilities(self) -> Capabilities:
        capabilities = _CAPABILITIES[self._gateway.version.generation]
        # The Podman driver deletes a sandbox when any container with its labels is removed.
        return capabilities._replace(can_recreate=False, can_rebuild=False) if self._has_podman_driver else capabilities

    @cached_property
    def _has_podman_driver(self) -> bool:
        listed = self.engine.summaries(label=[f"{containers.ID_LABEL}={self.sandbox_id}"])
        return any(containers.PODMAN_LABEL in summary["Labels"] for summary in listed)

    def default_paths(self) -> tuple[str, ...]:
        return (containers.HOME,)

    def launch(self, container: Container) -> containers.Launch | None:
        return containers.launch_of(container)

    def is_keepalive(self, container: Container) -> bool:
        return containers.is_keepalive(container)

    def describe_phase(self, phase: str) -> str:
        return self._phases.describe(phase)

    def gateway(self) -> Gateway:
        return self._gateway

    def containers(self) -> list[Container]:
        labelled = self.engine.containers(label=[f"{containers.ID_LABEL}={self.sandbox_id}"])
        return [container for container in labelled if containers.holds_workload(container.labels)]

    def check(self) -> str:
        self.phase()
        return f"{self._gateway.name}, OpenShell {self._gateway.version.text}"

    def check_can_start(self, container: Container) -> None:
        containers.check_token(container)

    def check_pin(self, container_id: str) -> None:
        newest, *others = self.containers() or [self.engine.get(container_id)]
        unexpected = [newest] if newest.id != container_id else [c for c in others if c.run_state != STOPPED]
        if unexpected:
            message = f"OpenShell would reach container {unexpected[0].id}, not the pinned {container_id}"
            raise Failure(Code.CONTAINER_IDENTITY_CHANGED, message)

    def start_blocker(self) -> Failure | None:
        return self._phases.start_blocker(self.phase())

    def phase(self) -> str:
        phases = self._phases
        # A phase that calls for a repair must be fresh. Ready need not be, since a command that runs proves it.
        seen = self._gateway.recent_records().get(self.name) if self._uses_cached_listings else None
        if seen and (seen.id, seen.phase) == (self.sandbox_id, "Ready"):
            return "Ready"
        return phases.current()

    @contextmanager
    def cached_listings(self) -> Iterator[None]:
        self._uses_cached_listings = True
        try:
            yield
        finally:
            self._uses_cached_listings = False

    def run_state(self, container: Container) -> str:
        return STOPPED if self.looks_stopped_on_purpose(container) else RUNNING

    def is_up(self, container: Container) -> bool:
        return container.status == "running" and self.phase() == "Ready"

    def looks_stopped_on_purpose(self, container: Container) -> bool:
        return container.run_state != RUNNING and self.phase() in self._phases.stopped_phases

    def can_stop(self) -> bool:
        return self._phases.can_stop()

    def start(self, container_id: str) -> None:
        self.check_pin(container_id)
        self._phases.start(container_id)

    def stop(self, container_id: str) -> None:
        self.check_pin(container_id)
        self.prepare_container_swap(container_id)

    def halt(self, container_id: str) -> None:
        self._phases.stop_if_possible()
        self.engine.stop(container_id)

    def prepare_container_swap(self, good_id: str) -> None:
        # Removing a container in any other phase can leave the sandbox in Deleting for good.
        self._phases.stop(good_id)
        # Someone may have started it behind the gateway's back.
        self.engine.stop(good_id, self.timeout)
        # OpenShell ends only the forwards on its list. The others would hold their ports, with nothing behind them.
        forwarder = self.forwarder()
        for forward in forwarder.running().values():
            forwarder.stop(forward)

    def prepare_removal(self, running_id: str) -> None:
        self.stop(running_id)

    def set_aside(self, container_id: str, name: str) -> None:
        message = f"container {container_id}, which is not ours, carries the sandbox's labels"
        raise Failure(Code.SANDBOX_AMBIGUOUS, message)

    def wait_for_gateway_poll(self) -> None:
        # A change that the gateway first saw after the start would read as the sandbox's own death.
        since = time.monotonic() - (self.engine.changed_at or time.monotonic())
        CLOCK.sleep(max(0, ONE_POLL_SECONDS - since))

    def _exec(
        self, container_id: str, argv: list[str], seconds: float, policy: Policy = _RETRY_LOST_STATUS, stdin: str = ""
    ) -> Output:
        """Run a command through `openshell sandbox exec`, checking the pin before and after."""
        self.check_pin(container_id)
        flags = ("--no-tty", *self._exec_flags, "--timeout", f"{max(1, seconds):.0f}")
        words = ("sandbox", "exec", "-n", self.name, *flags, "--", *argv)
        for _attempt in attempts(policy):
            output = self._gateway.cli.run(*words, seconds=seconds + 15, stdin=stdin)
            if (output.status, output.stderr.strip()) != (1, ""):
                break
        self.check_pin(container_id)
        if output.status == 124:
            message = f"a command in sandbox {self.name} did not end in time"
            raise Failure(Code.SANDBOX_NOT_READY, message, transient=Transient.NO_ANSWER)
        return output

    def await_ready(self, container_id: str, guard: Callable[[], None], seconds: float) -> None:
        def probe() -> Output:
            output = self._exec(container_id, ["true"], PROBE_SECONDS)
            if output.status and self.capabilities.error_is_final and (dead_end := self.start_blocker()):
                raise dead_end
            return output

        readiness.await_exec(self.name, probe, guard, seconds=seconds)

    def run(self, container_id: str, argv: list[str], seconds: float = PROBE_SECONDS, *, once: bool = False) -> Output:
        output = self._exec(container_id, argv, seconds, Policy(0, 0, retries=0) if once else _RETRY_LOST_STATUS)
        if is_cli_error(output):
            raise error_of(output, "run a command")
        return output

    def http_status(self, container: Container, port: int, path: str, seconds: float = PROBE_SECONDS) -> int | None:
        # The agent listens in a network namespace of its own, which only OpenShell's exec enters.
        url = f"http://127.0.0.1:{port}{path}"
        if may_hold_credential(path):
            output = self._request_secret_url(container.id, url)
        else:
            output = self.run(container.id, http_inside.command(url), seconds)
        return http_inside.status_in(output)

    def _request_secret_url(self, container_id: str, url: str) -> Output:
        """Request a URL inside the sandbox without putting it on any command line."""
        argv = ["sh", "-c", http_inside.SECRET_URL_SCRIPT]
        stdin = f"url = {json.dumps(url)}\n"
        output = self._exec(container_id, argv, PROBE_SECONDS, stdin=stdin)
        if is_cli_error(output):
            raise error_of(output, "run a command")
        if output.status == 127:
            message = (
                "its health path may hold a credential, and only curl in the sandbox can request it without showing it"
            )
            raise Failure(Code.AGENT_HEALTH_UNKNOWN, message, hint="Use `health.command`, which can read it inside.")
        return output

    def forwarder(self) -> Forwarder:
        return Forwarder(self._gateway, self.name, self.sandbox_id, use_cache=self._uses_cached_listings)

    def _manual_retry_loop(self, verb: str) -> list[list[str]]:
        """Return a shell command that retries `openshell sandbox VERB`, if this version needs one."""
        with suppress(Failure):
            if self._gateway.version.generation is Generation.ENGINE_DRIVEN:
                return []
        command = ["openshell", "sandbox", verb, self.name]
        with suppress(Failure):
            command = self._gateway.cli.command(*command[1:])
        return [["sh", "-c", 'until "$@"; do sleep 2; done', "sh", *command]]

    def manual_discard(self, container_ids: list[str], good_id: str) -> list[list[str]]:
        if not container_ids:
            return []
        # A stop is refused until the sandbox is Ready, which the good container brings about.
        return [
            self.engine.client_command("stop", *container_ids),
            self.engine.client_command("start", good_id),
            *self._manual_retry_loop("stop"),
            self.engine.client_command("stop", good_id),
            self.engine.client_command("rm", *container_ids),
        ]

    def manual_start(self, container_id: str) -> list[list[str]]:
        # The first serves the phase Error, and the last the phase Stopped. Each is harmless in the other.
        return [self.engine.client_command("start", container_id), ["sleep", "3"], *self._manual_retry_loop("start")]
