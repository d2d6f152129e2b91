"""Argument specs that the modules share. The controller reads them too, so this imports nothing. Private."""

from __future__ import annotations

from typing import Any

Spec = dict[str, dict[str, Any]]

_RULES: Spec = {
    "keep": {"type": "int"},
    "keep_within": {"type": "str"},
    "keep_daily": {"type": "int"},
    "keep_weekly": {"type": "int"},
}

# Each of these has a doc fragment of the same name.
CONNECTION: Spec = {
    "docker_host": {"type": "str"},
    "gateway": {"type": "str"},
    "workspace": {"type": "str"},
    "deployment_dirs": {"type": "list", "elements": "path"},
    "deployment_environment_file": {"type": "path"},
    "openshell": {"type": "path"},
    "nemoclaw_dir": {"type": "path"},
    "store": {"type": "path"},
    "timeout": {"type": "int", "default": 120},
    "stall_timeout": {"type": "int", "default": 60},
    "gateway_service": {"type": "str"},
    "gateway_database": {"type": "path"},
    "allow_revive": {"type": "bool", "default": True},
    "allow_acl_loss": {"type": "bool", "default": False},
    "profile": {"type": "raw"},
    "check_gpu": {"type": "bool", "default": True},
    "restic": {
        "type": "dict",
        "options": {
            "repository": {"type": "str"},
            "password_file": {"type": "path", "no_log": False},
            "environment_file": {"type": "path"},
            "options": {"type": "list", "elements": "str"},
            "executable": {"type": "path"},
            "init": {"type": "bool", "default": False},
            **_RULES,
        },
    },
    "forwarding": {
        "type": "dict",
        "options": {
            "shape": {"type": "str", "choices": ["auto", "ssh", "service"], "default": "auto"},
            "handoff_timeout": {"type": "int", "default": 60},
            "listener_retries": {"type": "int", "default": 3},
            "list_timeout": {"type": "int", "default": 15},
        },
    },
}
STATE: Spec = {
    "paths": {"type": "list", "elements": "str"},
    "excludes": {"type": "list", "elements": "str"},
    "outside_changes": {"type": "str", "choices": ["save", "carry", "refuse", "ignore"]},
}
HEALTH: Spec = {
    "health": {
        "type": "dict",
        "mutually_exclusive": [("command", "http")],
        "options": {
            "command": {"type": "list", "elements": "str"},
            "http": {
                "type": "dict",
                "options": {
                    "port": {"type": "int", "required": True},
                    "path": {"type": "str", "default": "/"},
                    "status": {"type": "list", "elements": "int", "default": [200]},
                },
            },
            "settle": {"type": "float"},
            "timeout": {"type": "float"},
        },
    }
}
BACKOFF: Spec = {
    "backoff": {
        "type": "dict",
        "options": {
            "delay": {"type": "int", "default": 300},
            "limit": {"type": "int", "default": 6},
            "reset_after": {"type": "int", "default": 3600},
        },
    }
}
CHOICE: Spec = {
    "backup_id": {"type": "str", "default": "latest"},
    "before": {"type": "str"},
    "source_host": {"type": "str"},
}

# The module sandbox_backup documents these, and its timer takes them too.
SAVING: Spec = {
    **_RULES,
    "consistency": {"type": "str", "choices": ["live", "cold"], "default": "live"},
    "allow_unproven": {"type": "bool", "default": False},
    "max_pause": {"type": "float", "default": 10},
    "before_backup": {"type": "list", "elements": "str"},
    "after_backup": {"type": "list", "elements": "str"},
    "scope": {"type": "str", "choices": ["all", "declared"], "default": "all"},
}
