"""Host forwards in the shape of `openshell forward start`, judged by the socket and its owner."""

from __future__ import annotations

from dataclasses import dataclass

from ..core.errors import Code, Failure
from ..core.retry import Policy, retry, wait_until
from ..core.text import without_colour
from ..host import sockets
from .cli import Cli, error_of

LOOPBACK = "127.0.0.1"
# The gateway can refuse a forward for a moment while the phase already reads Ready.
_HANDOFF = Policy(first_pause=0.5, longest_pause=5.0, codes=frozenset({Code.SANDBOX_NOT_READY}))
_RELEASE_SECONDS = 5.0


@dataclass(frozen=True)
class Tracked:
    port: int
    bind: str
    pid: int
    listening: bool
    # Its process serves a sandbox of the same name on another gateway or workspace.
    namesake: bool


class Forwarder:
    def __init__(self, cli: Cli, name: str, sandbox_id: str) -> None:
        self._cli, self._name, self._sandbox_id = cli, name, sandbox_id

    def tracked(self) -> dict[int, Tracked]:
        output = self._cli.run("forward", "list")
        if output.status:
            raise Failure(Code.FORWARD_STATE_UNAVAILABLE, error_of(output, "list forwards").message)
        found = {}
        for row in map(str.split, without_colour(output.stdout).splitlines()):
            if len(row) >= 5 and row[0] == self._name and row[2].isdigit() and row[3].isdigit():
                port, pid, alive = int(row[2]), int(row[3]), row[4] == "running"
                ours = alive and self._sandbox_id in sockets.command_line(pid)
                listening = ours and bool(sockets.listeners(port) & sockets.open_files(pid))
                found[port] = Tracked(port, row[1], pid, listening, namesake=alive and not ours)
        return found

    def check_port(self, port: int, tracked: Tracked | None) -> None:
        if sockets.listeners(port) and not (tracked and tracked.listening):
            raise Failure(Code.PORT_OWNERSHIP_CONFLICT, f"port {port} is held by {sockets.describe_holder(port)}")

    def start(self, port: int, bind: str, seconds: float) -> None:
        def attempt() -> None:
            self.check_port(port, None)
            target = str(port) if bind == LOOPBACK else f"{bind}:{port}"
            output = self._cli.run("forward", "start", "--background", target, self._name)
            # The CLI can exit with an error just before its listener opens, so the socket decides.
            tracked = self.tracked().get(port)
            if not (tracked and tracked.listening):
                self.check_port(port, tracked)
                failure = error_of(output, f"forward port {port}")
                raise failure if failure.code in _HANDOFF.codes else Failure(Code.FORWARD_FAILED, failure.message)

        retry(attempt, _HANDOFF, seconds=seconds)

    def stop(self, tracked: Tracked) -> None:
        # Always with the name: without it, the CLI stops whichever sandbox has the port.
        self._cli.must(f"stop the forward of port {tracked.port}", "forward", "stop", str(tracked.port), self._name)
        if tracked.listening and not wait_until(lambda: not sockets.listeners(tracked.port), _RELEASE_SECONDS):
            raise Failure(Code.FORWARD_FAILED, f"port {tracked.port} is still open after its forward was stopped")
