"""Keep a health check's path that may hold a credential out of the journal, and in the store with other secrets."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..core.errors import Failure, host_io
from ..core.io.durable import make_private_directory, replace_file
from ..state.format.manifest import Identity
from .journal import Transaction


def _file(tx: Transaction, identity: Identity) -> Path:
    return Path(tx.store, identity.name, f".health-path-{identity.key}")


def save(tx: Transaction, identity: Identity) -> None:
    """Write the transaction's health path to the store, if it may hold a credential."""
    if tx.health.http and tx.health.has_credential:
        # An unchanged path is not written again, so that a full store cannot block a rollback.
        with suppress(OSError, ValueError):
            if _file(tx, identity).read_text() == tx.health.http["path"]:
                return
        with host_io("keep the health check's path"):
            make_private_directory(_file(tx, identity).parent)
            replace_file(_file(tx, identity), tx.health.http["path"].encode())


def load(tx: Transaction, identity: Identity) -> None:
    """Load the withheld path into the transaction. Without the file, the health check fails and asks for `health`."""
    if tx.health.http and tx.health.lacks_credential:
        with suppress(OSError, ValueError, Failure):
            tx.health = replace(tx.health, http={**tx.health.http, "path": _file(tx, identity).read_text()})


def forget(tx: Transaction, identity: Identity) -> None:
    with host_io("remove the health check's path"):
        if _file(tx, identity).exists():
            _file(tx, identity).unlink()
