"""Test a backup by restoring it into a temporary container that never runs."""

from __future__ import annotations

from contextlib import suppress

from ...core.errors import Failure
from ...engine.client import Engine
from ...engine.files.opening import open_filesystem
from ..format.reader import Backup
from .restore import Restoration

_LABEL = "lifeboat.drill"


def remove_leftovers(engine: Engine, key: str) -> None:
    """Remove the drill containers that carry this key."""
    for summary in engine.summaries(label=[f"{_LABEL}={key}"]):
        engine.remove(summary["Id"], anonymous_volumes=True)


def run(engine: Engine, backup: Backup, image_id: str, key: str) -> int:
    """Restore a backup into a temporary container, remove that, and return the number of entries that were verified.

    What was saved from a mount goes into the container's writable layer.
    """
    body = {
        "Image": image_id,
        "Entrypoint": ["/"],
        "Labels": {_LABEL: key},
        "NetworkDisabled": True,
        "HostConfig": {"NetworkMode": "none"},
    }
    parts = [part for part in backup.manifest.parts if part.restored]
    try:
        files = open_filesystem(engine, engine.get(engine.create(f"lifeboat-drill-{key}", body)))
        for part in parts:
            Restoration.of(files, backup, part).apply()
    except Exception:
        with suppress(Failure):
            remove_leftovers(engine, key)
        raise
    remove_leftovers(engine, key)
    return sum(part.entries for part in parts)
