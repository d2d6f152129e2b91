"""All that is particular to each of NemoClaw's agents. A new agent is one more entry in BUILT_IN."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .registry import RegistryEntry

HOME = "/sandbox"


@dataclass(frozen=True)
class AgentManifest:
    """What the installed NemoClaw's manifest, and then the user's own profile, can overrule."""

    source: str = "built in"
    # A terminal agent has no process of its own to keep up, and no ports.
    is_terminal: bool = False
    # The primary one comes first.
    forward_ports: tuple[int, ...] = (18789,)
    health_port: int | None = None
    health_path: str = "/health"
    config_dir: str = "/sandbox/.openclaw"
    # As the manifest spells them. They are checked where they are used, so that a fault in them costs nothing else.
    state_dirs: tuple[Any, ...] = ()
    state_files: tuple[Any, ...] = ()
    # The rest is not in NemoClaw's files.
    # Whether all of the home is the state, so that the two lists above only describe older backups.
    keeps_whole_home: bool = False
    restart_command: tuple[str, ...] = ()
    extra_paths: tuple[str, ...] = ()
    check_inference: bool = True


@dataclass(frozen=True)
class Startup:
    """What NemoClaw's start script needs in one sandbox."""

    variables: dict[str, str]
    # Tuning that is passed on when the container's own environment has it.
    tunables: tuple[str, ...] = ()
    # Ports that no manifest lists, and what each is for.
    forwards: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Agent:
    manifest: AgentManifest | None = None
    # Only for one that NemoClaw's own start script supervises, and whose control helper may therefore be there.
    startup: Callable[[RegistryEntry], Startup] | None = None
    # For a port of the manifest's other than the primary one, the registry's key for the one allotted in its place.
    port_keys: Mapping[int, str] = field(default_factory=dict)
    # Where NemoClaw itself asks, if the manifest's probe names only the page of the UI.
    health_path_for_ui: str = "/"
    # What answers 503 for as long as the agent is alive but cannot work yet.
    readiness_path: str | None = None
    # Whether its built-in restart is known to end the sandbox's main process on some images.
    restart_is_risky: bool = False
    # Folders below config.dir that come with the image, though the manifest does not say so.
    image_folders: Callable[[RegistryEntry | None], list[str]] | None = None
    # What a command needs before it to reach the inference route.
    launcher: tuple[str, ...] = ()
    has_mcp_inspector: bool = False
    # Whether it does not boot unless its folders have the owners and modes that Shields gave them.
    boot_needs_seal: bool = False


def _folders(saved: str, the_images: str = "") -> tuple[Any, ...]:
    return (*saved.split(), *({"path": name, "backup": False} for name in the_images.split()))


def _keys(kind: str, names: str, **bounds: Any) -> list[dict[str, Any]]:
    return [{"key": name, "type": kind, **bounds} for name in names.split()]


def _openclaw_startup(_row: RegistryEntry) -> Startup:
    pairing = "DEADLINE_SECS FAST_DEADLINE_SECS FAST_REENTRY_INTERVAL_SECS FAST_REENTRY_POLLS RUN_TIMEOUT_SECS"
    return Startup(
        variables={
            "OPENCLAW_HOME": "/sandbox",
            "OPENCLAW_STATE_DIR": "/sandbox/.openclaw",
            "OPENCLAW_WORKSPACE_DIR": "/sandbox/.openclaw/workspace",
        },
        tunables=(
            *(f"NEMOCLAW_AUTO_PAIR_{name}" for name in [*pairing.split(), "SLOW_INTERVAL_SECS"]),
            "NEMOCLAW_MCP_SHADOW_DIAGNOSTICS",
            "NEMOCLAW_MCP_TOOLS_LIST_TIMEOUT_MS",
        ),
    )


def _openclaw_extensions(row: RegistryEntry | None) -> list[str]:
    shipped = "nemoclaw diagnostics-otel brave discord googlechat slack msteams openclaw-weixin whatsapp"
    installs = row.fields.get("openclawImagePluginInstalls") if row else None
    listed = installs if isinstance(installs, list) else ()
    places = (str(each.get("installPath")) for each in listed if isinstance(each, dict))
    own = (found[1] for place in places if (found := re.search(r"/\.openclaw/extensions/(\w[\w.-]*)$", place)))
    return [f"extensions/{name}" for name in sorted({*shipped.split(), *own})]


