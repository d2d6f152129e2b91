"""Describe what is specific to each of NemoClaw's agents. To add an agent, add an entry to BUILT_IN."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .registry import RegistryEntry

HOME = "/sandbox"


class AgentManifest(NamedTuple):
    """The settings of an agent that the installed NemoClaw's manifest, and then the user's profile, can override."""

    source: str = "built in"
    # A terminal agent has no process to keep running, and no ports.
    is_terminal: bool = False
    # The primary one comes first.
    forward_ports: tuple[int, ...] = (18789,)
    health_port: int | None = None
    health_path: str = "/health"
    config_dir: str = "/sandbox/.openclaw"
    # Raw values from the manifest. They are validated on use, so that an error in them breaks nothing else.
    state_dirs: tuple[Any, ...] = ()
    state_files: tuple[Any, ...] = ()
    # The remaining fields are not in NemoClaw's files.
    # Whether the entire home directory is the state. If so, the two lists above only describe older backups.
    keeps_whole_home: bool = False
    restart_command: tuple[str, ...] = ()
    extra_paths: tuple[str, ...] = ()
    check_inference: bool = True


@dataclass(frozen=True)
class Startup:
    """The variables and ports that NemoClaw's start script needs in one sandbox."""

    variables: dict[str, str]
    # Variables that are passed on if the container's environment sets them.
    tunables: tuple[str, ...] = ()
    # Ports that no manifest lists, and what each is for.
    forwards: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Agent:
    """Built-in knowledge of one agent, including what no manifest describes."""

    manifest: AgentManifest | None = None
    # Set only for an agent that NemoClaw's start script supervises, which may therefore have a control helper.
    startup: Callable[[RegistryEntry], Startup] | None = None
    # Maps a secondary port of the manifest to the registry key that holds the port allocated in its place.
    port_keys: Mapping[int, str] = field(default_factory=dict)
    # The path that NemoClaw probes if the manifest's probe names only the UI's page.
    health_path_for_ui: str = "/"
    # The path that returns 503 while the agent is alive but not ready.
    readiness_path: str | None = None
    # Whether its built-in restart is known to end the sandbox's main process on some images.
    restart_is_risky: bool = False
    # Directories below config.dir that come with the image, though the manifest does not say so.
    image_directories: Callable[[RegistryEntry | None], list[str]] | None = None
    # The prefix that a command needs to reach the inference route.
    launcher: tuple[str, ...] = ()
    has_mcp_inspector: bool = False
    # Whether it boots only if its directories have the owners and modes that Shields gave them.
    boot_needs_seal: bool = False


def _state_dirs(saved: str, image_owned: str = "") -> tuple[Any, ...]:
    """Build a manifest's `state_dirs` from two space-separated lists of names."""
    return (*saved.split(), *({"path": name, "backup": False} for name in image_owned.split()))


def _user_keys(kind: str, names: str, **bounds: Any) -> list[dict[str, Any]]:
    return [{"key": name, "type": kind, **bounds} for name in names.split()]


def _openclaw_startup(_entry: RegistryEntry) -> Startup:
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


def _openclaw_extensions(entry: RegistryEntry | None) -> list[str]:
    """List the extension directories that come with OpenClaw's image."""
    shipped = "nemoclaw diagnostics-otel brave discord googlechat slack msteams openclaw-weixin whatsapp"
    installs = entry.fields.get("openclawImagePluginInstalls") if entry else None
    recorded = installs if isinstance(installs, list) else ()
    install_paths = (str(each.get("installPath")) for each in recorded if isinstance(each, dict))
    installed = (
        found[1] for path in install_paths if (found := re.search(r"/\.openclaw/extensions/(\w[\w.-]*)$", path))
    )
    return [f"extensions/{name}" for name in sorted({*shipped.split(), *installed})]


