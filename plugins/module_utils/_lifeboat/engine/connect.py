"""Connect to an engine, and choose the class for Docker or for Podman."""

from __future__ import annotations

from .client import Engine
from .connection import Connection, translated
from .podman.client import PodmanEngine


def connect_engine(connection: Connection) -> Engine:
    """Ask the engine what it is, and return a client for it."""
    with translated(f"reach the engine at {connection.endpoint}"):
        info = connection.api.info()
    kind = PodmanEngine if "BuildahVersion" in info else Engine
    return kind(connection, info)
