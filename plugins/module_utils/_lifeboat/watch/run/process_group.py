"""Run a program that starts others in its own process group, with a timeout."""

from __future__ import annotations

import os
import signal
import subprocess
from contextlib import suppress
from typing import Any

_GRACE_SECONDS = 5


def run(argv: list[str], seconds: float, **options: Any) -> int | None:
    """Return the program's exit status, or None if it timed out and was killed with its children.

    Raise OSError if it cannot start.
    """
    child = subprocess.Popen(argv, stdin=subprocess.DEVNULL, start_new_session=True, **options)
    try:
        return child.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        if child.poll() is None:
            for signal_number in (signal.SIGTERM, signal.SIGKILL):
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(child.pid, signal_number)
                    child.wait(_GRACE_SECONDS)
