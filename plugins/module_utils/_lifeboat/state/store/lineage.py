"""Record the sandboxes that a sandbox was rebuilt from. Their backups count as its own."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...core.errors import Failure, host_io
from ...core.io import bounded
from ...core.io.durable import make_private_directory, replace_file
from ...core.parsing import typed
from ...host import account
from ..format.manifest import Identity

_FILE = "predecessors.json"


def _file_of(identity: Identity) -> Path:
    return account.state_directory() / "sandboxes" / identity.directory_name / _FILE


def of(identity: Identity) -> list[Identity]:
    """Return the identity itself, then its predecessors, newest first.

    If the record cannot be read, the predecessors count as unrelated sandboxes, and their backups are left alone.
    """
    earlier: list[str] = []
    if identity.sandbox_id:
        with suppress(OSError, ValueError, Failure):
            text = bounded.read_file(_file_of(identity), bounded.SMALL_FILE_BYTES)
            earlier = typed.load(list[str], typed.parse(text), _FILE)
    return [identity, *(replace(identity, sandbox_id=sandbox_id) for sandbox_id in earlier)]


def record(successor: Identity, predecessor: Identity) -> None:
    """Record that `successor` was rebuilt from `predecessor`, and so from all of its predecessors."""
    with host_io(f"write {_file_of(successor)}"):
        make_private_directory(_file_of(successor).parent)
        replace_file(_file_of(successor), json.dumps([each.sandbox_id for each in of(predecessor)]).encode())
