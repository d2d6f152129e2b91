"""A gateway's stored sandbox, by the protos of the official `openshell` package, and its row in the database."""

import contextlib
import sqlite3

from openshell._proto import openshell_pb2

Sandbox = openshell_pb2.Sandbox


def sandbox_message(payload=b"", **fields):
    message = Sandbox(**fields)
    message.MergeFromString(payload)
    return message


def phase_number(name):
    return openshell_pb2.SandboxPhase.Value(f"SANDBOX_PHASE_{name.upper()}")


def phase_name(number):
    return openshell_pb2.SandboxPhase.Name(number).removeprefix("SANDBOX_PHASE_").title()


def connect(file):
    return contextlib.closing(sqlite3.connect(file, timeout=30, isolation_level=None))


def stored_row(file, sandbox_id):
    with connect(file) as database:
        database.row_factory = sqlite3.Row
        return dict(database.execute("SELECT * FROM objects WHERE id = ?", [sandbox_id]).fetchone())


def is_sound(file):
    with connect(file) as database:
        return database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
