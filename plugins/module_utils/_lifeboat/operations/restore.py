"""The `sandbox_restore` module."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from ..backups import failed_states, last_run, restore_hint, saving
from ..backups.sources import Sources, query_of
from ..core import paths
from ..core.call_result import CallResult
from ..core.errors import Code, Failure
from ..engine.container import RUNNING, STOPPED, Container
from ..engine.files.filesystem import BIND
from ..health import backup_health, probes
from ..lifecycle import forwarding, in_place, revive, run_state
from ..nemoclaw.migrate import snapshot_import, snapshots
from ..nemoclaw.migrate.carry_over import NOTHING_DECLARED
from ..recreate import terminal_error, transaction
from ..repair import interrupted
from ..restore import existing_container, new_container, source_backup
from ..restore.existing_container import InPlaceRestore
from ..restore.source_backup import ALL, AUTO, DECLARED
from ..sandbox import locking
from ..sandbox.discovery import SandboxFinder
from ..sandbox.journal import RESTORED, LastRun
from ..sandbox.options import Options
from ..sandbox.sandbox import Sandbox
from ..state.format.manifest import HEALTHY, SAFETY, UNHEALTHY
from ..state.format.reader import Backup
from ..state.restore import subset
from ..state.store import shrink
from ..state.store.catalog import CatalogEntry
from ..state.store.store import LATEST
from ..state.store.tempdir import scratch_folder
from .transaction_steps import driving, joined

_NOT_IN_A_TRANSACTION = ("before", "only", "source_host", "source_name", "create")


def run(options: Options, report: CallResult, params: dict[str, Any]) -> None:
    host = SandboxFinder(options, report)
    if not (params["container_id"] or params["create"]):
        raise Failure(Code.INVALID_INPUT, "missing required arguments: container_id")
    sandbox = host.sandbox(params["name"])
    host.report.results.update(
        backup=None, changes=None, left_out=report.left_out, safety_backup_id=None, is_repeat=False
    )
    host.report.results["passed_over"] = []
    with locking.locked(sandbox, may_be_new=params["create"]):
        if sandbox.options.transaction_id:
            for name in filter(params.get, _NOT_IN_A_TRANSACTION):
                raise Failure(Code.INVALID_INPUT, f"`{name}` does not go with `transaction_id`")
            _fill_replacement(sandbox, params["backup_id"])
        elif interrupted.resume(sandbox):
            _InPlace(sandbox, params).run()


def _fill_replacement(sandbox: Sandbox, reference: str) -> None:
    tx = joined(sandbox)
    if sandbox.options.pin != tx.new_id:
        message = (
            f"the replacement in transaction {tx.id} is {tx.new_id or 'not staged yet'}, not {sandbox.options.pin}"
        )
        raise Failure(Code.CONTAINER_IDENTITY_CHANGED, message, hint="Pin the `transaction.new_id` of `state: staged`.")
    if reference not in (LATEST, tx.backup_id):
        raise Failure(Code.INVALID_INPUT, f"transaction {tx.id} can only restore its own backup, {tx.backup_id}")
    with driving(sandbox, tx):
        transaction.advance(sandbox, tx, RESTORED)
    sandbox.report.results["backup"] = transaction.backup_of(sandbox, tx).describe()


def _checked_only(params: dict[str, Any]) -> list[str]:
    if params["only"] == [] or (params["only"] and params["scope"] == DECLARED):
        raise Failure(Code.INVALID_INPUT, "`only` needs at least one path, and does not go with `scope: declared`")
    for path in params["only"] or ():
        if not path.startswith("/") or not paths.is_tidy(paths.tidy(path)) or paths.tidy(path) == "/":
            raise Failure(
                Code.INVALID_INPUT, f"only takes paths that are absolute, below / and free of '..', not {path!r}"
            )
    return paths.topmost(map(paths.tidy, params["only"] or ()))


def _variant_of(only: list[str], scope: str, host_mounts: list[list[str]]) -> str:
    """Return what tells apart the restores of different choices from one backup."""
    chosen = [only, scope, *(host_mounts if any(host_mounts) else ())]
    return "" if chosen == [[], AUTO] else hashlib.sha256(json.dumps(chosen).encode()).hexdigest()[:12]


class _InPlace:
    def __init__(self, sandbox: Sandbox, params: dict[str, Any]) -> None:
        self._sandbox, self._params, self._results = sandbox, params, sandbox.report.results
        self._only, self._scope = _checked_only(params), params["scope"]
        self._source_name = params["source_name"] or sandbox.name
        self._sources = Sources(sandbox.options, sandbox.report, self._source_name)
        self._variant, self._whole_variants = "", {""}
        # The states that `latest` was kept from, the newest backup of all, and what has run since that was taken.
        self._failed: set[str] = set()
        self._newest_id: str | None = None
        self._ran_since: LastRun | None = None
        # If `latest` is of a state that was wiped, the backup from before that.
        self._before_wipe: str | None = None

    def run(self) -> None:
        sandbox, store = self._sandbox, self._sandbox.store()
        is_new = self._params["create"] and not sandbox.options.pin and not sandbox.owner.containers()
        container = None if is_new else sandbox.container(sandbox.options.pin)
        source = self._choose(container)
        if container:
            self._settle_variant(container)
        backup_id = source.id if isinstance(source, CatalogEntry) else snapshot_import.backup_id_of(source)
        self._results.update(backup=source.describe(), container_id=container and container.id)
        if store.has_remains() and sandbox.record_action("remove-backup", "the remains of a backup that was cut off"):
            store.remove_leftovers()
        if container and self._is_repeat(backup_id, container, source):
            return
        with self._staging_folder() as folder:
            if container:
                self._restore(container, source, folder)
            else:
                self._create(source, folder)

    def _settle_variant(self, container: Container) -> None:
        options = self._sandbox.options
        # These two only choose among the host's folders.
        has_some = any(mount.get("Type") == BIND and mount.get("RW") for mount in container.mounts)
        mounts = [sorted(options.paths or ()), sorted(options.excludes or ())] if has_some else []
        self._variant = _variant_of(self._only, self._scope, mounts)
        self._whole_variants = {
            _variant_of([], scope, each) for scope in (AUTO, ALL, DECLARED) for each in (mounts, [])
        }

    def _choose(self, container: Container | None) -> CatalogEntry | snapshots.Snapshot:
        sandbox, params = self._sandbox, self._params
        query = query_of(params, or_other=params["allow_other_identity"] or self._source_name != sandbox.name)
        source: CatalogEntry | snapshots.Snapshot
        if snapshots.is_id(query.reference):
            source = snapshots.get(sandbox.options.nemoclaw_dir, self._source_name, query.reference)
            is_own, whose = self._source_name == sandbox.name, self._source_name
        else:
            lineage = sandbox.store().lineage
            fitting = self._sources.candidates(query, lineage)
            source = self._latest(list(fitting), container) if query.reference == LATEST else next(fitting)
            is_own, whose = source.is_of(lineage), f"{source.facts.identity.name} on {source.facts.host}"
        if not (is_own or params["allow_other_identity"]):
            raise Failure(Code.BACKUP_IDENTITY_MISMATCH, f"backup {source.id} is of another sandbox: {whose}")
        return source

    def _latest(self, fitting: list[CatalogEntry], container: Container | None) -> CatalogEntry:
        """Return the newest, unless it failed its task, or holds a state that has failed or been given up."""
        sandbox, chosen = self._sandbox, self._sources.first_accepted(iter(fitting))
        by_id = {each.id: each for each in fitting}
        older = [each.facts for each in fitting if each.id <= chosen.id]
        facts, self._failed = failed_states.way_round(sandbox, older, container)
        why = "holds a state on which a repair has failed" if self._failed else chosen.facts.flaw
        if self._params["before"] is None:
            self._newest_id, self._ran_since = fitting[0].id, last_run.since(sandbox, chosen.id)
        last = self._ran_since
        if container is None and last and last.backup_id in by_id and last.image_id != facts.image_id:
            facts, why = by_id[last.backup_id].facts, "is of an image and a state that were given up"
        if facts.id != chosen.id:
            sandbox.warn(f"backup {facts.id} of {facts.created} is taken, since the newer {chosen.id} {why}")
        self._results["passed_over"] = [each.id for each in fitting if each.id > facts.id]
        larger = by_id.get(facts.shrunk_from or "")
        if larger and larger.is_held and shrink.is_wipe(larger.facts, facts):
            self._before_wipe = larger.id
        return by_id[facts.id]

    def _still_stands(self, backup_id: str, container: Container) -> bool:
        """Tell whether this restore was made, and no later one has undone it or replaced the whole state."""
        keys = [key for key, container_id in self._sandbox.journal.restores if container_id == container.id]
        if (own := existing_container.restore_key(backup_id, self._variant)) not in keys:
            return False
        later = [key.partition("+")[::2] for key in keys[keys.index(own) + 1 :]]
        is_an_undo = backup_id.endswith(SAFETY)
        return not any(
            is_an_undo or other.endswith(SAFETY) or (other != backup_id and variant in self._whole_variants)
            for other, variant in later
        )

    def _is_repeat(self, backup_id: str, container: Container, source: CatalogEntry | snapshots.Snapshot) -> bool:
        sandbox = self._sandbox
        is_done = self._still_stands(backup_id, container)
        if is_done and isinstance(source, CatalogEntry) and source.facts.digest in sandbox.journal.failed_states:
            # It may be the restore itself that failed its proof, and a repeat must not pass for a success.
            is_done = not sandbox.options.pin or backup_health.assess(sandbox, container) == HEALTHY
        if not sandbox.options.pin and (self._params["force"] or not is_done):
            message = f"{sandbox.name} exists already, as container {container.id}"
            raise Failure(
                Code.CONTAINER_IDENTITY_CHANGED, message, hint="To restore into it, pin it with `container_id`."
            )
        self._results["is_repeat"] = is_repeat = is_done and not self._params["force"]
        if is_repeat and self._params["create"] and not container.has_run:
            # The run that created it was cut off.
            self._start(container.id, source)
        elif is_repeat:
            sandbox.warn(
                f"nothing was restored: backup {backup_id} was put into this container before, and what was written "
                "since then stays. To restore it again, set `force: true`, or lifeboat_force in the playbook"
            )
        return is_repeat

    @contextmanager
    def _staging_folder(self) -> Iterator[Path]:
        sandbox, store = self._sandbox, self._sandbox.store()
        if sandbox.report.check_mode:
            with scratch_folder(store.root) as folder:
                yield folder
            return
        store.clear_staged()
        try:
            yield store.staged
        finally:
            locking.clear_staged(sandbox, store)

    def _open(self, source: CatalogEntry, folder: Path) -> Backup:
        with self._sandbox.showing("fetch"):
            backup = self._sources.open(source, folder / "source")
        backup.audit()
        if backup.manifest.shrunk_from:
            self._sandbox.warn(f"backup {backup.id} holds far less than the earlier {backup.manifest.shrunk_from}")
        place = {} if backup is source.local else {"path": None, "held": self._results["backup"]["held"]}
        self._results["backup"].update(backup.describe(), **place)
        return backup

    def _prepare(self, container: Container, source: CatalogEntry | snapshots.Snapshot, folder: Path) -> Backup:
        sandbox, files = self._sandbox, self._sandbox.files(container.id)
        if isinstance(source, CatalogEntry):
            backup = self._open(source, folder)
        else:
            backup = source_backup.imported(sandbox, source, files, folder / "source")
        is_upgrade = backup.manifest.image_id != container.image_id
        if self._only:
            backup = subset.of_paths(backup, self._only, files, folder / "chosen")
        elif self._scope == DECLARED or (self._scope == AUTO and not isinstance(source, CatalogEntry)):
            return source_backup.carried_over(sandbox, backup, files, folder)
        elif self._scope == AUTO and is_upgrade and source_backup.declared_state(sandbox):
            try:
                return source_backup.carried_over(sandbox, backup, files, folder)
            except Failure as failure:
                # Its owner chose to save other paths, and wants those back.
                if failure.reason != NOTHING_DECLARED:
                    raise
        return source_backup.as_saved(sandbox, backup, files, folder)

    def _hold_if_only_copy(self, source: CatalogEntry | snapshots.Snapshot) -> None:
        """Later backups will lack what is left out now, and retention would soon remove the last that has it."""
        sandbox, is_lossy = self._sandbox, any(each["reason"] == "undeclared" for each in self._sandbox.report.left_out)
        if sandbox.report.check_mode or not (is_lossy and isinstance(source, CatalogEntry)):
            return
        if source.local and not source.local.held_because:
            saving.hold(sandbox, sandbox.store(), source.local, source_backup.ONLY_COPY_OF_UNDECLARED)
        elif source.remote and not (source.local or source.remote.is_held):
            with sandbox.warn_on_failure(f"keep backup {source.id} from retention in restic"):
                self._sources.offsite.hold(source.remote)

    def _staged(self, backup: Backup, folder: Path) -> tuple[Backup, str | None]:
        """Where a later run finds it, and its variant. That is None for one of the store's own as it stands."""
        if backup.folder.parent == self._sandbox.store().folder and not self._variant:
            return backup, None
        if backup.folder.parent == folder or self._sandbox.report.check_mode:
            return backup, self._variant
        return self._sandbox.store().stage(backup), self._variant

    def _restore(self, container: Container, source: CatalogEntry | snapshots.Snapshot, folder: Path) -> None:
        sandbox = self._sandbox
        backup, variant = self._staged(self._prepare(container, source, folder), folder)
        sandbox.check_owner()
        self._hold_if_only_copy(source)
        is_to_run = run_state.wanted(sandbox, container) == RUNNING
        is_to_revive = is_to_run and revive.is_needed(sandbox)
        # So that it is remembered anew, after the restores that it follows.
        key = [existing_container.restore_key(backup.id, variant), container.id]
        sandbox.journal.restores = [each for each in sandbox.journal.restores if each != key]
        with terminal_error.watching(sandbox), self._noting(container, backup, key):
            has_written = self._write(container, backup, variant, everything=self._scope == ALL)
            if has_written:
                saving.warn_of_losses(sandbox, backup.manifest)
                if is_to_revive:
                    revive.show_in_check_mode(sandbox)
            elif self._before_wipe:
                self._refuse_the_wiped(key, backup)
            elif is_to_revive:
                in_place.restart_from_error(sandbox, container, forwarding.current_binds(sandbox))
        if not is_to_run or sandbox.nemoclaw.loses_agent_at_stop(container):
            return
        if has_written or is_to_revive:
            self._prove(container.id, source)
        elif container.run_state == STOPPED:
            self._start(container.id, source)
        elif backup_health.assess(sandbox, container) == UNHEALTHY:
            # Its files are right already, and it may not have read them since.
            in_place.restart(sandbox, container)
            self._prove(container.id, source)
        if is_to_revive:
            # Its forwards ended with the Error, so the outage had none to put back.
            forwarding.finish_startup(
                sandbox, container.id, {}, all_down=sandbox.report.check_mode, check_inference=False
            )

    def _write(self, container: Container, backup: Backup, variant: str | None, *, everything: bool) -> bool:
        """Put the backup into the container, and return whether anything had to be written."""
        restore = InPlaceRestore(self._sandbox, container, backup, variant)
        self._results["changes"] = restore.compare(only=self._only, everything=everything)
        try:
            return restore.run()
        finally:
            self._results["safety_backup_id"] = restore.safety_id

    def _refuse_the_wiped(self, key: list[str], backup: Backup) -> NoReturn:
        """Fail a restore that would change nothing, where the user is likely to want what a wipe took."""
        self._sandbox.journal.restores = [each for each in self._sandbox.journal.restores if each != key]
        message = (
            f"nothing was restored: the latest backup, {backup.id}, holds just what the container does, "
            f"and far less than the earlier {self._before_wipe}"
        )
        hint = f"To get the larger state back, set `backup_id: {self._before_wipe}`."
        raise Failure(Code.BACKUP_AMBIGUOUS, message, hint=hint, reason="wiped")

    @contextmanager
    def _noting(self, container: Container, backup: Backup, key: list[str]) -> Iterator[None]:
        """Note the restore before it begins, since another run finishes one that is cut off."""
        journal = self._sandbox.journal
        earlier = journal.last_run
        self._note(container, backup)
        try:
            yield
        except Failure:
            if key not in journal.restores and not journal.outage:
                journal.last_run = earlier
                if self._results["safety_backup_id"] or self._before_wipe:
                    with self._sandbox.warn_on_failure("journal that nothing was restored"):
                        self._sandbox.save_journal()
            raise

    def _note(self, container: Container, backup: Backup) -> None:
        """Add to the journal what this restore gives up, and what will run after it."""
        sandbox = self._sandbox
        failed_states.note(sandbox, sorted(self._failed))
        if not self._only:
            newest = next((each.id for each in sandbox.store().newest_first()), None)
            last_run.note(sandbox, container, max(filter(None, (newest, self._newest_id)), default=None), backup.id)

    def _create(self, source: CatalogEntry | snapshots.Snapshot, folder: Path) -> None:
        if self._only or self._scope == DECLARED or not isinstance(source, CatalogEntry):
            raise Failure(Code.INVALID_INPUT, f"{self._sandbox.name} does not exist, and `create` needs a whole backup")
        self._settle_variant((backup := self._open(source, folder)).container)
        backup, variant = self._staged(backup, folder)
        new_id = new_container.create(self._sandbox, backup, self._ran_since)
        if new_id:
            self._write(self._sandbox.engine.get(new_id), backup, variant, everything=True)
            new_container.put_in_service(self._sandbox, new_id, backup)
        self._results["container_id"] = new_id
        saving.warn_of_losses(self._sandbox, backup.manifest)
        if new_id:
            self._note(self._sandbox.engine.get(new_id), backup)
            self._sandbox.save_journal()
        self._start(new_id, source)

    def _start(self, container_id: str | None, source: CatalogEntry | snapshots.Snapshot) -> None:
        if self._sandbox.record_action("start", f"container {container_id or 'that is created'}") and container_id:
            self._sandbox.owner.start(container_id)
            self._prove(container_id, source)

    def _prove(self, container_id: str, source: CatalogEntry | snapshots.Snapshot) -> None:
        sandbox = self._sandbox
        if sandbox.report.check_mode:
            return
        digests = [source.facts.digest] if isinstance(source, CatalogEntry) and not self._only else []
        try:
            probes.prove(sandbox, container_id, sandbox.health)
        except Failure as failure:
            if failure.code is Code.AGENT_UNHEALTHY:
                failed_states.note(sandbox, digests)
                sandbox.save_journal()
            undo = " To undo the restore, restore the safety copy that the warning names."
            hint = failure.hint + (undo if self._results["safety_backup_id"] else "")
            unproven = Failure(
                failure.code, f"the backup is restored, but {failure.message}", hint=hint, next_run=failure.next_run
            )
            raise restore_hint.offer(sandbox, unproven) if digests else unproven from failure
        for digest in digests:
            failed_states.acquit(sandbox, digest)
