"""Handle a sandbox that neither a start nor a revive brings back: save it, then rebuild it or give advice."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..backups import saving, space
from ..core.clock import CLOCK
from ..core.errors import CONTAINER_LOG, RECOVER_WITH_REBUILD, Code, Failure
from ..engine.container import RUNNING, STOPPED, Container
from ..lifecycle import revive
from ..nemoclaw.registry import RegistryEntry
from ..nemoclaw.v1.deployment import DO_NOT_APPLY
from ..openshell.database.sqlite_file import BUSY
from ..openshell.phases import ONE_POLL_SECONDS
from ..openshell.two_containers.lifecycle import START_FAILED
from ..sandbox import repair_counts
from ..sandbox.journal import Transaction
from ..sandbox.sandbox import Sandbox
from . import nemoclaw_rebuild, rebuild, rebuild_preflight

_REVIVE_FAILED = "revive-failed"
_POLLS_TO_SEE_AN_EXIT = 3
_FIND_THE_CAUSE = f"Read {CONTAINER_LOG}. If its files are at fault, restore a backup from before the damage."


def find(sandbox: Sandbox, container: Container) -> Failure | None:
    """Return why this run cannot bring the sandbox up as it is, with the advice that fits. A run revives only once."""
    fault = revive.start_blocker(sandbox, container)
    if fault is None and sandbox.was_revived and revive.is_needed(sandbox):
        message = f"{sandbox.name} fell back into the phase Error after a revive, and {container.describe_run()}"
        hint = f"{_FIND_THE_CAUSE} {Code.REBUILD_REQUIRED.hint.replace('Run', 'Or run')}"
        fault = Failure(Code.REBUILD_REQUIRED, message, hint=hint, next_run=RECOVER_WITH_REBUILD, reason=_REVIVE_FAILED)
    if fault and sandbox.nemoclaw.deployment:
        return _with_deployments_advice(fault)
    if fault and fault.code is Code.REBUILD_REQUIRED and (entry := _tied_entry(sandbox)):
        return _with_nemoclaws_advice(sandbox, entry, container, fault)
    return fault


def _with_deployments_advice(fault: Failure) -> Failure:
    """Return the fault with advice for NemoClaw v1, which disowns a sandbox that anything else has created."""
    hint = f"{fault.hint} {DO_NOT_APPLY}"
    if fault.code in (Code.REBUILD_REQUIRED, Code.SANDBOX_RECORD_MISSING):
        hint = (
            f"Read {CONTAINER_LOG}. Do not create it again yourself. If nothing else helps, `nemoclaw apply` replaces "
            "it and deletes its files; then restore its backup with `allow_other_identity`."
        )
    return Failure(fault.code, fault.message, hint=hint, reason=fault.reason)


def _tied_entry(sandbox: Sandbox) -> RegistryEntry | None:
    """Return its registry entry if NemoClaw accepts only this sandbox ID, which a rebuild of ours would change."""
    return sandbox.nemoclaw.entry if sandbox.nemoclaw.entry and sandbox.nemoclaw.entry.fingerprint else None


def _with_nemoclaws_advice(sandbox: Sandbox, entry: RegistryEntry, container: Container, fault: Failure) -> Failure:
    """Return the fault with the commands for NemoClaw's rebuild, or with the reason why that is not possible."""
    obstacle = nemoclaw_rebuild.obstacle(sandbox, entry, container)
    if obstacle is None:
        commands = nemoclaw_rebuild.commands(sandbox, entry, container)
        hint = f"{fault.hint} That has NemoClaw rebuild and upgrade it, as `error.commands` does by hand."
        return Failure(
            fault.code,
            fault.message,
            hint=hint,
            next_run=fault.next_run,
            commands=commands,
            cause=fault.cause,
            reason=fault.reason,
        )
    first = "Allow the revive, and run again." if fault.reason == revive.FORBIDDEN else _FIND_THE_CAUSE
    hint = f"{first} Do not delete or destroy the sandbox: its policy and its state volume would be lost."
    message = f"{fault.message}; NemoClaw cannot rebuild it, since {obstacle}"
    return Failure(fault.code, message, hint=hint, cause=fault.cause, reason=fault.reason)


def may_rebuild(sandbox: Sandbox, container: Container, dead_end: Failure) -> bool:
    """Return whether the options, the fault and the owner allow a rebuild now."""
    if not sandbox.options.allow_rebuild or sandbox.nemoclaw.deployment:
        return False
    # A temporary lock, or a mistyped path, is no reason to delete a sandbox.
    may_be_fixable = dead_end.reason == BUSY or sandbox.options.gateway_database
    cannot_revive = dead_end.code is Code.REVIVE_REFUSED and not may_be_fixable
    if not (dead_end.code is Code.REBUILD_REQUIRED or cannot_revive):
        return False
    # An agent can fail one boot from load alone, so an unattended run leaves the first failure to the next revive.
    is_unattended_revive = dead_end.reason in (_REVIVE_FAILED, START_FAILED) and sandbox.options.backoff
    if is_unattended_revive and repair_counts.read(sandbox.directory).in_a_row < 2:
        return False
    if entry := _tied_entry(sandbox):
        if not sandbox.owner.capabilities.error_is_final:
            return False
        return nemoclaw_rebuild.obstacle(sandbox, entry, container) is None
    return sandbox.owner.capabilities.can_rebuild


