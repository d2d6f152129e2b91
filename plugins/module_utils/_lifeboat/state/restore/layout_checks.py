"""Refuse a restore that would succeed, and after which the workload would not find its data or its code."""

from __future__ import annotations

import time
from contextlib import nullcontext

from ...core import paths
from ...core.errors import Code, Failure
from ...core.text import some_of
from ...engine.clone import is_generated_hostname
from ...engine.container import Container
from ...engine.files.filesystem import LAYER, Filesystem
from ..files.reading import read
from ..files.writing import image_reader
from ..format.reader import Backup
from ..tar.item import DIRECTORY, FILE, Item
from .restore import Restoration

_OVERRIDE = "Or choose paths with `only`, or set `scope: all` to put everything back as it was saved."


def check(fs: Filesystem, backup: Backup, pending: list[Restoration], *, dry_run: bool) -> None:
    """Raise if the backup does not fit the container's mounts, host name or image.

    With `dry_run` no container is created, and the target's files stand in for its image's.
    """
    _check_mounts_have_not_moved(fs, backup)
    _check_hostname(fs, backup)
    if fs.container.image_id != backup.manifest.image_id and fs.engine.image(backup.manifest.image_id) is None:
        _check_holds_no_old_code(fs, backup, pending, dry_run)


def _refusal(message: str, hint: str) -> Failure:
    return Failure(Code.RESTORE_CONFLICT, message, hint=f"{hint} {_OVERRIDE}")


def _data_mounts(container: Container) -> set[str]:
    return {paths.tidy(str(mount.get("Destination"))) for mount in container.mounts if mount.get("RW")}


def _check_mounts_have_not_moved(fs: Filesystem, backup: Backup) -> None:
    """Raise if saved data would land in the writable layer while a new mount is elsewhere."""
    parts = (part for part in backup.manifest.parts if part.restored and part.storage != LAYER and part.entries > 1)
    if unmounted := [part.top for part in parts if fs.holder(part.top).kind == LAYER]:
        added = _data_mounts(fs.container) - _data_mounts(backup.container)
        if new := {path for path in added if fs.holder(fs.resolve(path)).is_data}:
            message = (
                f"{some_of(unmounted)} was on a mount, and this container has one at {some_of(sorted(new))} instead"
            )
            raise _refusal(message, "Create the container with its mounts where they were.")


def _check_hostname(fs: Filesystem, backup: Backup) -> None:
    """Raise if a saved directory is named after a generated host name that this container does not have."""
    name = str((backup.container.raw.get("Config") or {}).get("Hostname"))
    if not is_generated_hostname(name) or name == fs.container.config.get("Hostname"):
        return
    if backup.manifest.identity.sandbox_id:
        # Only OpenShell creates a sandbox's container, so nobody can choose its host name.
        return
    for part in backup.manifest.parts:
        if not part.restored:
            continue
        for item in backup.index(part).special():
            if item.type == DIRECTORY and name in item.path and not backup.manifest.scope.is_scratch(item.path):
                message = f"{item.path} is named after the host name {name}, and this container has another"
                raise _refusal(message, f"Create the container with `--hostname {name}`.")


def _check_holds_no_old_code(fs: Filesystem, backup: Backup, pending: list[Restoration], dry_run: bool) -> None:
    """Raise if the restore may overwrite the new image's files with those of the old image.

    The old image is gone, so its files can be recognised only by their age and their changed owner or mode.
    """
    created = str(backup.container.raw.get("Created"))[:19]
    for restoration in pending:
        if restoration.part.root is not None:
            continue
        index = backup.index(restoration.part)
        files = (index[path] for path in restoration.differing if path in index and index[path].type == FILE)
        if old := {item.path for item in files if _as_time(item.mtime_ns) < created}:
            with nullcontext(fs) if dry_run else image_reader(fs, fs.container.image_id) as image:
                shipped = (entry.item() for entry in read(image, restoration.part.reads, old.__contains__))
                doubtful = [item.path for item in shipped if _may_be_older_version(index[item.path], item)]
            if doubtful:
                message = f"the backup may hold an old image's {some_of(doubtful)}, and that image is gone"
                raise _refusal(message, f"Load or pull the image {backup.manifest.image_id}, to tell its files apart.")


def _may_be_older_version(saved: Item, shipped: Item) -> bool:
    has_other_owner_or_mode = (saved.uid, saved.gid, saved.mode) != (shipped.uid, shipped.gid, shipped.mode)
    return has_other_owner_or_mode and saved.sha256 != shipped.sha256


def _as_time(nanoseconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(min(max(nanoseconds // 10**9, 0), 1 << 33)))
