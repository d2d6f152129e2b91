"""Read what a command in a container writes, which the engine sends as frames of its two streams."""

from __future__ import annotations

import io
import struct
import time
from typing import Any

from ..core.errors import Code, Failure
from ..core.io import bounded

_HEADER = struct.Struct(">BxxxL")
# Nothing in a sandbox's environment may load code into what we run there as root.
_SCRUBBED = (
    *("BASH_ENV", "ENV", "GCONV_PATH", "GLIBC_TUNABLES", "LD_AUDIT", "LD_LIBRARY_PATH", "LD_PRELOAD", "LOCPATH"),
    *("NODE_OPTIONS", "PERL5OPT", "PYTHONHOME", "PYTHONINSPECT", "PYTHONPATH", "PYTHONSTARTUP", "PYTHONUSERBASE"),
    "RUBYOPT",
)
ROOT_ENV = [*(f"{name}=" for name in _SCRUBBED), "PYTHONNOUSERSITE=1"]


def read_output(body: io.BufferedReader, doing: str, seconds: float) -> tuple[str, str]:
    """A command that never stops writing would never meet the socket's time-out."""
    stdout, stderr, left, deadline = bytearray(), bytearray(), bounded.OUTPUT_BYTES, time.monotonic() + seconds
    while len(header := body.read(_HEADER.size)) == _HEADER.size:
        stream, length = _HEADER.unpack(header)
        if (left := left - _HEADER.size - length) < 0:
            raise bounded.too_much(f"cannot {doing}: its output", bounded.OUTPUT_BYTES)
        if time.monotonic() > deadline:
            raise Failure(Code.ENGINE_UNREACHABLE, f"cannot {doing}: it did not end in {seconds:g} s")
        (stdout if stream == 1 else stderr).extend(body.read(length))
    return stdout.decode(errors="replace"), stderr.decode(errors="replace")


def both_streams(frames: bytes) -> bytes:
    """In the order of their writing."""
    body, pieces = io.BytesIO(frames), []
    while len(header := body.read(_HEADER.size)) == _HEADER.size:
        pieces.append(body.read(_HEADER.unpack(header)[1]))
    return b"".join(pieces)


class Stdout(io.RawIOBase):
    """As it comes, and of any length."""

    def __init__(self, body: io.BufferedReader) -> None:
        self._body, self._stream, self._left = body, 0, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            while not self._left:
                if len(header := self._body.read(_HEADER.size)) < _HEADER.size:
                    return 0
                self._stream, self._left = _HEADER.unpack(header)
            block = self._body.read(min(self._left, len(buffer)))
            self._left -= len(block)
            if self._stream == 1 or not block:
                buffer[: len(block)] = block
                return len(block)
