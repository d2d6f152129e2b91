"""Implement the `sandbox_restore` module."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from ..backups import failed_states, last_run, restore_hint, saving
from ..backups.sources import Sources
from ..core import paths
from ..core.call_result import CallResult
from ..core.errors import Code, Failure
from ..engine.container import RUNNING, STOPPED, Container
from ..health import backup_health
from ..lifecycle import deployed_agent, forwarding, in_place, revive, run_state
from ..nemoclaw.migrate.carry_over import NOTHING_DECLARED
from ..openshell.containers import is_managed
from ..recreate import from_backup, terminal_error, transaction
from ..repair import gateway_service, interrupted
from ..restore import (
    backup_choice,
    existing_container,
    new_container,
    other_host,
    repeat_detection,
    source_backup,
    unsaved_acls,
)
from ..restore.backup_choice import BackupChoice
from ..restore.existing_container import InPlaceRestore
from ..restore.source_backup import ALL, AUTO, DECLARED
from ..sandbox import locking
from ..sandbox.discovery.finder import SandboxFinder
from ..sandbox.journal import RESTORED
from ..sandbox.options import Options
from ..sandbox.sandbox import Sandbox
from ..state.format.manifest import UNHEALTHY
from ..state.format.reader import Backup
from ..state.restore import subset
from ..state.store.catalog import CatalogEntry
from ..state.store.store import LATEST
from ..state.store.tempdir import temporary_directory
from .transaction_steps import holding_transaction, require_open_transaction

_NOT_IN_A_TRANSACTION = ("before", "only", "source_host", "source_name", "create")


def run(options: Options, report: CallResult, params: dict[str, Any]) -> None:
    """Restore a backup into a sandbox, into a new container, or into the replacement of an open transaction."""
    finder = SandboxFinder(options, report)
    if not (params["container_id"] or params["create"]):
        raise Failure(Code.INVALID_INPUT, "missing required arguments: container_id")
    sandbox = finder.sandbox(params["name"])
    report.results.update(
        backup=None, changes=None, left_out=report.left_out, safety_backup_id=None, is_repeat=False, passed_over=[]
    )
    with locking.locked(sandbox, may_be_new=params["create"]):
        if sandbox.options.transaction_id:
            if conflicting := [name for name in _NOT_IN_A_TRANSACTION if params.get(name)]:
                raise Failure(Code.INVALID_INPUT, f"`{conflicting[0]}` does not go with `transaction_id`")
            _fill_replacement(sandbox, params["backup_id"])
        elif interrupted.resume(sandbox):
            _choose_and_restore(finder, options, sandbox, params)


def _fill_replacement(sandbox: Sandbox, reference: str) -> None:
    """Advance the open transaction until its replacement holds the backup."""
    tx = require_open_transaction(sandbox)
    if sandbox.options.pin != tx.new_id:
        message = (
            f"the replacement in transaction {tx.id} is {tx.new_id or 'not staged yet'}, not {sandbox.options.pin}"
        )
        raise Failure(Code.CONTAINER_IDENTITY_CHANGED, message, hint="Pin the `transaction.new_id` of `state: staged`.")
    if reference not in (LATEST, tx.backup_id):
        raise Failure(Code.INVALID_INPUT, f"transaction {tx.id} can only restore its own backup, {tx.backup_id}")
    with holding_transaction(sandbox, tx):
        transaction.advance(sandbox, tx, RESTORED)
    sandbox.report.results["backup"] = transaction.backup_of(sandbox, tx).describe()


def _checked_only(params: dict[str, Any]) -> list[str]:
    """Validate `only`, and return its paths normalized and without those that lie below another."""
    if params["only"] == [] or (params["only"] and params["scope"] == DECLARED):
        raise Failure(Code.INVALID_INPUT, "`only` needs at least one path, and does not go with `scope: declared`")
    for path in params["only"] or ():
        normalized = paths.tidy(path)
        if not path.startswith("/") or not paths.is_canonical(normalized) or normalized == "/":
            raise Failure(
                Code.INVALID_INPUT, f"only takes paths that are absolute, below / and free of '..', not {path!r}"
            )
    return paths.topmost(map(paths.tidy, params["only"] or ()))


def _choose_and_restore(finder: SandboxFinder, asked: Options, sandbox: Sandbox, params: dict[str, Any]) -> None:
    only = _checked_only(params)
    sources = Sources(sandbox.options, sandbox.report, backup_choice.source_name(sandbox, params))
    store = sandbox.store()
    is_new = params["create"] and not sandbox.options.pin and not sandbox.owner.containers()
    container = None if is_new else sandbox.container(sandbox.options.pin)
    lineage = [*store.lineage, *(from_backup.gone_identities(sandbox, asked) if is_new else ())]
    if container and params["allow_other_identity"] and not params["source_name"] and not params["source_host"]:
        lineage += backup_choice.replaced_namesake(sandbox)
    choice = backup_choice.choose(sandbox, sources, params, container, lineage)
    sandbox.report.results["passed_over"] = choice.skipped_ids
    backup_choice.check_identity(sandbox, choice.source, params, lineage)
    sandbox.report.results.update(backup=choice.source.describe(), container_id=container and container.id)
    if store.has_leftovers() and sandbox.record_action("remove-backup", "the leftovers of an interrupted backup"):
        store.remove_leftovers()
    restore = _Restore(sandbox, sources, choice, only, params["scope"])
    if container:
        restore.into_existing(container, force=params["force"], may_create=params["create"])
    else:
        restore.into_new_container(partial(from_backup.gone_sandbox, finder, asked, sandbox.name))


class _Restore:
    """Restore the chosen backup, and fill in the module's results on the way, so that a failure has them too."""

    def __init__(self, sandbox: Sandbox, sources: Sources, choice: BackupChoice, only: list[str], scope: str) -> None:
        self._sandbox = sandbox
        self._results = sandbox.report.results
        self._sources = sources
        self._choice = choice
        self._only = only
        self._scope = scope
        self._may_lack_acl: list[str] = []

    def into_existing(self, container: Container, *, force: bool, may_create: bool) -> None:
        """Restore into a container that exists, unless the same restore was made before."""
        sandbox = self._sandbox
        variant = repeat_detection.variant_of(sandbox, container, self._only, self._scope)
        if not repeat_detection.is_repeat(sandbox, container, self._choice, variant, force=force):
            with self._staging_directory() as directory:
                backup, staged_variant = self._stage(self._prepare(container, directory), variant.hash, directory)
                self._restore(container, backup, staged_variant)
            return
        self._results["is_repeat"] = True
        if may_create and not container.has_run:
            # The run that created it was interrupted.
            self._start(container.id)
        else:
            sandbox.warn(
                f"nothing was restored: backup {self._choice.backup_id} was put into this container before, "
                "and what was written since then stays. "
                "To restore it again, set `force: true`, or lifeboat_force in the playbook"
            )

    def into_new_container(self, gone_sandbox: Callable[[Backup], Sandbox]) -> None:
        """Create a container or an OpenShell sandbox from the settings in the backup, fill it, and start it."""
        source = self._choice.source
        if self._only or self._scope == DECLARED or not isinstance(source, CatalogEntry):
            raise Failure(Code.INVALID_INPUT, f"{self._sandbox.name} does not exist, and `create` needs a whole backup")
        with self._staging_directory() as directory:
            backup = self._open(source, directory)
            unsaved_acls.check(self._sandbox, self._may_lack_acl)
            variant = repeat_detection.variant_of(self._sandbox, backup.container, self._only, self._scope).hash
            if backup.manifest.identity.sandbox_id or is_managed(backup.container.labels):
                self._create_sandbox(gone_sandbox(backup), backup, variant)
            else:
                self._create(backup, variant, directory)

    @contextmanager
    def _staging_directory(self) -> Iterator[Path]:
        """Yield a directory for fetched and converted backups, and clear it afterwards."""
        sandbox = self._sandbox
        store = sandbox.store()
        if sandbox.report.check_mode:
            with temporary_directory(store.root) as directory:
                yield directory
            return
        store.clear_staged()
        try:
            yield store.staged
        finally:
            locking.clear_staged(sandbox, store)

    def _open(self, source: CatalogEntry, directory: Path) -> Backup:
        """Fetch the backup if it is not local, verify it, and describe it in the results."""
        with self._sandbox.showing("fetch"):
            backup = self._sources.open(source, directory / "source")
        backup.verify_deep()
        self._may_lack_acl = unsaved_acls.doubtful_paths(backup)
        if backup.manifest.shrunk_from:
            self._sandbox.warn(f"backup {backup.id} holds far less than the earlier {backup.manifest.shrunk_from}")
        described = backup.describe()
        if backup is not source.local:
            # A fetched copy is temporary, so its path and its hold mean nothing to the user.
            described = {**described, "path": None, "held": self._results["backup"]["held"]}
        self._results["backup"].update(described)
        return backup

    def _prepare(self, container: Container, directory: Path) -> Backup:
        """Return the backup to write, narrowed to what `only` or `scope` selects."""
        sandbox = self._sandbox
        source = self._choice.source
        files = sandbox.files(container.id)
        if isinstance(source, CatalogEntry):
            backup = self._open(source, directory)
        else:
            backup = source_backup.imported(sandbox, source, files, directory / "source")
        is_upgrade = backup.manifest.image_id != container.image_id
        if self._only:
            backup = subset.of_paths(backup, self._only, files, directory / "chosen")
        elif self._scope == DECLARED or (self._scope == AUTO and not isinstance(source, CatalogEntry)):
            return source_backup.carried_over(sandbox, backup, files, directory)
        elif self._scope == AUTO and is_upgrade and source_backup.declared_state(sandbox):
            try:
                return source_backup.carried_over(sandbox, backup, files, directory)
            except Failure as failure:
                # The user chose to save other paths, and wants those back.
                if failure.reason != NOTHING_DECLARED:
                    raise
        return source_backup.as_saved(sandbox, backup, files, directory)

    def _hold_if_only_copy(self) -> None:
        """Hold the backup if the restore leaves out undeclared state.

        Later backups will lack that state, and retention would soon remove the last one that has it.
        """
        sandbox = self._sandbox
        source = self._choice.source
        is_lossy = any(each["reason"] == "undeclared" for each in sandbox.report.left_out)
        if sandbox.report.check_mode or not (is_lossy and isinstance(source, CatalogEntry)):
            return
        if source.local and not source.local.held_because:
            saving.hold(sandbox, sandbox.store(), source.local, source_backup.ONLY_COPY_OF_UNDECLARED)
        elif source.remote and not (source.local or source.remote.is_held):
            with sandbox.warn_on_failure(f"keep backup {source.id} from retention in restic"):
                self._sources.restic_backups.hold(source.remote)

    def _stage(self, backup: Backup, variant: str, directory: Path) -> tuple[Backup, str | None]:
        """Put the backup where a later run can find it, and return it with its variant.

        The variant is None for a backup that is used unchanged from the store.
        """
        if backup.directory.parent == self._sandbox.store().directory and not variant:
            return backup, None
        if backup.directory.parent == directory or self._sandbox.report.check_mode:
            return backup, variant
        return self._sandbox.store().stage(backup), variant

    def _restore(self, container: Container, backup: Backup, variant: str | None) -> None:
        """Write the backup, and bring the container into the run state that is wanted."""
        sandbox = self._sandbox
        sandbox.check_owner()
        self._hold_if_only_copy()
        is_to_run = run_state.desired_run_state(sandbox, container) == RUNNING
        is_to_revive = is_to_run and revive.is_needed(sandbox)
        # Drop any earlier record of this restore, so that it is recorded again as the newest.
        key = [existing_container.restore_key(backup.id, variant), container.id]
        sandbox.journal.restores = [each for each in sandbox.journal.restores if each != key]
        with terminal_error.saving_at_dead_end(sandbox), self._recording(container, backup, key):
            has_written = self._write(container, backup, variant, everything=self._scope == ALL)
            if has_written:
                saving.warn_of_losses(sandbox, backup.manifest)
                if is_to_revive:
                    revive.show_in_check_mode(sandbox)
            elif self._choice.id_before_wipe:
                self._refuse_wiped_backup(key, backup)
            elif is_to_revive:
                in_place.restart_from_error(sandbox, container, forwarding.current_binds(sandbox))
        if not is_to_run or sandbox.nemoclaw.loses_agent_at_stop(container):
            return
        if has_written or is_to_revive:
            self._prove(container.id)
        elif container.run_state == STOPPED:
            self._start(container.id)
        elif backup_health.assess(sandbox, container) == UNHEALTHY:
            # Its files are right already, and it may not have read them since.
            in_place.restart(sandbox, container)
            self._prove(container.id)
        if is_to_revive:
            # Its forwards ended when it fell into Error, so the restart had none to start again.
            forwarding.finish_startup(
                sandbox, container.id, {}, all_down=sandbox.report.check_mode, check_inference=False
            )

    def _write(self, container: Container, backup: Backup, variant: str | None, *, everything: bool) -> bool:
        """Put the backup into the container, and return whether anything had to be written."""
        restore = InPlaceRestore(self._sandbox, container, backup, variant)
        self._results["changes"] = restore.compare(
            only=self._only, everything=everything, may_lack_acl=self._may_lack_acl
        )
        try:
            return restore.run()
        finally:
            self._results["safety_backup_id"] = restore.safety_id

    def _refuse_wiped_backup(self, key: list[str], backup: Backup) -> NoReturn:
        """Fail a restore that would change nothing, since the user probably wants the state from before a wipe."""
        self._sandbox.journal.restores = [each for each in self._sandbox.journal.restores if each != key]
        message = (
            f"nothing was restored: the latest backup, {backup.id}, holds just what the container does, "
            f"and far less than the earlier {self._choice.id_before_wipe}"
        )
        hint = f"To get the larger state back, set `backup_id: {self._choice.id_before_wipe}`."
        raise Failure(Code.BACKUP_AMBIGUOUS, message, hint=hint, reason="wiped")

    @contextmanager
    def _recording(self, container: Container, backup: Backup, key: list[str]) -> Iterator[None]:
        """Record the restore before it begins, since another run finishes one that is interrupted.

        The record is taken back if the restore fails and leaves nothing to finish.
        """
        journal = self._sandbox.journal
        earlier = journal.last_run
        self._record(container, backup)
        try:
            yield
        except Failure:
            if key not in journal.restores and not journal.outage:
                journal.last_run = earlier
                if self._results["safety_backup_id"] or self._choice.id_before_wipe:
                    with self._sandbox.warn_on_failure("journal that nothing was restored"):
                        self._sandbox.save_journal()
            raise

    def _record(self, container: Container, backup: Backup) -> None:
        """Add to the journal which states this restore abandons, and what will run after it."""
        sandbox = self._sandbox
        failed_states.mark_failed(sandbox, sorted(self._choice.failed_digests))
        if not self._only:
            newest = next((each.id for each in sandbox.store().newest_first()), None)
            newest_anywhere = max(filter(None, (newest, self._choice.newest_id)), default=None)
            last_run.record(sandbox, container, newest_anywhere, backup.id)

    def _create_sandbox(self, sandbox: Sandbox, backup: Backup, variant: str) -> None:
        with locking.locked(sandbox, may_be_new=True):
            if not gateway_service.ensure(sandbox):
                return
            from_backup.create(sandbox, backup, existing_container.restore_key(backup.id, variant))
            saving.warn_of_losses(sandbox, backup.manifest)
            if not sandbox.report.check_mode:
                new_id = self._results["container_id"] = sandbox.container().id
                self._sandbox = sandbox
                self._prove(new_id)
                forwarding.finish_startup(sandbox, new_id, {}, all_down=False, check_inference=False)

    def _create(self, backup: Backup, variant_hash: str, directory: Path) -> None:
        # A staged backup is removed when its restore ends.
        original = backup.container
        backup, variant = self._stage(backup, variant_hash, directory)
        self._leave_shared_volumes(backup)
        new_id = new_container.create(self._sandbox, backup, self._choice.ran_since)
        if new_id:
            self._write(self._sandbox.engine.get(new_id), backup, variant, everything=True)
            new_container.put_in_service(self._sandbox, new_id, original)
        self._results["container_id"] = new_id
        saving.warn_of_losses(self._sandbox, backup.manifest)
        if new_id:
            self._record(self._sandbox.engine.get(new_id), backup)
            self._sandbox.save_journal()
        self._start(new_id)

    def _leave_shared_volumes(self, backup: Backup) -> None:
        """Keep the restore from writing the volumes that have come back with another container, which uses them now."""
        shared = other_host.volumes_restored_for_others(self._sandbox, backup)
        for part in backup.manifest.parts:
            if part.restored and part.volume in shared:
                part.restored = False
                self._sandbox.report.left_out.append({"path": part.top, "reason": "shared-volume"})
                self._sandbox.warn(f"the volume {part.volume} stays as it was restored for another container")

    def _start(self, container_id: str | None) -> None:
        if self._sandbox.record_action("start", f"container {container_id or 'that is created'}") and container_id:
            self._sandbox.owner.start(container_id)
            self._prove(container_id)

    def _prove(self, container_id: str) -> None:
        """Check the health of the restored container, and record whether the restored state has failed."""
        sandbox = self._sandbox
        if sandbox.report.check_mode:
            return
        source = self._choice.source
        digests = [source.facts.digest] if isinstance(source, CatalogEntry) and not self._only else []
        try:
            deployed_agent.start_and_prove(sandbox, container_id)
        except Failure as failure:
            if failure.code is Code.AGENT_UNHEALTHY:
                failed_states.mark_failed(sandbox, digests)
                sandbox.save_journal()
            undo = " To undo the restore, restore the safety copy that the warning names."
            hint = failure.hint + (undo if self._results["safety_backup_id"] else "")
            explained = Failure(
                failure.code, f"the backup is restored, but {failure.message}", hint=hint, next_run=failure.next_run
            )
            if digests:
                raise restore_hint.offer(sandbox, explained) from failure
            raise explained from failure
        for digest in digests:
            failed_states.mark_working(sandbox, digest)
