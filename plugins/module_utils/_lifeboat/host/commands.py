"""Run a program on this host, with a timeout and a limit on its output."""

from __future__ import annotations

import os
import selectors
import subprocess
import time
from contextlib import suppress
from typing import Any

from ..core.io import bounded

_KILL_TIMEOUT = 2.0


def run(argv: list[str], subject: str, seconds: float, **popen_options: Any) -> tuple[int, str, str]:
    """Run a program, and return its status, stdout and stderr. Raises OSError and subprocess.TimeoutExpired."""
    process = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **popen_options)
    try:
        return _collect(process, subject, time.monotonic() + seconds)
    finally:
        process.kill()
        for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
            pipe.close()
        # A process that is stuck in a driver outlives even this signal.
        with suppress(subprocess.TimeoutExpired):
            process.wait(_KILL_TIMEOUT)


def _collect(process: subprocess.Popen[bytes], subject: str, deadline: float) -> tuple[int, str, str]:
    stdout, stderr = bytearray(), bytearray()
    with selectors.PollSelector() as pipes:
        for pipe, received in ((process.stdout, stdout), (process.stderr, stderr)):
            if pipe is None:
                raise AssertionError("the command's output is not piped")
            pipes.register(pipe, selectors.EVENT_READ, received)
        while pipes.get_map():
            if (left := deadline - time.monotonic()) <= 0:
                raise subprocess.TimeoutExpired(subject, 0)
            for ready, _events in pipes.select(min(left, 3600)):
                block = os.read(ready.fd, 1 << 16)
                ready.data.extend(block)
                if not block:
                    pipes.unregister(ready.fileobj)
            if len(stdout) + len(stderr) > bounded.OUTPUT_BYTES:
                raise bounded.limit_exceeded(f"the output of {subject}", bounded.OUTPUT_BYTES)
    status = process.wait(max(0, deadline - time.monotonic()))
    return status, stdout.decode(errors="replace"), stderr.decode(errors="replace")
