"""Read the output of a command in a container. The engine sends its two streams as a series of frames."""

from __future__ import annotations

import io
import struct
import time

from ..core.errors import Code, Failure
from ..core.io import bounded

_HEADER = struct.Struct(">BxxxL")
_STDOUT = 1
# Nothing in a sandbox's environment may load code into what we run there as root.
_CLEARED_VARIABLES = (
    *("BASH_ENV", "ENV", "GCONV_PATH", "GLIBC_TUNABLES", "LD_AUDIT", "LD_LIBRARY_PATH", "LD_PRELOAD", "LOCPATH"),
    *("NODE_OPTIONS", "PERL5OPT", "PYTHONHOME", "PYTHONINSPECT", "PYTHONPATH", "PYTHONSTARTUP", "PYTHONUSERBASE"),
    "RUBYOPT",
)
ROOT_ENV = [*(f"{name}=" for name in _CLEARED_VARIABLES), "PYTHONNOUSERSITE=1"]


class _Frames:
    """The parser of the stream. A frame is a header, with the stream's number and a length, and that many bytes."""

    def __init__(self, body: io.BufferedIOBase) -> None:
        self._body = body
        self.is_stdout = False
        self.unread = 0

    def advance(self) -> bool:
        """Move on to the next frame, once this one is read. Return False at the end of the stream."""
        header = self._body.read(_HEADER.size)
        if len(header) < _HEADER.size:
            return False
        stream, self.unread = _HEADER.unpack(header)
        self.is_stdout = stream == _STDOUT
        return True

    def read(self, most: int | None = None) -> bytes:
        """Return the rest of this frame's content, or up to `most` bytes of it."""
        block = self._body.read(self.unread if most is None else min(self.unread, most))
        self.unread -= len(block)
        return block


def read_output(body: io.BufferedReader, doing: str, seconds: float) -> tuple[str, str]:
    """Return a command's stdout and stderr, and raise if they are too long or take more than `seconds`.

    The socket's timeout is not enough, since a command that never stops writing would never reach it.
    """
    stdout, stderr = bytearray(), bytearray()
    deadline = time.monotonic() + seconds
    frames = _Frames(body)
    size = 0
    while frames.advance():
        size += _HEADER.size + frames.unread
        if size > bounded.OUTPUT_BYTES:
            raise bounded.limit_exceeded(f"cannot {doing}: its output", bounded.OUTPUT_BYTES)
        if time.monotonic() > deadline:
            raise Failure(Code.ENGINE_UNREACHABLE, f"cannot {doing}: it did not end in {seconds:g} s")
        output = stdout if frames.is_stdout else stderr
        output.extend(frames.read())
    return stdout.decode(errors="replace"), stderr.decode(errors="replace")


def both_streams(content: bytes) -> bytes:
    """Return stdout and stderr together, in the order in which they were written."""
    frames = _Frames(io.BytesIO(content))
    pieces = []
    while frames.advance():
        pieces.append(frames.read())
    return b"".join(pieces)
