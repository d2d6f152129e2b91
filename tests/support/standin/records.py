"""The gateway's records: all that outlives a crash of the gateway."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass, field

from support.standin.database import Database

NOT_FOUND = "Some requested entity was not found"
WRONG_STATE = "The system is not in a state required for the operation's execution"
UNAVAILABLE = "The service is currently unavailable"
INTERNAL = "Internal error"
INVALID = "Client specified an invalid argument"
EXISTS = "Some entity that we attempted to create already exists"


class Refusal(Exception):
    """What the CLI reports as an error; with a code, in the way that it shows a gRPC status."""

    def __init__(self, message, code=None):
        super().__init__(f"code: '{code}', message: \"{message}\"" if code else message)


@dataclass
class Record:
    id: str
    name: str
    token_digest: str
    labels: dict = field(default_factory=dict)
    policy: dict = field(default_factory=dict)
    providers: list = field(default_factory=list)
    settings: dict = field(default_factory=dict)
    services: dict = field(default_factory=dict)
    # The supervisor session that last made it Ready.
    instance: object = None
    failure: str = ""
    variables: dict = field(default_factory=dict)
    database: Database = None
    created_at: str = field(default_factory=lambda: time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime()))
    lifecycle: threading.Lock = field(default_factory=threading.Lock)

    @property
    def phase(self):
        return self.database.phase_and_version(self.id)[0]

    @property
    def version(self):
        return self.database.phase_and_version(self.id)[1]

    def row(self):
        phase, version = self.database.phase_and_version(self.id)
        return {
            "annotations": {},
            "created_at": self.created_at,
            "current_policy_version": 1,
            "id": self.id,
            "labels": self.labels,
            "name": self.name,
            "phase": phase,
            "resource_version": version,
            "workspace": "default",
        }


class Records:
    def __init__(self, error_is_final, file):
        self.database = Database(file)
        self.error_is_final = error_is_final
        self.providers = {}
        self.settings = {}
        # Guards the records and the supervisor sessions, and wakes whoever waits for either.
        self.changed = threading.Condition()
        self.observers = []
        self._by_id = {}

    def all(self) -> list[Record]:
        with self.changed:
            return list(self._by_id.values())

    def get(self, sandbox_id) -> Record | None:
        return self._by_id.get(sandbox_id)

    def find(self, name) -> Record | None:
        return next((record for record in self.all() if record.name == name), None)

    def require(self, name) -> Record:
        record = self.find(name)
        if not record:
            raise Refusal("sandbox not found", NOT_FOUND)
        return record

    def add(self, record):
        with self.changed:
            record.database = self.database
            self.database.insert(record)
            self._by_id[record.id] = record
            self._announce(record.name, record.phase)

    def set_phase(self, record, phase, failure=""):
        with self.changed:
            if record.id in self._by_id:
                before, version = self.database.phase_and_version(record.id)
                if self.error_is_final and before == "Error" and phase != "Deleting":
                    # The real one writes the row all the same.
                    phase, failure = before, ""
                if self.database.update(record.id, version, phase):
                    record.failure = failure or record.failure
                    # Nobody has heard of a phase that was changed in the file.
                    self._announce(record.name, before)
                    self._announce(record.name, phase)

    def delete(self, sandbox_id):
        with self.changed:
            if record := self._by_id.pop(sandbox_id, None):
                self.database.delete(sandbox_id)
                self._announce(record.name, None)

    def _announce(self, name, phase):
        for observer in list(self.observers):
            observer(name, phase)
        self.changed.notify_all()
