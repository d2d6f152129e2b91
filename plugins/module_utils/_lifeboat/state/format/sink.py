"""Write the files of a backup, with a read-back and a checksum of each."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

from ...core.errors import Code, Failure
from ...core.io.background import Background
from ...core.io.durable import private_opener, start_writeback, sync_directory, sync_file, synced_file
from ..tar.holes import GRAIN, write_with_holes

SUMS_FILE = "SHA256SUMS"
_BATCH_BYTES = 1 << 20
_BYTES_BETWEEN_FLUSHES = 32 << 20


class _ChecksummedFile:
    """Writes, reads back, compares and hashes each batch in the background while the next arrives."""

    def __init__(self, file: BinaryIO, background: Background) -> None:
        self._file = file
        self._background = background
        self._checksum = hashlib.sha256()
        self._batch: list[bytes] = []
        self._length = self._submitted = self._flushed = 0

    def write(self, block: bytes) -> None:
        self._batch.append(block)
        self._length += len(block)
        if self._length - self._submitted >= _BATCH_BYTES:
            self._background.do(self._write_out, self._batch)
            self._batch = []
            self._submitted = self._length

    def finish(self) -> str:
        """Wait until everything is written, verify the file's length, and return its checksum."""
        self._background.catch_up()
        self._write_out(self._batch)
        if os.fstat(self._file.fileno()).st_size != self._length:
            raise self._read_back_failure()
        if self._length - self._flushed >= _BATCH_BYTES:
            start_writeback(self._file, self._flushed, self._length)
        return self._checksum.hexdigest()

    def _write_out(self, batch: list[bytes]) -> None:
        for is_large, group in groupby(batch, lambda piece: len(piece) >= GRAIN):
            pieces = list(group)
            blocks = pieces if is_large else [b"".join(pieces)]
            for block in blocks:
                start = self._file.tell()
                write_with_holes(self._file, block)
                self._file.flush()
                if os.pread(self._file.fileno(), len(block), start) != block:
                    raise self._read_back_failure()
                self._checksum.update(block)
        if (end := self._file.tell()) - self._flushed >= _BYTES_BETWEEN_FLUSHES:
            start_writeback(self._file, self._flushed, end)
            self._flushed = end

    def _read_back_failure(self) -> Failure:
        return Failure(Code.BACKUP_CORRUPT, f"{self._file.name} does not read back as it was written")


def write_file(path: Path, blocks: Iterable[bytes]) -> str:
    """Write a new private file, and return its checksum. It is not synced."""
    with open(path, "w+b", buffering=1 << 16, opener=private_opener) as file, Background() as background:
        sink = _ChecksummedFile(file, background)
        for block in blocks:
            sink.write(block)
        return sink.finish()


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Give a file a second name or, where the disk does not allow that, make a synced copy of it."""
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:
        with open(source, "rb") as original, synced_file(Path(target)) as file:
            shutil.copyfileobj(original, file)


class ChecksummedDirectory:
    """Put files into a directory, and their checksums into its SHA256SUMS. The methods raise OSError."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._sums: dict[str, str] = {}

    def add(self, name: str, blocks: Iterable[bytes]) -> None:
        """Write and sync a file."""
        self._sums[name] = write_file(self.directory / name, blocks)
        sync_file(self.directory / name)

    def adopt(self, name: str, file: Path, checksum: str) -> None:
        """Take in a file: move one that was written in this directory, and link to one of another backup."""
        if file.parent == self.directory:
            sync_file(file)
            file.rename(self.directory / name)
        else:
            link_or_copy(file, self.directory / name)
        self._sums[name] = checksum

    def seal(self) -> None:
        """Write SHA256SUMS and sync the directory. Call this last."""
        with synced_file(self.directory / SUMS_FILE) as file:
            file.write("".join(f"{self._sums[name]}  {name}\n" for name in sorted(self._sums)).encode())
        sync_directory(self.directory)
