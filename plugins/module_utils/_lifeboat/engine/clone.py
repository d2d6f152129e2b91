"""Derive a replacement from all of a Docker container's settings, and compare the result with it. No I/O."""

from __future__ import annotations

import copy
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..core.errors import Code, Failure
from ..core.paths import tidy
from ..core.text import some_of
from .container import NO_RESTART, Container

# What the engine assigns when it attaches an endpoint. Any other key, known or not, is copied.
_ASSIGNED_TO_ENDPOINT = frozenset(
    {
        *("NetworkID", "EndpointID", "DNSNames", "Gateway", "IPAddress", "IPPrefixLen"),
        *("IPv6Gateway", "GlobalIPv6Address", "GlobalIPv6PrefixLen"),
    }
)
# The parts of an inspect reply that are compared in detail, or that differ between any two containers.
_NOT_SETTINGS = frozenset(
    {
        *("Config", "HostConfig", "Mounts", "NetworkSettings", "Image", "Path", "Args", "Id", "Name", "Created"),
        *("State", "RestartCount", "ExecIDs", "ResolvConfPath", "HostnamePath", "HostsPath", "LogPath"),
        *("GraphDriver", "Storage", "SizeRw", "SizeRootFs", "MountLabel", "ProcessLabel", "AppArmorProfile"),
        "ImageManifestDescriptor",
    }
)
_IMAGE_VALUES = ("User", "WorkingDir", "Healthcheck", "StopSignal", "Entrypoint", "Cmd")
_IMAGE_MAPS = ("Labels", "ExposedPorts", "Volumes")


@dataclass(frozen=True)
class Edits:
    """The only ways in which a replacement may differ on purpose."""

    image_id: str
    image_name: str
    env: dict[str, str | None] = field(default_factory=dict)
    # Settings and variables that the container's creator chose, even where they equal the old image's defaults.
    chosen: Sequence[str] = ()
    # The engine would fill these from the image, and so bring deleted files back.
    empty_volumes: Sequence[str] = ()
    # Network to chosen MAC address. The engine does not show these for a stopped container.
    mac_addresses: dict[str, str] = field(default_factory=dict)


class Clone:
    """The intended settings of a replacement.

    `old` is the stopped original. The image arguments are the `Config` of its image and of the wanted one.
    """

    def __init__(self, old: Container, edits: Edits, old_image: Mapping[str, Any], new_image: Mapping[str, Any]):
        self._old = old
        self._edits = edits
        self._new_image = new_image
        self._upgrade = edits.image_id != old.image_id
        self._config = self._edited_config(old_image)
        self._host_config = _with_volumes_pinned(old)
        _keep_empty(self._host_config, edits.empty_volumes)
        # The policy is restored at the commit. Until then a crash must show, and a daemon restart must start nothing.
        self._host_config["RestartPolicy"] = NO_RESTART
        self.endpoints = _chosen_endpoints(old)
        for network in self.endpoints.keys() & edits.mac_addresses.keys():
            self.endpoints[network]["MacAddress"] = edits.mac_addresses[network]
        # In the containerd store one image ID stands for all its platforms.
        self.platform = None if self._upgrade else _platform(old)

    def _edited_config(self, old_image: Mapping[str, Any]) -> dict[str, Any]:
        config = copy.deepcopy(self._old.config)
        # A host name that the engine generated is kept, because workloads name their data after it.
        if _hostname_is_shared(self._old):
            config["Hostname"] = ""
        if not config.get("Entrypoint") and old_image.get("Entrypoint"):
            # It was cleared on purpose, and only this value keeps the image's from coming back.
            config["Entrypoint"] = [""]
        if self._upgrade:
            _drop_image_defaults(config, old_image, self._edits.chosen, self._old.host_config.get("PortBindings") or {})
        config["Env"] = edited_env(config.get("Env"), self._edits.env)
        config["Image"] = self._edits.image_name
        return config

    def create_body(self, *, all_networks: bool = False) -> dict[str, Any]:
        """Return the body of the create request, with the main network or with all of them."""
        body = {**self._config, "HostConfig": self._host_config}
        if str(self._host_config.get("NetworkMode")).startswith("container:"):
            # The engine refuses these here, and merges the image's back in.
            body["ExposedPorts"] = None
        if names := [name for name in self.endpoints if all_networks or name == self._old.main_network]:
            body["NetworkingConfig"] = {"EndpointsConfig": {name: self.endpoints[name] for name in names}}
        return body

    def differences(self, new: Container) -> list[str]:
        """Return the names, never the values, of the settings in which `new` is not as intended."""
        config = _merged(self._config, self._new_image) if self._upgrade else dict(self._config)
        if config.get("Entrypoint") == [""]:
            config["Entrypoint"] = None
        if not config["Hostname"]:
            config["Hostname"] = new.config["Hostname"]
        wanted = _flatten(config, self._host_config, self.endpoints, self._old)
        found = _flatten(new.config, new.host_config, _chosen_endpoints(new), new)
        wanted["Image"], found["Image"] = self._edits.image_id, new.image_id
        if self.platform:
            wanted["ImageManifestDescriptor.platform"] = self.platform
            found["ImageManifestDescriptor.platform"] = _platform(new)
        if self._upgrade:
            for path in self._new_image.get("Volumes") or {}:
                wanted.setdefault(f"Mounts.{tidy(path)}", found.get(f"Mounts.{tidy(path)}"))
        return sorted(name for name in {*wanted, *found} if wanted.get(name) != found.get(name))


