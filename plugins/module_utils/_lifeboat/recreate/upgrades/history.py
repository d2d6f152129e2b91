"""Find a sandbox's last upgrade, which is the last change of image that its backups show."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...core.errors import Code, Failure
from ...engine.container import Container, unix_time
from ...sandbox.audit import timestamp
from ...sandbox.journal import COMMITTED
from ...sandbox.sandbox import Sandbox
from ...state.format.manifest import TRANSACTION
from ...state.format.reader import Backup
from ...state.store.catalog import time_in


class Upgrade(NamedTuple):
    """A change of image, and the newest backup from before it. One that has been undone has no backup."""

    time: str
    old_image_id: str
    new_image_id: str
    new_image: str
    backup: Backup | None = None

    def describe(self) -> dict[str, Any]:
        described = {key: getattr(self, key) for key in ("time", "old_image_id", "new_image_id", "new_image")}
        return {**described, "is_undone": self.backup is None}


def last(sandbox: Sandbox, container: Container) -> Upgrade | None:
    """Return the last upgrade: the one that led to the container's image, or a later one that failed or was undone."""
    if undone := _undone(sandbox, container):
        return undone
    # Something else may have upgraded it, and so no later than the first sign of the new image.
    first_sign = timestamp(unix_time(str(container.raw.get("Created"))))
    for backup in sandbox.store().newest_first():
        manifest = backup.manifest
        if manifest.identity != sandbox.identity:
            # A rebuild lies between, and NemoClaw's own would have upgraded more than the image.
            break
        if manifest.image_id == container.image_id:
            first_sign = min(first_sign, manifest.created)
        elif manifest.accepted:
            time = manifest.created if backup.kind == TRANSACTION else first_sign
            return Upgrade(time, manifest.image_id, container.image_id, str(container.config.get("Image")), backup)
    return None


def _undone(sandbox: Sandbox, container: Container) -> Upgrade | None:
    """Return the journal's last upgrade, if it failed or was undone and the container still has the image before it."""
    for ending in reversed(sandbox.journal.endings):
        is_committed, is_undo = ending["state"] == COMMITTED, bool(ending.get("rewound_to"))
        made = time_in(str(ending.get("rewound_to") or ending.get("backup_id")))
        if ending.get("old_image_id") == ending.get("new_image_id") or made is None or (is_undo and not is_committed):
            continue
        before, after = ("new", "old") if is_undo else ("old", "new")
        if is_committed != is_undo or ending[f"{before}_image_id"] != container.image_id:
            return None
        return Upgrade(
            timestamp(made.timestamp()), container.image_id, ending[f"{after}_image_id"], ending[f"{after}_image"]
        )
    return None


def require_last(sandbox: Sandbox, container: Container) -> Upgrade:
    if upgrade := last(sandbox, container):
        return upgrade
    message = f"the store has no backup of {sandbox.name} from before an upgrade"
    raise Failure(Code.BACKUP_NOT_FOUND, message, hint="Give the same `store` as to the upgrade.")


def image_of(sandbox: Sandbox, backup: Backup) -> str:
    """Return the image from before an upgrade: by its name if that still means it, or else by its ID."""
    image_id, name = backup.manifest.image_id, str(backup.container.config.get("Image"))
    if sandbox.engine.image(image_id) is None:
        message = f"the engine no longer has {name} as it was before the upgrade, which is {image_id}"
        raise Failure(Code.IMAGE_MISSING, message, hint="Pull or load that very image, then run again.")
    return name if (sandbox.engine.image(name) or {}).get("Id") == image_id else image_id
