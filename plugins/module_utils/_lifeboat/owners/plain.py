"""The owner of a plain container, which is the engine itself."""

from __future__ import annotations

import socket
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ..core.errors import Code, Failure
from ..engine.client import TIMED_OUT, Output
from ..engine.container import Container
from ..host import sockets
from . import managers
from .base import PROBE_SECONDS, Capabilities, Owner, Traits


class PlainOwner(Owner):
    """Acts on one container through the engine. There is no gateway to ask, or to wait for."""

    traits = Traits(
        label="plain",
        scratch=("/tmp", "/run"),
        chosen_settings=(),
        has_phases=False,
        has_relay=False,
        exit_status_is_meaningful=True,
        is_shared_with_others=True,
        binds_are_state=True,
        recreate_can_fix_agent=True,
    )

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities()

    def gateway(self) -> None:
        return None

    def forwarder(self) -> None:
        return None

    def containers(self) -> list[Container]:
        container = self.engine.named(self.name)
        return [container] if container else []

    def cached_listings(self) -> AbstractContextManager[None]:
        return nullcontext()

    def check(self) -> None:
        return None

    def check_can_start(self, container: Container) -> None:
        managers.check_unmanaged(container)

    def check_pin(self, container_id: str) -> None:
        """Do nothing, since every request names the container by its ID."""

    def phase(self) -> None:
        return None

    def start_blocker(self) -> None:
        return None

    def is_up(self, container: Container) -> bool:
        return container.status == "running"

    def run_state(self, container: Container) -> str:
        return container.run_state

    def looks_stopped_on_purpose(self, container: Container) -> bool:
        return False

    def can_stop(self) -> bool:
        return True

    def start(self, container_id: str) -> None:
        self.engine.start(container_id)

    def stop(self, container_id: str) -> None:
        self.engine.stop(container_id, self.timeout)

    def halt(self, container_id: str) -> None:
        self.stop(container_id)

    def prepare_container_swap(self, good_id: str) -> None:
        """Do nothing, since nothing watches the containers."""

    def prepare_removal(self, running_id: str) -> None:
        """Do nothing, since nothing watches the containers."""

    def set_aside(self, container_id: str, name: str) -> None:
        self.engine.rename(container_id, name)

    def wait_for_gateway_poll(self) -> None:
        """Return at once."""

    def await_ready(self, container_id: str, guard: Callable[[], None], seconds: float) -> None:
        """Return at once, since the engine can run commands in any running container."""

    def run(self, container_id: str, argv: list[str], seconds: float = PROBE_SECONDS, *, once: bool = False) -> Output:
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

    def manual_discard(self, container_ids: list[str], good_id: str) -> list[list[str]]:
        commands = []
        for container_id in container_ids:
            new_name = f"{self.name}-discarded-{container_id[:12]}"
            commands.append(self.engine.client_command("stop", container_id))
            commands.append(self.engine.client_command("rename", container_id, new_name))
        return commands

    def manual_start(self, container_id: str) -> list[list[str]]:
        return [self.engine.client_command("start", container_id)]


def _route_to(container: Container, port: int) -> tuple[str, int]:
    """Return the address and port at which this host reaches a port of the container."""
    published: list[dict[str, Any]] = (container.raw["NetworkSettings"].get("Ports") or {}).get(f"{port}/tcp") or []
    if published:
        return sockets.reachable_address(published[0]["HostIp"]), int(published[0]["HostPort"])
    if container.host_config.get("NetworkMode") == "host":
        return "127.0.0.1", port
    for attached in container.networks.values():
        if attached.get("IPAddress"):
            return attached["IPAddress"], port
    message = f"port {port} is not published, and the container has no address of its own"
    raise Failure(Code.AGENT_HEALTH_UNKNOWN, message, hint="Publish the port, or use `health.command`.")
