"""Offer the restore of the last healthy backup, when the state may be what keeps a sandbox from working."""

from __future__ import annotations

from contextlib import suppress

from ..core.errors import Code, Failure, NextRun
from ..sandbox.sandbox import Sandbox
from . import failed_states

_CODES_OF_BAD_STATE = (Code.AGENT_UNHEALTHY, Code.CONTAINER_NOT_RUNNING, Code.SANDBOX_NOT_READY)


def offer(sandbox: Sandbox, failure: Failure) -> Failure:
    """Add that restore to the hint of a failure, if the store has such a backup. It only reads."""
    if failure.code not in _CODES_OF_BAD_STATE and not (failure.cause and failure.cause.code in _CODES_OF_BAD_STATE):
        return failure
    with suppress(Failure):
        backups = [backup.facts for backup in sandbox.store().newest_first()]
        good = failed_states.last_healthy(backups, set(sandbox.journal.failed_states))
        # Another command of ours in the hint is the less drastic fix.
        if good and failure.next_run is None and not sandbox.journal.has_open_work:
            is_repeat = any(key == good.id for key, _container_id in sandbox.journal.restores)
            variables: tuple[str, ...] = (f"lifeboat_backup_id={good.id}",)
            if is_repeat:
                variables += ("lifeboat_force=true",)
            failure.next_run = NextRun("restore", variables)
            command = " -e ".join(
                ["ansible-playbook lifeboat.recovery.restore", f"lifeboat_names={sandbox.name}", *variables]
            )
            failure.hint += (
                f" If its files are at fault, go back to the backup of {good.created} with `{command}`,"
                " which keeps the present ones in a safety copy."
            )
    return failure
