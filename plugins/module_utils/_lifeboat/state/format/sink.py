"""Write the files of a backup, with a read-back and a checksum of each."""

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
from ...core.io.durable import start_writeback, sync_directory, synced_file
from ..tar.holes import GRAIN, write_with_holes

SUMS_FILE = "SHA256SUMS"
_BATCH_BYTES = 1 << 20
_BYTES_BETWEEN_FLUSHES = 32 << 20


class Sink:
    """A sink that discards its input, for dry runs. Subclasses write it to a file."""

    def write(self, block: bytes) -> None:
        pass

    def mark(self) -> None:
        """Remember the current position, for `rewind`."""

    def rewind(self) -> None:
        """Discard everything that was written since the mark."""


OpenSink = Callable[[str], AbstractContextManager[Sink]]


@contextmanager
def discard(_name: str) -> Iterator[Sink]:
    """Open a sink that discards its input."""
    yield Sink()


class _ChecksummedFile(Sink):
    """A sink that writes, reads back, compares and hashes each batch in the background while the next arrives."""

    def __init__(self, file: BinaryIO, background: Background) -> None:
        self._file = file
        self._background = background
        self.checksum = hashlib.sha256()
        self._batch: list[bytes] = []
        self._length = self._submitted = self._marked = self._flushed = 0
        # The last start of a batch at or before the mark, and the checksum up to there.
        self._before_mark = 0, self.checksum.copy()

    def write(self, block: bytes) -> None:
        self._batch.append(block)
        self._length += len(block)
        if self._length - self._submitted >= _BATCH_BYTES:
            self._submit_batch()

    def mark(self) -> None:
        self._marked = self._length

    def rewind(self) -> None:
        self.finish()
        self._file.truncate(self._file.seek(self._marked))
        start, checksum = self._before_mark
        self.checksum = checksum.copy()
        self.checksum.update(os.pread(self._file.fileno(), self._marked - start, start))
        self._length = self._submitted = self._flushed = self._marked

    def finish(self) -> None:
        """Wait until everything is written, and verify the file's length."""
        self._submit_batch()
        self._background.catch_up()
        if os.fstat(self._file.fileno()).st_size != self._length:
            raise self._read_back_failure()

    def _submit_batch(self) -> None:
        self._background.do(self._write_out, self._batch, self._submitted <= self._marked)
        self._batch = []
        self._submitted = self._length

    def _write_out(self, batch: list[bytes], is_before_mark: bool) -> None:
        if is_before_mark:
            self._before_mark = self._file.tell(), self.checksum.copy()
        for is_large, group in groupby(batch, lambda piece: len(piece) >= GRAIN):
            pieces = list(group)
            blocks = pieces if is_large else [b"".join(pieces)]
            for block in blocks:
                start = self._file.tell()
                write_with_holes(self._file, block)
                self._file.flush()
                if os.pread(self._file.fileno(), len(block), start) != block:
                    raise self._read_back_failure()
                self.checksum.update(block)
        if (end := self._file.tell()) - self._flushed >= _BYTES_BETWEEN_FLUSHES:
            start_writeback(self._file, self._flushed, end)
            self._flushed = end

    def _read_back_failure(self) -> Failure:
        return Failure(Code.BACKUP_CORRUPT, f"{self._file.name} does not read back as it was written")


class ChecksummedDirectory:
    """Write files into a directory, and their checksums into its SHA256SUMS. The methods raise OSError."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._sums: dict[str, str] = {}

    @contextmanager
    def open(self, name: str) -> Iterator[Sink]:
        """Yield a sink for a new file. When the block ends, the file is synced and its checksum recorded."""
        # A file that failed is closed, and need not be synced.
        # pylint: disable-next=contextmanager-generator-missing-cleanup
        with synced_file(self._directory / name) as file, Background() as background:
            sink = _ChecksummedFile(file, background)
            yield sink
            sink.finish()
        self._sums[name] = sink.checksum.hexdigest()

    def add(self, name: str, content: bytes) -> None:
        """Write a small file."""
        with self.open(name) as sink:
            sink.write(content)

    def seal(self) -> None:
        """Write SHA256SUMS and sync the directory. Call this last."""
        with synced_file(self._directory / SUMS_FILE) as file:
            file.write("".join(f"{self._sums[name]}  {name}\n" for name in sorted(self._sums)).encode())
        sync_directory(self._directory)
