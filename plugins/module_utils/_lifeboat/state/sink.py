"""Where the bytes of one file of a backup go."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

from ..core.durable import sync_folder, synced_file
from .holes import write_with_holes

SUMS_FILE = "SHA256SUMS"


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
    def __init__(self, file: BinaryIO) -> None:
        self._file, self.checksum = file, hashlib.sha256()
        self.mark()

    def write(self, block: bytes) -> None:
        self.checksum.update(block)
        write_with_holes(self._file, block)

    def mark(self) -> None:
        self._marked = self._file.tell(), self.checksum.copy()

    def rewind(self) -> None:
        self._file.truncate(self._file.seek(self._marked[0]))
        self.checksum = self._marked[1].copy()


class SummedFolder:
    """Raises OSError."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sums: dict[str, str] = {}

    @contextmanager
    def open(self, name: str) -> Iterator[Sink]:
        with synced_file(self._folder / name) as file:
            yield (sink := _SummedFile(file))
            # It may end in a hole.
            file.truncate()
        self._sums[name] = sink.checksum.hexdigest()

    def add(self, name: str, content: bytes) -> None:
        with self.open(name) as sink:
            sink.write(content)

    def seal(self) -> None:
        with synced_file(self._folder / SUMS_FILE) as file:
            file.write("".join(f"{self._sums[name]}  {name}\n" for name in sorted(self._sums)).encode())
        sync_folder(self._folder)
