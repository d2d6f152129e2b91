"""Read a run's hosts out of Ansible's variables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._report.model import build, new_run
from . import backup_faults
from .entries import Host, Run
from .host_results import host_after_turn
from .results import Result, error

_PLATFORMS = ("station", "spark", "jetson", "wsl", "linux")


def unwrapped(value: Any) -> Any:
    """Return a copy without the lazy containers in which Ansible hands out variables."""
    # Before 2.19, an inline vault value is no `str`.
    if getattr(value, "__ENCRYPTED__", False):
        return str(value)
    if isinstance(value, Mapping):
        return {key: unwrapped(item) for key, item in value.items()}
    return [unwrapped(item) for item in value] if isinstance(value, (list, tuple)) else value


def run_of(state: Mapping[str, Any]) -> Run:
    """Return the run that a rollout's state describes."""
    return Run(
        state["id"],
        state["playbook"],
        state["check_mode"],
        state["halted"],
        state["is_local"],
        state["absent"],
        state["not_to_undo"],
    )


def read_host(run: Run, name: str, own: Mapping[str, Any], max_backup_seconds: int | None = None) -> Host:
    """Return a host from its own variables. Raise ValueError if its `lifeboat_platform` is invalid."""
    results = [unwrapped(own.get(f"__lifeboat_{key}") or {}) for key in ("chosen", "seen", "awake", "turn")]
    host = _validated_host(run, name, results)
    for backups in filter(None, (sandbox["backups"] for sandbox in host.sandboxes.values())):
        backups["faults"] += [] if max_backup_seconds is None else backup_faults.overdue(backups, max_backup_seconds)
    host.platform = own.get("lifeboat_platform") or host.platform
    if own.get("lifeboat_platform") and host.platform not in _PLATFORMS:
        raise ValueError(f"lifeboat_platform of {name} must be one of {', '.join(_PLATFORMS)}")
    notes = unwrapped(own.get("lifeboat_notes") or [])
    host.notes += map(str, notes if isinstance(notes, list) else [notes])
    return host


def _validated_host(run: Run, name: str, results: list[Result]) -> Host:
    """Return the host, or one with a problem if its results are malformed, so that the others are still served."""
    try:
        host = host_after_turn(run, name, *results)
        build([{**new_run(run.goal), "id": run.id}], [host.entry(run)])
    except (ValueError, LookupError, TypeError, AttributeError) as fault:
        message = f"what it returned cannot be read: {type(fault).__name__}: {fault}"
        problem = error("result-unreadable", message, "Run again with -v, and read this host's results.")
        return Host(name, problems=[problem], has_unexpected_failure=True)
    return host
