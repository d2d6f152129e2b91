"""Count the bytes of a stream as they pass."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Meter = Callable[[int], None]


class _Counted(io.RawIOBase):
    def __init__(self, source: io.BufferedReader, meter: Meter) -> None:
        self._source = source
        self._meter = meter

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._source.readinto1(buffer)
        self._meter(size)
        return size

    def close(self) -> None:
        try:
            self._source.close()
        finally:
            super().close()


def reader(source: io.BufferedReader, buffer_size: int, meter: Meter | None) -> io.BufferedReader:
    """Return a reader of `source` that reports the size of each read to the meter, if there is one."""
    return io.BufferedReader(_Counted(source, meter), buffer_size) if meter else source


def blocks(source: Iterable[bytes], meter: Meter | None) -> Iterator[bytes]:
    """Yield the blocks of `source`, and report the size of each to the meter, if there is one."""
    for block in source:
        yield block
        if meter:
            meter(len(block))
