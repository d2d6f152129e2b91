"""Which forwards a sandbox should have, and making it so."""

from __future__ import annotations

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..core.errors import Code, Failure
from ..core.retry import wait_until
from ..health import agent, probes
from ..host import sockets, systemd
from ..openshell.forwards.forward_start import Launch
from ..openshell.forwards.forwarder import LOOPBACK, SERVICE, SERVICE_WITH_ENDPOINT, SSH, Forward, Forwarder
from ..sandbox.sandbox import Sandbox

START_FORWARD = "start-forward"
_ANSWER_SECONDS = 15.0


def agent_ports(sandbox: Sandbox) -> list[int]:
    """The agent's own ports, less those stopped on purpose."""
    ports = sandbox.nemoclaw.profile.ports if sandbox.nemoclaw.profile else []
    return [port for port in ports if port not in sandbox.journal.stopped_forwards]


def _is_agents(sandbox: Sandbox, port: int) -> bool:
    return sandbox.nemoclaw.profile is not None and port in sandbox.nemoclaw.profile.ports


def demanded_shape(sandbox: Sandbox, forwarder: Forwarder) -> str | None:
    """None if nobody minds. NemoClaw takes a forward of any other shape for a stranger's, and then fails."""
    expected = sandbox.nemoclaw.package.forward_shape if sandbox.nemoclaw.package else None
    if expected is None and sandbox.nemoclaw.entry and forwarder.gateway.version.came_with_forward_service:
        expected = SERVICE_WITH_ENDPOINT
    chosen = sandbox.options.forward_shape
    return expected if chosen is None or (chosen, expected) == (SERVICE, SERVICE_WITH_ENDPOINT) else chosen


def current_binds(sandbox: Sandbox) -> dict[str, str]:
    """What a stop would forget: forwards that listen, and the bind of the agent's own, dead or not."""
    forwarder = sandbox.owner.forwarder()
    tracked = forwarder.tracked().values() if forwarder else ()
    own = agent_ports(sandbox)
    return {str(forward.port): forward.bind for forward in tracked if forward.listening or forward.port in own}


def remember(sandbox: Sandbox, forwards: list[Forward]) -> None:
    """A `forward service` that dies leaves no trace of its address."""
    journal = sandbox.journal
    binds = {**journal.binds, **{str(forward.port): forward.bind for forward in forwards}}
    listed = {**dict.fromkeys(journal.listed_forwards, True), **{forward.port: forward.listed for forward in forwards}}
    now = binds, sorted(port for port, is_listed in listed.items() if is_listed)
    if now != (journal.binds, journal.listed_forwards):
        journal.binds, journal.listed_forwards = now
        sandbox.save_journal()


def _answers(sandbox: Sandbox, forward: Forward) -> bool:
    address = sockets.reachable_address(forward.bind)
    if not _is_agents(sandbox, forward.port):
        return sockets.keeps_connection(address, forward.port)
    try:
        return sockets.http_status(address, forward.port, "/health") is not None
    except socket.timeout:
        return False


def _flaw(sandbox: Sandbox, forwarder: Forwarder, port: int, found: Forward | None, prove: bool = True) -> str | None:
    """What is wrong with a forward. A port that someone else holds is a failure."""
    if found is None or not found.listening:
        forwarder.check_port(port)
        return f"nothing forwards port {port}"
    if _is_agents(sandbox, port) and demanded_shape(sandbox, forwarder) not in (None, found.shape):
        return f"the forward of port {port} has the shape {found.shape}, not {demanded_shape(sandbox, forwarder)}"
    return None if not prove or _answers(sandbox, found) else f"nothing answers through port {port}"


def examine(sandbox: Sandbox, forwarder: Forwarder) -> tuple[list[Forward], list[Failure]]:
    """The agent's forwards that work, and what is wrong with the others."""
    tracked, working, faults = forwarder.tracked(), [], []
    for port in agent_ports(sandbox):
        try:
            if flaw := _flaw(sandbox, forwarder, port, tracked.get(port)):
                raise Failure(Code.FORWARD_FAILED, flaw)
            working.append(tracked[port])
        except Failure as failure:
            faults.append(failure)
    return working, faults


