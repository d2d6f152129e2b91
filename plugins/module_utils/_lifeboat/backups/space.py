"""Check that the state is within the limits, and that the store and the engine have room for what will be written."""

from __future__ import annotations

import os
import shutil
import threading
from collections.abc import Sequence
from pathlib import Path

from ..core.errors import Code, Failure
from ..engine.client import Engine
from ..engine.files.disks import layers_directory
from ..engine.files.filesystem import LAYER
from ..host.account import nearest_existing
from ..sandbox.sandbox import Sandbox
from ..state.capture.capture import BYTES_PER_ENTRY, Capture
from ..state.capture.estimate import estimate_size
from ..state.capture.plan import CapturePlan
from ..state.format.reader import Backup
from ..state.restore.restore import Restoration
from ..state.store.store import Store

# Sandboxes are repaired side by side, but two that copy their state at once could each count on the same free space.
ONE_COPY_AT_A_TIME = threading.RLock()

_HEADROOM = 16 << 20


def check(
    sandbox: Sandbox, store: Store, plan: CapturePlan, *, for_recreate: bool, restoring: Sequence[Restoration] = ()
) -> None:
    """Raise unless there is room to save the state, and for what `restoring` will add.

    A recreate also needs the replacement's writable layer and, to roll back, a copy of what that holds.
    """
    store.check_writable()
    estimate = estimate_size(plan, store.earlier_segments())
    growth = sum(restoration.growth for restoration in restoring if restoration.part.storage == LAYER)
    in_mounts = sum(restoration.growth for restoration in restoring if restoration.part.storage != LAYER)
    in_layer = estimate.in_layer if for_recreate else 0
    if for_recreate and plan.scope.excludes:
        # Excluded files are in no backup, and go into the replacement all the same.
        in_layer = sandbox.engine.layer_bytes(plan.fs.container.id) + BYTES_PER_ENTRY * len(plan.changes)
    is_all_saved = not plan.scope.has_exclusions and plan.scope.outside_changes != "ignore"
    # With no view holes are filled, so reading a huge sparse file out would only find the same, much later.
    if (
        is_all_saved
        and not estimate.is_exact
        and (shortage := _shortage(sandbox, store, 0, in_layer + growth, in_mounts))
    ):
        raise Failure(Code.NO_SPACE, shortage)
    to_store = estimate.total * (2 if for_recreate else 1) - estimate.shared
    # The containerd store measures a layer without its holes.
    may_be_too_low = for_recreate and not estimate.is_exact and plan.fs.container.is_in_containerd_store
    must_measure = may_be_too_low and os.path.isdir(layers_directory(sandbox.engine))
    if must_measure or _shortage(sandbox, store, to_store, in_layer + growth, in_mounts):
        # Otherwise the estimate counts holes, and files that would be left out, so a dry run of the backup decides.
        measured = store.dry_run(plan)
        to_store = measured.bytes_in_store(only_new=True)
        if for_recreate:
            to_store += measured.bytes_in_store(only_new=False)
            filled = (part for part in plan.parts if part.storage == LAYER and part.restored)
            sizes = (part.bytes - measured.holes.get(part.name, 0) + BYTES_PER_ENTRY * part.entries for part in filled)
            in_layer = max(sum(sizes), in_layer if plan.scope.excludes else 0)
        if shortage := _shortage(sandbox, store, to_store, in_layer + growth, in_mounts):
            raise _no_room(shortage, plan)


def fits_by_estimate(sandbox: Sandbox, store: Store, plan: CapturePlan) -> bool:
    """Return whether a backup fits by an upper estimate, which counts holes."""
    estimate = estimate_size(plan, store.earlier_segments())
    return not _shortage(sandbox, store, estimate.total - estimate.shared, 0)


def check_engine(engine: Engine, backup: Backup) -> None:
    """Raise unless the engine has room for all of a backup's state."""
    layers = Path(layers_directory(engine))
    needs = [
        (layers if part.storage == LAYER else Path(engine.root), part.bytes + BYTES_PER_ENTRY * part.entries)
        for part in backup.manifest.parts
        if part.restored
    ]
    if shortage := _first_full_disk([(place, need) for place, need in needs if os.path.lexists(place)]):
        raise Failure(Code.NO_SPACE, shortage)


def check_backup(sandbox: Sandbox, store: Store, dry_run: Capture) -> None:
    """Raise unless the store is writable and has room for what a dry run measured."""
    store.check_writable()
    if shortage := _shortage(sandbox, store, dry_run.bytes_in_store(only_new=True), 0):
        raise _no_room(shortage, dry_run.plan)


def _no_room(shortage: str, measured: CapturePlan) -> Failure:
    """Return the failure for a shortage, naming the mount that takes most of the room if one does."""
    largest = max(measured.parts, key=lambda part: part.bytes, default=None)
    if largest is None or largest.storage == LAYER or 2 * largest.bytes <= sum(part.bytes for part in measured.parts):
        return Failure(Code.NO_SPACE, shortage)
    message = f"{shortage}; the mount at {largest.top} holds {largest.bytes >> 20} MiB"
    hint = f"To save {largest.top}, make room or choose a larger `store`. To do without it, name it in `excludes`."
    return Failure(Code.NO_SPACE, message, hint=hint)


def _shortage(sandbox: Sandbox, store: Store, to_store: int, to_layer: int, to_mounts: int = 0) -> str | None:
    """Describe the disk that lacks room for these bytes, or return None if all have room."""
    needs = [(nearest_existing(store.directory), to_store)]
    for directory, need in ((layers_directory(sandbox.engine), to_layer), (sandbox.engine.root, to_mounts)):
        # An engine in a virtual machine keeps its data where this host cannot see it.
        if nearest_existing(Path(directory)) == Path(directory):
            needs.append((Path(directory), need))
        elif need and sandbox.report.check_mode:
            sandbox.warn(f"could not check the engine's free space: this user cannot see {directory}")
    return _first_full_disk(needs)


def _first_full_disk(needs: list[tuple[Path, int]]) -> str | None:
    """Add up the bytes for each directory by disk, and describe the first disk that lacks room."""
    by_disk: dict[int, int] = {}
    for place, need in needs:
        if need:
            disk = place.stat().st_dev
            by_disk[disk] = by_disk.get(disk, _HEADROOM) + need
            if by_disk[disk] > (free := shutil.disk_usage(place).free):
                return f"{place} has {free >> 20} MiB free, and {by_disk[disk] >> 20} MiB are needed"
    return None
