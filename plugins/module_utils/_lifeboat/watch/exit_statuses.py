"""Exit statuses of the watch's program."""

from __future__ import annotations

DONE = 0
# Python's status for an uncaught exception.
CRASHED = 1
NEEDS_OPERATOR = 2
CANNOT_RUN = 3
BUSY = 75
