"""Remember what a recreate or a restore left running, which no backup shows until the next is taken."""

from __future__ import annotations

from ..engine.container import Container
from ..sandbox.journal import LastRun
from ..sandbox.sandbox import Sandbox


def record(sandbox: Sandbox, container: Container, newest_id: str | None, restored_id: str | None = None) -> None:
    """Add the container that now runs to the journal, which the caller saves."""
    image_name = container.config.get("Image") or container.image_id
    sandbox.journal.last_run = LastRun(container.id, container.image_id, image_name, newest_id, restored_id)


def since(sandbox: Sandbox, backup_id: str) -> LastRun | None:
    """Return the last run, if it began after this backup was taken."""
    last = sandbox.journal.last_run
    return last if last and last.after_backup and last.after_backup >= backup_id else None


def restored_since(sandbox: Sandbox, backup_id: str) -> str | None:
    """Return the ID of what was restored after a backup was taken."""
    last = since(sandbox, backup_id)
    return last.backup_id if last else None
