"""Read and replace one sandbox's row in a running gateway's SQLite file."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.errors import Code, Failure
from ...core.parsing import typed
from ...host import account
from ..gateway import SandboxRecord
from . import stored_sandbox

if TYPE_CHECKING:
    from sqlite3 import Connection

# The reasons for a refusal.
MISSING, FOREIGN, BUSY = "database-missing", "database-of-another-gateway", "database-busy"
READ_ONLY, NOT_SQLITE, UNKNOWN_FORMAT = "database-read-only", "database-not-sqlite", "database-unknown-shape"
UNUSABLE = "database-unusable"

_LOCK_SECONDS = 5.0
_HINTS = {
    BUSY: "Close the program that holds it, such as `sqlite3`, then run again.",
    READ_ONLY: "Run as the gateway's user, who must be able to write the file and its directory.",
    UNUSABLE: "Fix what the message names, then run again.",
}
# Phrases from SQLite's messages. Python exposes its error codes only from 3.11 on.
_SQLITE_ERRORS = {
    "is locked": (BUSY, "is locked by another program"),
    "readonly": (READ_ONLY, "is read-only"),
    "not a database": (NOT_SQLITE, "is not a SQLite file"),
    "no such table": (UNKNOWN_FORMAT, "has no table `objects`"),
    "no such column": (UNKNOWN_FORMAT, "lacks a column that a revive needs"),
}


def refusal(reason: str, message: str) -> Failure:
    """Return the failure that refuses a revive for this reason."""
    return Failure(Code.REVIVE_REFUSED, message, hint=_HINTS.get(reason, ""), reason=reason)


@dataclass(frozen=True)
class DatabaseRow:
    """A sandbox's row in the gateway's database."""

    record: SandboxRecord
    # It holds the sandbox's variables, which may be secrets.
    payload: bytes = field(repr=False)


@dataclass(frozen=True)
class GatewayDatabase:
    """A gateway's SQLite file.

    Only SQLite may open it: closing any other descriptor of the file would drop the locks of all our threads.
    """

    path: Path

    def read(self, sandbox_id: str) -> DatabaseRow:
        """Return a sandbox's row, or refuse a file that is not this user's own gateway database. Writes nothing."""
        with self._connection("ro") as connection:
            query = "SELECT name, resource_version, payload FROM objects WHERE object_type = 'sandbox' AND id = ?"
            rows = connection.execute(query, [sandbox_id]).fetchmany(2)
        if not rows:
            raise self.refusal(FOREIGN, f"has no sandbox with the ID {sandbox_id}, so it is another gateway's")
        name, version, payload = rows[0]
        try:
            if len(rows) > 1 or not typed.is_int(version) or not isinstance(payload, bytes):
                raise ValueError("its columns hold other types, or its ID is not unique")
            stored = stored_sandbox.decode(payload)
            if (stored.id, stored.name) != (sandbox_id, name):
                raise ValueError("it names another sandbox than its columns do")
        except ValueError as error:
            raise self.refusal(UNKNOWN_FORMAT, f"stores the sandbox in an unknown format: {error}") from None
        return DatabaseRow(SandboxRecord(stored.id, stored.name, stored.phase, version), payload)

    def check_writable(self) -> None:
        """Raise if the modes or the mount forbid writing the file, or the journal that SQLite puts beside it."""
        for path in (self.path, self.path.resolve().parent):
            if not (os.access(path, os.W_OK) and path.stat().st_mode & stat.S_IWUSR):
                raise self.refusal(READ_ONLY, "is read-only" if path == self.path else "is in a read-only directory")

    def check_not_busy(self) -> None:
        """Raise if another program holds the lock that a commit needs. Nothing is written."""
        with self._connection("rw") as connection:
            connection.execute("BEGIN EXCLUSIVE")

    def replace(self, sandbox_id: str, version: int, payload: bytes) -> bool:
        """Store a payload as the gateway does, and return False if the row is no longer at that version."""
        with self._connection("rw") as connection:
            connection.execute("BEGIN IMMEDIATE")
            changed = connection.execute(
                "UPDATE objects SET payload = ?, resource_version = resource_version + 1"
                " WHERE object_type = 'sandbox' AND id = ? AND resource_version = ?",
                [payload, sandbox_id, version],
            ).rowcount
            connection.execute("COMMIT")
        return bool(changed)

    def refusal(self, reason: str, problem: str) -> Failure:
        """Return the failure that refuses a revive because of a problem with this file."""
        return refusal(reason, f"the gateway's database {self.path} {problem}")

    def _check_own_file(self) -> None:
        """Raise unless the path is a regular file that this user owns."""
        try:
            found = self.path.stat()
        except (FileNotFoundError, NotADirectoryError):
            raise self.refusal(MISSING, "does not exist") from None
        except OSError as error:
            raise self.refusal(UNUSABLE, f"cannot be reached: {error.strerror}") from None
        if not stat.S_ISREG(found.st_mode):
            raise self.refusal(NOT_SQLITE, "is not a regular file")
        if found.st_uid != os.geteuid():
            raise self.refusal(READ_ONLY, f"belongs to user {found.st_uid}, and not to {account.user_name()}")

    @contextmanager
    def _connection(self, mode: str) -> Iterator[Connection]:
        """Open the file without creating it. Closing it rolls back what was not committed."""
        try:
            import sqlite3
        except ImportError:
            raise self.refusal(UNUSABLE, "cannot be opened, since this Python lacks the module sqlite3") from None
        self._check_own_file()
        try:
            url = f"{self.path.as_uri()}?mode={mode}"
            with closing(sqlite3.connect(url, timeout=_LOCK_SECONDS, isolation_level=None, uri=True)) as connection:
                yield connection
        except sqlite3.Error as error:
            known = (meaning for phrase, meaning in _SQLITE_ERRORS.items() if phrase in str(error))
            raise self.refusal(*next(known, (UNUSABLE, f"cannot be used: {error}"))) from None
