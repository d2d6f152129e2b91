"""Describe what a plain container needs from its engine beside its own settings, and create that on another engine."""

from __future__ import annotations

import copy
import ipaddress
import json
from dataclasses import asdict, dataclass, field
from typing import Any

from ...core.parsing import typed
from ..client import Engine
from ..connection import translated
from ..container import Container
from ..dependencies import NAMESPACE_KEYS, references_in

_BUILT_IN_NETWORKS = ("bridge", "host", "none", "podman")
_NETWORK_KEYS = ("Driver", "IPAM", "Internal", "Attachable", "EnableIPv4", "EnableIPv6", "Options", "Labels")
_ANONYMOUS_LABEL = "com.docker.volume.anonymous"


@dataclass(frozen=True, repr=False)
class Resources:
    """The content of a backup's resources.json. A volume's options can hold a password."""

    # By name, the body of the request that creates each.
    networks: dict[str, dict[str, Any]] = field(default_factory=dict)
    volumes: dict[str, dict[str, Any]] = field(default_factory=dict)
    # The name of each container that its settings give by ID.
    containers: dict[str, str] = field(default_factory=dict)
    # Where its exact image can be pulled from.
    image_digests: list[str] = field(default_factory=list)

    def to_json(self) -> bytes | None:
        """Serialize them, or return None if there are none."""
        data = asdict(self)
        return json.dumps(data, indent=1, sort_keys=True).encode() + b"\n" if any(data.values()) else None

    @classmethod
    def from_json(cls, text: bytes | None) -> Resources:
        """Load them, or raise ValueError."""
        return typed.load(cls, typed.parse(text), "it") if text else cls()


def read(engine: Engine, container: Container) -> Resources:
    """Return what the container uses, without the volumes that the engine would create the same way by itself."""
    found = Resources()
    for name in container.networks.keys() - set(_BUILT_IN_NETWORKS):
        if network := engine.network(name):
            found.networks[name] = {key: network[key] for key in _NETWORK_KEYS if key in network}
    for name in filter(None, (mount.get("Name") for mount in container.mounts)):
        volume = engine.volume(name) or {}
        labels = {key: value for key, value in (volume.get("Labels") or {}).items() if key != _ANONYMOUS_LABEL}
        if labels or volume.get("Options") or volume.get("Driver") not in (None, "local"):
            found.volumes[name] = {"Driver": volume["Driver"], "DriverOpts": volume.get("Options"), "Labels": labels}
    for reference in references_in(container.host_config):
        if (other := engine.inspect(reference)) and other.name != reference:
            found.containers[reference] = other.name
    found.image_digests.extend(sorted((engine.image(container.image_id) or {}).get("RepoDigests") or ()))
    return found


def with_names_for_ids(container: Container, resources: Resources) -> Container:
    """Return the settings with other containers and its network given by name, since their IDs are another engine's."""
    raw = copy.deepcopy(container.raw)
    host_config = raw["HostConfig"]
    if container.main_network in resources.networks:
        host_config["NetworkMode"] = container.main_network
    for reference, name in resources.containers.items():
        for key in NAMESPACE_KEYS:
            if host_config.get(key) == f"container:{reference}":
                host_config[key] = f"container:{name}"
        if borrowed := host_config.get("VolumesFrom"):
            host_config["VolumesFrom"] = [each.replace(reference, name, 1) for each in borrowed]
    return Container(raw)


def _subnets(network: dict[str, Any]) -> list[Any]:
    ranges = (network.get("IPAM") or {}).get("Config") or ()
    return [ipaddress.ip_network(each["Subnet"], strict=False) for each in ranges if each.get("Subnet")]


def overlapping_network(engine: Engine, wanted: dict[str, Any]) -> str | None:
    """Return the name of one of the engine's networks that has some of the wanted network's addresses."""
    with translated("list networks"):
        networks = engine.connection.api.networks()
    for network in networks:
        if any(one.overlaps(other) for one in _subnets(wanted) for other in _subnets(network)):
            return str(network["Name"])
    return None


def create_network(engine: Engine, name: str, settings: dict[str, Any], *, with_subnets: bool) -> None:
    body = {**settings, "Name": name, "CheckDuplicate": True}
    if not with_subnets:
        body["IPAM"] = {**body["IPAM"], "Config": []}
    with translated(f"create network {name}"):
        engine.connection.request("POST", "/networks/create", json=body)


def create_volume(engine: Engine, name: str, settings: dict[str, Any]) -> None:
    with translated(f"create volume {name}"):
        engine.connection.request("POST", "/volumes/create", json={**settings, "Name": name})
