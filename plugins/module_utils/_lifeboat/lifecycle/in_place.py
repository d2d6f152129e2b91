"""A journalled stop and start of one container: a restart, a revive, a cold backup, or a restore in place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace

from ..backups import bind_mounts, saving, space
from ..core.errors import Code, Failure
from ..core.paths import is_within
from ..core.text import some_of
from ..engine.container import RUNNING, STOPPED, Container
from ..engine.files.filesystem import BIND, Filesystem
from ..sandbox.journal import InPlaceOperation, PriorState
from ..sandbox.sandbox import Sandbox
from ..state.capture.plan import plan_capture
from ..state.files.writing import discard_image_reader
from ..state.format.manifest import SAFETY, Part
from ..state.format.reader import Backup
from ..state.format.scope import Scope
from ..state.restore import layout_checks
from ..state.restore.restore import Restoration
from ..state.restore.sqlite_sidecars import scope_with, stray_logs
from . import host_gpus, preflight, revive, run_state, shield_access

_SHOWN_IN_DIFF = 200
_MOST_LISTED = 1000


def restart(sandbox: Sandbox, container: Container) -> None:
    preflight.check_restartable(sandbox, container)
    run_state.check_comes_back(sandbox, container)
    host_gpus.check_before_stop(sandbox, container)
    sandbox.report.diff(sandbox.name, {"state": container.run_state}, {"state": "restarted"})
    if sandbox.record_action("restart", f"container {container.id}"):
        before = run_state.note(sandbox, container)
        before.run_state = RUNNING
        _begin(sandbox, InPlaceOperation(container.id, before, str(sandbox.options.store)))


def restart_from_error(sandbox: Sandbox, container: Container, forwards: dict[str, str]) -> None:
    """Revive a sandbox and start it. The start, which finds the phase Error, makes the backup and the edit."""
    files = preflight.check_restartable(sandbox, container)
    shield_access.check_start_keeps_seal(sandbox, container)
    host_gpus.check_available(sandbox, container)
    space.check(sandbox, sandbox.store(), plan_capture(files, sandbox.scope), for_recreate=False)
    sandbox.report.diff(sandbox.name, {"phase": "Error"}, {"phase": "Ready"})
    detail = f"stop container {container.id}, back it up, change its phase to Stopped, and start it"
    if sandbox.record_action(revive.REVIVE, detail):
        before = PriorState(RUNNING, container.restart_policy, forwards)
        _begin(sandbox, InPlaceOperation(container.id, before, str(sandbox.options.store)))


def while_stopped(sandbox: Sandbox, container: Container, work: Callable[[], None]) -> None:
    """For work that only reads. If it is cut off, the next run just starts the container again."""
    preflight.check_restartable(sandbox, container)
    shield_access.check_no_timer(sandbox)
    run_state.check_comes_back(sandbox, container)
    host_gpus.check_before_stop(sandbox, container)
    if sandbox.record_action("restart", f"container {container.id}, to save it while it is stopped"):
        _begin(
            sandbox,
            InPlaceOperation(container.id, run_state.note(sandbox, container), str(sandbox.options.store)),
            work,
        )
    revive.show_in_check_mode(sandbox)


def is_only_a_stop(sandbox: Sandbox) -> bool:
    return sandbox.journal.outage is not None and sandbox.journal.outage.backup_id is None


def restore_key(backup_id: str, variant: str | None) -> str:
    return f"{backup_id}+{variant}" if variant else backup_id


def restore(
    sandbox: Sandbox,
    container: Container,
    backup: Backup,
    variant: str | None = None,
    *,
    only: Sequence[str] = (),
    everything: bool = False,
) -> bool:
    """Put a backup in, and return whether anything had to be written.

    `only` is what the user chose of it. With `everything` the user wants it as it was saved, however ill it fits.
    """
    backup.verify()
    files = preflight.check_restartable(sandbox, container)
    files.allow_host_writes(named := bind_mounts.named(sandbox, files, backup, only))
    bind_mounts.check_others_are_as_saved(sandbox, files, backup)
    pending = _restorations(sandbox, files, backup)
    if pending and not (only or everything):
        layout_checks.check(files, backup, pending, only_looks=sandbox.report.check_mode)
    _report_left_alone(sandbox, files, backup)
    logs = stray_logs(files, backup)
    _report_changes(sandbox, pending, logs)
    if not (pending or logs):
        if not sandbox.report.check_mode:
            files.sync()
        _remember(sandbox, restore_key(backup.id, variant), container.id)
        return False
    shield_access.check_no_timer(sandbox)
    run_state.check_comes_back(sandbox, container)
    host_gpus.check_before_stop(sandbox, container)
    layout = plan_capture(files, _safety_scope(files, backup, logs), lenient=True)
    space.check(sandbox, sandbox.store(), layout, for_recreate=False, restoring=pending)
    _report_diff(sandbox, pending, logs)
    _warn_of_new_roots(sandbox, pending, layout.scope)
    if sandbox.record_action(
        "restore", f"stop container {container.id}, save its state, and put backup {backup.id} in"
    ):
        before = run_state.note(sandbox, container)
        outage = InPlaceOperation(
            container.id, before, str(sandbox.options.store), backup.id, variant=variant, host_mounts=named
        )
        # They are of the running container, and take as much memory as those that are to come.
        del pending, layout
        try:
            _begin(sandbox, outage, lambda: _overwrite(sandbox, outage, backup))
        finally:
            sandbox.report.results["safety_backup_id"] = outage.safety_id
    return True


def _safety_scope(files: Filesystem, backup: Backup, logs: list[str]) -> Scope:
    """Return a scope of only what a restore of this backup can overwrite."""
    scope = replace(backup.manifest.scope, other_volumes=False)
    if scope.outside_changes != "carry":
        scope = replace(scope, outside_changes="ignore")
    elif scope.only:
        # With no paths it also says what is absent, so that restoring it takes away what this restore adds.
        scope = replace(scope, paths=())
    return bind_mounts.sparing_the_others(files, scope_with(scope, logs))


def place_of(sandbox: Sandbox, backup: Backup, part: Part) -> str:
    """What was staged for a restore is gone when that ends."""
    if (own := sandbox.store().root / backup.manifest.identity.name / backup.id).is_dir():
        return str(own / part.tar_file)
    return f"{part.tar_file}, which `restic restore latest --tag id={backup.id} --target FOLDER` fetches"


def _restorations(sandbox: Sandbox, files: Filesystem, backup: Backup) -> list[Restoration]:
    pending = []
    for part in backup.manifest.parts:
        if part.restored and (files.holder(part.top).kind != BIND or files.can_write(part.top)):
            restoration = Restoration.of(files, backup, part, only_looks=sandbox.report.check_mode)
            for text in restoration.warnings:
                sandbox.warn(text)
            if differences := restoration.differences:
                restoration.check_writable()
                _check_not_in_use(files, differences)
                pending.append(restoration)
    return pending


def _check_not_in_use(files: Filesystem, written: list[str]) -> None:
    for mount in set(map(files.holder, written)):
        users = files.other_users(mount)
        if running := [user for user, status in users.items() if status in ("running", "paused", "restarting")]:
            message = f"{f'volume {mount.volume}' if mount.volume else mount.source} is in use by {some_of(running)}"
            raise Failure(Code.RESTORE_CONFLICT, message, hint="Stop those containers, then run again.")


def _report_left_alone(sandbox: Sandbox, files: Filesystem, backup: Backup) -> None:
    scope, parts = backup.manifest.scope, [part for part in backup.manifest.parts if part.restored]
    left = [{"path": part.top, "reason": "excluded"} for part in bind_mounts.declined(sandbox, files, backup)]
    for path in sorted(mount.path for mount in files.mounts if mount.is_data and not scope.is_excluded(mount.path)):
        is_state = not scope.paths or any(is_within(path, top) for top in scope.paths)
        if is_state and not any(path in backup.index(part) for part in parts):
            sandbox.warn(f"the backup holds nothing of the mount at {path}, which is left as it is")
            left.append({"path": path, "reason": "not-in-backup"})
    sandbox.report.results.setdefault("left_out", []).extend(left)


def _warn_of_new_roots(sandbox: Sandbox, pending: list[Restoration], safety: Scope) -> None:
    """A safety copy has no way to say that a state path was absent."""
    roots = [each.part.top for each in pending if each.part.top in each.lacking and each.part.top in safety.paths]
    if roots:
        sandbox.warn(f"undoing this restore would not remove what the container lacks now: {some_of(roots)}")


def _report_changes(sandbox: Sandbox, pending: list[Restoration], logs: list[str]) -> None:
    found = {
        kind: sorted(path for restoration in pending for path in getattr(restoration, name))
        for kind, name in (("added", "lacking"), ("changed", "differing"), ("removed", "surplus"))
    }
    found["removed"] = sorted([*found["removed"], *logs])
    shown = {kind: listed[:_MOST_LISTED] for kind, listed in found.items()}
    sandbox.report.results["changes"] = {**shown, "counts": {kind: len(listed) for kind, listed in found.items()}}


def _report_diff(sandbox: Sandbox, pending: list[Restoration], logs: list[str]) -> None:
    before, after = dict.fromkeys(logs, "present"), {}
    for restoration in pending:
        for path in restoration.surplus[:_SHOWN_IN_DIFF]:
            before[path] = "present"
        for path in restoration.lacking[:_SHOWN_IN_DIFF]:
            after[path] = "present"
        for path in restoration.differing[:_SHOWN_IN_DIFF]:
            before[path], after[path] = "as it is", "as it was saved"
    sandbox.report.diff(sandbox.name, before, after)


def _begin(sandbox: Sandbox, outage: InPlaceOperation, work: Callable[[], None] | None = None) -> None:
    sandbox.journal.outage = outage
    sandbox.save_journal()
    finish(sandbox, outage, work=work)


def finish(
    sandbox: Sandbox, outage: InPlaceOperation, *, abandoned: bool = False, work: Callable[[], None] | None = None
) -> None:
    """Run an outage to its end. An abandoned one that had not begun to write is only undone."""
    if abandoned and outage.safety_id:
        discard_image_reader(sandbox.engine, outage.container_id)
    if sandbox.engine.inspect(outage.container_id) is None:
        message = f"container {outage.container_id} was removed in the middle of a restart or restore"
        _end(sandbox)
        if not abandoned:
            raise Failure(Code.CONTAINER_IDENTITY_CHANGED, message)
        sandbox.warn(message)
        return
    failure = None
    if not outage.written and (outage.safety_id or not abandoned):
        try:
            run_state.stop_for_work(sandbox, outage.container_id)
            work() if work else _overwrite(sandbox, outage)
        except Exception as error:
            failure = Failure.of(error)
            _put_back(sandbox, outage, failure)
        outage.written = True
        # If nothing was overwritten, the next run only starts it anyway, so a full disk need not keep it down.
        with nullcontext() if outage.safety_id else sandbox.warn_on_failure("journal the stop"):
            sandbox.save_journal()
    if not outage.safety_id and (failure.code is Code.ENGINE_UNREACHABLE if failure else abandoned):
        run_state.wait_for_pending_stop(sandbox, outage.container_id, outage.before)
    try:
        _start_again(sandbox, outage)
    except Failure as obstacle:
        if failure is None:
            raise
        sandbox.warn(f"could not start it again: {obstacle.message}")
    if failure:
        raise failure


def _start_again(sandbox: Sandbox, outage: InPlaceOperation) -> None:
    # Only the journal knows the policy, and so it stays open if this fails.
    sandbox.engine.set_restart_policy(outage.container_id, outage.before.restart_policy)
    try:
        run_state.restore_run_state(sandbox, outage.container_id, outage.before)
    except Failure as obstacle:
        if not run_state.start_is_still_owed(sandbox, outage.container_id, obstacle):
            # It will not start. That is for the ladder to repair, and no reason to keep the journal open.
            _end(sandbox)
        raise
    _end(sandbox)


def _overwrite(sandbox: Sandbox, outage: InPlaceOperation, opened: Backup | None = None) -> None:
    if outage.backup_id:
        if opened:
            # The workload may have written there as it stopped. A later run lacks the user's choices.
            bind_mounts.check_others_are_as_saved(sandbox, _files(sandbox, outage), opened)
        _write(sandbox, outage, opened or _stored(sandbox, outage, outage.backup_id))
        _remember(sandbox, restore_key(outage.backup_id, outage.variant), outage.container_id)


def _files(sandbox: Sandbox, outage: InPlaceOperation) -> Filesystem:
    files = sandbox.files(outage.container_id)
    files.allow_host_writes(outage.host_mounts)
    return files


def _stored(sandbox: Sandbox, outage: InPlaceOperation, backup_id: str) -> Backup:
    store, is_staged = sandbox.store(outage.store), outage.variant is not None and backup_id == outage.backup_id
    return Backup(store.staged / backup_id) if is_staged else store.get(backup_id)


def _write(sandbox: Sandbox, outage: InPlaceOperation, backup: Backup) -> None:
    backup.verify()
    files = _files(sandbox, outage)
    logs = stray_logs(files, backup)
    _keep_safe(sandbox, outage, _safety_scope(files, backup, logs))
    restorations = _restorations(sandbox, files, backup)
    for log in logs:
        _check_at_rest(sandbox, outage)
        files.remove(log)
    for restoration in restorations:
        _check_at_rest(sandbox, outage)
        restoration.apply()
    if not restorations:
        # A run that was killed may have written it all.
        files.sync()
    _check_at_rest(sandbox, outage)


def _keep_safe(sandbox: Sandbox, outage: InPlaceOperation, scope: Scope) -> None:
    """Whatever the container has written since the last safety copy, if there is one."""
    run = sandbox.engine.get(outage.container_id).started_at
    if run == outage.saved_run:
        return
    safety = saving.save(sandbox, sandbox.store(outage.store), outage.container_id, scope, SAFETY)
    sandbox.warn(f"what the restore overwrites is kept in {safety.folder}")
    # After a cut-off restore, the first copy is the one that is not half of each.
    first = outage.safety_id
    outage.safety_id, outage.saved_run = first or safety.id, run
    try:
        sandbox.save_journal()
    except Failure:
        outage.safety_id = first
        raise


def _check_at_rest(sandbox: Sandbox, outage: InPlaceOperation) -> None:
    container = sandbox.engine.get(outage.container_id)
    if container.run_state != STOPPED or container.started_at != outage.saved_run:
        raise Failure(Code.RESTORE_MISMATCH, "someone started the container in the middle of the restore")


def _put_back(sandbox: Sandbox, outage: InPlaceOperation, cause: Failure) -> None:
    if outage.safety_id is None:
        return
    try:
        sandbox.record_action("roll-back", f"put safety copy {outage.safety_id} back")
        run_state.stop_for_work(sandbox, outage.container_id)
        _write(sandbox, outage, _stored(sandbox, outage, outage.safety_id))
    except Failure as obstacle:
        message = f"{cause.message}; then putting the earlier state back failed: {obstacle.message}"
        hint = (
            f"The container is left stopped, and its earlier state is in backup {outage.safety_id}. "
            "Mend the cause and run the recover playbook, which finishes the restore."
        )
        raise Failure(Code.ROLLBACK_FAILED, message, hint=hint, cause=cause) from obstacle


def _remember(sandbox: Sandbox, backup_id: str, container_id: str) -> None:
    if [backup_id, container_id] not in sandbox.journal.restores:
        sandbox.journal.restores.append([backup_id, container_id])
        sandbox.save_journal()


def _end(sandbox: Sandbox) -> None:
    ended, sandbox.journal.outage = sandbox.journal.outage, None
    sandbox.save_journal()
    if ended and ended.variant is not None:
        sandbox.clear_staged(sandbox.store(ended.store))
