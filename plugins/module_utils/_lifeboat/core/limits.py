"""Limit how much state is accepted. docs/limits.md gives the reasons."""

from __future__ import annotations

from .errors import Code, Failure

ENTRIES = 2_000_000
PARTS = 1_000
# Each entry can have a tar of its own, and so can each part that has none.
TARS = ENTRIES + PARTS
PATH_DEPTH = 1_000
# The engine silently omits any path over 4,095 bytes. The parent directory of such a path is longer than this.
PATH_BYTES = 3_800
PATTERN_BYTES = 64 << 10
# Of one entry, in a tar or an index.
HEADER_BYTES = 1 << 20
INDEX_BYTES = 1 << 30
MANIFEST_BYTES = 64 << 20
MANIFEST_VALUES = 3_000_000
JOURNAL_BYTES = 16 << 20


def exceeded(subject: str, limit: int, unit: str) -> Failure:
    """Return the failure for a limit that was exceeded."""
    return Failure(Code.LIMIT_EXCEEDED, f"{subject} is past the limit of {limit:,} {unit}")


def check_entries(count: int, subject: str = "the state") -> None:
    """Raise if there are too many entries."""
    if count > ENTRIES:
        raise exceeded(subject, ENTRIES, "entries")


def check_path(path: str) -> None:
    """Raise if a path is too deep or too long."""
    # A character takes at most four bytes, so most paths need no further check.
    if len(path) * 4 > PATH_BYTES:
        if path.count("/") > PATH_DEPTH:
            raise exceeded(f"the path {path[:120]}...", PATH_DEPTH, "levels")
        if len(path.encode(errors="replace")) > PATH_BYTES:
            raise exceeded(f"the path {path[:120]}...", PATH_BYTES, "bytes")
