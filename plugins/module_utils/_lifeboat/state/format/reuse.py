"""Find the segments of earlier backups that a new one can link to. Each backup's `reuse.json` describes its own.

That file is only a cache. Without it, the next backup reads and writes everything.
"""

from __future__ import annotations

import hashlib
import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ...core.errors import Code, Failure, host_io
from ...core.io import bounded
from ...core.io.durable import replace_file
from ...core.memo import cached_property
from ...core.parsing import typed
from .manifest import Manifest
from .reader import Backup
from .segments import Segment
from .writer import Segments

REUSE_FILE = "reuse.json"
_FORMAT = 1
# Enough for over 100,000 tars.
_MAX_BYTES = 64 << 20
# A tar is read again before it is linked if this long has passed, so that damage is found even if nobody verifies.
_TRUSTED_SECONDS = 7 * 86400


class _Record(NamedTuple):
    """One tar in `reuse.json`."""

    name: str
    checksum: str
    # Its inode number, size and time when it last matched that checksum, and when that was.
    file_status: list[int]
    checked: float
    # The place of its lines in an index.
    index_file: str
    start: int
    length: int
    # The rest is as in `Segment`.
    lines_checksum: str
    entries: int
    bytes: int
    zeros: int
    databases: list[str]
    shape: str
    stamps: str


def _file_status(path: Path) -> list[int]:
    status = os.lstat(path)
    return [status.st_ino, status.st_size, status.st_mtime_ns]


@dataclass
class _Cache:
    """The content of one backup's `reuse.json`."""

    backup: Backup
    records: list[_Record]
    # The verdict on each database, by a hash of its files.
    verdicts: dict[str, str]

    @classmethod
    def read(cls, backup: Backup) -> _Cache:
        """Load the file. It begins with its own checksum, and is ignored if that is wrong."""
        with suppress(OSError, ValueError, LookupError, TypeError, Failure):
            head, _newline, text = bounded.read_file(backup.directory / REUSE_FILE, _MAX_BYTES).partition(b"\n")
            if typed.parse(head) == _head_of(text):
                data = typed.parse(text)
                return cls(backup, [_Record(*record) for record in data["tars"]], dict(data["verdicts"]))
        return cls(backup, [], {})

    def encoded(self) -> bytes:
        text = json.dumps({"tars": self.records, "verdicts": self.verdicts}).encode() + b"\n"
        return json.dumps(_head_of(text)).encode() + b"\n" + text

    def checked_record(self, record: _Record) -> _Record:
        """Return the record, renewed if its tar had to be read again. Raise if that is damaged."""
        status = _file_status(self.backup.directory / record.name)
        if self.backup.sums.get(record.name) != record.checksum:
            raise Failure(Code.BACKUP_CORRUPT, f"{self.backup.directory / record.name} is not the tar that was written")
        if status == record.file_status and 0 <= time.time() - record.checked < _TRUSTED_SECONDS:
            return record
        self.backup.check_sum(record.name)
        return record._replace(file_status=status, checked=time.time())


def _head_of(text: bytes) -> dict[str, Any]:
    return {"format": _FORMAT, "sha256": hashlib.sha256(text).hexdigest()}


def _read_lines(backup: Backup, record: _Record) -> bytes:
    path = backup.directory / os.path.basename(record.index_file)
    with host_io(f"read backup {backup.id}"), open(path, "rb") as file:
        lines = os.pread(file.fileno(), record.length, record.start)
    if hashlib.sha256(lines).hexdigest() != record.lines_checksum:
        raise Failure(Code.BACKUP_CORRUPT, f"{path} does not hold the lines that were written")
    return lines


class EarlierSegments:
    """The segments of some backups, of which the first are preferred."""

    def __init__(self, backups: Iterable[Backup]) -> None:
        self._backups = backups

    @cached_property
    def _caches(self) -> list[_Cache]:
        return [_Cache.read(backup) for backup in self._backups]

    @cached_property
    def _by_hash(self) -> dict[str, list[tuple[_Cache, _Record]]]:
        found: dict[str, list[tuple[_Cache, _Record]]] = {}
        for cache in self._caches:
            for record in cache.records:
                for key in (record.shape, record.stamps, record.lines_checksum):
                    found.setdefault(key, []).append((cache, record))
        return found

    @cached_property
    def verdicts(self) -> dict[str, str]:
        return {key: verdict for cache in self._caches for key, verdict in cache.verdicts.items()}

    def has(self, key: str) -> bool:
        """Return whether a segment has this `shape`, `stamps` or `lines_checksum`, without checking its tar."""
        return key in self._by_hash

    def find(self, key: str) -> Segment | None:
        """Return a segment with this `shape`, `stamps` or `lines_checksum`, whose tar shows no damage."""
        for cache, found in self._by_hash.get(key, ()):
            with suppress(OSError, Failure):
                record = cache.checked_record(found)
                read_lines = partial(_read_lines, cache.backup, record)
                read_lines()
                file = cache.backup.directory / record.name
                return Segment(file, record.checksum, read_lines, *record[7:], checked=record.checked)
        return None


def record_segments(directory: Path, manifest: Manifest, segments: Segments, verdicts: dict[str, str]) -> bytes:
    """Return the `reuse.json` of a backup whose tars are in place."""

    def records() -> Iterator[_Record]:
        for part in manifest.parts:
            start = 0
            for name, each in zip(part.tar_files, segments[part.name]):
                length = len(each.read_lines())
                tar = name, each.checksum, _file_status(directory / name), each.checked or time.time()
                counts = each.entries, each.bytes, each.zeros, each.databases
                yield _Record(
                    *tar, part.index_file, start, length, each.lines_checksum, *counts, each.shape, each.stamps
                )
                start += length

    return _Cache(Backup(directory), list(records()), verdicts).encoded()


def seems_intact(backup: Backup, current: Iterable[Segment] = (), *, may_write: bool = False) -> bool:
    """Return whether a backup shows no damage. Only the tars that have changed or are due are read.

    With `may_write` that is recorded, and so are the stamps of those `current` segments that the backup has.
    """
    cache = _Cache.read(backup)
    if not cache.records:
        return backup.is_intact
    try:
        backup.verify(with_tars=False)
        records = [cache.checked_record(record) for record in cache.records]
    except (OSError, Failure):
        return False
    now = {each.lines_checksum: {"shape": each.shape, "stamps": each.stamps} for each in current}
    renewed = replace(cache, records=[each._replace(**now.get(each.lines_checksum, {})) for each in records])  # type: ignore[arg-type]
    if may_write and renewed != cache:
        with suppress(OSError):
            replace_file(backup.directory / REUSE_FILE, renewed.encoded())
    return True
