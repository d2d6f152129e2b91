"""Create and fill a replacement while the original still runs, so that the outage has only the last changes."""

from __future__ import annotations

from dataclasses import replace

from ..backups import head_start
from ..engine.files.filesystem import LAYER, Filesystem
from ..engine.replacement import check_defaults_are_known, plan_replacement
from ..sandbox.journal import Transaction
from ..sandbox.sandbox import Sandbox
from ..state.capture.capture import BYTES_PER_ENTRY
from ..state.format.manifest import Part
from ..state.format.reader import Backup
from ..state.restore.restore import Restoration
from ..state.tar.item import DIRECTORY


def _parts_to_fill(early: Backup) -> list[Part]:
    """Return the parts that a later restore makes exact.

    It would undo nothing in `outside` or `parents`, and take no attribute off a directory in `layer`.
    """

    def can_be_updated(part: Part) -> bool:
        if part.name != "layer":
            return bool(part.root)
        directories = (item for item in early.index(part).special() if item.type == DIRECTORY)
        return not any(name.startswith("user.") for item in directories for name in item.all_xattrs)

    return [part for part in early.manifest.parts if part.restored and part.storage == LAYER and can_be_updated(part)]


def _empty_volumes(files: Filesystem) -> list[str]:
    """Return the volumes that are empty now, and that the engine would fill from the image for a new container."""
    views = ((mount, files.view_of(mount.path)) for mount in files.mounts if mount.volume)
    return [mount.volume for mount, view in views if view and not view.children(mount.path)]


def copy_ahead(sandbox: Sandbox, tx: Transaction) -> None:
    """Take a head start of the running original, and fill the replacement from it."""
    if early := head_start.take(sandbox, sandbox.store(tx.store), tx.old_id, tx.scope):
        _fill(sandbox, tx, early)


def _fill(sandbox: Sandbox, tx: Transaction, early: Backup) -> None:
    """Create the replacement under its staging name and restore a head start into it, if that shortens the outage.

    OpenShell must not see a second container while the sandbox is Ready, so this is only for plain ones.
    """
    parts = _parts_to_fill(early)
    is_large = sum(part.bytes + BYTES_PER_ENTRY * part.entries for part in parts) >= head_start.WORTHWHILE_BYTES
    if not is_large or sandbox.owner.traits.has_phases or tx.only_declared or tx.rewinds_to:
        return
    engine = sandbox.engine
    old = engine.get(tx.old_id)
    check_defaults_are_known(engine, old, tx.edits.image_id)
    tx.edits = replace(tx.edits, empty_volumes=_empty_volumes(sandbox.files(old)))
    tx.is_filled_early = True
    sandbox.save_journal()
    found = engine.named(tx.staging_name)
    files = sandbox.files(found.id if found else plan_replacement(engine, old, tx.edits).create(tx.staging_name))
    with sandbox.showing("restore"):
        for part in parts:
            if files.can_write(part.top):
                Restoration.of(files, early, part).apply()
