"""The program's exit statuses."""

from __future__ import annotations

DONE = 0
# Python's own, for an exception that nobody caught.
CRASHED = 1
NEEDS_OPERATOR = 2
CANNOT_RUN = 3
BUSY = 75
