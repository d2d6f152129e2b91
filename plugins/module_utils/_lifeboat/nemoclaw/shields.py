"""NemoClaw's records of a sandbox's Shields: whether it is locked, and the timer that locks it again."""

from __future__ import annotations

import re
import shlex
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from ..core.errors import Code, Failure, host_io
from ..core.io import bounded
from ..core.parsing import typed
from ..host import processes
from .registry import RegistryEntry

_RETIRED_IN = (0, 0, 120)
_CENTURY = 100 * 365 * 86400


def _read_object(file: Path) -> dict[str, Any] | None:
    """None if there is no such file. Raises ValueError if it does not hold a JSON object."""
    with host_io(f"read {file}"):
        try:
            return typed.load(dict[str, Any], typed.parse(bounded.read_file(file, bounded.SMALL_FILE_BYTES)), "it")
        except FileNotFoundError:
            return None
        except IsADirectoryError:
            raise ValueError("it is a folder") from None


def read_record(file: Path) -> dict[str, Any] | None:
    """None if there is no such file, and empty if it does not hold a JSON object."""
    with suppress(ValueError):
        return _read_object(file)
    return {}


def _damaged(file: Path) -> Failure:
    hint = "Run `nemoclaw NAME shields status` and follow its advice."
    return Failure(Code.SHIELDS_ACCESS_FAILED, f"{file} is damaged, so its Shields are unknown", hint=hint)


def _instant(text: Any) -> float | None:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(str(text).replace("Z", "+00:00")).timestamp()
    return None


@dataclass(frozen=True)
class Timer:
    token: str
    restore_at: float
    # A reboot ends it, and then nothing locks the sandbox again.
    is_alive: bool


@dataclass(frozen=True)
class Shields:
    row: RegistryEntry

    @property
    def are_retired(self) -> bool:
        """Say whether NemoClaw has no Shields any more. An upgrade leaves their records where they were."""
        return self.row.is_run_by(_RETIRED_IN)

    def _record(self) -> dict[str, Any]:
        if not self.are_retired:
            return self._read_record()
        # Until it is rebuilt, a sandbox that was locked still has the start script that insists on the lock.
        if (self.row.image_release or _RETIRED_IN) < _RETIRED_IN:
            with suppress(Failure):
                if self._read_record().get("shieldsDown") is False:
                    return {"shieldsDown": False}
        return {}

    def _read_record(self) -> dict[str, Any]:
        file = self.row.state_folder / f"shields-{self.row.name}.json"
        with suppress(ValueError):
            record = _read_object(file) or {}
            if record.get("shieldsDown") is None or isinstance(record["shieldsDown"], bool):
                return record
        raise _damaged(file)

    @property
    def posture(self) -> str:
        is_down = self._record().get("shieldsDown")
        return "locked" if is_down is False else "unlocked for a time" if is_down else "mutable"

    @property
    def is_locked(self) -> bool:
        return self.posture == "locked"

    @property
    def timer(self) -> Timer | None:
        """A damaged record, as after a power cut, keeps only new work from beginning: no start and no rollback."""
        try:
            return self._read_timer()
        except Failure:
            return None

    def _read_timer(self) -> Timer | None:
        file = self.row.state_folder / f"shields-timer-{self.row.name}.json"
        if self.are_retired or (marker := read_record(file)) is None:
            return None
        token, restore_at = marker.get("processToken"), _instant(marker.get("restoreAt"))
        if marker.get("sandboxName") != self.row.name or restore_at is None:
            raise _damaged(file)
        if token is None:
            # Without one, no timer can take the lock over. The record of the Shields still says when they are due.
            return None
        if not isinstance(token, str) or not re.fullmatch(r"[0-9a-f]{32}", token):
            raise _damaged(file)
        ticks = processes.start_ticks(marker["pid"]) if processes.is_pid(marker.get("pid")) else None
        is_same = marker.get("timerProcessStartIdentity") in (None, f"proc:{ticks}")
        return Timer(token, restore_at, is_alive=ticks is not None and is_same)

    def check_not_overdue(self) -> None:
        timer, record = self.timer, self._record()
        due = timer.restore_at if timer else None
        lowered, window = _instant(record.get("shieldsDownAt")), record.get("shieldsDownTimeout")
        if timer is None and record.get("shieldsDown") and lowered and isinstance(window, (int, float)):
            due = lowered + max(0, min(window, _CENTURY))
        if due is None or time.time() < due:
            return
        if timer and timer.is_alive:
            raise Failure(Code.SANDBOX_BUSY, f"NemoClaw's timer is about to lock {self.row.name} again")
        message = f"the Shields of {self.row.name} were due to go up again, and nothing has put them up"
        commands = [shlex.join(self.row.command("shields", "up"))]
        raise Failure(Code.SHIELDS_AUTO_RESTORE_REQUIRED, message, commands=commands)

    def check_no_timer(self) -> None:
        if timer := self._read_timer():
            due = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(timer.restore_at))
            message = f"the Shields of {self.row.name} are down until {due}"
            raise Failure(Code.SHIELDS_TIMER_RUNNING, f"{message}, and a run cut off now would leave it contained")
