"""Decide which port forwards a sandbox should have, and start those that do not work."""

from __future__ import annotations

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..core.errors import Code, Failure
from ..core.retry import wait_until
from ..health import agent, probes
from ..host import sockets, systemd
from ..openshell.forwards.forward_start import ForwardLaunch
from ..openshell.forwards.forwarder import LOOPBACK, SERVICE, SERVICE_WITH_ENDPOINT, SSH, Forward, Forwarder
from ..sandbox.sandbox import Sandbox

START_FORWARD = "start-forward"
_ANSWER_SECONDS = 15.0


def agent_ports(sandbox: Sandbox) -> list[int]:
    """Return the agent's own ports, except those whose forward was stopped on purpose."""
    ports = sandbox.nemoclaw.profile.ports if sandbox.nemoclaw.profile else []
    return [port for port in ports if port not in sandbox.journal.stopped_forwards]


def _is_agent_port(sandbox: Sandbox, port: int) -> bool:
    return sandbox.nemoclaw.profile is not None and port in sandbox.nemoclaw.profile.ports


def required_shape(sandbox: Sandbox, forwarder: Forwarder) -> str | None:
    """Return the shape that the agent's forwards must have, or None if any will do.

    NemoClaw takes a forward of any other shape for another program's, and then fails.
    """
    expected = sandbox.nemoclaw.package.forward_shape if sandbox.nemoclaw.package else None
    if expected is None and sandbox.nemoclaw.entry and forwarder.gateway.version.came_with_forward_service:
        expected = SERVICE_WITH_ENDPOINT
    chosen = sandbox.options.forward_shape
    if chosen is None or (chosen, expected) == (SERVICE, SERVICE_WITH_ENDPOINT):
        return expected
    return chosen


def current_binds(sandbox: Sandbox) -> dict[str, str]:
    """Return the binds that a stop would lose: of forwards that listen, and of the agent's own even if dead."""
    forwarder = sandbox.owner.forwarder()
    tracked = forwarder.tracked().values() if forwarder else ()
    own = agent_ports(sandbox)
    return {str(forward.port): forward.bind for forward in tracked if forward.listening or forward.port in own}


def remember(sandbox: Sandbox, forwards: list[Forward]) -> None:
    """Journal the forwards' addresses, since a `forward service` that dies leaves no trace of its own."""
    journal = sandbox.journal
    binds = {**journal.binds, **{str(forward.port): forward.bind for forward in forwards}}
    listed = {**dict.fromkeys(journal.listed_forwards, True), **{forward.port: forward.listed for forward in forwards}}
    listed_ports = sorted(port for port, is_listed in listed.items() if is_listed)
    if binds != journal.binds or listed_ports != journal.listed_forwards:
        journal.binds = binds
        journal.listed_forwards = listed_ports
        sandbox.save_journal()


def _answers(sandbox: Sandbox, forward: Forward) -> bool:
    address = sockets.reachable_address(forward.bind)
    if not _is_agent_port(sandbox, forward.port):
        return sockets.keeps_connection(address, forward.port)
    try:
        return sockets.http_status(address, forward.port, "/health") is not None
    except socket.timeout:
        return False


def _problem_with(
    sandbox: Sandbox, forwarder: Forwarder, port: int, found: Forward | None, prove: bool = True
) -> str | None:
    """Return what is wrong with a forward, if anything. Raise if another program holds its port."""
    if found is None or not found.listening:
        forwarder.check_port(port)
        return f"nothing forwards port {port}"
    if _is_agent_port(sandbox, port) and required_shape(sandbox, forwarder) not in (None, found.shape):
        return f"the forward of port {port} has the shape {found.shape}, not {required_shape(sandbox, forwarder)}"
    if prove and not _answers(sandbox, found):
        return f"nothing answers through port {port}"
    return None


def check_agent_forwards(sandbox: Sandbox, forwarder: Forwarder) -> tuple[list[Forward], list[Failure]]:
    """Return the agent's forwards that work, and a failure for each of the others."""
    tracked = forwarder.tracked()
    working = []
    faults = []
    for port in agent_ports(sandbox):
        try:
            if problem := _problem_with(sandbox, forwarder, port, tracked.get(port)):
                raise Failure(Code.FORWARD_FAILED, problem)
            working.append(tracked[port])
        except Failure as failure:
            faults.append(failure)
    return working, faults


