"""Explain a sandbox that has several containers, none of them by a transaction in our journal."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from ..core.errors import RECOVER, Code, Failure
from ..engine.client import Engine
from ..engine.container import Container
from .base import Owner

_PARKED_BY_NEMOCLAW = re.compile(r"-nemoclaw-gpu-backup-\d+$")


def check_no_foreign_transaction(engine: Engine, name: str) -> None:
    """Refuse a plain container in the middle of another user's recreate, which is in that user's journal alone."""
    ours = re.compile(rf"/{re.escape(name)}-lifeboat-[a-z0-9-]+-(old|new)")
    listed = (each for summary in engine.summaries(name=[f"{name}-lifeboat-"]) for each in summary["Names"] or ())
    if duplicate := next(filter(ours.fullmatch, listed), None):
        message = f"container {duplicate[1:]} shows that a recreate of {name} is open, and this user's journal has none"
        hint = "Wait for it, or run the recover playbook as the user who began it. Remove neither container."
        raise Failure(Code.SANDBOX_BUSY, message, hint=hint, next_run=RECOVER, reason="foreign-transaction")


def explain(owner: Owner, containers: list[Container], directory: Path) -> Failure:
    """Return the failure for a sandbox with several containers, with commands to fix it where that is safe."""
    listed = " and ".join(f"{container.name} ({container.id})" for container in containers)
    newer = containers[0]
    parked = containers[-1]
    if len(containers) > 2 or not _PARKED_BY_NEMOCLAW.search(parked.name):
        message = f"more than one container claims to be {owner.name}: {listed}"
        hint = f"{Code.SANDBOX_AMBIGUOUS.hint} `sandbox_backup` saves the one that `container_id` names."
        return Failure(Code.SANDBOX_AMBIGUOUS, message, hint=hint)
    message = (
        f"a relaunch of {owner.name} by NemoClaw is unfinished: it parked the original, which holds the state, as "
        f"{parked.name} ({parked.id}), and its replacement {newer.id} may never have been filled"
    )
    commands = [_manual_copy(owner, container.id, directory) for container in containers]
    hint = "Remove neither while the sandbox runs. If no `nemoclaw` is at work, `error.commands` copy both out"
    next_run = None
    if _can_go_back(owner):
        next_run = RECOVER
        commands += owner.manual_discard([newer.id], parked.id)
        commands += [owner.engine.client_command("rename", parked.id, newer.name), *owner.manual_start(parked.id)]
        hint += ", and go back to the original. Then run the recover playbook"
    shown = [shlex.join(command) for command in commands]
    return Failure(
        Code.SANDBOX_AMBIGUOUS, message, hint=f"{hint}.", next_run=next_run, commands=shown, reason="parked-by-nemoclaw"
    )


def _manual_copy(owner: Owner, container_id: str, directory: Path) -> list[str]:
    """Return the command that copies the default state path into a new private file."""
    script = 'umask 077 && set -C && mkdir -p "${0%/*}" && "$@" > "$0"'
    copy = owner.engine.client_command("cp", f"{container_id}:{next(iter(owner.default_paths()), '/')}", "-")
    return ["sh", "-c", script, str(directory / f"by-hand-{container_id[:12]}.tar"), *copy]


def _can_go_back(owner: Owner) -> bool:
    try:
        return owner.capabilities.can_recreate and not owner.capabilities.error_is_final
    except Failure:
        return False
