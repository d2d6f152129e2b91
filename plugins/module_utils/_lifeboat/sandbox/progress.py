"""How far a call has got, for others to read. The file counts only while its sandbox's lock is held."""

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
# Until a call's first act.
CHECK = "check"
# It is overwritten in place, always at this length, so that nobody finds it empty.
_LENGTH = 1024
_LOOKS = 3


@dataclass
class Progress:
    step: str
    since: str
    bytes: int
    # These say whose it is without a question to the engine.
    sandbox_id: str
    gateway: str | None
    workspace: str

    def describe(self) -> dict[str, Any]:
        return {"step": self.step, "since": self.since, "bytes": self.bytes}

    def write(self, folder: Path) -> None:
        with suppress(OSError):
            descriptor = private_opener(str(folder / FILE), os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK)
            try:
                os.write(descriptor, json.dumps(asdict(self)).encode().ljust(_LENGTH))
            finally:
                os.close(descriptor)


def read(folder: Path) -> Progress | None:
    for _look in range(_LOOKS):
        try:
            return typed.load(Progress, typed.parse(bounded.read_file(folder / FILE, _LENGTH)), FILE)
        except (OSError, Failure):
            break
        except ValueError:
            # It was read in the middle of a write.
            continue
    return None


def clear(folder: Path) -> None:
    with suppress(OSError):
        (folder / FILE).unlink()
