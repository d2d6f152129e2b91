"""One reading of a container's inspect output."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ..core.errors import Code, Failure

RUNNING, PAUSED, STOPPED = "running", "paused", "stopped"
NO_RESTART = {"Name": "no", "MaximumRetryCount": 0}


def full_id(text: str) -> str:
    container_id = text.strip().lower()
    if not re.fullmatch(r"[0-9a-f]{64}", container_id):
        raise Failure(
            Code.INVALID_INPUT,
            f"container_id must be a full ID of 64 hex digits, not {text!r}",
            hint="Take it from `sandbox_info`, or from `docker inspect --format '{{.Id}}' NAME`.",
        )
    return container_id


def _seconds_since_1970(text: str) -> float:
    """Read a time of the engine's. The one that stands for never is 0."""
    if found := re.fullmatch(r"([1-9][^.]{18})(\.[0-9]+)?(Z|[+-][0-9:]{5})", text):
        return datetime.strptime(found[1] + found[3], "%Y-%m-%dT%H:%M:%S%z").timestamp() + float(found[2] or 0)
    return 0


@dataclass(frozen=True, repr=False)
class Container:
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
        """The one that `--network` names, which it may do by the start of an ID."""
        mode = self.host_config.get("NetworkMode") or "default"
        if (name := {"default": "bridge"}.get(mode, mode)) in self.networks:
            return str(name)
        by_id = (name for name, attached in self.networks.items() if (attached.get("NetworkID") or "").startswith(mode))
        return next(by_id, None)

    @property
    def config_fingerprint(self) -> list[Any]:
        """What it runs, and with what. A clone has the same."""
        config, host = self.raw.get("Config") or {}, self.raw.get("HostConfig") or {}
        command = [config.get(key) or None for key in ("Cmd", "Entrypoint", "User", "WorkingDir")]
        places = sorted(str(mount.get("Destination")) for mount in self.raw.get("Mounts") or ())
        return [self.raw.get("Image"), sorted(config.get("Env") or ()), command, places, host.get("PortBindings") or {}]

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
        return {"running": RUNNING, "restarting": RUNNING, "stopping": RUNNING, "paused": PAUSED}.get(
            self.status, STOPPED
        )

    @property
    def started_at(self) -> str:
        return str(self.raw["State"]["StartedAt"])

    @property
    def started_time(self) -> float:
        return _seconds_since_1970(self.started_at)

    @property
    def finished_at(self) -> float:
        return _seconds_since_1970(str(self.raw["State"].get("FinishedAt")))

    @property
    def has_exited_well(self) -> bool:
        return self.status == "exited" and self.raw["State"]["ExitCode"] == 0

    @property
    def was_killed(self) -> bool:
        return self.status == "exited" and self.raw["State"]["ExitCode"] == 137

    @property
    def has_run(self) -> bool:
        return not self.started_at.startswith("0001-")

    @property
    def was_stopped_gracefully(self) -> bool:
        """Under this restart policy it stays down only if someone asked, and these statuses mean that it obeyed."""
        is_kept_up = self.restart_policy["Name"] in ("always", "unless-stopped")
        return is_kept_up and self.status == "exited" and self.raw["State"]["ExitCode"] in (0, 143)

    @property
    def engine_health(self) -> str | None:
        """What the container's own health check last said, if it has one."""
        status = (self.raw["State"].get("Health") or {}).get("Status")
        return None if status in (None, "", "none") else str(status)

    def env_values(self, name: str) -> list[str]:
        return [entry[len(name) + 1 :] for entry in self.config.get("Env") or [] if entry.startswith(f"{name}=")]

    def describe_run(self) -> str:
        if self.status == "exited":
            return f"the container exited with status {self.raw['State']['ExitCode']}"
        return f"the container is {self.status}"
