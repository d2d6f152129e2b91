"""Find the directories that make up a Docker container's root: its writable layer, and then its image's."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from ..client import Engine
from ..container import Container


def overlay_layers(
    engine: Engine, container: Container, mounted: Callable[[], AbstractContextManager[object]]
) -> list[str]:
    """Return the layers, topmost first, or [] if the root is no overlay or they cannot be found.

    Within `mounted` the engine has the root mounted, whether or not the container runs.
    """
    driver = container.raw.get("GraphDriver") or {}
    if driver.get("Name") == "overlay2":
        named = driver.get("Data") or {}
        return [named["UpperDir"], *named["LowerDir"].split(":")] if named.keys() >= {"UpperDir", "LowerDir"} else []
    if not container.is_in_containerd_store:
        return []
    # The containerd store does not name them. The container's own table of mounts is no source, since it can change it.
    tables = ["/proc/self/mountinfo", f"/proc/{engine.connection.server_pid()}/mountinfo"]
    if layers := _from_tables(tables, engine.root, container.id):
        return layers
    with mounted():
        return _from_tables(tables, engine.root, container.id)


def _from_tables(tables: list[str], engine_root: str, container_id: str) -> list[str]:
    for table in tables:
        with suppress(OSError):
            if layers := parse_layers(os.fsdecode(Path(table).read_bytes()), engine_root, container_id):
                return layers
    return []


def parse_layers(table: str, engine_root: str, container_id: str) -> list[str]:
    """Return the layers of the engine's own mount of a container, from the text of a mountinfo file."""
    for row in table.splitlines():
        mount, _dash, source = row.partition(" - ")
        place = _unescaped(mount.split(" ")[4])
        if source.startswith("overlay ") and place.startswith(f"{engine_root}/") and place.endswith(f"/{container_id}"):
            options = [option.partition("=") for option in source.split(" ")[2].split(",")]
            uppers = [_unescaped(value) for key, _sign, value in options if key == "upperdir"]
            lowers = (
                each for key, _sign, value in options if key.rstrip("+") == "lowerdir" for each in value.split(":")
            )
            # For many layers, containerd names them relative to the directory of all snapshots.
            return [*uppers, *(str(Path(uppers[0]).parents[1] / _unescaped(each)) for each in lowers)] if uppers else []
    return []


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), field)