_OPENCLAW_RESTART = (
    "env -u OPENCLAW_HOME -u OPENCLAW_STATE_DIR -u OPENCLAW_CONFIG_PATH NEMOCLAW_OPENCLAW_HOST_RESTART=1 "
    "openclaw gateway restart --safe --skip-deferral --json"
)
_OPENCLAW = Agent(
    AgentManifest(
        state_dirs=(
            *_folders(
                "agents extensions workspace skills hooks canvas cron memory telegram wechat whatsapp credentials",
                "plugins profiles identity devices",
            ),
            {"prefix": "workspace-"},
        ),
        state_files=({"path": "openclaw.json", "restore": {"merge": "openclaw-config"}},),
        restart_command=tuple(_OPENCLAW_RESTART.split()),
    ),
    startup=_openclaw_startup,
    health_path_for_ui="/health",
    readiness_path="/readyz",
    image_folders=_openclaw_extensions,
    boot_needs_seal=True,
)

_HERMES_API_PORT, _HERMES_API_KEY = 8642, "hermesApiPort"
_HERMES_DATABASES = "runtime/state.db runtime/cron-executions.db gateway/discord_message_recovery.db kanban.db"


def _hermes_startup(row: RegistryEntry) -> Startup:
    variables, forwards = {}, {}
    if row.flag("hermesDashboardEnabled"):
        forwards[row.port("hermesDashboardPort")] = "dashboard"
        variables["NEMOCLAW_HERMES_DASHBOARD"] = "1"
        variables["NEMOCLAW_HERMES_DASHBOARD_PORT"] = str(row.port("hermesDashboardPort"))
        variables["NEMOCLAW_HERMES_DASHBOARD_INTERNAL_PORT"] = str(row.port("hermesDashboardInternalPort"))
        if row.flag("hermesDashboardTui"):
            variables["NEMOCLAW_HERMES_DASHBOARD_TUI"] = "1"
    variables["NEMOCLAW_HERMES_API_PORT"] = str(row.port(_HERMES_API_KEY, _HERMES_API_PORT))
    return Startup(variables, forwards=forwards)


_HERMES = Agent(
    AgentManifest(
        forward_ports=(18789, _HERMES_API_PORT),
        health_port=_HERMES_API_PORT,
        config_dir="/sandbox/.hermes",
        state_dirs=_folders(
            "memories lazy-packages sessions skills plugins cron scripts logs skins plans workspace profiles cache "
            "pairing dashboard-home platforms weixin",
            "hooks",
        ),
        state_files=(
            *("SOUL.md", ".hermes_history"),
            *({"path": path, "strategy": "sqlite_backup"} for path in _HERMES_DATABASES.split()),
        ),
        restart_command=("hermes", "gateway", "restart"),
        # Hermes refuses to start on a configuration that this does not match.
        extra_paths=("/etc/nemoclaw/hermes.config-hash",),
    ),
    startup=_hermes_startup,
    port_keys={_HERMES_API_PORT: _HERMES_API_KEY},
    restart_is_risky=True,
    has_mcp_inspector=True,
)

_DEEP_AGENTS_CONFIG = {
    "merge": "key-allowlist",
    "require_fresh_tables": ["models", "update"],
    "require_fresh_headers": [
        "# Generated by NemoClaw. This file contains no provider secrets.",
        {"match": "prefix", "value": "# NemoClaw provider route: "},
    ],
    "user_keys": [
        *_keys("boolean", "ui.show_scrollbar ui.show_url_open_toast threads.relative_time"),
        *_keys("enum", "threads.sort_order", values=["updated_at", "created_at"]),
    ],
}
_DEEP_AGENTS = Agent(
    AgentManifest(
        is_terminal=True,
        forward_ports=(),
        config_dir="/sandbox/.deepagents",
        state_dirs=_folders(".state skills agent/skills"),
        state_files=({"path": "config.toml", "restore": _DEEP_AGENTS_CONFIG},),
    ),
    launcher=("/usr/local/lib/nemoclaw/dcode-managed-exec",),
)

_PI_KEYS = [
    *_keys("string", "theme", max_length=128),
    *_keys("boolean", "hideThinkingBlock showCacheMissNotices quietStartup"),
    *_keys("enum", "steeringMode followUpMode", values=["all", "one-at-a-time"]),
    *_keys("enum", "defaultThinkingLevel", values=["off", "minimal", "low", "medium", "high", "xhigh"]),
]
_PI = Agent(
    AgentManifest(
        is_terminal=True,
        forward_ports=(),
        config_dir="/sandbox/.pi/agent",
        state_dirs=_folders("sessions prompts themes", "tools bin"),
        state_files=({"path": "settings.json", "restore": {"merge": "key-allowlist", "user_keys": _PI_KEYS}},),
    )
)

BUILT_IN = {"openclaw": _OPENCLAW, "hermes": _HERMES, "langchain-deepagents-code": _DEEP_AGENTS, "pi": _PI}


def get_agent(name: str) -> Agent:
    """Of an unknown one, only its manifest can say anything."""
    return BUILT_IN.get(name, Agent())
