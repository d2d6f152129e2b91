"""Where the bytes of one file of a backup go."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

from ...core.errors import Code, Failure
from ...core.io.background import Background
from ...core.io.durable import begin_to_write_out, sync_folder, synced_file
from ..tar.holes import GRAIN, write_with_holes

SUMS_FILE = "SHA256SUMS"
_BATCH_BYTES = 1 << 20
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
    """Each batch is written, read back, compared and summed while the next ones come in."""

    def __init__(self, file: BinaryIO, background: Background) -> None:
        self._file, self._background, self.checksum = file, background, hashlib.sha256()
        self._batch: list[bytes] = []
        self._length = self._handed_over = self._marked = self._flushed = 0
        # The last start of a batch at or before the mark, and the checksum up to there.
        self._before_mark = 0, self.checksum.copy()

    def write(self, block: bytes) -> None:
        self._batch.append(block)
        self._length += len(block)
        if self._length - self._handed_over >= _BATCH_BYTES:
            self._hand_over()

    def mark(self) -> None:
        self._marked = self._length

    def rewind(self) -> None:
        self.finish()
        self._file.truncate(self._file.seek(self._marked))
        start, self.checksum = self._before_mark[0], self._before_mark[1].copy()
        self.checksum.update(os.pread(self._file.fileno(), self._marked - start, start))
        self._length = self._handed_over = self._flushed = self._marked

    def finish(self) -> None:
        self._hand_over()
        self._background.catch_up()
        if os.fstat(self._file.fileno()).st_size != self._length:
            raise self._not_as_written()

    def _hand_over(self) -> None:
        self._background.do(self._write_out, self._batch, self._handed_over <= self._marked)
        self._batch, self._handed_over = [], self._length

    def _write_out(self, batch: list[bytes], is_before_mark: bool) -> None:
        if is_before_mark:
            self._before_mark = self._file.tell(), self.checksum.copy()
        for is_large, pieces in groupby(batch, lambda piece: len(piece) >= GRAIN):
            for block in pieces if is_large else [b"".join(pieces)]:
                start = self._file.tell()
                write_with_holes(self._file, block)
                self._file.flush()
                if os.pread(self._file.fileno(), len(block), start) != block:
                    raise self._not_as_written()
                self.checksum.update(block)
        if (end := self._file.tell()) - self._flushed >= _BYTES_BETWEEN_FLUSHES:
            begin_to_write_out(self._file, self._flushed, end)
            self._flushed = end

    def _not_as_written(self) -> Failure:
        return Failure(Code.BACKUP_CORRUPT, f"{self._file.name} does not read back as it was written")


class SummedFolder:
    """Raises OSError."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sums: dict[str, str] = {}

    @contextmanager
    def open(self, name: str) -> Iterator[Sink]:
        # A file that failed is closed, and need not be synced.
        # pylint: disable-next=contextmanager-generator-missing-cleanup
        with synced_file(self._folder / name) as file, Background() as background:
            yield (sink := _SummedFile(file, background))
            sink.finish()
        self._sums[name] = sink.checksum.hexdigest()

    def add(self, name: str, content: bytes) -> None:
        with self.open(name) as sink:
            sink.write(content)

    def seal(self) -> None:
        with synced_file(self._folder / SUMS_FILE) as file:
            file.write("".join(f"{self._sums[name]}  {name}\n" for name in sorted(self._sums)).encode())
        sync_folder(self._folder)
