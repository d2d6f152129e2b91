"""Which forwards a sandbox should have, and making it so."""

from __future__ import annotations

import socket
from typing import Any

from ..core.errors import Code, Failure
from ..core.retry import wait_until
from ..host import sockets
from ..openshell.forwards import LOOPBACK, Forwarder, Tracked
from .sandbox import Sandbox


def agent_ports(sandbox: Sandbox) -> list[int]:
    """The agent's own ports, less those stopped on purpose."""
    ports = sandbox.profile.ports if sandbox.profile else []
    return [port for port in ports if port not in sandbox.journal.stopped_forwards]


def worth_keeping(sandbox: Sandbox) -> dict[str, str]:
    """What a stop would forget: forwards that listen, and the bind of the agent's own, dead or not."""
    forwarder = sandbox.owner.forwarder()
    tracked = forwarder.tracked().values() if forwarder else ()
    own = agent_ports(sandbox)
    return {str(row.port): row.bind for row in tracked if row.listening or (row.port in own and not row.namesake)}


def _answers(sandbox: Sandbox, port: int, bind: str) -> bool:
    address = sockets.reachable_address(bind)
    if not (sandbox.profile and port in sandbox.profile.ports):
        return sockets.keeps_connection(address, port)
    try:
        return sockets.http_status(address, port, "/health") is not None
    except socket.timeout:
        return False


def _works(sandbox: Sandbox, row: Tracked | None, bind: str | None = None) -> bool:
    return row is not None and row.listening and bind in (None, row.bind) and _answers(sandbox, row.port, row.bind)


def fault_of(sandbox: Sandbox) -> Failure | None:
    forwarder = sandbox.owner.forwarder()
    try:
        tracked = forwarder.tracked() if forwarder else {}
        for port in agent_ports(sandbox):
            if forwarder and not _works(sandbox, tracked.get(port)):
                forwarder.check_port(port, tracked.get(port))
                return Failure(Code.FORWARD_FAILED, f"nothing answers through port {port}")
    except Failure as failure:
        return failure
    return None


def ensure(
    sandbox: Sandbox, container_id: str, wanted: dict[int, str | None], *, prove: bool = True, all_down: bool = False
) -> list[dict[str, Any]]:
    """Start the wanted forwards that do not work. A bind of None keeps the one that the forward had.

    `all_down` is for check mode, where a stop that would have ended them has not happened.
    """
    forwarder = sandbox.owner.forwarder()
    if forwarder is None or not wanted:
        return []
    tracked, described = forwarder.tracked(), []
    for port, asked in wanted.items():
        row = tracked.get(port)
        bind = asked or (row.bind if row and not row.namesake else LOOPBACK)
        if all_down or not (_works(sandbox, row, bind) if prove else row and row.listening):
            forwarder.check_port(port, row)
            sandbox.report.diff(sandbox.name, {f"forward {port}": "down"}, {f"forward {port}": f"{bind}:{port}"})
            if sandbox.act("start-forward", f"{bind}:{port}"):
                if row:
                    forwarder.stop(row)
                _start(sandbox, forwarder, container_id, port, bind, prove)
        described.append({"port": port, "bind": bind, "state": "started"})
    return described


def _start(sandbox: Sandbox, forwarder: Forwarder, container_id: str, port: int, bind: str, prove: bool) -> None:
    # A forward goes by name, so the pin is checked on both sides of it.
    sandbox.container(container_id)
    forwarder.start(port, bind, sandbox.options.timeout)
    try:
        sandbox.container(container_id)
        if prove and not wait_until(lambda: _answers(sandbox, port, bind), min(sandbox.options.timeout, 15)):
            hint = "Check that the service listens on that port inside the sandbox."
            raise Failure(Code.FORWARD_FAILED, f"port {port} was forwarded, but nothing answers behind it", hint=hint)
    except Failure:
        with sandbox.attempting(f"stop the forward of port {port}"):
            if row := forwarder.tracked().get(port):
                forwarder.stop(row)
        raise


def bring_back(sandbox: Sandbox, container_id: str, remembered: dict[str, str], *, all_down: bool = False) -> None:
    """The agent's own forwards must work. Others are put back as they were, if they can be."""
    own = {port: remembered.get(str(port)) for port in agent_ports(sandbox)}
    others = {port: bind for port, bind in remembered.items() if int(port) not in own}
    put_back(sandbox, container_id, others, all_down=all_down)
    ensure(sandbox, container_id, own, all_down=all_down)


def put_back(sandbox: Sandbox, container_id: str, remembered: dict[str, str], *, all_down: bool = False) -> None:
    for port, bind in remembered.items():
        with sandbox.attempting(f"put back the forward of port {port}"):
            ensure(sandbox, container_id, {int(port): bind}, prove=False, all_down=all_down)
