"""Where the bytes of one file of a backup go."""

from __future__ import annotations

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

from ..core.durable import begin_to_write_out, sync_folder, synced_file
from .holes import GRAIN, write_with_holes

SUMS_FILE = "SHA256SUMS"
_BATCH_BYTES, _MOST_BATCHES = 1 << 20, 8
_BYTES_BETWEEN_FLUSHES = 32 << 20


class Sink:
    """This one discards them."""

    def write(self, block: bytes) -> None:
        pass

    def mark(self) -> None:
        pass

    def rewind(self) -> None:
        """Take back all since the mark."""


OpenSink = Callable[[str], AbstractContextManager[Sink]]


@contextmanager
def discard(_name: str) -> Iterator[Sink]:
    yield Sink()


class _SummedFile(Sink):
    """Another thread sums and writes one batch while the next ones are read."""

    def __init__(self, file: BinaryIO, scribe: Executor) -> None:
        self._file, self._scribe, self.checksum = file, scribe, hashlib.sha256()
        self._batch: list[bytes] = []
        self._under_way: deque[Future[None]] = deque()
        self._length = self._handed_over = self._marked = self._flushed = 0
        # The last start of a batch at or before the mark, and the checksum up to there.
        self._before_mark = 0, self.checksum.copy()

    def write(self, block: bytes) -> None:
        self._batch.append(block)
        self._length += len(block)
        if self._length - self._handed_over >= _BATCH_BYTES:
            self._hand_over(_MOST_BATCHES)

    def mark(self) -> None:
        self._marked = self._length

    def rewind(self) -> None:
        self.finish()
        self._file.truncate(self._file.seek(self._marked))
        start, self.checksum = self._before_mark[0], self._before_mark[1].copy()
        self.checksum.update(os.pread(self._file.fileno(), self._marked - start, start))
        self._length = self._handed_over = self._flushed = self._marked

    def finish(self) -> None:
        self._hand_over(0)
        # It may end in a hole.
        self._file.truncate()

    def _hand_over(self, leaving: int) -> None:
        self._under_way.append(self._scribe.submit(self._write_out, self._batch, self._handed_over <= self._marked))
        self._batch, self._handed_over = [], self._length
        while len(self._under_way) > leaving:
            self._under_way.popleft().result()

    def _write_out(self, batch: list[bytes], is_before_mark: bool) -> None:
        if is_before_mark:
            self._before_mark = self._file.tell(), self.checksum.copy()
        for is_large, pieces in groupby(batch, lambda piece: len(piece) >= GRAIN):
            for block in pieces if is_large else [b"".join(pieces)]:
                self.checksum.update(block)
                write_with_holes(self._file, block) if is_large else self._file.write(block)
        if (end := self._file.tell()) - self._flushed >= _BYTES_BETWEEN_FLUSHES:
            begin_to_write_out(self._file, self._flushed, end)
            self._flushed = end


class SummedFolder:
    """Raises OSError."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sums: dict[str, str] = {}

    @contextmanager
    def open(self, name: str) -> Iterator[Sink]:
        with synced_file(self._folder / name) as file, ThreadPoolExecutor(1) as scribe:
            yield (sink := _SummedFile(file, scribe))
            sink.finish()
        self._sums[name] = sink.checksum.hexdigest()

    def add(self, name: str, content: bytes) -> None:
        with self.open(name) as sink:
            sink.write(content)

    def seal(self) -> None:
        with synced_file(self._folder / SUMS_FILE) as file:
            file.write("".join(f"{self._sums[name]}  {name}\n" for name in sorted(self._sums)).encode())
        sync_folder(self._folder)
