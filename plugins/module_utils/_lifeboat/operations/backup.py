"""Implement the `sandbox_backup` module."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..backups import attachments, failed_states, pruning, restore_hint, retention_rules, saving, space
from ..backups.restic_upload import ResticUpload
from ..backups.retention_rules import EffectiveRetention, RequestedRetention
from ..core.call_result import CallResult
from ..core.errors import Code, Failure
from ..core.retry import retry
from ..engine.container import RUNNING, STOPPED, Container
from ..health import backup_health
from ..lifecycle import deployed_agent, in_place, run_state
from ..recreate import transaction
from ..repair import interrupted
from ..restore import source_backup
from ..sandbox import backup_records, locking, quiescing
from ..sandbox.discovery.finder import SandboxFinder
from ..sandbox.journal import SAVED
from ..sandbox.options import Options
from ..sandbox.sandbox import Sandbox
from ..state.capture.plan import CapturePlan, plan_capture
from ..state.format.backup_summary import BackupSummary
from ..state.format.gaps import DEPLOYMENT
from ..state.format.manifest import COLD, HEALTHY, REGULAR, TRANSACTION, UNHEALTHY, Manifest
from ..state.format.reader import Backup, summary
from ..state.format.scope import Scope
from ..state.restic.repository import RemoteBackup
from ..state.store.store import LATEST, BackupContext, Draft, check_label
from .transaction_steps import holding_transaction, require_open_transaction


def run(
    options: Options, report: CallResult, params: dict[str, Any], *, discovered: bool = False, by_timer: bool = False
) -> None:
    """Make or remove a backup of a sandbox."""
    finder = SandboxFinder(options, report)
    requested = RequestedRetention.checked(params)
    label = params["label"]
    if label is not None:
        check_label(label)
    if params["state"] == "present" and params["backup_id"]:
        raise Failure(Code.INVALID_INPUT, "backup_id only goes with `state: absent`; to name a backup, use `label`")
    sandbox = retry(lambda: finder.sandbox(params["name"], discovered=discovered), saving.WHILE_UNREACHABLE)
    before = [backup.id for backup in sandbox.store().all()]
    report.results["backup"] = None
    try:
        if params["state"] == "absent":
            _remove(sandbox, params["backup_id"] or label)
        elif sandbox.options.transaction_id:
            _save_for_transaction(sandbox)
        else:
            _BackupTask(sandbox, params, by_timer=by_timer).run(requested)
    finally:
        _report_diff(sandbox, before)


def remove(options: Options, report: CallResult, name: str, backup_id: str) -> None:
    """Remove one backup from the store and from restic."""
    own = CallResult(check_mode=report.check_mode, results={"backup": None})
    try:
        _remove(SandboxFinder(options, own).sandbox(name), backup_id)
    finally:
        report.absorb(own)


def _report_diff(sandbox: Sandbox, before: list[str]) -> None:
    def details(verb: str) -> list[str]:
        return [action["detail"] for action in sandbox.report.actions if action["action"] == verb]

    if not sandbox.report.actions:
        return
    made = (sandbox.report.results["backup"] or {}).get("id") or "a new one"
    added = [made] if details("save") and made not in before else []
    kept = [each for each in before if each not in details("remove-backup")]
    old = {"backups": before}
    new = {"backups": added + kept}
    if sandbox.options.restic:
        old["in restic"] = details("forget-backup")
        new["in restic"] = details("send-backup")
    sandbox.report.diff(sandbox.name, old, new)


class _HealthRecorder:
    """Assess the health of the container that is being saved, and remember the last result."""

    def __init__(self, sandbox: Sandbox, *, only_once: bool) -> None:
        self._sandbox = sandbox
        self._only_once = only_once
        self.last: str | None = None

    def assess(self, container: Container) -> str:
        if self.last is None or not self._only_once:
            self.last = backup_health.assess(self._sandbox, container)
        return self.last


@dataclass(frozen=True)
class _Request:
    """Hold what the dry run and the real save of one backup have in common."""

    container: Container
    scope: Scope
    occasion: BackupContext
    health: _HealthRecorder
    needs_stop: bool
    # No new backup is made if this one already holds the same state.
    previous: Backup | None


class _BackupTask:
    """Make one backup outside a transaction, send it to restic, and apply retention."""

    def __init__(self, sandbox: Sandbox, params: dict[str, Any], *, by_timer: bool) -> None:
        self._sandbox = sandbox
        self._by_timer = by_timer
        self._store = sandbox.store()
        self._label = params["label"]
        self._wants_cold = params["consistency"] == COLD
        self._is_declared = params["scope"] == source_backup.DECLARED
        # A timer of release 1.0.0 has no such option.
        self._allows_unproven = bool(params.get("allow_unproven"))
        self._rejected: Manifest | None = None
        if self._is_declared and sandbox.options.paths:
            raise Failure(
                Code.INVALID_INPUT, "`scope: declared` takes the paths from the agent's manifest; omit `paths`"
            )

    def run(self, requested: RequestedRetention) -> None:
        """Save and send the backup, record how that went, and then raise if it is not known to be consistent."""
        sandbox = self._sandbox
        with self._noting_failure(backup_records.UPLOAD):
            sending = ResticUpload(sandbox) if sandbox.options.restic else None
            is_label_new = self._label and not self._store.find(self._label)
            labelled_in_restic = sending.find_by_label(self._label) if sending and is_label_new else None
        with self._noting_failure(backup_records.BACKUP):
            rules, verified = self._save_locked(requested, labelled_in_restic, is_to_send=sending is not None)
        incomplete = self._incompleteness()
        if not sandbox.report.check_mode:
            self._record_backup(verified, incomplete)
        if sending:
            with self._noting_failure(backup_records.UPLOAD):
                self._send(sending, rules, verified)
        if incomplete:
            raise incomplete

    def _noting_failure(self, record: str) -> AbstractContextManager[None]:
        file = None if self._sandbox.report.check_mode else self._sandbox.directory / record
        return backup_records.noting_failure(file, by_timer=self._by_timer)

    def _record_backup(self, verified: BackupSummary | None, incomplete: Failure | None) -> None:
        directory = self._sandbox.directory
        if incomplete:
            backup_records.note_failure(directory / backup_records.BACKUP, incomplete, by_timer=self._by_timer)
        elif verified:
            backup_records.note_success(directory / backup_records.BACKUP, verified)
        # Whoever could not reach restic has stopped using it. A backup by hand says nothing of the timer's.
        upload = directory / backup_records.UPLOAD
        if not self._sandbox.options.restic and (self._by_timer or not backup_records.read(upload).by_timer):
            backup_records.clear_failure(upload)

    def _incompleteness(self) -> Failure | None:
        """Return why the backup, though it is kept, must fail the task."""
        if rejected := self._rejected:
            message = (
                f"no copy of one moment could be taken, because of {saving.unproven_files(rejected)}; "
                f"backup {rejected.id} is kept, and does not count as good"
            )
            hint = (
                "Set `consistency: cold`, raise `max_pause` for a plain container, or leave those files out with "
                "`excludes`. If the workload can start from such a copy, set `allow_unproven: true`."
            )
            return Failure(Code.BACKUP_INCOMPLETE, message, hint=hint, reason="unproven")
        if lacking := (self._sandbox.report.results["backup"].get("not_carried") or {}).get(DEPLOYMENT):
            message = f"its files are saved, but the backup lacks {' and '.join(lacking)}, which NemoClaw v1 needs"
            hint = "A warning has the cause. If the state directory was not found, name it in `deployment_dirs`."
            return Failure(Code.BACKUP_INCOMPLETE, message, hint=hint, reason=DEPLOYMENT)
        return None

    def _save_locked(
        self, requested: RequestedRetention, labelled_in_restic: RemoteBackup | None, *, is_to_send: bool
    ) -> tuple[EffectiveRetention, BackupSummary | None]:
        """Save the state, and return the rules of retention and the backup that this call has verified."""
        sandbox = self._sandbox
        # A live backup changes nothing that NemoClaw guards, and must work while NemoClaw's gate files block changes.
        with locking.locked(sandbox, with_nemoclaw=self._wants_cold):
            container = self._container_to_save()
            rules = retention_rules.resolve(sandbox, self._store, requested)
            if labelled_in_restic:
                sandbox.report.results["backup"] = labelled_in_restic.describe()
                verified = None
            else:
                verified = self._find_or_save(container, rules)
            if not is_to_send:
                pruning.prune(sandbox, self._store, rules.store, verified=verified)
        return rules, verified

    def _container_to_save(self) -> Container:
        """Return the container to save. Raise if an earlier run left work that this call cannot finish."""
        sandbox = self._sandbox
        if self._wants_cold:
            interrupted.check_not_leased(sandbox)
        # A cold backup finishes an interrupted cold backup. Any other work is for `recover`.
        may_resume = self._wants_cold and in_place.is_only_a_stop(sandbox)
        if not (may_resume and interrupted.resume(sandbox)):
            interrupted.check_no_open_work(sandbox)
        pinned = (container for container in sandbox.owner.containers() if container.id == sandbox.options.pin)
        return next(pinned, None) or sandbox.container(sandbox.options.pin)

    def _find_or_save(self, container: Container, rules: EffectiveRetention) -> BackupSummary | None:
        """Save the state, unless the label exists.

        Return the backup if this call has verified it or, in check mode, would make it.
        """
        if self._label and (labelled := self._store.find(self._label)):
            self._describe(labelled)
            return None
        try:
            with quiescing.between_commands(self._sandbox, container.id):
                return self._describe(self._save(container))
        except Failure as failure:
            if failure.code is Code.NO_SPACE:
                # Otherwise a lower `keep` could never make room, because retention comes after the backup.
                with self._sandbox.warn_on_failure("apply retention"):
                    pruning.prune(self._sandbox, self._store, rules.store)
            raise

    def _send(self, sending: ResticUpload, rules: EffectiveRetention, verified: BackupSummary | None) -> None:
        """Send the backups to restic, and apply the store's retention even if that fails."""
        sandbox = self._sandbox
        result = sandbox.report.results["backup"]
        # Until restic has them, the store also keeps the backups that restic's rules would.
        store_rules = rules.store | rules.restic
        try:
            remote = sending.run(rules.restic, None if result["id"] else verified).get(result["id"])
            result["snapshot"] = remote and remote.snapshots[0]
            store_rules = rules.store
            if remote and verified and not sandbox.report.check_mode:
                backup_records.note_success(sandbox.directory / backup_records.UPLOAD, remote.facts)
        finally:
            with sandbox.warn_on_failure("apply retention"), locking.locked(sandbox, with_nemoclaw=False):
                pruning.prune(sandbox, self._store, store_rules, verified=verified)

    def _describe(self, saved: Backup | Manifest) -> BackupSummary:
        """Put the backup into the results, warn of its flaws, and return its summary."""
        sandbox = self._sandbox
        manifest = saved.manifest if isinstance(saved, Backup) else saved
        planned = {"id": None, "kind": REGULAR, "path": None, "held": None, **summary(manifest)}
        sandbox.report.results["backup"] = saved.describe() if isinstance(saved, Backup) else planned
        saving.warn_of_gaps(sandbox, manifest.skipped)
        saving.warn_of_shrink(sandbox, self._store, manifest)
        if sandbox.report.actions:
            saving.warn_of_losses(sandbox, manifest)
        if sandbox.report.actions and manifest.health == UNHEALTHY:
            sandbox.warn("it is not healthy, so this backup does not take the place of the last good one")
        self._rejected = None if manifest.accepted else manifest
        return BackupSummary.of(saved.id, manifest)

    def _save(self, container: Container) -> Backup | Manifest:
        """Return the new backup, or the previous one if nothing has changed. In check mode, a new one is a manifest."""
        sandbox = self._sandbox
        scope = self._scope()
        needs_stop = self._wants_cold and container.run_state != STOPPED
        self._store.check_writable()
        plan = retry(lambda: plan_capture(sandbox.files(container.id), scope), saving.WHILE_UNREACHABLE)
        needs_dry_run = (
            needs_stop or sandbox.report.check_mode or not space.fits_by_estimate(sandbox, self._store, plan)
        )
        request = self._request(container, scope, needs_stop=needs_stop)
        if not needs_dry_run:
            return self._write(request, plan)
        if (outcome := self._dry_run(request, plan)) is not None:
            return outcome
        write = partial(self._write, request, None)
        return self._while_stopped(container, scope, write) if needs_stop else write()

    def _scope(self) -> Scope:
        if self._is_declared:
            return source_backup.require_declared(self._sandbox).for_backup(self._sandbox.scope)
        return self._sandbox.scope

    def _request(self, container: Container, scope: Scope, *, needs_stop: bool) -> _Request:
        previous = None if self._label else saving.newest_requested(self._store)
        # If we stop the container, what counts is its health before the stop.
        health = _HealthRecorder(self._sandbox, only_once=needs_stop)
        occasion = BackupContext(
            REGULAR, self._label, health_of=health.assess, needs_one_moment=not self._allows_unproven
        )
        return _Request(container, scope, occasion, health, needs_stop, previous)

    def _dry_run(self, request: _Request, plan: CapturePlan) -> Backup | Manifest | None:
        """Read the state without storing it, since an unchanged state needs neither disk space nor a stop.

        Return the outcome of the save, or None if the backup still has to be written.
        """
        sandbox = self._sandbox
        capture = self._store.dry_run(plan)
        manifest = self._store.describe(capture, request.occasion)
        attachments.gather(sandbox, self._store, request.container.id, REGULAR).record_in(manifest)
        # Raises now if the manifest could not be written.
        manifest.to_json()
        previous = request.previous
        how = {"as_cold": self._wants_cold, "may_write": not sandbox.report.check_mode}
        if previous and saving.holds_state(previous, Draft(manifest, capture), request.container, **how):
            self._clear_failure_if_healthy(previous, manifest.health)
            return previous
        space.check_backup(sandbox, self._store, capture)
        if not sandbox.report.check_mode:
            return None
        if request.needs_stop:
            in_place.while_stopped(sandbox, request.container, request.scope, lambda: None)
            manifest = replace(manifest, consistency=COLD)
        sandbox.record_action("save", f"container {request.container.id}")
        return manifest

    def _write(self, request: _Request, unused_plan: CapturePlan | None) -> Backup:
        """Store the backup. `unused_plan` saves planning again, if no dry run has read it."""
        backup = saving.save(
            self._sandbox,
            self._store,
            request.container.id,
            request.scope,
            request.occasion,
            unless_same_as=request.previous,
            as_cold=self._wants_cold,
            fresh=unused_plan,
        )
        if backup is not request.previous:
            self._sandbox.record_action("save", f"container {request.container.id}")
        self._clear_failure_if_healthy(backup, request.health.last)
        return backup

    def _clear_failure_if_healthy(self, backup: Backup, health_now: str | None) -> None:
        if health_now == HEALTHY:
            failed_states.mark_working(self._sandbox, backup.manifest.digest)

    def _while_stopped(self, container: Container, scope: Scope, write: Callable[[], Backup]) -> Backup:
        """Stop the container, write the backup, and check the container's health if it is started again."""
        sandbox = self._sandbox
        sandbox.check_owner()
        is_to_run = run_state.desired_run_state(sandbox, container) == RUNNING
        runs_again = is_to_run and not sandbox.nemoclaw.loses_agent_at_stop(container)
        made: list[Backup] = []
        in_place.while_stopped(sandbox, container, scope, lambda: made.append(write()))
        if runs_again:
            try:
                deployed_agent.start_and_prove(sandbox, container.id)
            except Failure as failure:
                if failure.code is Code.AGENT_UNHEALTHY:
                    failed_states.mark_failed(sandbox, [made[0].manifest.digest])
                    sandbox.save_journal()
                raise restore_hint.offer(sandbox, failure.about("the backup is made, but after the start")) from failure
        return made[0]


