"""The results of modules as a host's entry, so that they read as a report does."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from .advice import has_repair
from .model import offline
from .shape import Entry, ReportError, is_list


def entry_of(results: Any, name: str) -> Entry:
    """Takes a result, a loop's, a sandbox out of either, or a list of any of those."""
    entry: Entry = {"name": name, "problems": [], "notes": [], "sandboxes": []}
    for result in _flattened(results):
        if "name" in result and ("outcome" in result or "healthy" in result):
            entry["sandboxes"].append(_sandbox(result))
            continue
        has_failed = result.get("failed") or result.get("unreachable")
        if "sandboxes" not in result and not has_failed:
            raise ReportError("it takes a report, or the results of sandbox_info or sandbox_recover")
        sandboxes, host = [_sandbox(sandbox) for sandbox in result.get("sandboxes", ())], result.get("host") or {}
        entry["sandboxes"] += sandboxes
        entry["notes"] += _notes(host)
        entry["problems"] += host.get("problems", ())
        if has_failed and not any(each.get("error") for each in sandboxes):
            entry["problems"].append(_problem_of(result))
    return entry


def _problem_of(result: Mapping[str, Any]) -> Entry:
    if result.get("unreachable"):
        return offline(str(result.get("msg")))
    hint = "Mend what the message names, then run again."
    return result.get("error") or {"code": "task-failed", "layer": "host", "msg": str(result.get("msg")), "hint": hint}


def _flattened(results: Any) -> Iterator[Mapping[str, Any]]:
    if is_list(results):
        for result in results:
            yield from _flattened(result)
    elif not isinstance(results, Mapping):
        raise ReportError(f"it takes a report or the results of modules, and was given {type(results).__name__}")
    elif "results" in results:
        yield from _flattened(results["results"])
    elif not results.get("skipped"):
        yield results


def _sandbox(found: Mapping[str, Any]) -> Entry:
    return {**found, "outcome": found.get("outcome") or _diagnosed(found), "notes": found.get("notes") or _notes(found)}


def _diagnosed(found: Mapping[str, Any]) -> str:
    if found["healthy"] or found.get("stopped"):
        return "healthy" if found["healthy"] else "stopped"
    if (found.get("error") or {}).get("code") in ("sandbox-busy", "shields-timer-running", "backing-off"):
        return "deferred"
    return "planned" if has_repair({"plan": list(found.get("plan") or ())}) else "needs_operator"


def _notes(found: Mapping[str, Any]) -> list[str]:
    return [f"{finding['msg']} [{finding['code']}]" for finding in found.get("findings", ())]
