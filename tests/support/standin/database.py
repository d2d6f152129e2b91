"""The stand-in's SQLite file, in the real gateway's shape. As there, a phase is read afresh from it each time."""

import json
import sqlite3
import threading
import time

from support.openshell.protos import phase_name, phase_number, sandbox_message

_TABLE = """
CREATE TABLE objects (
    id TEXT PRIMARY KEY, object_type TEXT NOT NULL, name TEXT, scope TEXT, version INTEGER, status TEXT,
    dedup_key TEXT, hit_count INTEGER NOT NULL DEFAULT 0, payload BLOB NOT NULL, created_at_ms INTEGER NOT NULL,
    updated_at_ms INTEGER NOT NULL, labels TEXT, resource_version INTEGER NOT NULL DEFAULT 1,
    workspace TEXT NOT NULL DEFAULT ''
)
"""


class Database:
    def __init__(self, file):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(mode=0o600)
        self._lock = threading.Lock()
        self._connection = sqlite3.connect(file, timeout=60, isolation_level=None, check_same_thread=False)
        self._run("PRAGMA synchronous = OFF")
        self._run(_TABLE)

    def insert(self, record):
        message = sandbox_message(
            metadata={"id": record.id, "name": record.name, "labels": record.labels, "workspace": "default"},
            spec={"environment": record.variables, "providers": record.providers},
            status={"sandbox_name": record.name, "phase": phase_number("Provisioning")},
        )
        self._run(
            "INSERT INTO objects (id, object_type, name, payload, created_at_ms, updated_at_ms, labels, workspace)"
            " VALUES (?, 'sandbox', ?, ?, ?, ?, ?, 'default')",
            *(record.id, record.name, message.SerializeToString(), _now(), _now(), json.dumps(record.labels)),
        )

    def phase_and_version(self, sandbox_id):
        """Read the row's phase and version. A deleted record has the last phase that any sandbox has."""
        for payload, version in self._run("SELECT payload, resource_version FROM objects WHERE id = ?", sandbox_id):
            return phase_name(sandbox_message(payload).status.phase), version
        return "Deleting", 0

    def update(self, sandbox_id, version, phase):
        """Set the phase, and return False if someone else has written the row since that version."""
        ((payload,),) = self._run("SELECT payload FROM objects WHERE id = ?", sandbox_id)
        message = sandbox_message(payload)
        message.status.phase = phase_number(phase)
        with self._lock:
            return self._connection.execute(
                "UPDATE objects SET payload = ?, updated_at_ms = ?, resource_version = resource_version + 1"
                " WHERE id = ? AND resource_version = ?",
                [message.SerializeToString(), _now(), sandbox_id, version],
            ).rowcount

    def delete(self, sandbox_id):
        self._run("DELETE FROM objects WHERE id = ?", sandbox_id)

    def _run(self, statement, *values):
        with self._lock:
            return self._connection.execute(statement, values).fetchall()


def _now():
    return int(time.time() * 1000)
