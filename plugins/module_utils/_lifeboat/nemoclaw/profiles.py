"""One sandbox's agent: its manifest, with the ports and settings that the registry gives this sandbox."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..core.errors import Code, Failure
from . import agents, manifests
from .agents import AgentManifest, Startup
from .package import Package
from .registry import RegistryEntry, as_port

# A fresh agent can serve for about 20 s and then lose its listener.
SETTLE_SECONDS = 25.0
_WEBHOOK_PORT = 3978
_WHOLE_HOME_SINCE = (0, 0, 131)


@dataclass
class Profile:
    agent: str
    manifest: AgentManifest
    # What each port is for. The primary one comes first.
    forwards: dict[int, str] = field(default_factory=dict)
    health_port: int | None = None
    health_path: str = "/health"
    readiness_path: str | None = None
    # Only if NemoClaw's own start script supervises it.
    startup: Startup | None = None
    restart_is_risky: bool = False
    # Why the installed manifest was not used.
    unread: str | None = None

    @property
    def ports(self) -> list[int]:
        return list(self.forwards)

    @property
    def is_managed(self) -> bool:
        return self.startup is not None

    @property
    def is_supervised(self) -> bool:
        return not self.manifest.is_terminal and self.health_port is not None


def profile_of(
    row: RegistryEntry | None, package: Package | None = None, own: Mapping[str, Any] | Path | None = None
) -> Profile | None:
    """None for a sandbox whose agent nobody describes."""
    agent = row.agent if row else "custom"
    manifest, unread = agents.get_agent(agent).manifest, None
    if row and package and (file := package.manifest(agent)):
        try:
            manifest = manifests.overlaid(manifest or AgentManifest(), manifests.read(file), str(file))
        except Failure as failure:
            unread = failure.message
    if row and manifest and row.is_run_by(_WHOLE_HOME_SINCE):
        manifest = replace(manifest, keeps_whole_home=True)
    if own is not None:
        data, source = (manifests.read(own), str(own)) if isinstance(own, Path) else (own, "the option `profile`")
        manifest = manifests.overlaid(manifest or AgentManifest(forward_ports=()), data, source)
        if any(data.get(key) is not None for key in ("state_dirs", "state_files")):
            manifest = replace(manifest, keeps_whole_home=False)
    if manifest is None:
        return None
    profile = Profile(agent, manifest, health_path=manifest.health_path, unread=unread)
    if not manifest.is_terminal:
        _place_ports(profile, row)
        if row:
            _adapt(profile, row)
    return profile


def _place_ports(profile: Profile, row: RegistryEntry | None) -> None:
    """A manifest gives the default ports, and the registry those that this sandbox was allotted."""
    declared = profile.manifest.forward_ports
    allotted: dict[int | None, int] = {}
    if row and declared:
        allotted[declared[0]] = row.port("dashboardPort", declared[0])
    if row:
        allotted.update({port: row.port(key, port) for port, key in agents.get_agent(profile.agent).port_keys.items()})
    for number, port in enumerate(declared):
        profile.forwards.setdefault(allotted.get(port, port), "api" if number else "primary")
    health_port = profile.manifest.health_port or next(iter(declared), None)
    profile.health_port = allotted.get(health_port, health_port)


def _adapt(profile: Profile, row: RegistryEntry) -> None:
    """To what is known of its agent beyond any manifest."""
    agent = agents.get_agent(profile.agent)
    if profile.health_path == "/":
        profile.health_path = agent.health_path_for_ui
    if profile.health_path == agent.health_path_for_ui:
        profile.readiness_path = agent.readiness_path
    if agent.restart_is_risky and agent.manifest:
        profile.restart_is_risky = profile.manifest.restart_command == agent.manifest.restart_command
    if agent.startup:
        profile.startup = agent.startup(row)
        for port, purpose in profile.startup.forwards.items():
            profile.forwards.setdefault(port, purpose)
    if webhook := _webhook_port(row):
        profile.forwards.setdefault(webhook, "webhook")


def _webhook_port(row: RegistryEntry) -> int | None:
    """Of all channels, only Teams is called from outside. The registry holds the inputs that its port comes from."""
    try:
        plan = (row.fields.get("messaging") or {}).get("plan") or {}
        for channel in plan.get("channels") or ():
            is_on = channel.get("active", channel.get("configured")) and not channel.get("disabled")
            if channel.get("channelId") == "teams" and is_on and "teams" not in (plan.get("disabledChannels") or ()):
                inputs = {given.get("inputId"): given.get("value") for given in channel.get("inputs") or ()}
                if port := as_port(inputs.get("webhookPort") or _WEBHOOK_PORT):
                    return port
                raise Failure(Code.REGISTRY_INVALID, f"{row.file}: webhookPort of sandbox {row.name} is not a port")
    except (AttributeError, TypeError):
        raise row.invalid("messaging", "a plan of channels") from None
    return None
