"""Decide which host directories a restore may write: those that this user named, whatever a backup says."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ..core import limits, paths
from ..core.errors import Code, Failure, host_io
from ..core.io import bounded
from ..core.io.durable import replace_file
from ..core.parsing import typed
from ..core.text import some_of
from ..engine.files.filesystem import BIND, Filesystem
from ..sandbox.sandbox import Sandbox
from ..state.format.manifest import Part
from ..state.format.reader import Backup
from ..state.format.scope import Scope
from ..state.restore.restore import Restoration

HOST_MOUNT_DIFFERS = "host-mount-differs"
_FILE, _FORMAT = "named-mounts.json", 1


def remember(sandbox: Sandbox, container_id: str) -> None:
    """Record the bind mounts that a backup's `paths` name. Its manifest has them too, but can be forged."""
    if sandbox.options.paths and sandbox.activity_log:
        known = _remembered(sandbox)
        holders = map(sandbox.files(container_id).holder, sandbox.scope.paths)
        named = {**known, **{mount.path: mount.source for mount in holders if mount.kind == BIND}}
        if named != known:
            with sandbox.warn_on_failure("record its bind mounts"), host_io(f"write {_FILE}"):
                replace_file(sandbox.directory / _FILE, json.dumps({"format": _FORMAT, "mounts": named}).encode())


def _remembered(sandbox: Sandbox) -> dict[str, str]:
    with suppress(OSError, ValueError, LookupError, TypeError, Failure):
        data = typed.parse(bounded.read_file(sandbox.directory / _FILE, limits.JOURNAL_BYTES))
        if data["format"] == _FORMAT:
            return typed.load(dict[str, str], data["mounts"], _FILE)
    return {}


def _parts_on_host(files: Filesystem, backup: Backup) -> list[Part]:
    return [part for part in backup.manifest.parts if part.restored and files.holder(part.top).kind == BIND]


def _is_excluded(sandbox: Sandbox, part: Part) -> bool:
    return Scope(excludes=tuple(sandbox.options.excludes or ())).is_excluded(part.top)


def writable_mounts(sandbox: Sandbox, files: Filesystem, backup: Backup, only: Sequence[str]) -> list[str]:
    """Return the bind mounts that may be written. Naming a directory above a mount does not name the mount."""
    given = [paths.tidy(path) for path in sandbox.options.paths or ()]
    found = set()
    known = _remembered(sandbox) if backup.manifest.identity == sandbox.identity else {}
    for part in _parts_on_host(files, backup):
        if _is_excluded(sandbox, part):
            continue
        mount = files.holder(part.top)
        saved_as = backup.manifest.scope.paths if known.get(mount.path) == mount.source else ()
        enclosing = [path for path in (*given, *saved_as) if paths.is_within(part.top, path)]
        if any(files.holder(path) == mount for path in (*enclosing, *only)):
            found.add(mount.path)
    return sorted(found)


def check_unnamed_mounts_unchanged(sandbox: Sandbox, files: Filesystem, backup: Backup) -> None:
    """Refuse unless each bind mount that will not be written is as it was saved, or is to be left alone."""
    check_unchanged(sandbox, files, backup, _parts_on_host(files, backup))


def check_unchanged(sandbox: Sandbox, files: Filesystem, backup: Backup, on_host: list[Part]) -> None:
    """Refuse likewise for the given parts."""
    for part in on_host:
        if files.can_write(part.top) or _is_excluded(sandbox, part):
            continue
        if differences := Restoration.of(files, backup, part).differences:
            mount = files.holder(part.top)
            message = f"{part.top} is the host's {mount.source}, and differs from the backup in {some_of(differences)}"
            choice = "To put it back, name it in `paths` or `only`." if mount.is_data else "It is never written."
            hint = f"{choice} To leave it as it is, name it in `excludes`."
            raise Failure(Code.RESTORE_CONFLICT, message, hint=hint, reason=HOST_MOUNT_DIFFERS)


def excluded_parts(sandbox: Sandbox, files: Filesystem, backup: Backup) -> list[Part]:
    """Return the backup's parts on bind mounts that `excludes` leaves out of the restore."""
    return [part for part in _parts_on_host(files, backup) if _is_excluded(sandbox, part)]


def without_untouched_mounts(files: Filesystem, scope: Scope) -> Scope:
    """Return the scope of a safety copy, less the bind mounts in which the restore writes nothing."""

    def is_untouched(path: str) -> bool:
        return not any(map(files.can_write, (path, *(mount.path for mount in files.mounts_below(path)))))

    others = [mount.path for mount in files.mounts if mount.kind == BIND and mount.is_data and is_untouched(mount.path)]
    return replace(scope, spared=tuple(sorted({*scope.spared, *others})))
