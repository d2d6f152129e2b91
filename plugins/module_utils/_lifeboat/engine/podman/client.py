"""Adapt the engine client to Podman, where its Docker-compatible API differs or falls short."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ...core.errors import Failure
from ..client import DEFAULT_STOP_SECONDS, SILENT_WORK_SECONDS, Engine
from ..connection import translated
from ..container import Container
from .clone import uncopyable_settings
from .records import record_of, records_of

_BUILT_IN_NETWORKS = ("host", "none", "pasta", "slirp4netns")


class PodmanEngine(Engine):
    """A client for Podman."""

    product = "Podman"
    can_change_restart_policy = False
    can_create_from_backup = False
    runs_nvidia_toolkit = False
    reports_stop_by_user = True
    clones_mac_addresses = True

    def summaries(self, **filters: list[str]) -> list[dict[str, Any]]:
        """List containers, newest first. Podman does not sort them."""
        return sorted(super().summaries(**filters), key=lambda summary: summary.get("Created") or 0, reverse=True)

    def has_network(self, name: str) -> bool:
        return name in _BUILT_IN_NETWORKS or super().has_network(name)

    def client_command(self, *arguments: str) -> list[str]:
        return ["podman", "--url", self.connection.endpoint, *arguments]

    def containers_requiring(self, container_id: str) -> set[str]:
        records = records_of(self, {summary["Id"] for summary in self.summaries()}).values()
        return {record["name"] for record in records if container_id in (record.get("Dependencies") or [])}

    def gpus_of_any_vendor(self, container_id: str) -> list[str]:
        # Before Podman 6, `--gpus` became NVIDIA's CDI devices at the creation.
        return self._recorded_list(container_id, "gpus") if self.release >= (6,) else []

    def cdi_devices(self, container_id: str) -> list[str]:
        return self._recorded_list(container_id, "cdiDevices")

    def _recorded_list(self, container_id: str, key: str) -> list[str]:
        # An unreadable record is reported by the callers that cannot do without it.
        with suppress(Failure):
            return list(record_of(self, container_id).get(key) or [])
        return []

    def uncopyable_settings(self, container_id: str) -> list[str]:
        return uncopyable_settings(record_of(self, container_id))

    def create_with_libpod(self, body: dict[str, Any]) -> str:
        """Create a container through Podman's own API. The Docker-compatible call takes only some of its settings."""
        with self.changing(), translated(f"create container {body['name']}"):
            reply = self.connection.request("POST", "/libpod/containers/create", json=body, seconds=SILENT_WORK_SECONDS)
            return str(reply.json()["Id"])

    def set_restart_policy(self, container_id: str, policy: dict[str, Any]) -> None:
        """Check only that the container exists. It keeps its policy, since Podman before 5.1 cannot change one."""
        self.get(container_id)

    def _has_own_stop_timeout(self, container: Container) -> bool:
        # Podman shows its default as if it had been chosen.
        return container.config.get("StopTimeout") not in (None, DEFAULT_STOP_SECONDS)