def save_state(sandbox: Sandbox, container: Container) -> None:
    """Back up a sandbox that cannot be started. A failure to do so is only a warning."""
    with sandbox.warn_on_failure("save the state"):
        saving.save_before_risk(sandbox, container.id, sandbox.scope, "the sandbox cannot be started", announce=True)


def run_rebuild(sandbox: Sandbox, container: Container, dead_end: Failure, forwards: dict[str, str]) -> None:
    """Rebuild a sandbox, through NemoClaw if that has tied it to its ID."""
    sandbox.warn(f"it needs a rebuild: {dead_end.message}")
    with space.ONE_COPY_AT_A_TIME:
        if entry := _tied_entry(sandbox):
            nemoclaw_rebuild.run(sandbox, entry, container, forwards)
        else:
            rebuild.run(sandbox, container, forwards, RUNNING)


def is_left_in_error(sandbox: Sandbox) -> bool:
    """Return whether failed work has ended in an Error that no start leaves. A failure to find out counts as no."""
    with suppress(Failure):
        if not sandbox.journal.has_open_work and _settled_phase(sandbox) == "Error":
            return sandbox.owner.start_blocker() is not None
    return False


def _settled_phase(sandbox: Sandbox) -> str | None:
    """Return the phase, once the gateway has seen that the container has exited, if it has."""
    for _poll in range(_POLLS_TO_SEE_AN_EXIT):
        phase = sandbox.owner.phase()
        if phase != "Ready" or any(each.run_state != STOPPED for each in sandbox.owner.containers()):
            return phase
        CLOCK.sleep(ONE_POLL_SECONDS)
    return sandbox.owner.phase()


@contextmanager
def saving_at_dead_end(sandbox: Sandbox) -> Iterator[None]:
    """Save the sandbox if the enclosed work fails and leaves it at a dead end, and raise that as the main failure."""
    try:
        yield
    except Failure as failure:
        dead_end = find(sandbox, sandbox.container()) if is_left_in_error(sandbox) else None
        if dead_end is None or failure.code in (Code.REBUILD_REFUSED, Code.REBUILD_FAILED):
            raise
        with sandbox.warn_on_failure("save the state"):
            why = "the sandbox is in Error"
            saving.save_before_risk(sandbox, sandbox.container().id, sandbox.scope, why, announce=True)
        raise with_cause(failure, dead_end) from failure


def with_cause(failure: Failure, dead_end: Failure) -> Failure:
    """Return the dead end, combined with the failure that led to it."""
    if failure.code in (dead_end.code, Code.REBUILD_REQUIRED):
        return dead_end
    message = f"{failure.message}; now {dead_end.message}"
    return Failure(
        dead_end.code,
        message,
        hint=dead_end.hint,
        next_run=dead_end.next_run,
        commands=dead_end.commands,
        cause=failure,
        reason=dead_end.reason,
    )


def check_rebuild_can_undo(sandbox: Sandbox, container: Container) -> None:
    """Refuse a recreate whose failure only a rebuild could undo, unless that rebuild would work."""
    if _tied_entry(sandbox):
        message = f"a failed replacement of {sandbox.name} could not be undone, since {revive.obstacle(sandbox)}"
        hint = "Make a revive possible, or have NemoClaw do it: `nemoclaw NAME rebuild`."
        raise Failure(Code.REBUILD_REFUSED, message, hint=hint)
    rebuild_preflight.check_prerequisites(sandbox, container)


@contextmanager
def rebuild_after_failed_rollback(sandbox: Sandbox, tx: Transaction) -> Iterator[None]:
    """Finish a rollback that got the original container back, but not the phase."""
    try:
        yield
    except Failure as failure:
        if failure.undone and is_left_in_error(sandbox) and not _tied_entry(sandbox):
            old = sandbox.container(tx.old_id)
            if (dead_end := revive.start_blocker(sandbox, old)) and may_rebuild(sandbox, old, dead_end):
                _rebuild_as_it_was(sandbox, tx, old, failure)
        raise


def _rebuild_as_it_was(sandbox: Sandbox, tx: Transaction, old: Container, failure: Failure) -> None:
    try:
        rebuild.run(sandbox, old, tx.before.forwards, tx.before.run_state)
    except Failure as obstacle:
        message = f"{failure.message}; that left the sandbox in Error, and then: {obstacle.message}"
        raise Failure(
            obstacle.code, message, hint=obstacle.hint, next_run=obstacle.next_run, cause=failure
        ) from obstacle
    sandbox.warn("the failed replacement left it in Error, so it was rebuilt as it was before")