def _save_for_transaction(sandbox: Sandbox) -> None:
    """Advance the open transaction until it has saved the original container."""
    with locking.locked(sandbox):
        tx = require_open_transaction(sandbox)
        if sandbox.options.pin not in (None, tx.old_id):
            message = f"transaction {tx.id} saves container {tx.old_id}, not {sandbox.options.pin}"
            raise Failure(Code.CONTAINER_IDENTITY_CHANGED, message)
        with holding_transaction(sandbox, tx):
            transaction.advance(sandbox, tx, SAVED)
        planned = {"id": None, "kind": TRANSACTION, "path": None}
        sandbox.report.results["backup"] = transaction.backup_of(sandbox, tx).describe() if tx.backup_id else planned


def _remove(sandbox: Sandbox, reference: str) -> None:
    """Remove a backup from the store and from restic."""
    if reference == LATEST:
        raise Failure(Code.INVALID_INPUT, "removing 'latest' would take another backup at every run; give its ID")
    store = sandbox.store()
    results = sandbox.report.results
    with locking.locked(sandbox, with_nemoclaw=bool(sandbox.options.transaction_id)):
        if backup := store.find(reference):
            if backup.id in sandbox.journal.backups_in_use:
                raise Failure(Code.BACKUP_IN_USE, f"backup {backup.id} belongs to work that is not finished")
            results["backup"] = backup.describe()
            if sandbox.record_action("remove-backup", backup.id):
                store.remove(backup)
    if sandbox.options.restic:
        for remote in ResticUpload(sandbox).remove(reference):
            results["backup"] = results["backup"] or remote.describe()
