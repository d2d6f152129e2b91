"""Read the fields of a container's inspect reply."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ..core.errors import Code, Failure

RUNNING, PAUSED, STOPPED = "running", "paused", "stopped"
NO_RESTART = {"Name": "no", "MaximumRetryCount": 0}
_RUN_STATES = {"running": RUNNING, "restarting": RUNNING, "stopping": RUNNING, "paused": PAUSED}


def full_id(text: str) -> str:
    """Validate a full container ID, and return it in lower case."""
    container_id = text.strip().lower()
    if not re.fullmatch(r"[0-9a-f]{64}", container_id):
        raise Failure(
            Code.INVALID_INPUT,
            f"container_id must be a full ID of 64 hex digits, not {text!r}",
            hint="Take it from `sandbox_info`, or from `docker inspect --format '{{.Id}}' NAME`.",
        )
    return container_id


def unix_time(text: str) -> float:
    """Parse one of the engine's timestamps. The one that stands for "never" gives 0."""
    if found := re.fullmatch(r"([1-9][^.]{18})(\.[0-9]+)?(Z|[+-][0-9:]{5})", text):
        return datetime.strptime(found[1] + found[3], "%Y-%m-%dT%H:%M:%S%z").timestamp() + float(found[2] or 0)
    return 0


@dataclass(frozen=True, repr=False)
class Container:
    """A snapshot of a container, as one inspect reply showed it."""

    raw: dict[str, Any]

    @property
    def id(self) -> str:
        return str(self.raw["Id"])

    @property
    def name(self) -> str:
        return str(self.raw["Name"]).lstrip("/")

    @property
    def image_id(self) -> str:
        return str(self.raw["Image"])

    @property
    def config(self) -> dict[str, Any]:
        return dict(self.raw["Config"])

    @property
    def host_config(self) -> dict[str, Any]:
        return dict(self.raw["HostConfig"])

    @property
    def labels(self) -> dict[str, str]:
        return self.config.get("Labels") or {}

    @property
    def mounts(self) -> list[dict[str, Any]]:
        return self.raw.get("Mounts") or []

    @property
    def writable_sources(self) -> set[str]:
        return {mount["Source"] for mount in self.mounts if mount.get("RW") and mount.get("Source")}

    @property
    def networks(self) -> dict[str, dict[str, Any]]:
        return self.raw["NetworkSettings"].get("Networks") or {}

    @property
    def main_network(self) -> str | None:
        """Return the network that `--network` names, which it may do by a prefix of its ID."""
        mode = self.host_config.get("NetworkMode") or "default"
        if (name := {"default": "bridge"}.get(mode, mode)) in self.networks:
            return str(name)
        by_id = (name for name, attached in self.networks.items() if (attached.get("NetworkID") or "").startswith(mode))
        return next(by_id, None)

    @property
    def config_fingerprint(self) -> list[Any]:
        """Return the image, variables, command, mount points and ports. A clone has the same."""
        config = self.raw.get("Config") or {}
        host = self.raw.get("HostConfig") or {}
        command = [config.get(key) or None for key in ("Cmd", "Entrypoint", "User", "WorkingDir")]
        targets = sorted(str(mount.get("Destination")) for mount in self.raw.get("Mounts") or ())
        return [
            self.raw.get("Image"),
            sorted(config.get("Env") or ()),
            command,
            targets,
            host.get("PortBindings") or {},
        ]

    def with_restart_policy(self, policy: dict[str, Any]) -> Container:
        return Container({**self.raw, "HostConfig": {**self.raw["HostConfig"], "RestartPolicy": policy}})

    @property
    def restart_policy(self) -> dict[str, Any]:
        policy = self.host_config.get("RestartPolicy") or {}
        return {**NO_RESTART, **policy} if policy.get("Name") else dict(NO_RESTART)

    @property
    def status(self) -> str:
        return str(self.raw["State"]["Status"])

    @property
    def run_state(self) -> str:
        """Return the engine's status, reduced to RUNNING, PAUSED or STOPPED."""
        return _RUN_STATES.get(self.status, STOPPED)

    @property
    def is_in_containerd_store(self) -> bool:
        return bool(self.raw.get("Driver") == "overlayfs")

    @property
    def started_at(self) -> str:
        return str(self.raw["State"]["StartedAt"])

    @property
    def started_time(self) -> float:
        return unix_time(self.started_at)

    @property
    def finished_at(self) -> float:
        return unix_time(str(self.raw["State"].get("FinishedAt")))

    @property
    def has_exited_successfully(self) -> bool:
        return self.status == "exited" and self.raw["State"]["ExitCode"] == 0

    @property
    def was_killed(self) -> bool:
        return self.status == "exited" and self.raw["State"]["ExitCode"] == 137

    @property
    def has_run(self) -> bool:
        return not self.started_at.startswith("0001-")

    @property
    def was_stopped_gracefully(self) -> bool:
        """Tell whether it was asked to stop and did so cleanly.

        Under these restart policies it stays down only on request, and these exit statuses mean that it was not killed.
        """
        is_kept_up = self.restart_policy["Name"] in ("always", "unless-stopped")
        return is_kept_up and self.status == "exited" and self.raw["State"]["ExitCode"] in (0, 143)

    @property
    def engine_health(self) -> str | None:
        """Return the last result of the container's own health check, or None if it has none."""
        status = (self.raw["State"].get("Health") or {}).get("Status")
        return None if status in (None, "", "none") else str(status)

    def env_values(self, name: str) -> list[str]:
        """Return every value that the environment gives a variable, in order."""
        return [entry[len(name) + 1 :] for entry in self.config.get("Env") or [] if entry.startswith(f"{name}=")]

    def describe_run(self) -> str:
        """Describe its status for a message."""
        if self.status == "exited":
            return f"the container exited with status {self.raw['State']['ExitCode']}"
        return f"the container is {self.status}"
