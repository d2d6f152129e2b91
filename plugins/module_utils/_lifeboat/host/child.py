"""Run work in a child process that dies with this one, and talk to it over a socket."""

from __future__ import annotations

import ctypes
import errno
import gc
import json
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import IO, NoReturn

_SIGNAL_AT_PARENT_DEATH = 1

Work = Callable[[IO[bytes], IO[bytes]], None]


class Child:
    """A running child process. Its work reads from and writes to `channel`."""

    def __init__(self, pid: int, channel: socket.socket, errors: int) -> None:
        self._pid: int | None = pid
        self.channel = channel
        self._errors = errors

    def finish(self) -> None:
        """Wait for the work to end, and raise its OSError."""
        if self._pid is None:
            return
        report = os.read(self._errors, 1 << 16)
        status = os.waitpid(self._pid, 0)[1]
        self._pid = None
        if report:
            raise OSError(*json.loads(report))
        if status:
            raise OSError(errno.EINTR, "the child process was killed")

    def close(self) -> None:
        """Kill the child if it has not been waited for, and close its channel."""
        if self._pid is not None:
            os.kill(self._pid, signal.SIGKILL)
            with suppress(OSError):
                self.finish()
        self.channel.close()
        os.close(self._errors)


def start(enter: Callable[[ctypes.CDLL], None], work: Work, stall_timeout: float | None) -> Child:
    """Fork a child that runs `enter`, which may change its namespaces and its user, and then `work`."""
    channel, far_end = socket.socketpair()
    channel.settimeout(stall_timeout)
    errors, error_writer = os.pipe()
    libc = ctypes.CDLL(None, use_errno=True)
    parent = os.getpid()
    pid = os.fork()
    if pid == 0:
        _run(libc, parent, enter, work, far_end.fileno(), error_writer)
    far_end.close()
    os.close(error_writer)
    return Child(pid, channel, errors)


def _run(
    libc: ctypes.CDLL, parent: int, enter: Callable[[ctypes.CDLL], None], work: Work, channel: int, errors: int
) -> NoReturn:
    """Run the child's side, and write any error to `errors` as JSON."""
    try:
        # Other threads' sockets must end when they close them, and their objects must not close ours.
        gc.freeze()
        low, high = sorted((channel, errors))
        for first, end in ((3, low), (low + 1, high), (high + 1, min(os.sysconf("SC_OPEN_MAX"), 1 << 16))):
            os.closerange(first, end)
        enter(libc)
        # A change of user resets this, so it comes after. The parent's lock must outlast every write.
        libc.prctl(_SIGNAL_AT_PARENT_DEATH, signal.SIGKILL, 0, 0, 0)
        if os.getppid() == parent:
            with open(channel, "rb", 1 << 16, closefd=False) as source, open(channel, "wb", 1 << 16) as out:
                work(source, out)
    except OSError as error:
        os.write(errors, json.dumps([error.errno, error.strerror, str(error.filename or "")[:500] or None]).encode())
    except BaseException as error:
        os.write(errors, json.dumps([errno.EIO, f"{type(error).__name__}: {error}"[:500]]).encode())
    finally:
        os._exit(0)
