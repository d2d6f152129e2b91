"""Restore a backup into a container that exists: compare, stop, keep a safety copy, write, and start again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..backups import bind_mounts, saving, space
from ..core.errors import RECOVER, Code, Failure
from ..core.paths import is_within
from ..core.text import some_of
from ..engine.container import STOPPED, Container
from ..engine.files.filesystem import BIND, Filesystem
from ..lifecycle import host_gpus, in_place, preflight, run_state, shield_access
from ..sandbox.journal import InPlaceOperation
from ..sandbox.sandbox import Sandbox
from ..state.capture.plan import plan_capture
from ..state.files.writing import discard_image_reader
from ..state.format.manifest import SAFETY
from ..state.format.reader import Backup
from ..state.format.scope import Scope
from ..state.restore import layout_checks
from ..state.restore.restore import Restoration
from ..state.restore.sqlite_sidecars import scope_with, stray_logs
from . import unsaved_acls

_MAX_PATHS_IN_DIFF = 200
_MAX_PATHS_LISTED = 1000


class InPlaceRestore:
    """Restore one backup into a container. Call `compare`, then `run`."""

    def __init__(self, sandbox: Sandbox, container: Container, backup: Backup, variant: str | None) -> None:
        self._sandbox = sandbox
        self._container = container
        self._backup = backup
        self._variant = variant
        self._files: Filesystem | None = None
        self._writable_binds: list[str] = []
        self._pending: list[Restoration] = []
        self._stray_logs: list[str] = []
        self._operation: InPlaceOperation | None = None

    @property
    def safety_id(self) -> str | None:
        """Return the ID of the safety copy, once there is one. It is also there after a failure."""
        return self._operation.safety_id if self._operation else None

    def compare(self, *, only: Sequence[str], everything: bool, may_lack_acl: Sequence[str]) -> dict[str, Any]:
        """Return the changes that the restore would make, and raise if it must not be made.

        `only` is what the user chose of the backup. With `everything` the user wants it as it was saved, even if the
        container's layout has changed. `may_lack_acl` has the paths that must not be created without their ACL.
        """
        sandbox, backup = self._sandbox, self._backup
        backup.verify()
        files = self._files = preflight.check_restartable(sandbox, self._container)
        self._writable_binds = bind_mounts.writable_mounts(sandbox, files, backup, only)
        files.allow_host_writes(self._writable_binds)
        bind_mounts.check_unnamed_mounts_unchanged(sandbox, files, backup)
        self._pending = _restorations(sandbox, files, backup)
        if self._pending and not (only or everything):
            layout_checks.check(files, backup, self._pending, dry_run=sandbox.report.check_mode)
        overwritten = {path for each in self._pending for path in each.with_unsaved_acl}
        missing = {path for each in self._pending for path in each.lacking}
        if backup.manifest.container_id != self._container.id:
            # That another container's file has no ACL says nothing of the one that was saved.
            missing.update(path for each in self._pending for path in each.differing)
        unsaved_acls.check(sandbox, overwritten | missing.intersection(may_lack_acl))
        sandbox.report.left_out += _mounts_left_alone(sandbox, files, backup)
        self._stray_logs = stray_logs(files, backup)
        return _describe_changes(self._pending, self._stray_logs)

    def run(self) -> bool:
        """Make the container's state equal to the backup. Return whether anything had to be written."""
        sandbox, container, backup = self._sandbox, self._container, self._backup
        if self._files is None:
            raise AssertionError("a restore is compared before it is run")
        if not (self._pending or self._stray_logs):
            if not sandbox.report.check_mode:
                self._files.sync()
            _record_restore(sandbox, restore_key(backup.id, self._variant), container.id)
            return False
        to_save = self._check_before_stop(self._files)
        detail = f"stop container {container.id}, save its state, and put backup {backup.id} in"
        if sandbox.record_action("restore", detail):
            before = run_state.prior_state(sandbox, container)
            store = str(sandbox.options.store)
            operation = self._operation = InPlaceOperation(
                container.id, before, store, backup.id, variant=self._variant, host_mounts=self._writable_binds
            )
            # Free the comparison of the running container, since that of the stopped one needs as much memory.
            self._pending = []
            work = partial(_overwrite, sandbox, operation, backup)
            undo = partial(_put_safety_copy_back, sandbox, operation)
            in_place.begin(sandbox, operation, work, undo, to_save=to_save)
        return True

    def _check_before_stop(self, files: Filesystem) -> Scope:
        """Raise if the restore could not be completed, report its changes, and return the safety copy's scope."""
        sandbox = self._sandbox
        shield_access.check_no_timer(sandbox)
        run_state.check_survives_restart(sandbox, self._container)
        host_gpus.check_before_stop(sandbox, self._container)
        safety_scope = _safety_scope(files, self._backup, self._stray_logs)
        safety_plan = plan_capture(files, safety_scope, lenient=True)
        space.check(sandbox, sandbox.store(), safety_plan, for_recreate=False, restoring=self._pending)
        _report_diff(sandbox, self._pending, self._stray_logs)
        _warn_of_new_state_paths(sandbox, self._pending, safety_plan.scope)
        return safety_scope


