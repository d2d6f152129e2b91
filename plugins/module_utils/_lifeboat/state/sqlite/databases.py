"""Recognise a SQLite database, and check the integrity of a copy of one."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from ..tar.tarstream import Entry

try:
    import sqlite3
except ImportError:
    _CAN_CHECK = False
else:
    _CAN_CHECK = True

WAL, JOURNAL, WAL_INDEX = "-wal", "-journal", "-shm"
SIDE_FILES = (WAL, JOURNAL, WAL_INDEX)
JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")
# Why a copy is known to be consistent, or UNPROVEN.
AT_REST, QUIET, UNPROVEN = "at-rest", "quiet", "unproven"
OK, DAMAGED, UNCHECKED = "ok", "damaged", "unchecked"
# The file name of a copy, in a directory of its own.
COPY = "database"

_MAGIC = b"SQLite format 3\0"


@dataclass
class Database:
    """A database in a backup: how it was copied and what its check found. It is stored in the manifest."""

    path: str
    copy: str
    check: str = UNCHECKED
    # The size of its write-ahead log and journal, which grow and shrink by themselves.
    log_bytes: int = 0

    def describe(self) -> dict[str, str]:
        return {"path": self.path, "copy": self.copy, "check": self.check}


def head_of(entry: Entry) -> bytes:
    """Return the first 100 bytes of a file, without consuming its content."""
    blocks = iter(entry.blocks)
    first = next(blocks, b"")
    entry.blocks = itertools.chain([first], blocks) if first else ()
    return first[:100]


def is_database(head: bytes) -> bool:
    return head.startswith(_MAGIC)


def split_side_file(path: str) -> tuple[str, str]:
    """Split the path of a side file into its database and its suffix. Return any other path with the suffix ""."""
    if path.endswith(SIDE_FILES):
        base, dash, kind = path.rpartition("-")
        return base, dash + kind
    return path, ""


def with_side_files(paths: Iterable[str]) -> list[str]:
    """Return each path, followed by the paths that its SQLite side files would have."""
    return [path + suffix for path in paths for suffix in ("", *SIDE_FILES)]


def check(directory: Path) -> str:
    """Check the integrity of the copy in `directory`, and return OK, DAMAGED or UNCHECKED.

    This replays the logs into the copy, as the first open after a restore would.
    """
    if not _CAN_CHECK or _names_super_journal(directory / (COPY + JOURNAL)):
        return UNCHECKED
    # The full check needs the program's own collations and functions, and the quick one does not.
    for pragma in ("integrity_check", "quick_check"):
        try:
            with closing(sqlite3.connect(directory / COPY)) as database:
                database.text_factory = bytes
                for setting in ("trusted_schema=OFF", "cell_size_check=ON", "ignore_check_constraints=ON"):
                    database.execute(f"PRAGMA {setting}")
                return OK if database.execute(f"PRAGMA {pragma}(1)").fetchall() == [(b"ok",)] else DAMAGED
        except (sqlite3.Error, UnicodeError, MemoryError) as error:
            if _shows_damage(error, directory / COPY):
                return DAMAGED
    return UNCHECKED


def _shows_damage(error: Exception, file: Path) -> bool:
    """Return whether an error means damage, as opposed to a database that this SQLite cannot load."""
    if "malformed database schema" not in str(error):
        return "image is malformed" in str(error) or "not a database" in str(error)
    # A schema that this SQLite cannot load may be from a later version, or need the program's own functions.
    with open(file, "rb") as database:
        its_version = int.from_bytes(database.read(100)[96:], "big")
    major, minor, patch = sqlite3.sqlite_version_info
    is_foreign = any(words in str(error) for words in ("unsafe use", "no such function", "no such collation"))
    return its_version <= major * 1_000_000 + minor * 1000 + patch and not is_foreign


def _names_super_journal(journal: Path) -> bool:
    """Return whether a journal names a super-journal, which SQLite would delete from this host."""
    with suppress(FileNotFoundError), open(journal, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - len(JOURNAL_MAGIC)))
        return file.read() == JOURNAL_MAGIC
    return False
