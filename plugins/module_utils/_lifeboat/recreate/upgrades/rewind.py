"""Fill a replacement, and the mounts that it shares with the original, from a backup from before an upgrade."""

from __future__ import annotations

from ...backups import bind_mounts
from ...core.errors import Code, Failure
from ...core.text import some_of
from ...engine.files.filesystem import BIND, LAYER, Filesystem
from ...restore import unsaved_acls
from ...sandbox.sandbox import Sandbox
from ...state.format.manifest import Part
from ...state.format.reader import Backup
from ...state.format.scope import Scope
from ...state.restore.restore import Restoration
from ...state.restore.sqlite_sidecars import stray_logs

HELD_BECAUSE = "it is the only copy of what was written after the upgrade that was undone"


def _writable_parts(sandbox: Sandbox, files: Filesystem, backup: Backup, scope: Scope) -> list[Part]:
    """Return the parts to write. A bind mount is written only if `paths` names it, as when a recreate is undone."""
    files.allow_host_writes(scope.paths)
    left_alone = bind_mounts.excluded_parts(sandbox, files, backup)
    wanted = (part for part in backup.manifest.parts if part.restored or part.storage != LAYER)
    return [part for part in wanted if files.can_write(part.top) and part not in left_alone]


def _check_no_stray_log(original: Filesystem, backup: Backup) -> None:
    if logs := stray_logs(original, backup):
        message = f"{some_of(logs)} is not saved, and SQLite would play it into the earlier database"
        raise Failure(Code.RESTORE_CONFLICT, message, hint="Go back with `stop`, `restore`, `recreate` and `start`.")


def check_before_stop(sandbox: Sandbox, files: Filesystem, backup: Backup, scope: Scope) -> None:
    """Raise unless the backup can be put in, and what it overwrites can be put back if the old image fails."""
    backup.verify_deep()
    parts = _writable_parts(sandbox, files, backup, scope)
    on_mounts = [part for part in backup.manifest.parts if files.holder(part.top).kind == BIND]
    bind_mounts.check_unchanged(sandbox, files, backup, on_mounts)
    unsaved_acls.check(sandbox, unsaved_acls.doubtful_paths(backup))
    _check_no_stray_log(files, backup)
    saved = backup.manifest.scope
    # Otherwise the transaction's own backup would lack some of what is overwritten.
    if scope.selection != saved.selection or (saved.other_volumes and not scope.other_volumes):
        message = f"backup {backup.id} was made with other `paths`, `excludes` or `outside_changes` than this call has"
        raise Failure(Code.RESTORE_CONFLICT, message, hint="Give the options that the upgrade had.")
    for part in parts:
        mount = files.holder(part.top)
        if (
            mount.kind != LAYER
            and (users := files.other_users(mount))
            and Restoration.of(files, backup, part).differences
        ):
            message = f"{part.top} would be set back, and container {some_of(sorted(users))} uses it too"
            raise Failure(
                Code.RESTORE_CONFLICT, message, hint="Remove that container first, and create it again after."
            )


def fill(sandbox: Sandbox, files: Filesystem, backup: Backup, scope: Scope, original_id: str) -> None:
    """Write the backup into the replacement and its mounts."""
    backup.verify()
    parts = _writable_parts(sandbox, files, backup, scope)
    if original := sandbox.engine.inspect(original_id):
        _check_no_stray_log(sandbox.files(original), backup)
    for part in parts:
        mount = files.holder(part.top)
        restoration = Restoration.of(files, backup, part)
        if mount.kind != LAYER and restoration.differences and files.other_users(mount).keys() - {original_id}:
            raise Failure(Code.RESTORE_CONFLICT, f"{part.top} would be set back, and another container uses it too")
        restoration.apply()
