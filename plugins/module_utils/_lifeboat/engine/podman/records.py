"""Read Podman's own record of a container. Neither of its APIs shows sysctls, device rules, or chosen addresses."""

from __future__ import annotations

import fcntl
import json
import struct
from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from typing import Any

from ...core.errors import Code, Failure
from ...core.retry import wait_until
from ..client import Engine
from .bolt import Bucket

Record = dict[str, Any]
RUN_AS_PODMAN_USER = "Run as the user who runs Podman, on the same machine: root for the system's socket."


def record_of(engine: Engine, container_id: str) -> Record:
    """Return a container's record, and raise if there is none."""
    if record := records_of(engine, [container_id]).get(container_id):
        return record
    # If the container is gone, that is the error to raise.
    engine.get(container_id)
    message = f"the settings of container {container_id} are in no database under {engine.root}"
    raise Failure(Code.ENGINE_REFUSED, message, hint=f"{RUN_AS_PODMAN_USER} Its database must be in the default place.")


def records_of(engine: Engine, container_ids: Collection[str]) -> dict[str, Record]:
    """Return the records of these containers by ID, from Podman's Bolt and SQLite databases."""
    found: dict[str, Record] = {}
    for name, read in (("libpod/bolt_state.db", _from_bolt), ("db.sql", _from_sqlite)):
        file = Path(engine.root, name)
        try:
            file.stat()
            found.update(read(file, container_ids, engine.connection.stall_timeout))
        except FileNotFoundError:
            continue
        except PermissionError as error:
            message = f"cannot read Podman's database: {error}"
            raise Failure(Code.ENGINE_PERMISSION_DENIED, message, hint=RUN_AS_PODMAN_USER) from error
        except (OSError, ValueError, KeyError, ImportError, struct.error) as error:
            raise Failure(Code.ENGINE_REFUSED, f"cannot read Podman's database {file}: {error}") from error
    return found


def _from_sqlite(file: Path, container_ids: Collection[str], seconds: float) -> dict[str, Record]:
    # Some builds of Python lack it, and only Podman needs it.
    import sqlite3

    try:
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", seconds, uri=True)) as database:
            rows = database.execute("SELECT ID, JSON FROM ContainerConfig").fetchall()
    except sqlite3.Error as error:
        raise ValueError(error) from error
    return {container_id: json.loads(text) for container_id, text in rows if container_id in container_ids}


def _from_bolt(file: Path, container_ids: Collection[str], seconds: float) -> dict[str, Record]:
    with file.open("rb") as opened:

        def try_lock() -> bool:
            try:
                fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            return True

        if not wait_until(try_lock, seconds):
            raise ValueError("another process keeps it locked")
        data = opened.read()
    containers = Bucket.root(data).bucket("ctr")
    found = {}
    for container_id in containers.values.keys() & container_ids:
        container = containers.bucket(container_id)
        networks = container.bucket("networks").values if "networks" in container.values else {}
        found[container_id] = {
            **json.loads(container.values["config"]),
            "newNetworks": {name: json.loads(options) for name, options in networks.items()},
        }
    return found
