"""Read NemoClaw's records of a sandbox's Shields: whether it is locked, and the timer that locks it again."""

from __future__ import annotations

import re
import shlex
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import Code, Failure, host_io
from ..core.io import bounded
from ..core.parsing import typed
from ..host import processes
from .registry import RegistryEntry

_RETIRED_IN = (0, 0, 120)
_CENTURY_SECONDS = 100 * 365 * 86400


def _read_object(file: Path) -> dict[str, Any] | None:
    """Return the JSON object in a file, or None if the file is missing. Raise ValueError if it holds anything else."""
    with host_io(f"read {file}"):
        try:
            return typed.load(dict[str, Any], typed.parse(bounded.read_file(file, bounded.SMALL_FILE_BYTES)), "it")
        except FileNotFoundError:
            return None
        except IsADirectoryError:
            raise ValueError("it is a directory") from None


def read_record(file: Path) -> dict[str, Any] | None:
    """Return the JSON object in a file: None if the file is missing, and an empty one if it holds anything else."""
    with suppress(ValueError):
        return _read_object(file)
    return {}


def _damaged(file: Path) -> Failure:
    hint = "Run `nemoclaw NAME shields status` and follow its advice."
    return Failure(Code.SHIELDS_ACCESS_FAILED, f"{file} is damaged, so its Shields are unknown", hint=hint)


def _parse_time(text: Any) -> float | None:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(str(text).replace("Z", "+00:00")).timestamp()
    return None


class Timer(NamedTuple):
    """NemoClaw's process that raises a sandbox's Shields again at `restore_at`."""

    token: str
    restore_at: float
    # A reboot ends it, and then nothing locks the sandbox again.
    is_alive: bool


class Shields(NamedTuple):
    """The state of one sandbox's Shields, read afresh at each access."""

    entry: RegistryEntry

    @property
    def are_retired(self) -> bool:
        """Return whether this NemoClaw no longer has Shields. An upgrade leaves their records behind."""
        return self.entry.is_at_least(_RETIRED_IN)

    def _record(self) -> dict[str, Any]:
        if not self.are_retired:
            return self._read_record()
        # Until it is rebuilt, a sandbox that was locked still has the start script that requires the lock.
        if (self.entry.image_release or _RETIRED_IN) < _RETIRED_IN:
            with suppress(Failure):
                if self._read_record().get("shieldsDown") is False:
                    return {"shieldsDown": False}
        return {}

    def _read_record(self) -> dict[str, Any]:
        file = self.entry.state_directory / f"shields-{self.entry.name}.json"
        with suppress(ValueError):
            record = _read_object(file) or {}
            if record.get("shieldsDown") is None or isinstance(record["shieldsDown"], bool):
                return record
        raise _damaged(file)

    @property
    def posture(self) -> str:
        """Return `locked`, `unlocked for a time` or `mutable`."""
        is_down = self._record().get("shieldsDown")
        if is_down is None:
            return "mutable"
        return "unlocked for a time" if is_down else "locked"

    @property
    def is_locked(self) -> bool:
        return self.posture == "locked"

    @property
    def timer(self) -> Timer | None:
        """Return the timer, or None if there is none or its record is damaged.

        A damaged record, as after a power cut, only blocks new work. It must not block a start or a rollback.
        """
        try:
            return self._read_timer()
        except Failure:
            return None

    def _read_timer(self) -> Timer | None:
        file = self.entry.state_directory / f"shields-timer-{self.entry.name}.json"
        if self.are_retired or (marker := read_record(file)) is None:
            return None
        token = marker.get("processToken")
        restore_at = _parse_time(marker.get("restoreAt"))
        if marker.get("sandboxName") != self.entry.name or restore_at is None:
            raise _damaged(file)
        if token is None:
            # Without a token, no timer can take over the lock. The Shields record still says when they are due.
            return None
        if not isinstance(token, str) or not re.fullmatch(r"[0-9a-f]{32}", token):
            raise _damaged(file)
        ticks = processes.start_ticks(marker["pid"]) if processes.is_pid(marker.get("pid")) else None
        is_same_process = marker.get("timerProcessStartIdentity") in (None, f"proc:{ticks}")
        return Timer(token, restore_at, is_alive=ticks is not None and is_same_process)

    def check_not_overdue(self) -> None:
        """Raise if the Shields were lowered for a time that has now passed."""
        timer = self.timer
        record = self._record()
        due = timer.restore_at if timer else None
        lowered_at = _parse_time(record.get("shieldsDownAt"))
        window = record.get("shieldsDownTimeout")
        if timer is None and record.get("shieldsDown") and lowered_at and isinstance(window, (int, float)):
            due = lowered_at + max(0, min(window, _CENTURY_SECONDS))
        if due is None or time.time() < due:
            return
        if timer and timer.is_alive:
            raise Failure(Code.SANDBOX_BUSY, f"NemoClaw's timer is about to lock {self.entry.name} again")
        message = f"the Shields of {self.entry.name} were due to go up again, and nothing has put them up"
        commands = [shlex.join(self.entry.command("shields", "up"))]
        raise Failure(Code.SHIELDS_AUTO_RESTORE_REQUIRED, message, commands=commands)

    def check_no_timer(self) -> None:
        """Raise if a timer is set, or if its record is damaged."""
        if timer := self._read_timer():
            due = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(timer.restore_at))
            message = f"the Shields of {self.entry.name} are down until {due}"
            raise Failure(Code.SHIELDS_TIMER_RUNNING, f"{message}, and an interrupted run would leave it contained")
