"""How much is accepted from outside. docs/limits.md gives the reasons."""

from __future__ import annotations

from .errors import Code, Failure

ENTRIES = 5_000_000
PATH_DEPTH = 1_000
PATH_BYTES = 4_095
MANIFEST_BYTES = 256 << 20
JOURNAL_BYTES = 16 << 20


def exceeded(subject: str, limit: int, unit: str) -> Failure:
    return Failure(Code.LIMIT_EXCEEDED, f"{subject} is past the limit of {limit:,} {unit}")
