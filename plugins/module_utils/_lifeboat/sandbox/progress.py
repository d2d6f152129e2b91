"""Publish a call's progress for other runs to read. The file is valid only while its sandbox's lock is held."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..core.io import logbook
from ..core.parsing import typed

FILE = "progress.json"
# The step until a call's first action.
CHECK = "check"


@dataclass
class Progress:
    """The step that a call is at, since when, and how many bytes it has moved."""

    step: str
    since: str
    bytes: int
    # These identify the sandbox without a request to the engine.
    sandbox_id: str
    gateway: str | None
    workspace: str

    def describe(self) -> dict[str, Any]:
        return {"step": self.step, "since": self.since, "bytes": self.bytes}

    def write(self, directory: Path) -> None:
        with suppress(OSError):
            logbook.overwrite(directory / FILE, asdict(self))


def read(directory: Path) -> Progress | None:
    """Return the published progress, or None if there is none that can be read."""
    with suppress(ValueError):
        return typed.load(Progress, logbook.read(directory / FILE), FILE)
    return None


def clear(directory: Path) -> None:
    with suppress(OSError):
        (directory / FILE).unlink()
