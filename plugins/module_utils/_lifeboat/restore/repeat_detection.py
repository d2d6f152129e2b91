"""Detect that a restore was made before, so that running a playbook again does not overwrite newer writes."""

from __future__ import annotations

import hashlib
import json
from typing import NamedTuple

from ..core.errors import Code, Failure
from ..engine.container import Container
from ..engine.files.filesystem import BIND
from ..health import backup_health
from ..sandbox.sandbox import Sandbox
from ..state.format.manifest import HEALTHY, SAFETY
from ..state.store.catalog import CatalogEntry
from .backup_choice import BackupChoice
from .existing_container import restore_key
from .source_backup import ALL, AUTO, DECLARED


class Variant(NamedTuple):
    """Identify which part of a backup a restore writes. The journal stores the hash, so it must stay stable."""

    # Empty for the default options.
    hash: str
    # The hashes of the restores that replace the entire state.
    full_restore_hashes: frozenset[str]


def variant_of(sandbox: Sandbox, container: Container, only: list[str], scope: str) -> Variant:
    """Return the variant of a restore into this container."""
    options = sandbox.options
    # In a restore, `paths` and `excludes` only choose among the writable bind mounts.
    has_writable_binds = any(mount.get("Type") == BIND and mount.get("RW") for mount in container.mounts)
    bind_options = [sorted(options.paths or ()), sorted(options.excludes or ())] if has_writable_binds else []
    full = (_hash([], any_scope, binds) for any_scope in (AUTO, ALL, DECLARED) for binds in (bind_options, []))
    return Variant(_hash(only, scope, bind_options), frozenset(full))


def is_repeat(sandbox: Sandbox, container: Container, choice: BackupChoice, variant: Variant, *, force: bool) -> bool:
    """Return whether the restore was made before and is to be skipped. Raise if it would write without a pin."""
    source = choice.source
    is_done = _is_still_in_effect(sandbox, container, choice.backup_id, variant)
    if is_done and isinstance(source, CatalogEntry) and source.facts.digest in sandbox.journal.failed_states:
        # The restore itself may have failed its health check, and a repeat must not look like a success.
        is_done = not sandbox.options.pin or backup_health.assess(sandbox, container) == HEALTHY
    if not sandbox.options.pin and (force or not is_done):
        message = f"{sandbox.name} exists already, as container {container.id}"
        raise Failure(Code.CONTAINER_IDENTITY_CHANGED, message, hint="To restore into it, pin it with `container_id`.")
    return is_done and not force


def _hash(only: list[str], scope: str, bind_options: list[list[str]]) -> str:
    chosen: list[object] = [only, scope]
    if any(bind_options):
        chosen += bind_options
    if chosen == [[], AUTO]:
        return ""
    return hashlib.sha256(json.dumps(chosen).encode()).hexdigest()[:12]


def _is_still_in_effect(sandbox: Sandbox, container: Container, backup_id: str, variant: Variant) -> bool:
    """Return whether this restore was made, and no later one has undone it or replaced the entire state."""
    keys = [key for key, container_id in sandbox.journal.restores if container_id == container.id]
    own_key = restore_key(backup_id, variant.hash)
    if own_key not in keys:
        return False
    for later_key in keys[keys.index(own_key) + 1 :]:
        later_id, _plus, later_hash = later_key.partition("+")
        either_is_an_undo = backup_id.endswith(SAFETY) or later_id.endswith(SAFETY)
        replaced_everything = later_id != backup_id and later_hash in variant.full_restore_hashes
        if either_is_an_undo or replaced_everything:
            return False
    return True
