"""Publish reports for the later jobs of a workflow, and read them back from those jobs' variables."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

from .model import checked
from .schema import Entry

PREFIX = "lifeboat_report_run_"


def of(report: Entry) -> Entry:
    """Return a report's artifacts. AWX merges those of slices by top-level key, so each report gets its own key."""
    ids = [run["id"] for run in report["runs"]]
    is_usable = len(ids) == 1 and ids[0].isascii() and ids[0].isalnum()
    key = ids[0] if is_usable else hashlib.sha256(ascii(ids).encode()).hexdigest()[:12]
    return {PREFIX + key: report, "lifeboat_report_summary": report["summary"]}


def among(variables: Mapping[str, Any], copy: Callable[[Any], Any]) -> list[Entry]:
    """Return the validated reports that earlier jobs published in the variables."""
    return [checked(copy(variables[name]), name) for name in sorted(variables) if name.startswith(PREFIX)]
