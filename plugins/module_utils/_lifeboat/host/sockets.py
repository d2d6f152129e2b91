"""Find what listens on a TCP port of this host, and whether anything answers there."""

from __future__ import annotations

import http.client
import io
import socket
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ..core.io import bounded
from . import processes

_LISTEN = "0A"
_ANSWER_SECONDS = 5.0
_HANG_UP_SECONDS = 1.0


def listeners(port: int) -> set[str]:
    """Return the listening sockets on a port, named as in a process's links in /proc."""
    found = set()
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError):
            for row in Path("/proc/net", table).read_text().splitlines()[1:]:
                columns = row.split()
                if columns[3] == _LISTEN and int(columns[1].rpartition(":")[2], 16) == port:
                    found.add(f"socket:[{columns[9]}]")
    return found


def is_listener(pid: int, port: int) -> bool:
    return bool(listeners(port) & processes.open_files(pid))


def holder(port: int) -> int | None:
    """Return the process that listens on a port, or None if there is none or this user cannot see its files."""
    held = listeners(port)
    return next((pid for pid in processes.all_pids() if held & processes.open_files(pid)), None)


def own_holders(port: int) -> Iterator[int]:
    """Yield this user's processes that listen on a port."""
    held = listeners(port)
    return (pid for pid in processes.own_pids() if held & processes.open_files(pid))


def reachable_address(bind: str) -> str:
    """Return the address to connect to, for a listener that is bound to `bind`."""
    return {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(bind, bind)


class _LimitedSocket(io.RawIOBase):
    """A socket with a size limit and a deadline.

    By itself, http.client reads interim replies forever, and restarts its timeout for each byte.
    """

    def __init__(self, connection: socket.socket, subject: str, seconds: float) -> None:
        self._connection = connection
        self._subject = subject
        self._left = bounded.HTTP_HEAD_BYTES
        self._deadline = time.monotonic() + seconds

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._left <= 0:
            raise bounded.limit_exceeded(self._subject, bounded.HTTP_HEAD_BYTES)
        if time.monotonic() > self._deadline:
            raise socket.timeout
        count = self._connection.recv_into(buffer, min(len(buffer), self._left))
        self._left -= count
        return count


def http_status(address: str, port: int, path: str, seconds: float = _ANSWER_SECONDS) -> int | None:
    """Return the status of a GET, or None if the connection is refused or dropped. Raises socket.timeout."""
    with closing(http.client.HTTPConnection(address, port, timeout=seconds)) as connection:
        try:
            connection.request("GET", path)
            head: Any = _LimitedSocket(connection.sock, f"the head of the reply from {address}:{port}", seconds)
            response = http.client.HTTPResponse(head)
            response.begin()
            return response.status
        except socket.timeout:
            raise
        except (OSError, http.client.HTTPException):
            return None


def is_reachable(address: str, port: int) -> bool:
    """Tell whether a connection is made. The kernel accepts it for a program that is frozen, too."""
    with suppress(OSError), socket.create_connection((address, port), timeout=_HANG_UP_SECONDS):
        return True
    return False


def keeps_connection(address: str, port: int) -> bool:
    """Tell whether a connection stays open, whatever the protocol.

    A forwarder with nothing behind it accepts, and then hangs up.
    """
    try:
        with socket.create_connection((address, port), timeout=_ANSWER_SECONDS) as connection:
            connection.settimeout(_HANG_UP_SECONDS)
            with suppress(socket.timeout):
                return bool(connection.recv(1))
            return True
    except OSError:
        return False
