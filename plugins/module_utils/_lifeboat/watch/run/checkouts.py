"""Keep the copies of the collection that a host can heal from, and a record of which have worked."""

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
_GOOD_COMMITS_KEPT = 3
_RETRY_SECONDS = 6 * 3600
_INSTALLED_PREFIX = "installed-"
_RECORD_FILE = "record.json"


@dataclass(frozen=True)
class Checkout:
    """One copy of the collection: a commit of the repository, or the installed program, unpacked."""

    root: Path

    @property
    def collection(self) -> Path:
        return self.root / "ansible_collections/lifeboat/recovery"

    def __str__(self) -> str:
        return "the installed copy" if self.root.name.startswith(_INSTALLED_PREFIX) else f"commit {self.root.name[:12]}"


@dataclass
class Rejection:
    """A commit that was found broken, and is not retried for a while."""

    commit: str
    why: str
    time: float

    def applies_to(self, commit: str) -> bool:
        return commit == self.commit and 0 <= time.time() - self.time < _RETRY_SECONDS


@dataclass
class CheckoutRecord:
    """The content of record.json."""

    # Commits that have healed, newest first.
    good: list[str] = field(default_factory=list)
    rejected: Rejection | None = None
    # The commit whose role last wrote the units, and a digest of the program that it left.
    units_from: str | None = None


class Checkouts:
    """The directory of checkouts."""

    def __init__(self, directory: Path, program: Path, installed_name: str, record: CheckoutRecord) -> None:
        self._directory = directory
        self._program = program
        self._installed_name = installed_name
        self.record = record

    @classmethod
    def load(cls, paths: WatchPaths, program: Path) -> Checkouts:
        """Create the directory if it is missing, and read its record."""
        paths.copies.mkdir(exist_ok=True)
        installed_name = _INSTALLED_PREFIX + hashlib.sha256(program.read_bytes()).hexdigest()[:12]
        record = CheckoutRecord()
        # Without a record, the pinned commit is simply tried again.
        with suppress(OSError, ValueError):
            record = typed.load(CheckoutRecord, typed.parse((paths.copies / _RECORD_FILE).read_bytes()), "record")
        record.good = [commit for commit in record.good if Checkout(paths.copies / commit).collection.is_dir()]
        return cls(paths.copies, program, installed_name, record)

    def of(self, commit: str) -> Checkout:
        return Checkout(self._directory / commit)

    def clear(self, commit: str) -> Checkout:
        """Forget and delete any checkout of a commit, and return the place for a new one."""
        self.record.good = [other for other in self.record.good if other != commit]
        self.save()
        return self.of(commit)

    @property
    def is_unpacked(self) -> bool:
        return self.of(self._installed_name).root.exists()

    def installed(self) -> Checkout:
        """Return the checkout of the installed program, which is unpacked atomically on first use."""
        checkout = self.of(self._installed_name)
        draft = self._directory / "draft"
        if not self.is_unpacked:
            shutil.rmtree(draft, ignore_errors=True)
            with zipfile.ZipFile(self._program) as archive:
                archive.extractall(draft)
            _sync_tree(draft)
            draft.rename(checkout.root)
        return checkout

    def accept(self, commit: str) -> None:
        """Record a commit as the newest good one, and save the record."""
        _sync_tree(self.of(commit).collection)
        self.record.good = [commit, *self.record.good][:_GOOD_COMMITS_KEPT]
        self.record.rejected = None
        self.save()

    def reject(self, commit: str, why: str) -> None:
        """Record a commit as broken. The caller saves the record."""
        self.record.good = [other for other in self.record.good if other != commit]
        self.record.rejected = Rejection(commit, why, time.time())

    def save(self) -> None:
        """Write the record, and delete the checkouts that it does not name."""
        replace_file(self._directory / _RECORD_FILE, json.dumps(asdict(self.record), indent=1).encode() + b"\n")
        for entry in self._directory.iterdir():
            if entry.is_dir() and entry.name not in (*self.record.good, self._installed_name):
                shutil.rmtree(entry)


def _sync_tree(directory: Path) -> None:
    """Flush a directory tree to disk, because a checkout is needed most after a power cut."""
    for path in (directory, *directory.rglob("*")):
        if not path.is_symlink():
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