def refuse_differences(names: Sequence[str]) -> None:
    """Raise if there are settings in which a replacement differs from what was intended."""
    if names:
        raise Failure(Code.SETTINGS_DIFFER, f"the replacement differs from the original in {some_of(names, 12)}")


def _platform(container: Container) -> str | None:
    platform = (container.raw.get("ImageManifestDescriptor") or {}).get("platform") or {}
    return "/".join(platform[key] for key in ("os", "architecture", "variant") if platform.get(key)) or None


def _hostname_is_shared(container: Container) -> bool:
    """Tell whether the host name is that of the host or of another container."""
    host_config = container.host_config
    return str(host_config.get("NetworkMode")).startswith("container:") or host_config.get("UTSMode") == "host"


def is_generated_hostname(name: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{12}", name))


def env_map(entries: list[str] | None) -> dict[str, str]:
    """Map each variable's name to its `NAME=value` entry. The last one wins."""
    return {entry.partition("=")[0]: entry for entry in entries or []}


def edited_env(entries: list[str] | None, edits: Mapping[str, str | None]) -> list[str]:
    """Return the entries with the edits applied. An edit of None removes the variable."""
    if not edits:
        return list(entries or [])
    env = {**env_map(entries), **{name: f"{name}={value}" for name, value in edits.items()}}
    return [entry for name, entry in env.items() if edits.get(name, "") is not None]


def _drop_image_defaults(
    config: dict[str, Any], image: Mapping[str, Any], chosen: Sequence[str], published: Mapping[str, Any]
) -> None:
    """Remove from `config` what it inherited from the old image, so that the new image's defaults apply."""
    # An image's command is inherited only along with its entry point.
    own_entrypoint = (config.get("Entrypoint") or None) != (image.get("Entrypoint") or None)
    for key in _IMAGE_VALUES:
        is_own = key in chosen or (key == "Cmd" and own_entrypoint)
        if not is_own and config.get(key) == image.get(key):
            config[key] = None
    for key in _IMAGE_MAPS:
        inherited = image.get(key) or {}
        own = (config.get(key) or {}).items()
        config[key] = {name: value for name, value in own if name in published or inherited.get(name) != value}
    inherited_env = image.get("Env") or []
    own_env = env_map(config.get("Env")).items()
    config["Env"] = [entry for name, entry in own_env if name in chosen or entry not in inherited_env]


def _merged(config: Mapping[str, Any], image: Mapping[str, Any]) -> dict[str, Any]:
    """Return a request merged with its image's defaults, as the engine does it."""
    merged = dict(config)
    for key in _IMAGE_VALUES:
        if not config.get(key) and not (key == "Cmd" and config.get("Entrypoint")):
            merged[key] = image.get(key)
    if config.get("Healthcheck") and image.get("Healthcheck"):
        merged["Healthcheck"] = {**image["Healthcheck"], **config["Healthcheck"]}
    for key in _IMAGE_MAPS:
        merged[key] = {**(image.get(key) or {}), **(config.get(key) or {})}
    merged["Env"] = list({**env_map(image.get("Env")), **env_map(config.get("Env"))}.values())
    return merged


def _with_volumes_pinned(old: Container) -> dict[str, Any]:
    """Return the `HostConfig` with each anonymous volume named, or the replacement would get a new, empty one."""
    host_config = copy.deepcopy(old.host_config)
    unnamed = {tidy(mount["Destination"]): mount for mount in old.mounts if mount["Type"] == "volume"}
    for declared in host_config.get("Mounts") or []:
        if volume := unnamed.pop(tidy(declared["Target"]), None):
            declared["Source"] = volume["Name"]
    binds = [bind for bind in host_config.get("Binds") or [] if ":" in bind]
    for bind in binds:
        unnamed.pop(tidy(bind.split(":")[1]), None)
    binds += [f"{volume['Name']}:{path}{'' if volume['RW'] else ':ro'}" for path, volume in sorted(unnamed.items())]
    host_config["Binds"] = binds or None
    return host_config


def _keep_empty(host_config: dict[str, Any], volumes: Sequence[str]) -> None:
    """Mark these volumes `nocopy`, so that the engine does not fill them from the image."""
    for declared in host_config.get("Mounts") or []:
        if declared.get("Source") in volumes:
            declared["VolumeOptions"] = {**(declared.get("VolumeOptions") or {}), "NoCopy": True}
    for position, bind in enumerate(host_config["Binds"] or []):
        source, target, *modes = bind.split(":")
        if source in volumes and "nocopy" not in "".join(modes):
            host_config["Binds"][position] = f"{source}:{target}:{','.join([*modes, 'nocopy'])}"


def _chosen_endpoints(container: Container) -> dict[str, dict[str, Any]]:
    """Return each network's endpoint settings, without those that the engine assigned."""
    endpoints = {}
    hostname = str(container.config.get("Hostname"))
    # The engine adds these aliases itself. The second is the ID of the first container in a line of replacements.
    added = {container.id[:12], *([hostname] if is_generated_hostname(hostname) else [])}
    for name, attached in container.networks.items():
        chosen = {key: value for key, value in attached.items() if key not in _ASSIGNED_TO_ENDPOINT}
        chosen["Aliases"] = [alias for alias in attached.get("Aliases") or [] if alias not in added]
        if container.has_run:
            # Until then it is what was asked for, and from then on whatever is in use.
            chosen["MacAddress"] = None
        endpoints[name] = {key: value for key, value in chosen.items() if value}
    return endpoints


def _flatten(
    config: Mapping[str, Any],
    host_config: Mapping[str, Any],
    endpoints: Mapping[str, Any],
    container: Container,
) -> dict[str, Any]:
    """Return the settings as one mapping from dotted names to comparable values."""
    flat = {key: value for key, value in container.raw.items() if key not in _NOT_SETTINGS}
    flat.update({f"Config.{key}": value for key, value in config.items() if key != "Env"})
    flat.update({f"Config.Env.{name}": entry for name, entry in env_map(config.get("Env")).items()})
    flat.update({f"HostConfig.{key}": value for key, value in host_config.items()})
    # A legacy link is written with the container's current name.
    links = (link.partition(":") for link in host_config.get("Links") or [])
    flat["HostConfig.Links"] = sorted((target, posixpath.basename(alias)) for target, _separator, alias in links)
    for name, endpoint in endpoints.items():
        flat.update({f"Networks.{name}": True, **{f"Networks.{name}.{key}": value for key, value in endpoint.items()}})
    # The main network's MAC address is shown there, here, or in both places, depending on the API version.
    main = f"Networks.{container.main_network}.MacAddress"
    if flat.get(main) == config.get("MacAddress"):
        flat.pop(main, None)
    for mount in container.mounts:
        flat[f"Mounts.{tidy(mount['Destination'])}"] = mount["Type"], mount.get("Name") or mount["Source"], mount["RW"]
    # The engine writes "unset" in all these ways. Zero is a real value.
    return {name: value for name, value in flat.items() if value is not False and value not in (None, "", [], {})}
