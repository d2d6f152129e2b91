"""NemoClaw's records of a sandbox's Shields: whether it is locked, and the timer that locks it again."""

from __future__ import annotations

import json
import re
import shlex
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from ..core.errors import Code, Failure, host_io
from ..host import processes
from .registry import Row


def read_record(file: Path) -> dict[str, Any] | None:
    """None if there is no such file, and empty if it does not hold a JSON object."""
    with host_io(f"read {file}"):
        try:
            record = json.loads(file.read_bytes())
        except FileNotFoundError:
            return None
        except (ValueError, IsADirectoryError):
            return {}
    return record if isinstance(record, dict) else {}


def _instant(text: Any) -> float | None:
    with suppress(ValueError):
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
    row: Row

    def _record(self) -> dict[str, Any]:
        file = self.row.state_folder / f"shields-{self.row.name}.json"
        if (record := read_record(file)) == {} and file.read_bytes().strip() != b"{}":
            hint = "Run `nemoclaw NAME shields status` and follow its advice."
            raise Failure(Code.SHIELDS_ACCESS_FAILED, f"{file} is damaged, so its Shields are unknown", hint=hint)
        return record or {}

    @property
    def posture(self) -> str:
        is_down = self._record().get("shieldsDown")
        return "locked" if is_down is False else "unlocked for a time" if is_down else "mutable"

    @property
    def is_locked(self) -> bool:
        return self.posture == "locked"

    @property
    def timer(self) -> Timer | None:
        marker = read_record(self.row.state_folder / f"shields-timer-{self.row.name}.json") or {}
        token, restore_at = str(marker.get("processToken")), _instant(marker.get("restoreAt"))
        if marker.get("sandboxName") != self.row.name or not re.fullmatch(r"[0-9a-f]{32}", token) or not restore_at:
            return None
        ticks = processes.start_ticks(marker["pid"]) if isinstance(marker.get("pid"), int) else None
        is_same = marker.get("timerProcessStartIdentity") in (None, f"proc:{ticks}")
        return Timer(token, restore_at, is_alive=ticks is not None and is_same)

    def check_not_overdue(self) -> None:
        timer, record = self.timer, self._record()
        due = timer.restore_at if timer else None
        lowered, window = _instant(record.get("shieldsDownAt")), record.get("shieldsDownTimeout")
        if timer is None and record.get("shieldsDown") and lowered and isinstance(window, (int, float)):
            due = lowered + window
        if due is None or time.time() < due:
            return
        if timer and timer.is_alive:
            raise Failure(Code.SANDBOX_BUSY, f"NemoClaw's timer is about to lock {self.row.name} again")
        message = f"the Shields of {self.row.name} were due to go up again, and nothing has put them up"
        commands = [shlex.join(self.row.command("shields", "up"))]
        raise Failure(Code.SHIELDS_AUTO_RESTORE_REQUIRED, message, commands=commands)

    def check_no_timer(self) -> None:
        if timer := self.timer:
            due = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(timer.restore_at))
            message = f"the Shields of {self.row.name} are down until {due}"
            raise Failure(Code.SHIELDS_TIMER_RUNNING, f"{message}, and a run cut off now would leave it contained")
