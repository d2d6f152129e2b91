"""Publish a call's progress for other runs to read. The file is valid only while its sandbox's lock is held."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..core.errors import Failure
from ..core.io import bounded
from ..core.io.durable import private_opener
from ..core.parsing import typed

FILE = "progress.json"
# The step until a call's first action.
CHECK = "check"
# It is overwritten in place, always at this length, so that nobody finds it empty.
_LENGTH = 1024
_READ_ATTEMPTS = 3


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
            descriptor = private_opener(str(directory / FILE), os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK)
            try:
                os.write(descriptor, json.dumps(asdict(self)).encode().ljust(_LENGTH))
            finally:
                os.close(descriptor)


def read(directory: Path) -> Progress | None:
    """Return the published progress, or None if there is none that can be read."""
    for _attempt in range(_READ_ATTEMPTS):
        try:
            return typed.load(Progress, typed.parse(bounded.read_file(directory / FILE, _LENGTH)), FILE)
        except (OSError, Failure):
            break
        except ValueError:
            # It was read in the middle of a write.
            continue
    return None


def clear(directory: Path) -> None:
    with suppress(OSError):
        (directory / FILE).unlink()
