"""One sandbox's agent: its manifest, with the ports and settings that the registry gives this sandbox."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.errors import Code, Failure
from . import manifests
from .manifests import Manifest
from .package import Package
from .registry import Row, as_port

# A fresh agent can serve for about 20 s and then lose its listener.
SETTLE_SECONDS = 25.0
_HERMES_API_PORT, _WEBHOOK_PORT = 8642, 3978
_PAIRING = "DEADLINE_SECS FAST_DEADLINE_SECS FAST_REENTRY_INTERVAL_SECS FAST_REENTRY_POLLS"


@dataclass
class Profile:
    agent: str
    manifest: Manifest
    # What each port is for. The primary one comes first.
    forwards: dict[int, str] = field(default_factory=dict)
    health_port: int | None = None
    health_path: str = "/health"
    # Whether NemoClaw's own start script supervises it, and so its control helper may be there.
    is_managed: bool = False
    # Whether its own restart is known to end the sandbox's main process on some images.
    restart_is_risky: bool = False
    variables: dict[str, str] = field(default_factory=dict)
    # Tuning that is passed on when the container's own environment has it.
    tunables: tuple[str, ...] = ()
    # Why the installed manifest was not used.
    unread: str | None = None

    @property
    def ports(self) -> list[int]:
        return list(self.forwards)

    @property
    def is_supervised(self) -> bool:
        return not self.manifest.is_terminal and self.health_port is not None


def profile_of(
    row: Row | None, package: Package | None = None, own: Mapping[str, Any] | Path | None = None
) -> Profile | None:
    """None for a sandbox whose agent nobody describes."""
    agent = row.agent if row else "custom"
    manifest, unread = manifests.BUILT_IN.get(agent), None
    if row and package and (file := package.manifest(agent)):
        try:
            manifest = manifests.overlaid(manifest or Manifest(), manifests.read(file), str(file))
        except Failure as failure:
            unread = failure.message
    if own is not None:
        data, source = (manifests.read(own), str(own)) if isinstance(own, Path) else (own, "the option `profile`")
        manifest = manifests.overlaid(manifest or Manifest(forward_ports=()), data, source)
    if manifest is None:
        return None
    profile = Profile(agent, manifest, health_path=manifest.health_path, unread=unread)
    if not manifest.is_terminal:
        _place_ports(profile, row)
        if row and agent in _MANAGED:
            profile.is_managed = True
            _MANAGED[agent](profile, row)
        if row and (webhook := _webhook_port(row)):
            profile.forwards.setdefault(webhook, "webhook")
    return profile


def _place_ports(profile: Profile, row: Row | None) -> None:
    """A manifest gives the default ports, and the registry those that this sandbox was allotted."""
    declared = profile.manifest.forward_ports
    allotted: dict[int | None, int] = {}
    if row and declared:
        allotted[declared[0]] = row.port("dashboardPort", declared[0])
    if row and profile.agent == "hermes":
        allotted[_HERMES_API_PORT] = row.port("hermesApiPort", _HERMES_API_PORT)
    for number, port in enumerate(declared):
        profile.forwards.setdefault(allotted.get(port, port), "api" if number else "primary")
    health_port = profile.manifest.health_port or next(iter(declared), None)
    profile.health_port = allotted.get(health_port, health_port)


def _openclaw(profile: Profile, _row: Row) -> None:
    # Its manifest names the page of the UI, but NemoClaw itself asks here.
    profile.health_path = "/health" if profile.health_path == "/" else profile.health_path
    profile.variables = {
        "OPENCLAW_HOME": "/sandbox",
        "OPENCLAW_STATE_DIR": "/sandbox/.openclaw",
        "OPENCLAW_WORKSPACE_DIR": "/sandbox/.openclaw/workspace",
    }
    profile.tunables = (
        *(f"NEMOCLAW_AUTO_PAIR_{name}" for name in [*_PAIRING.split(), "RUN_TIMEOUT_SECS", "SLOW_INTERVAL_SECS"]),
        "NEMOCLAW_MCP_SHADOW_DIAGNOSTICS",
        "NEMOCLAW_MCP_TOOLS_LIST_TIMEOUT_MS",
    )


def _hermes(profile: Profile, row: Row) -> None:
    profile.restart_is_risky = profile.manifest.restart_command == manifests.BUILT_IN["hermes"].restart_command
    variables = profile.variables
    if row.flag("hermesDashboardEnabled"):
        profile.forwards.setdefault(row.port("hermesDashboardPort"), "dashboard")
        variables["NEMOCLAW_HERMES_DASHBOARD"] = "1"
        variables["NEMOCLAW_HERMES_DASHBOARD_PORT"] = str(row.port("hermesDashboardPort"))
        variables["NEMOCLAW_HERMES_DASHBOARD_INTERNAL_PORT"] = str(row.port("hermesDashboardInternalPort"))
        if row.flag("hermesDashboardTui"):
            variables["NEMOCLAW_HERMES_DASHBOARD_TUI"] = "1"
    variables["NEMOCLAW_HERMES_API_PORT"] = str(row.port("hermesApiPort", _HERMES_API_PORT))


_MANAGED = {"openclaw": _openclaw, "hermes": _hermes}


def _webhook_port(row: Row) -> int | None:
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
