"""Write and read one sandbox's audit trail, as docs/formats.md describes it. The writer holds the lock."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timezone
from itertools import islice
from pathlib import Path

from ..core.errors import Failure
from ..core.io import logbook
from ..core.parsing import times, typed
from ..core.text import one_line

FORMAT = 1
FINISHED, FAILED, INTERRUPTED = "finished", "failed", "interrupted"
# Newest first.
FILES = ("audit.jsonl", "audit.1.jsonl")
# The actions that only make or manage backups.
BACKUP_ACTIONS = ("save", "remove-backup", "send-backup", "forget-backup", "hold-backup", "create-repository")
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
        event = {"time": timestamp(), "call": self._call, "action": action, "detail": one_line(detail)}
        logbook.append(directory, FILES, {"format": FORMAT, **event})


def history(directory: Path, most: int = 20) -> list[dict[str, str]]:
    """Return the latest events, oldest first."""
    return list(islice(newest_first(directory), most))[::-1]


def newest_first(directory: Path) -> Iterator[dict[str, str]]:
    """Yield the events. Lines that are torn, damaged or of a later format are skipped."""
    for event in logbook.newest_first(directory, FILES):
        with suppress(ValueError, TypeError, KeyError):
            if event["format"] == FORMAT and times.is_time(event["time"]):
                yield {key: typed.load(str, event[key], key) for key in _SHOWN_KEYS}
