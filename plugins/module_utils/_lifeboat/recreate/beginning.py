"""Before a recreate: refuse all that can be foreseen, then journal the way back."""

from __future__ import annotations

import secrets

from ..backups import saving, space
from ..core.errors import Code, Failure
from ..engine.container import RUNNING, STOPPED, Container
from ..health import backup_health, gpu_access, probes
from ..lifecycle import host_gpus, preflight, revive, run_state, shield_access
from ..owners.base import IN_ONE_CALL, NEVER
from ..restore import source_backup
from ..sandbox.journal import Transaction
from ..sandbox.sandbox import Sandbox
from ..state.capture.plan import plan_capture
from ..state.format.manifest import UNHEALTHY
from . import terminal_error


def begin(
    sandbox: Sandbox,
    old: Container,
    *,
    image: str | None = None,
    needs_approval: bool = False,
    run_state_after: str | None = None,
    forwards: dict[str, str] | None = None,
    carries_all: bool = False,
) -> Transaction:
    described = sandbox.check_owner()
    recreation = revive.recreation(sandbox)
    _check_owner_allows(sandbox, old, recreation, str(described))
    shield_access.check_no_timer(sandbox)
    edits = preflight.plan_edits(sandbox, old, image)
    if sandbox.options.only_declared:
        source_backup.require_declared(sandbox)
    files = preflight.check_restartable(sandbox, old)
    preflight.check_replaceable(sandbox, old)
    if edits.image_id == old.image_id:
        probes.check_can_be_proven(sandbox, old)
    if run_state_after == RUNNING or old.run_state != STOPPED:
        host_gpus.check_available(sandbox, old)
    shield_access.drifted(sandbox, old.id)
    is_repair = run_state_after is not None
    scope = preflight.scope_for_replacing(sandbox, is_repair=carries_all)
    layout = plan_capture(files, scope)
    space.check(sandbox, sandbox.store(), layout, for_recreate=True)
    saving.foresee_gaps(sandbox, layout)
    if recreation == IN_ONE_CALL:
        terminal_error.check_way_back(sandbox, old)
    usable_gpus = gpu_access.usable(sandbox, old)
    before = run_state.note(sandbox, old)
    if sandbox.owner.gateway() is None:
        # Even one that had crashed, since a rollback must leave it as it was.
        before.run_state = old.run_state
    before.forwards.update(forwards or {})
    run_state.backup_before_losing_agent(sandbox, old, sandbox.scope)
    if (
        run_state_after is None
        and not sandbox.owner.can_stop()
        and sandbox.record_action("start", "reach a phase that stops")
    ):
        saving.saving_on_failure(sandbox, old.id, lambda: sandbox.owner.start(old.id))
    sandbox.journal.transaction = Transaction(
        id=sandbox.options.transaction_id or secrets.token_hex(6),
        old_id=old.id,
        old_image_id=old.image_id,
        container_name=old.name,
        before=before,
        run_state_after=run_state_after or before.run_state,
        edits=edits,
        scope=scope,
        health=sandbox.health,
        store=str(sandbox.options.store),
        keep_backup=True,
        named=sandbox.options.transaction_id is not None,
        needs_approval=needs_approval,
        gpus=usable_gpus,
        old_health=UNHEALTHY if is_repair else backup_health.assess(sandbox, old),
        only_declared=sandbox.options.only_declared,
    )
    sandbox.save_journal()
    return sandbox.journal.transaction


def _check_owner_allows(sandbox: Sandbox, old: Container, recreation: str, gateway: str) -> None:
    if recreation == NEVER:
        message = f"{sandbox.name} needs a new container, and no way to replace one is known to be safe on {gateway}"
        refusal = Failure(Code.OPENSHELL_VERSION_UNSUPPORTED, message)
    elif recreation == IN_ONE_CALL and not sandbox.options.allow_rebuild:
        message = f"only a rebuild could undo a failed replacement, since {revive.obstacle(sandbox)}"
        refusal = Failure(Code.REBUILD_REQUIRED, message, hint="Set `lifeboat_allow_rebuild: true`, and run again.")
    else:
        return
    with sandbox.warn_on_failure("save the state"):
        saving.save_before_risk(sandbox, old.id, sandbox.scope, "its container cannot be replaced", announce=True)
    raise refusal
