"""Write and read one sandbox's audit trail, as docs/formats.md describes it. The writer holds the lock."""

from __future__ import annotations

import json
import os
import secrets
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

from ..core.errors import Failure
from ..core.io import bounded
from ..core.io.durable import private_opener
from ..core.parsing import times, typed
from ..core.text import one_line

FORMAT = 1
FINISHED, FAILED, INTERRUPTED = "finished", "failed", "interrupted"
# Newest first.
FILES = ("audit.jsonl", "audit.1.jsonl")
_MAX_FILE_BYTES = 256 << 10
_SHOWN_KEYS = ("time", "action", "detail")


def timestamp(seconds: float | None = None) -> str:
    moment = datetime.now(timezone.utc) if seconds is None else datetime.fromtimestamp(seconds, timezone.utc)
    return moment.strftime(times.FORM)


class Trail:
    """Appends one call's lines to the audit trail. Its methods raise OSError."""

    def __init__(self) -> None:
        self._call = secrets.token_hex(6)
        self._acts = 0

    def act(self, directory: Path, action: str, detail: str) -> None:
        """Log an action. Before the call's first, mark the previous call as interrupted if it logged no end."""
        self._acts += 1
        if self._acts == 1:
            for last in history(directory, 1):
                if last["action"] not in (FINISHED, FAILED, INTERRUPTED):
                    self._append(
                        directory, INTERRUPTED, f"the previous call was interrupted at or after {last['action']}"
                    )
        self._append(directory, action, detail)

    def log_killed_backup(self, directory: Path, since: str) -> None:
        self._append(directory, INTERRUPTED, f"the previous call was interrupted in a backup that began at {since}")

    def end(self, directory: Path, failure: Failure | None) -> None:
        """Log how the call ended. A call that did nothing leaves no line, so that a timer does not fill the trail."""
        if self._acts and failure:
            self._append(directory, FAILED, f"{failure.code.public_name}: {failure.message}")
        elif self._acts:
            self._append(directory, FINISHED, f"{self._acts} {'act' if self._acts == 1 else 'acts'}")

    def _append(self, directory: Path, action: str, detail: str) -> None:
        newer, older = (directory / name for name in FILES)
        event = {"time": timestamp(), "call": self._call, "action": action, "detail": one_line(detail)}
        line = json.dumps({"format": FORMAT, **event}).encode() + b"\n"
        if newer.is_file() and newer.stat().st_size + len(line) > _MAX_FILE_BYTES:
            newer.replace(older)
        with open(newer, "a+b", opener=private_opener) as file:
            size = file.tell()
            is_torn = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
            file.write(b"\n" + line if is_torn else line)


def history(directory: Path, most: int = 20) -> list[dict[str, str]]:
    """Return the latest events, oldest first. Lines that are torn, damaged or of a later format are skipped."""
    found: list[dict[str, str]] = []
    for name in FILES:
        with suppress(OSError, Failure):
            for line in reversed(bounded.read_file(directory / name, _MAX_FILE_BYTES).splitlines()):
                found += _event_in(line)
                if len(found) == most:
                    return found[::-1]
    return found[::-1]


def _event_in(line: bytes) -> list[dict[str, str]]:
    """Return a list of the line's event, or an empty list if the line is not valid."""
    with suppress(ValueError, TypeError, KeyError):
        if (event := typed.parse(line))["format"] == FORMAT and times.is_time(event["time"]):
            return [{key: typed.load(str, event[key], key) for key in _SHOWN_KEYS}]
    return []
