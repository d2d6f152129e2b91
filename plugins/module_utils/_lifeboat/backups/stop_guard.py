"""Keep a copy of a plain container through each stop of ours, since whatever waits for it may then remove it.

The engine does not say who waits. So what a removal would destroy is saved while the container still runs, and that
copy is removed once the container runs again or has a backup of its own.
"""

from __future__ import annotations

import re
from dataclasses import replace

from ..core import paths
from ..engine.container import STOPPED, Container
from ..sandbox.sandbox import Sandbox
from ..state.format.manifest import SAFETY
from ..state.format.reader import Backup
from ..state.format.scope import Scope
from . import saving

_HELD_BECAUSE = "it was made before a stop, in case something removes the container while it is stopped"
_ANONYMOUS_VOLUME = re.compile("[0-9a-f]{64}")


def take(sandbox: Sandbox, container: Container) -> None:
    """Save and hold what a removal of the running container would destroy, replacing any earlier such copy."""
    if not sandbox.owner.traits.is_shared_with_others or container.run_state == STOPPED:
        return
    if (scope := _scope_at_risk(sandbox, container)) is None:
        return
    store = sandbox.store()
    earlier = _guard_copies(sandbox)
    store.hold(saving.save(sandbox, store, container.id, scope, SAFETY), _HELD_BECAUSE)
    for backup in earlier:
        if backup.manifest.container_id == container.id:
            store.remove(backup)


def release(sandbox: Sandbox, container_id: str) -> None:
    """Remove the copy of a container that has come through its stop."""
    if sandbox.owner.traits.is_shared_with_others and not sandbox.report.check_mode:
        with sandbox.warn_on_failure("remove the copy from before the stop"):
            for backup in _guard_copies(sandbox):
                if backup.manifest.container_id == container_id:
                    sandbox.store().remove(backup)


def is_guard(backup: Backup) -> bool:
    return backup.held_because == _HELD_BECAUSE


def _guard_copies(sandbox: Sandbox) -> list[Backup]:
    return [each for each in sandbox.store().all() if each.kind == SAFETY and is_guard(each) and each.is_readable]


def _scope_at_risk(sandbox: Sandbox, container: Container) -> Scope | None:
    """Return the state less the binds and named volumes, which outlive a container. None if nothing is left."""
    tx = sandbox.journal.transaction
    scope = tx.scope if tx else sandbox.scope
    lasting = [
        paths.tidy(mount["Destination"])
        for mount in container.mounts
        if mount["Type"] == "bind" or (mount["Type"] == "volume" and not _ANONYMOUS_VOLUME.fullmatch(mount["Name"]))
    ]
    kept = tuple(path for path in scope.paths if not any(place in (path, *paths.ancestors(path)) for place in lasting))
    if scope.paths and not kept:
        return None
    return replace(scope, paths=kept, spared=tuple(sorted(lasting)), outside_changes="ignore" if kept else "save")
