"""What each supervised agent needs: the ports that people reach it on, and its start variables."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from .registry import Row

# A fresh agent can serve for about 20 s and then lose its listener.
SETTLE_SECONDS = 25.0
_DASHBOARD_PORT, _HERMES_API_PORT = 18789, 8642


@dataclass(frozen=True)
class Profile:
    # The dashboard comes first.
    ports: list[int]
    variables: dict[str, str]
    # Tuning that is passed on when the container's own environment has it.
    tunables: tuple[str, ...] = ()


def _openclaw(row: Row) -> Profile:
    pairing = "DEADLINE_SECS FAST_DEADLINE_SECS FAST_REENTRY_INTERVAL_SECS FAST_REENTRY_POLLS"
    return Profile(
        ports=[row.port("dashboardPort", _DASHBOARD_PORT)],
        variables={
            "OPENCLAW_HOME": "/sandbox",
            "OPENCLAW_STATE_DIR": "/sandbox/.openclaw",
            "OPENCLAW_WORKSPACE_DIR": "/sandbox/.openclaw/workspace",
        },
        tunables=(
            *(f"NEMOCLAW_AUTO_PAIR_{name}" for name in [*pairing.split(), "RUN_TIMEOUT_SECS", "SLOW_INTERVAL_SECS"]),
            "NEMOCLAW_MCP_SHADOW_DIAGNOSTICS",
            "NEMOCLAW_MCP_TOOLS_LIST_TIMEOUT_MS",
        ),
    )


def _hermes(row: Row) -> Profile:
    ports, variables = [row.port("dashboardPort", _DASHBOARD_PORT)], {}
    if row.flag("hermesDashboardEnabled"):
        ports.append(row.port("hermesDashboardPort"))
        variables["NEMOCLAW_HERMES_DASHBOARD"] = "1"
        variables["NEMOCLAW_HERMES_DASHBOARD_PORT"] = str(ports[-1])
        variables["NEMOCLAW_HERMES_DASHBOARD_INTERNAL_PORT"] = str(row.port("hermesDashboardInternalPort"))
        if row.flag("hermesDashboardTui"):
            variables["NEMOCLAW_HERMES_DASHBOARD_TUI"] = "1"
    ports.append(row.port("hermesApiPort", _HERMES_API_PORT))
    variables["NEMOCLAW_HERMES_API_PORT"] = str(ports[-1])
    return Profile(list(dict.fromkeys(ports)), variables)


_PROFILES: dict[str, Callable[[Row], Profile]] = {"openclaw": _openclaw, "hermes": _hermes}


def profile_of(row: Row | None) -> Profile | None:
    """None for a sandbox that has no supervised agent."""
    return _PROFILES[row.agent](row) if row and row.agent in _PROFILES else None
