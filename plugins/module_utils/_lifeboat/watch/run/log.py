"""Lines for the system's journal."""

from __future__ import annotations

import sys

from ...core.call_result import CallResult
from ...core.text import one_line


def say(message: str) -> None:
    # One write, since sandboxes are worked on side by side.
    sys.stdout.write(f"lifeboat: {one_line(message)}\n")
    sys.stdout.flush()


def tell(report: CallResult) -> None:
    for action in report.actions:
        say(f"{action['sandbox']}: {action['action']} ({action['detail']})")
    for warning in report.warnings:
        say(warning)