_OPENCLAW_RESTART = (
    "env -u OPENCLAW_HOME -u OPENCLAW_STATE_DIR -u OPENCLAW_CONFIG_PATH NEMOCLAW_OPENCLAW_HOST_RESTART=1 "
    "openclaw gateway restart --safe --skip-deferral --json"
)
_OPENCLAW = Agent(
    AgentManifest(
        state_dirs=(
            *_state_dirs(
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
    image_directories=_openclaw_extensions,
    boot_needs_seal=True,
)

_HERMES_API_PORT = 8642
_HERMES_API_PORT_KEY = "hermesApiPort"
_HERMES_DATABASES = "runtime/state.db runtime/cron-executions.db gateway/discord_message_recovery.db kanban.db"


def _hermes_startup(entry: RegistryEntry) -> Startup:
    variables, forwards = {}, {}
    if entry.flag("hermesDashboardEnabled"):
        forwards[entry.port("hermesDashboardPort")] = "dashboard"
        variables["NEMOCLAW_HERMES_DASHBOARD"] = "1"
        variables["NEMOCLAW_HERMES_DASHBOARD_PORT"] = str(entry.port("hermesDashboardPort"))
        variables["NEMOCLAW_HERMES_DASHBOARD_INTERNAL_PORT"] = str(entry.port("hermesDashboardInternalPort"))
        if entry.flag("hermesDashboardTui"):
            variables["NEMOCLAW_HERMES_DASHBOARD_TUI"] = "1"
    variables["NEMOCLAW_HERMES_API_PORT"] = str(entry.port(_HERMES_API_PORT_KEY, _HERMES_API_PORT))
    return Startup(variables, forwards=forwards)


_HERMES = Agent(
    AgentManifest(
        forward_ports=(18789, _HERMES_API_PORT),
        health_port=_HERMES_API_PORT,
        config_dir="/sandbox/.hermes",
        state_dirs=_state_dirs(
            "memories lazy-packages sessions skills plugins cron scripts logs skins plans workspace profiles cache "
            "pairing dashboard-home platforms weixin",
            "hooks",
        ),
        state_files=(
            *("SOUL.md", ".hermes_history"),
            *({"path": path, "strategy": "sqlite_backup"} for path in _HERMES_DATABASES.split()),
        ),
        restart_command=("hermes", "gateway", "restart"),
        # Hermes refuses to start on a configuration that does not match this hash.
        extra_paths=("/etc/nemoclaw/hermes.config-hash",),
    ),
    startup=_hermes_startup,
    port_keys={_HERMES_API_PORT: _HERMES_API_PORT_KEY},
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
        *_user_keys("boolean", "ui.show_scrollbar ui.show_url_open_toast threads.relative_time"),
        *_user_keys("enum", "threads.sort_order", values=["updated_at", "created_at"]),
    ],
}
_DEEP_AGENTS = Agent(
    AgentManifest(
        is_terminal=True,
        forward_ports=(),
        config_dir="/sandbox/.deepagents",
        state_dirs=_state_dirs(".state skills agent/skills"),
        state_files=({"path": "config.toml", "restore": _DEEP_AGENTS_CONFIG},),
    ),
    launcher=("/usr/local/lib/nemoclaw/dcode-managed-exec",),
)

_PI_KEYS = [
    *_user_keys("string", "theme", max_length=128),
    *_user_keys("boolean", "hideThinkingBlock showCacheMissNotices quietStartup"),
    *_user_keys("enum", "steeringMode followUpMode", values=["all", "one-at-a-time"]),
    *_user_keys("enum", "defaultThinkingLevel", values=["off", "minimal", "low", "medium", "high", "xhigh"]),
]
_PI = Agent(
    AgentManifest(
        is_terminal=True,
        forward_ports=(),
        config_dir="/sandbox/.pi/agent",
        state_dirs=_state_dirs("sessions prompts themes", "tools bin"),
        state_files=({"path": "settings.json", "restore": {"merge": "key-allowlist", "user_keys": _PI_KEYS}},),
    )
)

BUILT_IN = {"openclaw": _OPENCLAW, "hermes": _HERMES, "langchain-deepagents-code": _DEEP_AGENTS, "pi": _PI}


def get_agent(name: str) -> Agent:
    """Return the built-in description of an agent. It is empty for an unknown one, which only a manifest describes."""
    return BUILT_IN.get(name, Agent())
