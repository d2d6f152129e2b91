"""Whoever decides when a sandbox's container runs. For a plain container that is the engine itself."""

from __future__ import annotations

import socket
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from ..core.errors import Code, Failure
from ..engine.client import TIMED_OUT, Engine, Output
from ..engine.container import Container
from ..host import sockets
from ..openshell.forwards.forwarder import Forwarder
from ..openshell.gateway import Gateway
from . import managers

PROBE_SECONDS = 15.0
# How a sandbox's container can be replaced.
IN_STEPS, IN_ONE_CALL, NEVER = "in-steps", "in-one-call", "never"


class Owner:
    kind = "plain"
    default_paths: tuple[str, ...] = ()
    scratch: tuple[str, ...] = ("/tmp", "/run")
    # Settings that the owner sets whatever the image says.
    chosen_settings: tuple[str, ...] = ()
    recreate_cures_sickness = True

    def __init__(self, engine: Engine, name: str, timeout: float) -> None:
        self.engine, self.name, self.timeout = engine, name, timeout

    def gateway(self) -> Gateway | None:
        return None

    def containers(self) -> list[Container]:
        """All that claim to be this sandbox, newest first."""
        container = self.engine.named(self.name)
        return [container] if container else []

    def check(self) -> str | None:
        """Refuse an owner that cannot be driven safely, and otherwise describe it."""
        return None

    def check_can_start(self, container: Container) -> None:
        """Refuse a container that its owner would not take back after a stop."""
        managers.check_unmanaged(container)

    def check_pin(self, container_id: str) -> None:
        """Refuse unless what goes by the sandbox's name reaches this container."""

    def recreation(self) -> str:
        return IN_STEPS

    def failure_can_be_final(self) -> bool:
        """Whether a workload that exits can leave a sandbox that never starts again."""
        return False

    def error_is_final(self) -> bool:
        """Tell whether only a revive or a rebuild leads out of the phase Error."""
        return False

    def dead_end(self) -> Failure | None:
        """Why no start can work now."""
        return None

    def phase(self) -> str | None:
        return None

    def cached_listings(self) -> AbstractContextManager[None]:
        """Within it, a listing that was just made for another sandbox may stand in for a new one."""
        return nullcontext()

    def run_state(self, container: Container) -> str:
        """The state to return to after an outage."""
        return container.run_state

    def is_up(self, container: Container) -> bool:
        return container.status == "running"

    def looks_stopped_on_purpose(self, container: Container) -> bool:
        """With no record of ours: a container that a play names is wanted running."""
        return False

    def can_stop(self) -> bool:
        """Whether `stop` works without first starting the container."""
        return True

    def start(self, container_id: str) -> None:
        self.engine.start(container_id)

    def stop(self, container_id: str) -> None:
        """Afterwards, containers may be created, renamed and removed."""
        self.engine.stop(container_id, self.timeout)

    def halt(self, container_id: str) -> None:
        """Stop a replacement, however broken. `clear_for_swap` must follow before it is removed."""
        self.engine.stop(container_id, self.timeout)

    def prepare_container_swap(self, good_id: str) -> None:
        """Make it safe to create, rename and remove containers, with the help of one that is known to work."""

    def prepare_removal(self, running_id: str) -> None:
        """Make it safe to remove the parked twin of a container that works."""

    def set_aside(self, container_id: str, name: str) -> None:
        """End a container's claim to be the sandbox, without removing it."""
        self.engine.rename(container_id, name)

    def wait_for_gateway_poll(self) -> None:
        """Call between creating, renaming or removing a container and the next start."""

    def await_ready(self, container_id: str, guard: Callable[[], None], seconds: float) -> None:
        """Wait until people can reach into the sandbox. `guard` runs before each try."""

    def run(self, container_id: str, argv: list[str], seconds: float = PROBE_SECONDS, *, once: bool = False) -> Output:
        """Unless `once` is set, the command must be safe to repeat."""
        return self.engine.run(container_id, argv, seconds=seconds)

    def http_status(self, container: Container, port: int, path: str, seconds: float = PROBE_SECONDS) -> int | None:
        address, port = _route_to(container, port)
        try:
            return sockets.http_status(address, port, path, seconds)
        except socket.timeout:
            message = f"{address}:{port} did not answer in time"
            # Packets to a container's own address may only be dropped on their way, as under Docker Desktop.
            was_reached = sockets.is_reachable(address, port)
            raise Failure(Code.AGENT_HEALTH_UNKNOWN, message, reason=TIMED_OUT if was_reached else "") from None

    def forwarder(self) -> Forwarder | None:
        return None

    def docker_command(self, *arguments: str) -> list[str]:
        return self.engine.client_command(*arguments)

    def copied_by_hand(self, container_id: str, folder: Path) -> Path:
        return folder / f"by-hand-{container_id[:12]}.tar"

    def copy_by_hand(self, container_id: str, folder: Path) -> list[str]:
        """The command with which a person puts the default state path into a private file, and overwrites none."""
        script = 'umask 077 && set -C && mkdir -p "${0%/*}" && "$@" > "$0"'
        copy = self.docker_command("cp", f"{container_id}:{next(iter(self.default_paths), '/')}", "-")
        return ["sh", "-c", script, str(self.copied_by_hand(container_id, folder)), *copy]

    def discard_by_hand(self, container_ids: list[str], good_id: str) -> list[list[str]]:
        """The commands with which a person gets containers out of the way. Where it can be, none is removed."""
        renamed = {found: f"{self.name}-discarded-{found[:12]}" for found in container_ids}
        steps = [step for found, name in renamed.items() for step in (("stop", found), ("rename", found, name))]
        return [self.docker_command(*step) for step in steps]

    def start_by_hand(self, container_id: str) -> list[list[str]]:
        return [self.docker_command("start", container_id)]


def _route_to(container: Container, port: int) -> tuple[str, int]:
    published: list[dict[str, Any]] = (container.raw["NetworkSettings"].get("Ports") or {}).get(f"{port}/tcp") or []
    for binding in published:
        return sockets.reachable_address(binding["HostIp"]), int(binding["HostPort"])
    if container.host_config.get("NetworkMode") == "host":
        return "127.0.0.1", port
    for attached in container.networks.values():
        if attached.get("IPAddress"):
            return attached["IPAddress"], port
    message = f"port {port} is not published, and the container has no address of its own"
    raise Failure(Code.AGENT_HEALTH_UNKNOWN, message, hint="Publish the port, or use `health.command`.")