class Forwarding:
    """One call's work on the forwards of one pinned container.

    `all_down` is for check mode, where a stop that would have ended them has not happened.
    """

    def __init__(self, sandbox: Sandbox, container_id: str, *, all_down: bool = False) -> None:
        self._sandbox, self._container_id, self._all_down = sandbox, container_id, all_down
        self._forwarder = sandbox.owner.forwarder()
        self._started: list[int] = []
        self._is_ready = self._needs_agent = False

    def await_ready(self, *, with_agent: bool) -> None:
        """No forward is touched before this has passed."""
        sandbox = self._sandbox
        if sandbox.report.check_mode or (self._is_ready and self._needs_agent >= with_agent):
            return
        probes.await_ready(sandbox, self._container_id, with_agent=with_agent)
        if with_agent:
            agent.check_mcp(sandbox, self._container_id)
        self._is_ready, self._needs_agent = True, with_agent

    def ensure(self, wanted: dict[int, str | None], *, prove: bool = True) -> list[dict[str, Any]]:
        """Start the wanted forwards that do not work. A bind of None keeps the one that the forward had."""
        if self._forwarder is None or not wanted:
            return []
        tracked, described, faults = self._forwarder.tracked(), [], []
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
        shape = demanded_shape(sandbox, forwarder) or (found.shape if found else SSH)
        wanted = Forward(port, bind or LOOPBACK, shape)
        if _flaw(sandbox, forwarder, port, found, prove) or self._all_down or (found and found.bind != wanted.bind):
            self.await_ready(with_agent=prove and _is_agents(sandbox, port))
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
        sandbox, port = self._sandbox, wanted.port
        log = sandbox.folder / f"forward-{port}.log"
        with self._stopping_on_failure([port]):
            launch = Launch(forwarder, wanted, sandbox.options.patience, log, lambda: self._way_out(port))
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

    def _way_out(self, port: int) -> list[str]:
        if not systemd.is_in_service():
            return []
        if (prefix := systemd.own_scope(f"lifeboat-forward-{self._sandbox.name}-{port}")) is None:
            self._sandbox.warn("its forwards will end with this systemd service, as `systemd-run --scope` fails here")
        return prefix or []

    def _guard(self) -> None:
        # A forward goes by name, so it could lead to any container that has the name.
        self._sandbox.container(self._container_id)
        if self._needs_agent:
            probes.confirm_managed(self._sandbox, self._container_id)

    def confirm(self) -> None:
        """If the container or its agent is no longer the one that was proven, take back all that was started."""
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

    def put_back(self, remembered: dict[str, str]) -> None:
        """As they were, if they can be."""
        for port, bind in remembered.items():
            with self._sandbox.warn_on_failure(f"put back the forward of port {port}"):
                self.ensure({int(port): bind}, prove=False)


def put_back_others(sandbox: Sandbox, container_id: str, remembered: dict[str, str]) -> None:
    others = {port: bind for port, bind in remembered.items() if int(port) not in agent_ports(sandbox)}
    Forwarding(sandbox, container_id).put_back(others)


def finish_startup(
    sandbox: Sandbox,
    container_id: str,
    remembered: dict[str, str],
    *,
    all_down: bool = False,
    check_inference: bool = True,
) -> None:
    """All that follows a healthy agent: exec readiness, forwards, the inference route, and a last look.

    The agent's own forwards must work. Others are put back.
    """
    forwarding = Forwarding(sandbox, container_id, all_down=all_down)
    own = {port: remembered.get(str(port)) for port in agent_ports(sandbox)}
    forwarding.await_ready(with_agent=True)
    forwarding.put_back({port: bind for port, bind in remembered.items() if int(port) not in own})
    forwarding.ensure(own)
    try:
        if check_inference and not sandbox.report.check_mode:
            agent.check_inference(sandbox, container_id)
    finally:
        forwarding.confirm()
