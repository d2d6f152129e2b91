"""Copy a consistent state of a SQLite database out of a running container. docs/backups.md justifies each method."""

from __future__ import annotations

import copy
import io
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from ...core import paths
from ...core.errors import Code, Failure
from ...core.retry import Policy, attempts
from ...engine.connection import NO_SUCH_FILE
from ...engine.files.filesystem import BIND, LAYER, Filesystem
from ..files.host_view import HostView
from ..files.reading import read
from ..tar.tarstream import BLOCK_SIZE, CUT_SHORT, Entry
from . import databases, locks
from .databases import BY_LOG, COPY, JOURNAL, JOURNAL_MAGIC, LOCKED, QUIET, UNPROVEN, WAL
from .locks import COMPLETE, FRAME, SUFFIXES, WAL_HEADER_BYTES

# Never search PATH, since the agent may be able to write there.
_PYTHONS = ("/usr/bin/python3", "/usr/local/bin/python3")
_WHILE_BUSY = Policy(first_pause=0.02, longest_pause=0.5, retries=8, seconds=20)
_SLOWEST_BYTES_PER_SECOND = 10 << 20


@dataclass
class Reading:
    """One reading of a database and its logs, each keyed by its suffix."""

    entries: dict[str, Entry] = field(default_factory=dict)
    heads: dict[str, bytes] = field(default_factory=dict)
    is_intact: bool = True

    def add(self, suffix: str, entry: Entry, spool: IO[bytes] | None = None) -> None:
        """Consume one file, record its first bytes and its checksum, and copy it to `spool` if given."""
        head = databases.head_of(entry)
        for block in entry.content():
            if spool:
                spool.write(block)
        self.entries[suffix] = entry
        self.heads[suffix] = head

    def checksum_of(self, suffix: str) -> str | None:
        return self.entries[suffix].sha256 if suffix in self.entries else None

    @property
    def wal_header(self) -> bytes:
        """Return the log's header. It changes whenever the log restarts, and until then the log only grows."""
        return self.heads.get(WAL, b"")[:WAL_HEADER_BYTES]


