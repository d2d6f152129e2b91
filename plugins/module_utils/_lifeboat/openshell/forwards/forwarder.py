"""Find and stop a sandbox's host forwards, by their sockets and processes, since OpenShell's list can be wrong."""

from __future__ import annotations

import os
from functools import partial
from typing import NamedTuple

from ...core.errors import Code, Failure
from ...core.retry import wait_until
from ...host import processes, sockets
from ..gateway import Gateway
from .forward_list import listed_forwards

LOOPBACK = "127.0.0.1"
# `forward start` leaves ssh running. `forward service` keeps running itself, and may name its gateway's address.
SSH, SERVICE, SERVICE_WITH_ENDPOINT = "ssh", "service", "service-with-endpoint"
_RELEASE_SECONDS = 5.0


class Forward(NamedTuple):
    """A port on the host that is forwarded into a sandbox."""

    port: int
    bind: str
    shape: str = SSH
    # Set only for a process that provably serves this sandbox.
    pid: int | None = None
    listening: bool = False
    listed: bool = False


def _flag_value(flag: str, argv: list[str]) -> str | None:
    for word, following in zip(argv, [*argv[1:], None]):
        if word == flag or word.startswith(f"{flag}="):
            return following if word == flag else word.partition("=")[2]
    return None


def _service_sandbox(argv: list[str]) -> str | None:
    """Return the sandbox that a `forward service` command line names, or None."""
    return next((name for *verb, name in zip(argv, argv[1:], argv[2:]) if verb == ["forward", "service"]), None)


def _parse_address(text: str) -> tuple[str, int]:
    bind, _separator, port = text.rpartition(":")
    return bind or LOOPBACK, int(port) if port.isdecimal() and len(port) <= 5 else 0


class Forwarder:
    """The forwards of one sandbox."""

    def __init__(self, gateway: Gateway, name: str, sandbox_id: str, *, use_cache: bool = False) -> None:
        self.gateway, self.name, self._sandbox_id, self._use_cache = gateway, name, sandbox_id, use_cache

    def running(self) -> dict[int, Forward]:
        """Return the forwards that this user's processes run for the sandbox, by port, whether listed or not."""
        found: dict[int, Forward] = {}
        for pid in processes.own_pids():
            if forward := self._recognise(pid):
                listening = sockets.is_listener(pid, forward.port)
                if listening or (forward.port not in found and self._is_forwarder(pid)):
                    found[forward.port] = forward._replace(pid=pid, listening=listening)
        return found

    def _is_forwarder(self, pid: int) -> bool:
        """Return whether a process is ssh or the CLI, and not a wrapper with the same arguments.

        An interpreter may come before the program.
        """
        programs = {os.path.basename(word) for word in processes.arguments(pid)[:3]}
        return bool(programs & {"ssh", os.path.basename(self.gateway.cli.executable)})

    def _recognise(self, pid: int) -> Forward | None:
        """Return the forward of this sandbox that a process's command line describes, or None."""
        argv = processes.arguments(pid)
        cli = self.gateway.cli
        if argv and argv[0].rpartition("/")[2] == "ssh" and any(self._sandbox_id in word for word in argv):
            bind, port = _parse_address((_flag_value("-L", argv) or "").rsplit(":", 2)[0])
            return Forward(port, bind) if port and "-N" in argv else None
        gateway = _flag_value("--gateway", argv) or _flag_value("-g", argv)
        workspace = _flag_value("--workspace", argv) or "default"
        if _service_sandbox(argv) != self.name or (gateway, workspace) != (cli.gateway, cli.workspace or "default"):
            return None
        bind, port = _parse_address(_flag_value("--local", argv) or _flag_value("--target-port", argv) or "")
        shape = SERVICE_WITH_ENDPOINT if _flag_value("--gateway-endpoint", argv) else SERVICE
        target = _flag_value("--target-host", argv) or LOOPBACK, _flag_value("--target-port", argv)
        # A forward to any other target was set up by someone else.
        return Forward(port, bind, shape) if target == (LOOPBACK, str(port)) else None

    def tracked(self) -> dict[int, Forward]:
        """Return the running forwards, and those that remain only in OpenShell's list, by port."""
        fetch = partial(listed_forwards, self.gateway)
        listed = self.gateway.cached("forwards", fetch) if self._use_cache else fetch()
        rows = [row for row in listed if row.sandbox == self.name]
        found = self.running()
        for row in rows:
            forward = found.get(row.port)
            # The list goes by name alone, so a live row that is not ours belongs to another gateway's sandbox.
            if not row.alive or (forward and forward.pid == row.pid):
                found[row.port] = (forward or Forward(row.port, row.bind))._replace(listed=True)
        return found

    def check_port(self, port: int) -> Forward | None:
        """Return this sandbox's listener on the port, or None if the port is free.

        Raise if another process holds it.
        """
        held = sockets.listeners(port)
        ours = self.running().get(port)
        if ours and ours.listening:
            return ours
        # Only a socket that is still there after the scan of our processes belongs to someone else.
        if held & sockets.listeners(port):
            raise Failure(Code.PORT_OWNERSHIP_CONFLICT, f"port {port} is held by {self._describe_holder(port)}")
        return None

    def _describe_holder(self, port: int) -> str:
        pid = sockets.holder(port)
        if pid is None:
            return "a process of another user"
        other = _service_sandbox(processes.arguments(pid))
        if other is None and processes.program_name(pid) == "ssh":
            other = next((row.sandbox for row in listed_forwards(self.gateway) if row.pid == pid), None)
        holder = f"a forward of sandbox {other}" if other else processes.program_name(pid)
        return f"{holder} (pid {pid})"

    def stop(self, forward: Forward) -> None:
        """Stop a forward, and wait until it has released its port."""
        if forward.listed:
            # Always with the name: without it, the CLI stops whichever sandbox has the port.
            doing = f"stop the forward of port {forward.port}"
            self.gateway.cli.run_checked(doing, "forward", "stop", str(forward.port), self.name)

        def is_gone() -> bool:
            if (left := self.running().get(forward.port)) and left.pid:
                processes.end(left.pid)
            return left is None

        if not wait_until(is_gone, _RELEASE_SECONDS):
            raise Failure(Code.FORWARD_FAILED, f"port {forward.port} is still open after its forward was stopped")

    def release(self, port: int) -> None:
        """Stop whatever forwards this port for the sandbox, even while the list cannot be read."""
        if forward := self.running().get(port):
            self.stop(forward)
        if leftover := self.tracked().get(port):
            self.stop(leftover)
