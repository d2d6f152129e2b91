"""The one adapter between AnsibleModule and the package. Private: it can change in any release."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ._lifeboat.core.errors import Code, Failure
from ._lifeboat.core.report import Report
from ._lifeboat.core.text import printable, redact
from ._lifeboat.engine.connection import require_sdk
from ._lifeboat.host.account import shed_inherited_home
from ._lifeboat.host.worker import run_detached
from ._lifeboat.recovery.discovery import Host
from ._lifeboat.recovery.options import Options

Spec = dict[str, dict[str, Any]]
Operation = Callable[[Host, dict[str, Any]], None]

# Each of these has a doc fragment of the same name.
CONNECTION: Spec = {
    "docker_host": {"type": "str"},
    "gateway": {"type": "str"},
    "workspace": {"type": "str", "default": "default"},
    "openshell": {"type": "path"},
    "nemoclaw_dir": {"type": "path"},
    "store": {"type": "path"},
    "timeout": {"type": "int", "default": 120},
    "stall_timeout": {"type": "int", "default": 60},
    "gateway_service": {"type": "str"},
    "profile": {"type": "raw"},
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
        },
    }
}


class _Module(AnsibleModule):  # type: ignore[misc]
    def fail_json(self, msg: str, **result: Any) -> None:
        """Ansible's own check of the options fails through here too, and gets the same shape of result."""
        defaults = {"changed": False, "actions": [], "error": Failure(Code.INVALID_INPUT, msg).describe()}
        super().fail_json(msg=msg, **{**defaults, **result})


def run_module(operation: Operation, spec: Spec, *, read_only: bool = False, **rules: Any) -> None:
    module = _Module(argument_spec={**CONNECTION, **spec}, supports_check_mode=True, **rules)
    report = Report(check_mode=module.check_mode)

    def work() -> dict[str, Any]:
        try:
            require_sdk()
            shed_inherited_home()
            operation(Host(Options.from_params(module.params), report), module.params)
        except Exception as error:
            failure = Failure.of(error)
            return _result(report, failure.for_sandbox(name) if (name := module.params["name"]) else failure)
        return _result(report, None)

    try:
        result = work() if read_only or module.check_mode else run_detached(work)
    except Failure as failure:
        # The worker died, and nobody can say that it changed nothing.
        result = {**_result(report, failure), "changed": True}
    for warning in result.pop("warnings"):
        module.warn(warning)
    if not module._diff or not result["diff"]:
        del result["diff"]
    if "error" in result:
        module.fail_json(**result)
    module.exit_json(**result)


def _result(report: Report, failure: Failure | None) -> dict[str, Any]:
    result = {**report.results, "changed": bool(report.actions), "actions": report.actions}
    result.update(warnings=report.warnings, diff=report.diffs)
    if failure:
        result.update(msg=failure.message, error=failure.describe())
        if failure.code is Code.INTERNAL_ERROR:
            result["exception"] = redact("".join(traceback.format_exception(Failure, failure, failure.__traceback__)))
    return dict(_as_valid_text(result))


def _as_valid_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {_as_valid_text(key): _as_valid_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_valid_text(item) for item in value]
    return printable(value) if isinstance(value, str) else value
