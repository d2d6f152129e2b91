"""Hold backups against retention, and release those that a later hold makes unnecessary."""

from __future__ import annotations

from ..sandbox.sandbox import Sandbox
from ..state.format.manifest import Manifest
from ..state.format.reader import Backup
from ..state.store import shrink
from ..state.store.shrink import HELD_FOR_SHRINK
from ..state.store.store import Store

DELETED_FOR_REBUILD = "the sandbox that it came from was deleted for a rebuild"


def hold_before_shrink(sandbox: Sandbox, store: Store, shrunk: Manifest) -> None:
    """Hold the backup that a new one has shrunk from, in the place of those held for lesser shrinks."""
    if not shrunk.shrunk_from:
        return
    larger = store.get(shrunk.shrunk_from)
    if larger.held_because:
        return
    store.hold(larger, HELD_FOR_SHRINK)
    held = (each for each in store.own() if each.id != larger.id and each.held_because == HELD_FOR_SHRINK)
    if not (earlier := [each for each in held if shrink.are_comparable(each.manifest, shrunk)]):
        return
    with sandbox.warn_on_failure("end the earlier holds"):
        larger.verify()
        needed = shrink.still_needed({each.id: each.file_sizes for each in earlier}, larger.file_sizes)
        for backup in earlier:
            if backup.id not in needed:
                store.release(backup)
                sandbox.warn(f"backup {backup.id} is left to retention again, since {larger.id} is held in its place")


def release_earlier_rebuilds(sandbox: Sandbox, store: Store, newest: Backup) -> None:
    """Release the backups of earlier rebuilds whose files were all restored into the sandbox."""
    with sandbox.warn_on_failure("end the earlier holds"):
        for backup in store.own():
            if backup.id < newest.id and backup.held_because == DELETED_FOR_REBUILD and not backup.manifest.outside:
                store.release(backup)
