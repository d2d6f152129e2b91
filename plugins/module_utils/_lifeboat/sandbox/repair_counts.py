"""Count a sandbox's repairs. The counts are kept out of the journal, so that losing them fails no repair."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from ..core.errors import Failure
from ..core.io import bounded
from ..core.io.durable import synced_file
from ..core.parsing import typed

FORMAT = 1
FILE = "repairs.json"
_DRAFT = f".{FILE}.draft"
_YEAR_5000 = 1e11


@dataclass(frozen=True)
class RepairCounts:
    """How many repairs succeeded and failed, and how the last one went."""

    succeeded: int = 0
    failed: int = 0
    # Repairs whose effect did not last. They count towards the limit.
    in_a_row: int = 0
    # Of the last repair: seconds since 1970, the boot that it ran in, and its error's code.
    time: float = 0.0
    boot_id: str = ""
    error: str | None = None
    under_way: bool = False
    format: int = FORMAT


def read(directory: Path) -> RepairCounts:
    """Return the counts, which are empty if the file cannot be read."""
    with suppress(OSError, Failure, ValueError, TypeError, KeyError):
        data = typed.parse(bounded.read_file(directory / FILE, bounded.SMALL_FILE_BYTES))
        if typed.load(int, data["format"], "format") > FORMAT:
            return RepairCounts(format=data["format"])
        counts = typed.load(RepairCounts, data, FILE)
        if min(counts.succeeded, counts.failed, counts.in_a_row) >= 0 and 0 <= counts.time < _YEAR_5000:
            return counts
    return RepairCounts()


def write(directory: Path, counts: RepairCounts) -> None:
    """Replace the counts atomically, or raise OSError. A power cut may lose the last update, and no more."""
    if counts.format > FORMAT:
        raise OSError(f"{directory / FILE} has format {counts.format}, and this release writes {FORMAT}")
    try:
        with synced_file(directory / _DRAFT) as file:
            file.write(json.dumps(asdict(counts), indent=1).encode() + b"\n")
        (directory / _DRAFT).replace(directory / FILE)
    finally:
        discard_draft(directory)


def discard_draft(directory: Path) -> None:
    with suppress(OSError):
        (directory / _DRAFT).unlink()
