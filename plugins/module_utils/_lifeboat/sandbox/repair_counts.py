"""The count of a sandbox's repairs. It is no part of the journal, since no repair may fail for want of it."""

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
    succeeded: int = 0
    failed: int = 0
    # Those that did not hold, and count towards the limit.
    in_a_row: int = 0
    # Of the last repair: seconds since 1970, the boot that it ran in, and its error's code.
    time: float = 0.0
    boot_id: str = ""
    error: str | None = None
    under_way: bool = False
    format: int = FORMAT


def read(folder: Path) -> RepairCounts:
    """One that cannot be read counts as empty."""
    with suppress(OSError, Failure, ValueError, TypeError, KeyError):
        data = typed.parse(bounded.read_file(folder / FILE, bounded.SMALL_FILE_BYTES))
        if typed.load(int, data["format"], "format") > FORMAT:
            return RepairCounts(format=data["format"])
        tally = typed.load(RepairCounts, data, FILE)
        if min(tally.succeeded, tally.failed, tally.in_a_row) >= 0 and 0 <= tally.time < _YEAR_5000:
            return tally
    return RepairCounts()


def write(folder: Path, tally: RepairCounts) -> None:
    """Raises OSError. A power cut may take the last count back, and no more."""
    if tally.format > FORMAT:
        raise OSError(f"{folder / FILE} has format {tally.format}, and this release writes {FORMAT}")
    try:
        with synced_file(folder / _DRAFT) as file:
            file.write(json.dumps(asdict(tally), indent=1).encode() + b"\n")
        (folder / _DRAFT).replace(folder / FILE)
    finally:
        discard_draft(folder)


def discard_draft(folder: Path) -> None:
    with suppress(OSError):
        (folder / _DRAFT).unlink()
