"""Build a sandbox's profile: its agent's manifest, with the ports and settings that the registry gives it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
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
    """How to reach, check and start the agent of one sandbox."""

    agent: str
    manifest: AgentManifest
    # What each port is for. The primary one comes first.
    forwards: dict[int, str] = field(default_factory=dict)
    health_port: int | None = None
    health_path: str = "/health"
    readiness_path: str | None = None
    # Set only if NemoClaw's start script supervises the agent.
    startup: Startup | None = None
    restart_is_risky: bool = False
    # Why the installed manifest was not used.
    manifest_error: str | None = None

    @property
    def ports(self) -> list[int]:
        return list(self.forwards)

    @property
    def is_managed(self) -> bool:
        """Return whether NemoClaw's start script supervises the agent."""
        return self.startup is not None

    @property
    def is_supervised(self) -> bool:
        """Return whether the agent is a long-running process with a health port."""
        return not self.manifest.is_terminal and self.health_port is not None


def profile_of(
    entry: RegistryEntry | None, package: Package | None = None, own: Mapping[str, Any] | Path | None = None
) -> Profile | None:
    """Combine the built-in manifest, the installed one and the user's `own` profile, in rising precedence.

    Return None if none of them describes the agent.
    """
    agent = entry.agent if entry else "custom"
    manifest = agents.get_agent(agent).manifest
    manifest_error = None
    if entry and package and (file := package.manifest(agent)):
        try:
            manifest = manifests.with_overrides(manifest or AgentManifest(), manifests.read(file), str(file))
        except Failure as failure:
            manifest_error = failure.message
    if entry and manifest and entry.is_at_least(_WHOLE_HOME_SINCE):
        manifest = manifest._replace(keeps_whole_home=True)
    if own is not None:
        data = manifests.read(own) if isinstance(own, Path) else own
        source = str(own) if isinstance(own, Path) else "the option `profile`"
        manifest = manifests.with_overrides(manifest or AgentManifest(forward_ports=()), data, source)
        if any(data.get(key) is not None for key in ("state_dirs", "state_files")):
            manifest = manifest._replace(keeps_whole_home=False)
    if manifest is None:
        return None
    profile = Profile(agent, manifest, health_path=manifest.health_path, manifest_error=manifest_error)
    if not manifest.is_terminal:
        _assign_ports(profile, entry)
        if entry:
            _apply_agent_defaults(profile, entry)
    return profile


def _assign_ports(profile: Profile, entry: RegistryEntry | None) -> None:
    """Set the profile's ports. The manifest has the defaults, and the registry those allocated to this sandbox."""
    declared = profile.manifest.forward_ports
    allocated: dict[int | None, int] = {}
    if entry and declared:
        allocated[declared[0]] = entry.port("dashboardPort", declared[0])
    if entry:
        allocated.update(
            {port: entry.port(key, port) for port, key in agents.get_agent(profile.agent).port_keys.items()}
        )
    for number, port in enumerate(declared):
        profile.forwards.setdefault(allocated.get(port, port), "api" if number else "primary")
    health_port = profile.manifest.health_port or next(iter(declared), None)
    profile.health_port = allocated.get(health_port, health_port)


def _apply_agent_defaults(profile: Profile, entry: RegistryEntry) -> None:
    """Add the built-in knowledge of the agent that no manifest has."""
    agent = agents.get_agent(profile.agent)
    if profile.health_path == "/":
        profile.health_path = agent.health_path_for_ui
    if profile.health_path == agent.health_path_for_ui:
        profile.readiness_path = agent.readiness_path
    if agent.restart_is_risky and agent.manifest:
        profile.restart_is_risky = profile.manifest.restart_command == agent.manifest.restart_command
    if agent.startup:
        profile.startup = agent.startup(entry)
        for port, purpose in profile.startup.forwards.items():
            profile.forwards.setdefault(port, purpose)
    if webhook := _webhook_port(entry):
        profile.forwards.setdefault(webhook, "webhook")


def _webhook_port(entry: RegistryEntry) -> int | None:
    """Return the port of an active Teams channel, the only channel that is called from outside.

    The port comes from the channel's inputs in the registry.
    """
    try:
        plan = (entry.fields.get("messaging") or {}).get("plan") or {}
        for channel in plan.get("channels") or ():
            is_active = channel.get("active", channel.get("configured")) and not channel.get("disabled")
            if (
                channel.get("channelId") == "teams"
                and is_active
                and "teams" not in (plan.get("disabledChannels") or ())
            ):
                inputs = {given.get("inputId"): given.get("value") for given in channel.get("inputs") or ()}
                if port := as_port(inputs.get("webhookPort") or _WEBHOOK_PORT):
                    return port
                raise Failure(Code.REGISTRY_INVALID, f"{entry.file}: webhookPort of sandbox {entry.name} is not a port")
    except (AttributeError, TypeError):
        raise entry.invalid("messaging", "a plan of channels") from None
    return None
