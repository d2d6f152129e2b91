"""Write lines to the system's journal."""

from __future__ import annotations

import sys

from ...core.call_result import CallResult
from ...core.text import one_line


def log(message: str) -> None:
    # A single write, so that lines from parallel threads do not mix.
    sys.stdout.write(f"lifeboat: {one_line(message)}\n")
    sys.stdout.flush()


def log_result(report: CallResult) -> None:
    """Log the actions and the warnings of a call."""
    for action in report.actions:
        log(f"{action['sandbox']}: {action['action']} ({action['detail']})")
    for warning in report.warnings:
        log(warning)