def resume(sandbox: Sandbox, operation: InPlaceOperation) -> None:
    """Finish a restore that was interrupted, or only start the container again if nothing had been written."""
    if operation.safety_id:
        discard_image_reader(sandbox.engine, operation.container_id)
    work = partial(_overwrite, sandbox, operation)
    in_place.finish(sandbox, operation, work, partial(_put_safety_copy_back, sandbox, operation), was_interrupted=True)


def restore_key(backup_id: str, variant: str | None) -> str:
    """Return the key under which the journal remembers a restore."""
    return f"{backup_id}+{variant}" if variant else backup_id


def _overwrite(sandbox: Sandbox, operation: InPlaceOperation, opened: Backup | None = None) -> None:
    """Write the backup into the stopped container, and record the restore. `opened` is None in a resumed run."""
    backup_id = str(operation.backup_id)
    if opened:
        # The workload may have written there as it stopped. A later run lacks the user's choices.
        bind_mounts.check_unnamed_mounts_unchanged(sandbox, _writable_files(sandbox, operation), opened)
    _write(sandbox, operation, opened or _stored_backup(sandbox, operation, backup_id))
    _record_restore(sandbox, restore_key(backup_id, operation.variant), operation.container_id)


def _write(sandbox: Sandbox, operation: InPlaceOperation, backup: Backup) -> None:
    """Take a safety copy, and then write each part that differs."""
    backup.verify()
    files = _writable_files(sandbox, operation)
    logs = stray_logs(files, backup)
    _take_safety_copy(sandbox, operation, _safety_scope(files, backup, logs))
    restorations = _restorations(sandbox, files, backup)
    for log in logs:
        _check_still_stopped(sandbox, operation)
        files.remove(log)
    for restoration in restorations:
        _check_still_stopped(sandbox, operation)
        restoration.apply()
    if not restorations:
        # A run that was killed may have written it all.
        files.sync()
    _check_still_stopped(sandbox, operation)


def _take_safety_copy(sandbox: Sandbox, operation: InPlaceOperation, scope: Scope) -> None:
    """Save what the restore overwrites, unless the container has not run since the last safety copy."""
    started_at = sandbox.engine.get(operation.container_id).started_at
    if started_at == operation.saved_run:
        return
    safety = saving.save(sandbox, sandbox.store(operation.store), operation.container_id, scope, SAFETY)
    sandbox.warn(f"what the restore overwrites is kept in {safety.directory}")
    # After an interrupted restore, only the first copy is not a mix of both states.
    first = operation.safety_id
    operation.safety_id = first or safety.id
    operation.saved_run = started_at
    try:
        sandbox.save_journal()
    except Failure:
        operation.safety_id = first
        raise


def _put_safety_copy_back(sandbox: Sandbox, operation: InPlaceOperation, cause: Failure) -> None:
    """Roll a failed restore back to its safety copy."""
    if operation.safety_id is None:
        return
    try:
        sandbox.record_action("roll-back", f"put safety copy {operation.safety_id} back")
        run_state.stop_for_work(sandbox, operation.container_id)
        _write(sandbox, operation, _stored_backup(sandbox, operation, operation.safety_id))
    except Failure as obstacle:
        message = f"{cause.message}; then putting the earlier state back failed: {obstacle.message}"
        hint = (
            f"The container is left stopped, and its earlier state is in backup {operation.safety_id}. "
            "Fix the cause and run the recover playbook, which finishes the restore."
        )
        raise Failure(Code.ROLLBACK_FAILED, message, hint=hint, next_run=RECOVER, cause=cause) from obstacle


def _restorations(sandbox: Sandbox, files: Filesystem, backup: Backup) -> list[Restoration]:
    """Return a restoration for each part that differs from the container. Raise if one cannot be written."""
    pending = []
    for part in backup.manifest.parts:
        if part.restored and (files.holder(part.top).kind != BIND or files.can_write(part.top)):
            restoration = Restoration.of(files, backup, part, dry_run=sandbox.report.check_mode)
            for text in restoration.warnings:
                sandbox.warn(text)
            if differences := restoration.differences:
                restoration.check_writable()
                _check_not_in_use(files, differences)
                pending.append(restoration)
    return pending


