"""Run work in a process that outlives a dropped connection."""

from __future__ import annotations

import gc
import json
import os
import signal
from collections.abc import Callable
from typing import Any

from ..core.errors import Code, Failure


def run_detached(work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Run `work` in a child, and return its result. It still finishes if this process gets SIGHUP or is killed."""
    reader, writer = os.pipe()
    # As Python advises before a fork: a collection would touch, and so copy, every page that the two share.
    gc.freeze()
    worker = os.fork()
    if worker == 0:
        try:
            os.close(reader)
            _leave_session()
            answer = json.dumps(work()).encode()
            with open(writer, "wb") as pipe:
                pipe.write(answer)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as answers:
        answer = answers.read()
    os.waitpid(worker, 0)
    try:
        return dict(json.loads(answer))
    except ValueError:
        raise Failure(Code.TRANSACTION_ABANDONED, "the worker process was killed before it finished") from None


def _leave_session() -> None:
    os.setsid()
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    null_device = os.open(os.devnull, os.O_RDWR)
    for standard_stream in range(3):
        os.dup2(null_device, standard_stream)