class Forwarding:
    """One call's work on the forwards of one pinned container.

    `all_down` is for check mode, where a stop that would have ended them has not happened.
    """

    def __init__(self, sandbox: Sandbox, container_id: str, *, all_down: bool = False) -> None:
        self._sandbox = sandbox
        self._container_id = container_id
        self._all_down = all_down
        self._started: list[int] = []
        self._is_ready = False
        self._needs_agent = False
        self._forwarder = sandbox.owner.forwarder()

    def await_ready(self, *, with_agent: bool) -> None:
        """Wait until commands can run in the sandbox. No forward is touched before this has passed."""
        sandbox = self._sandbox
        has_passed = self._is_ready and (self._needs_agent or not with_agent)
        if sandbox.report.check_mode or has_passed:
            return
        probes.await_ready(sandbox, self._container_id, with_agent=with_agent)
        if with_agent:
            agent.check_mcp(sandbox, self._container_id)
        self._is_ready = True
        self._needs_agent = with_agent

    def ensure(self, wanted: dict[int, str | None], *, prove: bool = True) -> list[dict[str, Any]]:
        """Start the wanted forwards that do not work. A bind of None keeps the one that the forward had."""
        if self._forwarder is None or not wanted:
            return []
        tracked = self._forwarder.tracked()
        described = []
        faults = []
        for port, asked in wanted.items():
            found = tracked.get(port)
            bind = asked or (found and found.bind) or self._sandbox.journal.binds.get(str(port))
            try:
                self._ensure(self._forwarder, port, bind, found, prove)
                described.append({"port": port, "bind": bind or LOOPBACK, "state": "started"})
            except Failure as failure:
                # One port's trouble does not keep the others down.
                if failure.code not in (Code.FORWARD_FAILED, Code.PORT_OWNERSHIP_CONFLICT):
                    raise
                faults.append(failure)
        for later in faults[1:]:
            self._sandbox.warn(later.message)
        if faults:
            raise faults[0]
        return described

    def _ensure(self, forwarder: Forwarder, port: int, bind: str | None, found: Forward | None, prove: bool) -> None:
        sandbox = self._sandbox
        shape = required_shape(sandbox, forwarder) or (found.shape if found else SSH)
        wanted = Forward(port, bind or LOOPBACK, shape)
        has_other_bind = found is not None and found.bind != wanted.bind
        if _problem_with(sandbox, forwarder, port, found, prove) or self._all_down or has_other_bind:
            self.await_ready(with_agent=prove and _is_agent_port(sandbox, port))
            if bind is None and sandbox.nemoclaw.entry and sandbox.nemoclaw.entry.flag("dashboardRemoteBindPrepared"):
                sandbox.warn(f"port {port} is forwarded on loopback; `sandbox_forward` with `bind` opens it to others")
            sandbox.report.diff(sandbox.name, {f"forward {port}": "down"}, {f"forward {port}": f"{wanted.bind}:{port}"})
            if sandbox.record_action(START_FORWARD, f"{wanted.bind}:{port}"):
                remember(sandbox, [wanted])
                if found:
                    forwarder.stop(found)
                self._start(forwarder, wanted, prove)
        elif found:
            remember(sandbox, [found])

    def _start(self, forwarder: Forwarder, wanted: Forward, prove: bool) -> None:
        sandbox = self._sandbox
        port = wanted.port
        log = sandbox.directory / f"forward-{port}.log"
        with self._stopping_on_failure([port]):
            launch = ForwardLaunch(
                forwarder, wanted, sandbox.options.forward_timeouts, log, lambda: self._scope_prefix(port)
            )
            started = launch.run(self._guard)
            self._started.append(port)
            self.confirm()
            seconds = min(sandbox.options.timeout, _ANSWER_SECONDS)
            if prove and not wait_until(lambda: _answers(sandbox, started), seconds):
                message = f"port {port} was forwarded, but nothing answers behind it"
                raise Failure(Code.FORWARD_FAILED, message, hint="Check that a service listens on it in the sandbox.")
        remember(sandbox, [started])
        if started.shape == SSH and not started.listed:
            sandbox.warn(f"the forward of port {port} works, but `openshell forward list` does not show it")

    def _scope_prefix(self, port: int) -> list[str]:
        """Return the command prefix that lets a forward outlive the systemd service that we run in."""
        if not systemd.is_in_service():
            return []
        if (prefix := systemd.scope_prefix(f"lifeboat-forward-{self._sandbox.name}-{port}")) is None:
            self._sandbox.warn("its forwards will end with this systemd service, as `systemd-run --scope` fails here")
        return prefix or []

    def _guard(self) -> None:
        # A forward goes by name, so it could lead to any container that has the name.
        self._sandbox.container(self._container_id)
        if self._needs_agent:
            probes.confirm_managed(self._sandbox, self._container_id)

    def confirm(self) -> None:
        """Raise, and stop the forwards that were started, if the container or its agent is not the verified one."""
        if not self._sandbox.report.check_mode:
            with self._stopping_on_failure(self._started):
                self._guard()

    @contextmanager
    def _stopping_on_failure(self, ports: list[int]) -> Iterator[None]:
        try:
            yield
        except Failure:
            for port in ports:
                with self._sandbox.warn_on_failure(f"stop the forward of port {port}"):
                    if self._forwarder:
                        self._forwarder.release(port)
            raise

    def restore_forwards(self, remembered: dict[str, str]) -> None:
        """Start the remembered forwards again, and warn of those that fail."""
        for port, bind in remembered.items():
            with self._sandbox.warn_on_failure(f"put back the forward of port {port}"):
                self.ensure({int(port): bind}, prove=False)


def restore_other_forwards(sandbox: Sandbox, container_id: str, remembered: dict[str, str]) -> None:
    """Start the remembered forwards again, except the agent's own."""
    others = {port: bind for port, bind in remembered.items() if int(port) not in agent_ports(sandbox)}
    Forwarding(sandbox, container_id).restore_forwards(others)


def finish_startup(
    sandbox: Sandbox,
    container_id: str,
    remembered: dict[str, str],
    *,
    all_down: bool = False,
    check_inference: bool = True,
) -> None:
    """Do what follows a healthy agent: exec readiness, forwards, the inference route, and a last check.

    The agent's own forwards must work. Others are restored if possible.
    """
    forwarding = Forwarding(sandbox, container_id, all_down=all_down)
    own = {port: remembered.get(str(port)) for port in agent_ports(sandbox)}
    forwarding.await_ready(with_agent=True)
    forwarding.restore_forwards({port: bind for port, bind in remembered.items() if int(port) not in own})
    forwarding.ensure(own)
    try:
        if check_inference and not sandbox.report.check_mode:
            agent.check_inference(sandbox, container_id)
    finally:
        forwarding.confirm()