def _safety_scope(files: Filesystem, backup: Backup, logs: list[str]) -> Scope:
    """Return a scope of only what a restore of this backup can overwrite."""
    scope = replace(backup.manifest.scope, other_volumes=False)
    if scope.outside_changes != "carry":
        scope = replace(scope, outside_changes="ignore")
    elif scope.only:
        # With no paths it also says what is absent, so that restoring it takes away what this restore adds.
        scope = replace(scope, paths=())
    return bind_mounts.without_untouched_mounts(files, scope_with(scope, logs))


def _writable_files(sandbox: Sandbox, operation: InPlaceOperation) -> Filesystem:
    files = sandbox.files(operation.container_id)
    files.allow_host_writes(operation.host_mounts)
    return files


def _stored_backup(sandbox: Sandbox, operation: InPlaceOperation, backup_id: str) -> Backup:
    store = sandbox.store(operation.store)
    is_staged = operation.variant is not None and backup_id == operation.backup_id
    return Backup(store.staged / backup_id) if is_staged else store.get(backup_id)


def _record_restore(sandbox: Sandbox, key: str, container_id: str) -> None:
    if [key, container_id] not in sandbox.journal.restores:
        sandbox.journal.restores.append([key, container_id])
        sandbox.save_journal()


def _check_not_in_use(files: Filesystem, written: list[str]) -> None:
    """Raise if another running container uses a mount that is to be written."""
    for mount in set(map(files.holder, written)):
        users = files.other_users(mount)
        if running := [user for user, status in users.items() if status in ("running", "paused", "restarting")]:
            name = f"volume {mount.volume}" if mount.volume else mount.source
            message = f"{name} is in use by {some_of(running)}"
            raise Failure(Code.RESTORE_CONFLICT, message, hint="Stop those containers, then run again.")


def _check_still_stopped(sandbox: Sandbox, operation: InPlaceOperation) -> None:
    container = sandbox.engine.get(operation.container_id)
    if container.run_state != STOPPED or container.started_at != operation.saved_run:
        raise Failure(Code.RESTORE_MISMATCH, "someone started the container in the middle of the restore")


def _mounts_left_alone(sandbox: Sandbox, files: Filesystem, backup: Backup) -> list[dict[str, str]]:
    """Return the `left_out` items for the mounts that are not written, and warn of those that the backup lacks."""
    scope = backup.manifest.scope
    parts = [part for part in backup.manifest.parts if part.restored]
    left = [{"path": part.top, "reason": "excluded"} for part in bind_mounts.excluded_parts(sandbox, files, backup)]
    for path in sorted(mount.path for mount in files.mounts if mount.is_data and not scope.is_excluded(mount.path)):
        is_state = not scope.paths or any(is_within(path, top) for top in scope.paths)
        if is_state and not any(path in backup.index(part) for part in parts):
            sandbox.warn(f"the backup holds nothing of the mount at {path}, which is left as it is")
            left.append({"path": path, "reason": "not-in-backup"})
    return left


def _warn_of_new_state_paths(sandbox: Sandbox, pending: list[Restoration], safety: Scope) -> None:
    """Warn of state paths that the restore creates, since a safety copy cannot record that they were absent."""
    roots = [each.part.top for each in pending if each.part.top in each.lacking and each.part.top in safety.paths]
    if roots:
        sandbox.warn(f"undoing this restore would not remove what the container lacks now: {some_of(roots)}")


def _describe_changes(pending: list[Restoration], logs: list[str]) -> dict[str, Any]:
    changes = {
        "added": sorted(path for each in pending for path in each.lacking),
        "changed": sorted(path for each in pending for path in each.differing),
        "removed": sorted([*logs, *(path for each in pending for path in each.surplus)]),
    }
    shown = {kind: paths[:_MAX_PATHS_LISTED] for kind, paths in changes.items()}
    return {**shown, "counts": {kind: len(paths) for kind, paths in changes.items()}}


def _report_diff(sandbox: Sandbox, pending: list[Restoration], logs: list[str]) -> None:
    before = dict.fromkeys(logs, "present")
    after = {}
    for restoration in pending:
        for path in restoration.surplus[:_MAX_PATHS_IN_DIFF]:
            before[path] = "present"
        for path in restoration.lacking[:_MAX_PATHS_IN_DIFF]:
            after[path] = "present"
        for path in restoration.differing[:_MAX_PATHS_IN_DIFF]:
            before[path] = "as it is"
            after[path] = "as it was saved"
    sandbox.report.diff(sandbox.name, before, after)
