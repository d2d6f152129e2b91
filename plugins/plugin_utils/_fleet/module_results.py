"""Turn what a user's own tasks registered into a host's entry of a report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from .._report.model import offline
from .._report.schema import Entry, ReportError, is_list, salvage_optional_fields
from .entries import notes_of, sandbox_entry
from .results import Result, error_of, unreachable


def entry_of(results: Any, name: str) -> Entry:
    """Return the entry for a module's result, a loop's, a sandbox out of either, or a list of any of those."""
    entry: Entry = {"name": name, "problems": [], "notes": [], "sandboxes": []}
    for result in _flattened(results):
        if "name" in result and ("outcome" in result or "healthy" in result):
            entry["sandboxes"].append(_sandbox(result))
        elif why := unreachable([result]):
            entry["problems"].append(offline(why))
        elif "sandboxes" in result or result.get("failed"):
            sandboxes = [_sandbox(found) for found in result.get("sandboxes", ())]
            host = result.get("host") or {}
            entry["sandboxes"] += sandboxes
            entry["notes"] += notes_of(host)
            entry["problems"] += host.get("problems", ())
            if result.get("failed") and not any(sandbox.get("error") for sandbox in sandboxes):
                entry["problems"].append(error_of(result))
        else:
            raise ReportError("it takes a report, or the results of sandbox_info or sandbox_recover")
    return entry


def _flattened(results: Any) -> Iterator[Result]:
    """Yield the results inside any lists and loops, except those that were skipped."""
    if is_list(results):
        for result in results:
            yield from _flattened(result)
    elif not isinstance(results, Mapping):
        raise ReportError(f"it takes a report or the results of modules, and was given {type(results).__name__}")
    elif "results" in results:
        yield from _flattened(results["results"])
    elif not results.get("skipped"):
        yield results


def _sandbox(found: Result) -> Entry:
    """Return a sandbox of `sandbox_recover` as it is, and one of `sandbox_info` with an outcome."""
    if "outcome" in found:
        return dict(found)
    derived = sandbox_entry(found)
    return {
        **found,
        **salvage_optional_fields(found)[0],
        **{key: derived[key] for key in ("outcome", "notes", "backups")},
    }
