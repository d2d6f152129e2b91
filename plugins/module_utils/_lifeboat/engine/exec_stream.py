"""Read what a command in a container writes, which the engine sends as frames of its two streams."""

from __future__ import annotations

import io
import struct
import time

from ..core import bounded
from ..core.errors import Code, Failure

_HEADER = struct.Struct(">BxxxL")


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
