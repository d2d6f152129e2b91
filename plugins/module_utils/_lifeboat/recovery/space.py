"""Whether the store and the engine have room for what is about to be written."""

from __future__ import annotations

import os
import shutil
import threading
from pathlib import Path

from ..core.errors import Code, Failure
from ..engine.filesystem import LAYER
from ..host.account import nearest_existing
from ..state.capture import BYTES_PER_ENTRY, Capture
from ..state.layout import Layout
from ..state.store import Store
from .sandbox import Sandbox

# Sandboxes are repaired side by side, but two that copy their state at once could each count on the same free space.
ONE_COPY_AT_A_TIME = threading.RLock()

_HEADROOM = 16 << 20


def check(sandbox: Sandbox, store: Store, layout: Layout, *, for_recreate: bool) -> None:
    """A recreate also needs the replacement's writable layer and, to roll back, a copy of what that holds."""
    store.check_writable()
    in_store, in_engine = (2, 1) if for_recreate else (1, 0)
    in_layer = sandbox.engine.layer_bytes(layout.fs.container.id) + BYTES_PER_ENTRY * len(layout.changes)
    in_mounts = sum(_size_on_host(sandbox, layout, part.root) for part in layout.parts if part.storage != LAYER)
    shortage = _shortage(sandbox, store, (in_layer + in_mounts) * in_store, in_layer * in_engine)
    if shortage and (layout.scope.excludes or layout.scope.outside_changes == "ignore"):
        # The estimate counts files that would be left out, so a dry run of the backup decides.
        to_store = Capture(layout).bytes_to_store
        to_layer = sum(part.bytes for part in layout.parts if part.storage == LAYER and part.restored)
        shortage = _shortage(sandbox, store, to_store * in_store, to_layer * in_engine)
    if shortage:
        raise Failure(Code.NO_SPACE, shortage)


def _size_on_host(sandbox: Sandbox, layout: Layout, root: str | None) -> int:
    mount = layout.fs.holder(root or "/")
    top = mount.source + (root or "")[len(mount.path) :]
    if not os.access(top, os.R_OK):
        if sandbox.report.check_mode:
            sandbox.warn(f"could not check the space that {root} needs: this user cannot read {top}")
        return 0
    sizes = (_size(Path(folder, name)) for folder, _folders, names in os.walk(top) for name in names)
    return sum(sizes)


def _size(file: Path) -> int:
    try:
        return file.lstat().st_size + BYTES_PER_ENTRY
    except OSError:
        return 0


def _shortage(sandbox: Sandbox, store: Store, to_store: int, to_engine: int) -> str | None:
    needs: dict[int, int] = {}
    for folder, need in ((store.folder, to_store), (Path(sandbox.engine.root), to_engine)):
        place = nearest_existing(folder)
        # An engine in a virtual machine keeps its data where this host cannot see it.
        if need and (folder == store.folder or place == folder):
            disk = place.stat().st_dev
            needs[disk] = needs.get(disk, _HEADROOM) + need
            if needs[disk] > (free := shutil.disk_usage(place).free):
                return f"{place} has {free >> 20} MiB free, and {needs[disk] >> 20} MiB are needed"
    return None
