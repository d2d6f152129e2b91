"""The copies of the collection that a host can heal from, and which of them have worked."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import time
import zipfile
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ...core.io.durable import replace_file
from ...core.parsing import typed
from ..watch_paths import WatchPaths

# A commit can pass while all is healthy, and fail only at its first repair. So earlier ones are kept too.
_KEPT = 3
_RETRY_SECONDS = 6 * 3600
_INSTALLED = "installed-"
_RECORD = "record.json"


@dataclass(frozen=True)
class Copy:
    root: Path

    @property
    def collection(self) -> Path:
        return self.root / "ansible_collections/lifeboat/recovery"

    def __str__(self) -> str:
        return "the installed copy" if self.root.name.startswith(_INSTALLED) else f"commit {self.root.name[:12]}"


@dataclass
class Rejection:
    commit: str
    why: str
    time: float

    def holds_for(self, commit: str) -> bool:
        return commit == self.commit and 0 <= time.time() - self.time < _RETRY_SECONDS


@dataclass
class Record:
    # Commits that have healed, newest first.
    good: list[str] = field(default_factory=list)
    rejected: Rejection | None = None
    # The commit whose role last wrote the units, and a digest of the program that it left.
    units_from: str | None = None


class Checkouts:
    def __init__(self, places: WatchPaths, program: Path) -> None:
        self._folder, self._program = places.copies, program
        self._folder.mkdir(exist_ok=True)
        self._installed = _INSTALLED + hashlib.sha256(program.read_bytes()).hexdigest()[:12]
        self.record = Record()
        # Without it, the pinned commit is simply tried again.
        with suppress(OSError, ValueError):
            self.record = typed.load(Record, typed.parse((self._folder / _RECORD).read_bytes()), "record")
        self.record.good = [commit for commit in self.record.good if self.of(commit).collection.is_dir()]

    def of(self, commit: str) -> Copy:
        return Copy(self._folder / commit)

    def empty(self, commit: str) -> Copy:
        self.record.good = [other for other in self.record.good if other != commit]
        self.save()
        return self.of(commit)

    def installed(self) -> Copy:
        copy, draft = self.of(self._installed), self._folder / "draft"
        if not copy.root.exists():
            shutil.rmtree(draft, ignore_errors=True)
            with zipfile.ZipFile(self._program) as archive:
                archive.extractall(draft)
            _sync(draft)
            draft.rename(copy.root)
        return copy

    def accept(self, commit: str) -> None:
        _sync(self.of(commit).collection)
        self.record.good, self.record.rejected = [commit, *self.record.good][:_KEPT], None
        self.save()

    def reject(self, commit: str, why: str) -> None:
        self.record.good = [other for other in self.record.good if other != commit]
        self.record.rejected = Rejection(commit, why, time.time())

    def save(self) -> None:
        """It also removes the copies that the record does not name."""
        replace_file(self._folder / _RECORD, json.dumps(asdict(self.record), indent=1).encode() + b"\n")
        for entry in self._folder.iterdir():
            if entry.is_dir() and entry.name not in (*self.record.good, self._installed):
                shutil.rmtree(entry)


def _sync(folder: Path) -> None:
    """A copy is needed most after a power cut."""
    for path in (folder, *folder.rglob("*")):
        if not path.is_symlink():
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