class LiveCopy:
    """Copy one database and its logs into `directory`, under the names that databases.check expects."""

    def __init__(self, fs: Filesystem, path: str, first: Reading, directory: Path) -> None:
        self._fs = fs
        self._path = path
        self._last = first
        self._directory = directory
        self._file = first.entries[""]
        self._is_gone = False

    def make(self) -> str | None:
        """Make the copy. Return why it is consistent, or UNPROVEN, or None if the database was deleted."""
        # A lock can block a writer, so it comes second.
        proof = self._read_again() or self._read_under_lock()
        if not proof:
            for _attempt in attempts(_WHILE_BUSY):
                if proof := self._read_again():
                    break
        if self._is_gone:
            return None
        if not proof and "" not in self._last.entries:
            raise Failure(Code.BACKUP_INCOMPLETE, f"{self._path} shrank each time that it was read")
        return proof or UNPROVEN

    def entries(self) -> Iterator[Entry]:
        """Yield the copied files as entries."""
        for suffix in SUFFIXES:
            if (spooled := self._directory / (COPY + suffix)).exists():
                # SQLite gives a log the owner and mode of its database.
                model = self._last.entries.get(suffix, self._file)
                info = copy.copy(model.info)
                info.size = spooled.stat().st_size
                with open(spooled, "rb") as file:
                    yield Entry(self._path + suffix, info, _blocks_of(file), model.nanoseconds, model.xattrs)

    def _empty_directory(self) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)
        self._directory.mkdir(mode=0o700)

    def _read_again(self) -> str | None:
        """Read the files again. Return why that copy is consistent, or None if that cannot be shown."""
        earlier = self._last
        now = Reading()
        self._empty_directory()
        had_no_writer = self._has_no_writer()
        # In this order, the journal is seen between two readings of the database, and the log after the later one.
        for suffix in (JOURNAL, "", WAL):
            self._spool(now, suffix)
        self._last = now
        self._file = now.entries.get("", self._file)
        self._is_gone = now.is_intact and "" not in now.entries
        if self._is_gone:
            return QUIET
        if not (earlier.is_intact and now.is_intact):
            return None
        same = {suffix for suffix in SUFFIXES if now.checksum_of(suffix) == earlier.checksum_of(suffix)}
        has_journal = now.heads.get(JOURNAL, b"").startswith(JOURNAL_MAGIC)
        if has_journal and JOURNAL not in same:
            return None
        if {"", WAL} <= same:
            # In the journal modes MEMORY and OFF, only its lock shows a writer that has paused half way.
            return QUIET if has_journal or had_no_writer or databases.uses_wal(now.heads[""]) else None
        is_same_log = len(now.wal_header) == WAL_HEADER_BYTES and now.wal_header == earlier.wal_header
        return BY_LOG if is_same_log and now.wal_header == self._wal_header() else None

    def _has_no_writer(self) -> bool:
        with HostView(self._fs) as view, suppress(OSError):
            return view.process is not None and not self._may_be_locked(view)
        return False

    def _may_be_locked(self, view: HostView) -> bool:
        """Return whether a process may hold an exclusive lock on this database.

        Locks on other databases are ignored: a browser on the host holds some all day.
        """
        if not (held := locks.exclusive_locks()):
            return False
        mount = self._fs.holder(self._path)
        # An overlay locks under an inode of its own.
        if mount.kind != LAYER and (on_host := next(view.copies(self._path), None)):
            _host_path, status = on_host
            return any(inode == status.st_ino for _process, inode in held)
        if mount.kind == BIND:
            return True
        users = [self._fs.container.id, *self._fs.other_users(mount)]
        return any(user in Path("/proc", process, "cgroup").read_text() for process, _inode in held for user in users)

    def _spool(self, reading: Reading, suffix: str) -> None:
        spooled = self._directory / (COPY + suffix)
        try:
            for entry in read(self._fs, [(self._path + suffix, False)], lambda _path: True):
                if entry.info.isreg():
                    with open(spooled, "wb") as file:
                        reading.add(suffix, entry, file)
        except Failure as failure:
            if not is_truncated_by_a_change(failure):
                raise
            spooled.unlink(missing_ok=True)
            reading.is_intact = False

    def _wal_header(self) -> bytes:
        entries = read(self._fs, [(self._path + WAL, False)], lambda _path: True)
        with suppress(Failure):
            if entry := next(entries, None):
                return databases.head_of(entry)[:WAL_HEADER_BYTES]
        return b""

    def _read_under_lock(self) -> str | None:
        """Copy the files while holding SQLite's read locks. Return LOCKED, or None if that failed."""
        with HostView(self._fs) as view:
            root = view.running_root
        # A real fault occurs again in the next reading through the engine, which reports it.
        with suppress(OSError, Failure):
            frames = locks.frames(root, paths.as_bytes(self._path)) if root else self._frames_from_inside()
            with closing(frames):  # type: ignore[type-var]
                return LOCKED if self._spool_frames(frames) else None
        return None

    def _frames_from_inside(self) -> Iterator[tuple[int, bytes]]:
        """Yield the frames of locks.py, run as root by the container's Python if it has one."""
        python = next(filter(self._fs.stat, _PYTHONS), None)
        if python is None:
            return
        seconds = 10 + sum(entry.info.size for entry in self._last.entries.values()) // _SLOWEST_BYTES_PER_SECOND
        loader: Any = locks.__loader__
        script = ["-I", "-S", "-B", "-c", loader.get_source(locks.__name__)]
        argv = [python, *script, paths.as_bytes(self._path).hex(), str(seconds)]
        with self._fs.engine.output_as_root(self._fs.container.id, argv) as output:
            yield from _frames_in(output)

    def _spool_frames(self, frames: Iterable[tuple[int, bytes]]) -> bool:
        """Write the frames to their files, and return whether the copy is complete."""
        self._empty_directory()
        files: dict[int, IO[bytes]] = {}
        with ExitStack() as opened:
            for number, block in frames:
                if number == COMPLETE:
                    return 0 in files
                if number not in files:
                    files[number] = opened.enter_context(open(self._directory / (COPY + SUFFIXES[number]), "wb"))
                files[number].write(block)
        return False


def is_truncated_by_a_change(failure: Failure) -> bool:
    """Return whether a read failed because a file changed during it.

    Docker truncates an archive where a file shrinks or disappears, and returns an error if that is the first file.
    """
    return failure.reason in (NO_SUCH_FILE, CUT_SHORT)


def _blocks_of(file: IO[bytes]) -> Iterator[bytes]:
    while block := file.read(BLOCK_SIZE):
        yield block


def _frames_in(output: io.BufferedReader) -> Iterator[tuple[int, bytes]]:
    while len(header := output.read(FRAME.size)) == FRAME.size:
        number, size = FRAME.unpack(header)
        if number > COMPLETE or size > locks.BLOCK_BYTES:
            return
        yield number, output.read(size)
