"""Read a run's hosts out of Ansible's variables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._report.model import build, new_run
from .entries import Host, Run
from .results import Result, error
from .turns import host_after

_PLATFORMS = ("station", "spark", "jetson", "wsl", "linux")


def plain(value: Any) -> Any:
    """Without the lazy containers in which Ansible hands out variables."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, (list, tuple)) else value


def run_of(state: Mapping[str, Any]) -> Run:
    return Run(state["id"], state["playbook"], state["check_mode"], state["halted"], state["is_local"])


def read_host(run: Run, name: str, own: Mapping[str, Any]) -> Host:
    look, awake, turn = (plain(own.get(f"__lifeboat_{key}") or {}) for key in ("seen", "awake", "turn"))
    host = _reportable(run, name, look, awake, turn)
    host.platform = own.get("lifeboat_platform") or host.platform
    if own.get("lifeboat_platform") and host.platform not in _PLATFORMS:
        raise ValueError(f"lifeboat_platform of {name} must be one of {', '.join(_PLATFORMS)}")
    notes = plain(own.get("lifeboat_notes") or [])
    host.notes += map(str, notes if isinstance(notes, list) else [notes])
    return host


def _reportable(run: Run, name: str, look: Result, awake: Result, turn: Result) -> Host:
    """A host whose answers make no sense is a finding, and costs the others neither their turn nor the report."""
    try:
        host = host_after(run, name, look, awake, turn)
        build([{**new_run(run.goal), "id": run.id}], [host.entry(run)])
    except (ValueError, LookupError, TypeError, AttributeError) as fault:
        message = f"what it returned cannot be read: {type(fault).__name__}: {fault}"
        problem = error("result-unreadable", message, "Run again with -v, and read this host's results.")
        return Host(name, problems=[problem], broke_down=True)
    return host
