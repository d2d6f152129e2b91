"""Record how a sandbox's last backup, upload and drill went. docs/formats.md describes the files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ..core.errors import Code, Failure
from ..core.io import logbook
from ..core.parsing import times, typed
from ..state.format.backup_summary import BackupSummary
from .audit import timestamp

FORMAT = 1
FILES = BACKUP, UPLOAD, DRILL = "last-backup.json", "last-upload.json", "last-drill.json"
# In the backup timer's directory. What systemd knows of its last run is lost at a reboot.
TIMER_RUN = "last-run.json"
_MAX_MESSAGE = 300
# These say nothing about whether backups work.
_NOT_ATTEMPTS = (Code.INVALID_INPUT, Code.SANDBOX_BUSY, Code.CONTAINER_IDENTITY_CHANGED)


@dataclass(frozen=True)
class Record:
    """The last success of one kind of work and, if it has failed since, when that began and why it last did."""

    succeeded: str | None = None
    backup_id: str | None = None
    digest: str | None = None
    failing_since: str | None = None
    error: str | None = None
    by_timer: bool = False
    format: int = FORMAT


def read(path: Path) -> Record:
    """Return the record in a file, or an empty one."""
    with suppress(ValueError):
        record = typed.load(Record, logbook.read(path), path.name)
        if record.format == FORMAT and all(map(times.is_time, filter(None, (record.succeeded, record.failing_since)))):
            return record
    return Record()


def _write(path: Path, record: Record) -> None:
    # A lost record makes backups look older than they are, which is the safe side.
    with suppress(OSError):
        logbook.overwrite(path, asdict(record))


def note_success(path: Path, backup: BackupSummary) -> None:
    _write(path, Record(timestamp(), backup.id, backup.digest))


def clear_failure(path: Path) -> None:
    if (record := read(path)).failing_since:
        _write(path, Record(record.succeeded, record.backup_id, record.digest))


def note_failure(path: Path, failure: Failure, *, by_timer: bool = False) -> None:
    if failure.code not in _NOT_ATTEMPTS:
        note_error(path, failure.message, by_timer=by_timer)


def note_error(path: Path, message: str, *, by_timer: bool = False) -> None:
    last = read(path)
    since = last.failing_since or timestamp()
    _write(path, replace(last, failing_since=since, error=message[:_MAX_MESSAGE], by_timer=by_timer or last.by_timer))


@contextmanager
def noting_failure(path: Path | None, *, by_timer: bool = False) -> Iterator[None]:
    """Record an exception of the block in a file, if one is given."""
    try:
        yield
    except Exception as error:
        if path:
            note_failure(path, Failure.of(error), by_timer=by_timer)
        raise
