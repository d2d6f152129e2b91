"""The `sandbox_backup` module."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..backups import failed_states, pruning, restore_hint, retention_rules, saving, space
from ..backups.restic_upload import Sending
from ..backups.retention_rules import EffectiveRetention, RequestedRetention
from ..core.call_result import CallResult
from ..core.errors import Code, Failure
from ..core.retry import retry
from ..engine.container import RUNNING, STOPPED, Container
from ..health import backup_health, probes
from ..lifecycle import in_place, run_state
from ..recreate import transaction
from ..repair import interrupted
from ..restore import source_backup
from ..sandbox import locking
from ..sandbox.discovery import SandboxFinder
from ..sandbox.journal import SAVED
from ..sandbox.options import Options
from ..sandbox.sandbox import Sandbox
from ..state.capture.capture import capture_state
from ..state.capture.plan import plan_capture
from ..state.format.backup_summary import BackupSummary
from ..state.format.manifest import COLD, HEALTHY, REGULAR, TRANSACTION, UNHEALTHY, Manifest
from ..state.format.reader import Backup, summary
from ..state.store.store import LATEST, Occasion, check_label
from .transaction_steps import driving, joined


def run(options: Options, report: CallResult, params: dict[str, Any], *, discovered: bool = False) -> None:
    host = SandboxFinder(options, report)
    given, label = RequestedRetention.checked(params), params["label"]
    if label is not None:
        check_label(label)
    if params["state"] == "present" and params["backup_id"]:
        raise Failure(Code.INVALID_INPUT, "backup_id only goes with `state: absent`; to name a backup, use `label`")
    sandbox = retry(lambda: host.sandbox(params["name"], discovered=discovered), saving.WHILE_UNREACHABLE)
    host.report.results["backup"], before = None, [backup.id for backup in sandbox.store().all()]
    try:
        if params["state"] == "absent":
            _remove(sandbox, params["backup_id"] or label)
        elif sandbox.options.transaction_id:
            _save_for_transaction(sandbox)
        else:
            _Saving(sandbox, params).run(given)
    finally:
        _report_diff(sandbox, before)


def _report_diff(sandbox: Sandbox, before: list[str]) -> None:
    def details(verb: str) -> list[str]:
        return [action["detail"] for action in sandbox.report.actions if action["action"] == verb]

    if sandbox.report.actions:
        made = (sandbox.report.results["backup"] or {}).get("id") or "a new one"
        added = [made] if details("save") and made not in before else []
        old = {"backups": before, **({"in restic": details("forget-backup")} if sandbox.options.restic else {})}
        new = {"backups": [*added, *(each for each in before if each not in details("remove-backup"))]}
        sandbox.report.diff(
            sandbox.name, old, {**new, **({"in restic": details("send-backup")} if len(old) > 1 else {})}
        )


class _Saving:
    def __init__(self, sandbox: Sandbox, params: dict[str, Any]) -> None:
        self._sandbox, self._store, self._label = sandbox, sandbox.store(), params["label"]
        self._wants_cold, self._is_declared = params["consistency"] == COLD, params["scope"] == source_backup.DECLARED
        # A timer of release 1.0.0 has no such option.
        self._allows_unproven = bool(params.get("allow_unproven"))
        self._rejected: Manifest | None = None
        if self._is_declared and sandbox.options.paths:
            raise Failure(
                Code.INVALID_INPUT, "`scope: declared` takes the paths from the agent's manifest; omit `paths`"
            )

    def run(self, given: RequestedRetention) -> None:
        self._save_and_send(given)
        if rejected := self._rejected:
            message = (
                f"no copy of one moment could be taken, because of {saving.unproven_files(rejected)}; "
                f"backup {rejected.id} is kept, and does not count as good"
            )
            hint = (
                "Set `consistency: cold`, or leave those files out with `excludes`. "
                "If the workload can start from such a copy, set `allow_unproven: true`."
            )
            raise Failure(Code.BACKUP_INCOMPLETE, message, hint=hint, reason="unproven")

    def _save_and_send(self, given: RequestedRetention) -> None:
        sandbox = self._sandbox
        sending = Sending(sandbox) if sandbox.options.restic else None
        is_label_new = self._label and not self._store.find(self._label)
        labelled_there = sending.labelled(self._label) if sending and is_label_new else None
        # A live backup changes nothing that NemoClaw guards, and must work while NemoClaw's gates are shut.
        with locking.locked(sandbox, with_nemoclaw=self._wants_cold):
            container = self._settled_container()
            rules = retention_rules.resolve(sandbox, self._store, given)
            if labelled_there:
                sandbox.report.results["backup"], verified = labelled_there.describe(), None
            else:
                verified = self._find_or_save(container, rules)
            if not sending:
                pruning.prune(sandbox, self._store, rules.store, verified=verified)
                return
        self._send(sending, rules, verified)

    def _settled_container(self) -> Container:
        sandbox = self._sandbox
        if self._wants_cold:
            interrupted.check_not_leased(sandbox)
        # A cold one finishes what a cold one that was cut off has begun. Any other work is for `recover`.
        if not (self._wants_cold and in_place.is_only_a_stop(sandbox) and interrupted.resume(sandbox)):
            interrupted.check_no_open_work(sandbox)
        pinned = (container for container in sandbox.owner.containers() if container.id == sandbox.options.pin)
        return next(pinned, None) or sandbox.container(sandbox.options.pin)

    def _find_or_save(self, container: Container, rules: EffectiveRetention) -> BackupSummary | None:
        """Returns the backup if this call has verified it or, in check mode, would make it."""
        if self._label and (labelled := self._store.find(self._label)):
            self._describe(labelled)
            return None
        try:
            return self._describe(self._save(container))
        except Failure as failure:
            if failure.code is Code.NO_SPACE:
                # Otherwise a lower `keep` could never make room, because retention comes after the backup.
                with self._sandbox.warn_on_failure("apply retention"):
                    pruning.prune(self._sandbox, self._store, rules.store)
            raise

    def _send(self, sending: Sending, rules: EffectiveRetention, verified: BackupSummary | None) -> None:
        sandbox, result = self._sandbox, self._sandbox.report.results["backup"]
        # Until restic has them, the store also keeps the backups that restic's rules would.
        keeping = rules.store | rules.restic
        try:
            remote = sending.run(rules.restic, None if result["id"] else verified).get(result["id"])
            result["snapshot"], keeping = remote and remote.snapshots[0], rules.store
        finally:
            with sandbox.warn_on_failure("apply retention"), locking.locked(sandbox, with_nemoclaw=False):
                pruning.prune(sandbox, self._store, keeping, verified=verified)

    def _describe(self, saved: Backup | Manifest) -> BackupSummary:
        sandbox, manifest = self._sandbox, saved.manifest if isinstance(saved, Backup) else saved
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
        sandbox, store = self._sandbox, self._store
        scope = (
            source_backup.require_declared(sandbox).for_backup(sandbox.scope) if self._is_declared else sandbox.scope
        )
        needs_stop, why = self._wants_cold and container.run_state != STOPPED, f"container {container.id}"
        store.check_writable()
        layout = retry(lambda: plan_capture(sandbox.files(container.id), scope), saving.WHILE_UNREACHABLE)
        is_in_doubt = needs_stop or sandbox.report.check_mode or not space.surely_fits(sandbox, store, layout)
        newest = None if self._label else saving.last_asked_for(store)
        seen: list[str] = []

        def health_of(copied: Container) -> str:
            # Once we have stopped it, what counts is how it was before.
            if not (seen and needs_stop):
                seen.append(backup_health.assess(sandbox, copied))
            return seen[-1]

        occasion = Occasion(REGULAR, self._label, health_of=health_of, needs_one_moment=not self._allows_unproven)
        if is_in_doubt:
            # A dry run, since an unchanged state needs neither room nor a stop.
            manifest = store.describe(capture := capture_state(layout), occasion)
            manifest.to_json()
            if newest and saving.holds_state(newest, manifest, container, as_cold=self._wants_cold):
                return self._acquitted(newest, manifest.health)
            space.check_backup(sandbox, store, capture)
            if sandbox.report.check_mode:
                if needs_stop:
                    in_place.while_stopped(sandbox, container, lambda: None)
                sandbox.record_action("save", why)
                return replace(manifest, consistency=COLD) if needs_stop else manifest
        made: list[Backup] = []

        def save() -> None:
            unread, as_cold = None if is_in_doubt else layout, self._wants_cold
            backup = saving.save(
                sandbox, store, container.id, scope, occasion, unless_same_as=newest, as_cold=as_cold, fresh=unread
            )
            if backup is not newest:
                sandbox.record_action("save", why)
            made.append(self._acquitted(backup, seen[-1]))

        self._while_stopped(container, save, made) if needs_stop else save()
        return made[0]

    def _acquitted(self, backup: Backup, health_now: str) -> Backup:
        if health_now == HEALTHY:
            failed_states.acquit(self._sandbox, backup.manifest.digest)
        return backup

    def _while_stopped(self, container: Container, save: Callable[[], None], made: list[Backup]) -> None:
        sandbox = self._sandbox
        sandbox.check_owner()
        runs_again = run_state.wanted(sandbox, container) == RUNNING and not sandbox.nemoclaw.loses_agent_at_stop(
            container
        )
        in_place.while_stopped(sandbox, container, save)
        if runs_again:
            try:
                probes.prove(sandbox, container.id, sandbox.health)
            except Failure as failure:
                if failure.code is Code.AGENT_UNHEALTHY:
                    failed_states.note(sandbox, [made[0].manifest.digest])
                    sandbox.save_journal()
                raise restore_hint.offer(sandbox, failure.about("the backup is made, but after the start")) from failure


def _save_for_transaction(sandbox: Sandbox) -> None:
    with locking.locked(sandbox):
        tx = joined(sandbox)
        if sandbox.options.pin not in (None, tx.old_id):
            message = f"transaction {tx.id} saves container {tx.old_id}, not {sandbox.options.pin}"
            raise Failure(Code.CONTAINER_IDENTITY_CHANGED, message)
        with driving(sandbox, tx):
            transaction.advance(sandbox, tx, SAVED)
        planned = {"id": None, "kind": TRANSACTION, "path": None}
        sandbox.report.results["backup"] = transaction.backup_of(sandbox, tx).describe() if tx.backup_id else planned


def _remove(sandbox: Sandbox, reference: str) -> None:
    if reference == LATEST:
        raise Failure(Code.INVALID_INPUT, "removing 'latest' would take another backup at every run; give its ID")
    store, results = sandbox.store(), sandbox.report.results
    with locking.locked(sandbox, with_nemoclaw=bool(sandbox.options.transaction_id)):
        if backup := store.find(reference):
            if backup.id in sandbox.journal.backups_in_use:
                raise Failure(Code.BACKUP_IN_USE, f"backup {backup.id} belongs to work that is not finished")
            results["backup"] = backup.describe()
            if sandbox.record_action("remove-backup", backup.id):
                store.remove(backup)
    for remote in Sending(sandbox).remove(reference) if sandbox.options.restic else ():
        results["backup"] = results["backup"] or remote.describe()
