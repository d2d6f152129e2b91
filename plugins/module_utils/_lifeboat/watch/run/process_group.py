"""Run a program that starts others, within a limit on its time."""

from __future__ import annotations

import os
import signal
import subprocess
from contextlib import suppress
from typing import Any

_GRACE_SECONDS = 5


def run(argv: list[str], seconds: float, **setting: Any) -> int | None:
    """Its status, or None if it took too long, and was ended with all its children. Raises OSError."""
    child = subprocess.Popen(argv, stdin=subprocess.DEVNULL, start_new_session=True, **setting)
    try:
        return child.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        if child.poll() is None:
            for how in (signal.SIGTERM, signal.SIGKILL):
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(child.pid, how)
                    child.wait(_GRACE_SECONDS)
