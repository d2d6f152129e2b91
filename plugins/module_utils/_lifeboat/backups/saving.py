"""Take backups, retry while the engine is unreachable, and warn of what they lack."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from itertools import takewhile

from ..core.errors import UNKNOWN_ANSWER, Code, Failure
from ..core.retry import Policy, retry
from ..core.text import some_of
from ..engine.container import Container
from ..engine.files.filesystem import LAYER, TMPFS, Filesystem
from ..health import backup_health
from ..sandbox import quiescing
from ..sandbox.sandbox import Sandbox
from ..state.capture.one_moment import Patience
from ..state.capture.plan import CapturePlan, plan_capture
from ..state.format import reuse
from ..state.format.gaps import DELETIONS, HARD_LINKS, HOLES, ONE_MOMENT, XATTRS, Gaps
from ..state.format.manifest import COLD, HEALTHY, KILLED, REGULAR, SAFETY, TRANSACTION, UNHEALTHY, UNKNOWN, Manifest
from ..state.format.reader import Backup
from ..state.format.scope import Scope
from ..state.restore.restore import Restoration
from ..state.sqlite.databases import DAMAGED, UNPROVEN
from ..state.store.shrink import shrunk_paths
from ..state.store.store import BackupContext, Draft, Store
from . import attachments, bind_mounts, holds, pruning, retention_rules

# Integrity, permission and space failures do not get better by trying again.
WHILE_UNREACHABLE = Policy(first_pause=2.0, longest_pause=2.0, retries=5, codes=frozenset({Code.ENGINE_UNREACHABLE}))

_SECONDS_FOR_REST, _SECONDS_FOR_REST_IN_AN_OUTAGE = 30.0, 1.0

_LOSSES = {
    XATTRS: "some extended attributes are not saved",
    HOLES: "a restore fills in the holes of sparse programs that have privileges",
    HARD_LINKS: "a restore makes separate files of hard links between state paths",
    DELETIONS: "a restore does not delete again what has a name that is not UTF-8",
}


def save(
    sandbox: Sandbox,
    store: Store,
    container_id: str,
    scope: Scope,
    kind: str | BackupContext,
    *,
    unless_same_as: Backup | None = None,
    as_cold: bool = False,
    fresh: CapturePlan | None = None,
) -> Backup:
    """Take a backup. If `unless_same_as` is intact and holds all that the new one would, return that instead.

    A `fresh` plan, which nothing has been read from, is used for the first attempt.
    """
    transaction = sandbox.journal.transaction
    unused = [fresh] if fresh else []
    occasion = kind if isinstance(kind, BackupContext) else _repair_context(sandbox, kind)
    transaction_id = transaction.id if transaction else None
    occasion = occasion._replace(transaction_id=transaction_id, follows_our_stop=sandbox.journal.has_open_work)

    patience = _patience(sandbox, container_id)
    attached = retry(partial(attachments.gather, sandbox, store, container_id, occasion.kind), WHILE_UNREACHABLE)

    def attempt() -> tuple[Manifest, Backup | None]:
        """Make a sealed draft, or return the backup that makes it unnecessary."""
        try:
            if unused:
                plan = unused.pop()
            else:
                plan = plan_capture(sandbox.files(container_id), scope, lenient=occasion.kind == SAFETY)
            settings = _with_own_restart_policy(sandbox, plan.fs.container)
            draft = store.draft(plan, occasion, patience)
            attached.record_in(draft.manifest)
            if unless_same_as and holds_state(unless_same_as, draft, settings, as_cold=as_cold, may_write=True):
                return draft.manifest, unless_same_as
            store.seal(draft, settings, attached.files)
            return draft.manifest, None
        except Failure as failure:
            try:
                store.remove_leftovers()
            except Failure as cleanup:
                if failure.code in WHILE_UNREACHABLE.codes:
                    raise Failure(cleanup.code, f"{failure.message}; not tried again: {cleanup.message}") from failure
                sandbox.warn(cleanup.message)
            # No room is reserved for a head start, so what has changed since may not fit beside it.
            if failure.code is Code.NO_SPACE and store.drop_head_start():
                return attempt()
            raise

    with sandbox.showing("save"):
        manifest, same = retry(attempt, WHILE_UNREACHABLE)
    with sandbox.warn_on_failure("tidy the store"):
        store.drop_head_start()
    if occasion.kind != SAFETY:
        bind_mounts.remember(sandbox, container_id)
    if same:
        store.remove_leftovers()
        return same
    if occasion.kind == TRANSACTION:
        _report_gaps(sandbox, manifest.skipped, manifest.gaps)
        warn_of_losses(sandbox, manifest)
    holds.hold_before_shrink(sandbox, store, manifest)
    warn_of_shrink(sandbox, store, manifest)
    return store.publish(manifest)


def _patience(sandbox: Sandbox, container_id: str) -> Patience:
    """Return what a copy may do to be of one moment. OpenShell would take a pause for a fault."""
    may_pause = sandbox.options.max_pause and not sandbox.owner.traits.has_phases
    # With work open, the sandbox may be down meanwhile.
    seconds = _SECONDS_FOR_REST_IN_AN_OUTAGE if sandbox.journal.has_open_work else _SECONDS_FOR_REST
    pause = partial(quiescing.while_paused, sandbox, container_id) if may_pause else None
    return Patience(min(seconds, sandbox.options.timeout), pause)


def _repair_context(sandbox: Sandbox, kind: str) -> BackupContext:
    """Describe a copy that a repair makes. It probes nothing, since the repair has looked already."""
    tx = sandbox.journal.transaction

    def health_of(container: Container) -> str:
        if kind == TRANSACTION and sandbox.journal.rebuild:
            return UNHEALTHY
        if kind == TRANSACTION and tx and tx.old_health != UNKNOWN:
            return tx.old_health
        return backup_health.from_engine_record(container)

    return BackupContext(kind, health_of=health_of, by_repair=kind == REGULAR)


def _with_own_restart_policy(sandbox: Sandbox, container: Container) -> Container:
    """Return the container with its own restart policy, which only the journal has while we keep it stopped."""
    tx = sandbox.journal.transaction
    if tx and tx.old_id == container.id:
        return container.with_restart_policy(tx.before.restart_policy)
    operation = sandbox.journal.outage
    return container.with_restart_policy(operation.before.restart_policy) if operation else container


def holds_state(backup: Backup, draft: Draft, container: Container, *, as_cold: bool, may_write: bool) -> bool:
    """Return whether `backup` makes the draft unnecessary. With `may_write`, it keeps what the draft has found out."""
    manifest = draft.manifest
    if not backup.is_readable or (as_cold and backup.manifest.consistency not in (COLD, KILLED)):
        return False
    saved = backup.manifest
    became_healthy = manifest.health == HEALTHY and saved.health != HEALTHY
    if became_healthy or (manifest.accepted and not saved.accepted):
        return False
    if saved.consistency == UNPROVEN and (manifest.consistency != UNPROVEN or saved.accepted != manifest.accepted):
        return False
    if (saved.digest, saved.scope.selection[1:]) != (manifest.digest, manifest.scope.selection[1:]):
        return False
    if saved.attached != manifest.attached:
        return False
    if not reuse.seems_intact(backup, draft.capture.all_segments, may_write=may_write):
        return False
    # A container that is made again from the backup must have the current settings.
    return backup.container.config_fingerprint == container.config_fingerprint


def newest_requested(store: Store) -> Backup | None:
    """Return the newest that a user asked for, unless a repair has saved another state since.

    A repair's own copy cannot stand for it, since the rules of retention do not keep those.
    """
    if (newest := next(store.newest_first(), None)) is None:
        return None
    same = takewhile(lambda backup: backup.manifest.digest == newest.manifest.digest, store.newest_first())
    return next((backup for backup in same if backup.facts.was_asked_for), None)


def _save_if_changed(sandbox: Sandbox, container_id: str, scope: Scope, why: str | None) -> Backup:
    store = sandbox.store()
    previous = next(store.newest_first(), None)
    backup = save(sandbox, store, container_id, scope, REGULAR, unless_same_as=previous)
    if backup is not previous:
        if why:
            sandbox.record_action("save", why)
        with sandbox.warn_on_failure("apply retention"):
            rules = retention_rules.remembered_rules(sandbox, store).store
            pruning.prune(sandbox, store, rules, verified=backup.facts, only_of_repairs=True)
    return backup


def save_quietly_if_changed(sandbox: Sandbox, container_id: str, scope: Scope) -> None:
    """Save the state as a part of another action, which is the one that is reported."""
    _save_if_changed(sandbox, container_id, scope, None)


def save_before_risk(
    sandbox: Sandbox, container_id: str, scope: Scope, why: str, *, announce: bool = False
) -> Backup | None:
    """Save the state, if it changed, before a step that could lose it. `announce` warns of where it is."""
    if sandbox.report.check_mode:
        sandbox.record_action("save", why)
        return None
    backup = _save_if_changed(sandbox, container_id, scope, why)
    if announce:
        sandbox.warn(f"its state is saved in {backup.directory}")
    return backup


def restore_writable_layer(files: Filesystem, backup: Backup) -> None:
    """Restore a backup into a replacement's writable layer. Its mounts are the original's, and are left alone."""
    for part in backup.manifest.parts:
        if part.restored and part.storage == LAYER and files.can_write(part.root or "/"):
            Restoration.of(files, backup, part).apply()


def run_and_save_if_not_ready(sandbox: Sandbox, container_id: str, work: Callable[[], None]) -> None:
    """Run `work`, and save the state if the sandbox does not become Ready, since it may be rebuilt next."""
    try:
        work()
    except Failure as failure:
        is_not_ready = failure.code in (Code.SANDBOX_NOT_READY, Code.SANDBOX_RECORD_MISSING, Code.REBUILD_REQUIRED)
        if is_not_ready or failure.reason == UNKNOWN_ANSWER:
            with sandbox.warn_on_failure("save the state"):
                why = "the sandbox does not become Ready"
                save_before_risk(sandbox, container_id, sandbox.scope, why, announce=True)
        raise


def hold(sandbox: Sandbox, store: Store, backup: Backup, reason: str) -> None:
    """Exempt a backup from retention, and tell the user why."""
    store.hold(backup, reason)
    sandbox.warn(f"backup {backup.directory} is kept until you remove it: {reason}")


def warn_of_gaps(sandbox: Sandbox, skipped: list[dict[str, str]]) -> None:
    if lost := [gap["path"] for gap in skipped if gap["reason"] == TMPFS]:
        sandbox.warn(f"what is on a tmpfs is not saved: {some_of(lost)}")


def warn_of_losses(sandbox: Sandbox, manifest: Manifest) -> None:
    """Warn of what a backup is known to lack, and of what it may lack for want of a view."""
    if unseen := manifest.gaps.not_checked.get(XATTRS):
        why = f" ({refusal})" if (refusal := sandbox.engine.views.refusal) else ""
        sandbox.warn(
            f"{some_of(unseen)} was read through the engine's archive, since no direct view could be had{why}. "
            "That omits ACLs, extended attributes and edits to the image's files that keep their size and time"
        )
    for aspect, loss in _LOSSES.items():
        if lost := manifest.gaps.not_carried.get(aspect):
            sandbox.warn(f"{loss}: {some_of(lost)}")
    if manifest.consistency == UNPROVEN:
        sandbox.warn(f"backup {manifest.id} is not of one moment, because of {unproven_files(manifest)}")
    if damaged := [each.path for each in manifest.databases or () if each.check == DAMAGED]:
        sandbox.warn(f"the saved copy fails SQLite's integrity check: {some_of(damaged)}")


def unproven_files(manifest: Manifest) -> str:
    """Return, as text, the files that may have changed while they were copied."""
    # Release 1.0.0 named them only here.
    databases = [each.path for each in manifest.databases or () if each.copy == UNPROVEN]
    return some_of(sorted({*manifest.gaps.not_carried.get(ONE_MOMENT, ()), *databases}))


def warn_of_shrink(sandbox: Sandbox, store: Store, manifest: Manifest) -> None:
    """Warn that an earlier backup is held, if the state has shrunk suddenly since."""
    if not manifest.shrunk_from:
        return
    larger = next((backup for backup in store.all() if backup.id == manifest.shrunk_from), None)
    if larger and larger.is_readable and (larger.held_because or sandbox.report.check_mode):
        places = some_of(shrunk_paths(larger.manifest, manifest))
        sandbox.warn(f"the state in {places} has shrunk suddenly, so {larger.directory} is held")


def report_expected_gaps(sandbox: Sandbox, plan: CapturePlan) -> None:
    """Report what a backup will lack, before the stop and before any file is read.

    The backup then replaces this with what it found.
    """
    warn_of_gaps(sandbox, plan.skipped)
    gaps = deepcopy(plan.gaps)
    for part in plan.parts:
        if plan.fs.view_of(part.top) is None:
            gaps.add_not_checked(part.top, *part.unreported_aspects)
    _report_gaps(sandbox, plan.skipped, gaps)


def _report_gaps(sandbox: Sandbox, skipped: list[dict[str, str]], gaps: Gaps) -> None:
    sandbox.report.gaps = {"skipped": skipped, **vars(gaps)}
