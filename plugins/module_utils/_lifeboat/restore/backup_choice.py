"""Choose the backup, or the NemoClaw snapshot, that a restore is to use."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Union

from ..backups import failed_states, last_run
from ..backups.sources import Sources, query_of
from ..core.errors import Code, Failure
from ..engine.container import Container
from ..nemoclaw.migrate import snapshot_import, snapshots
from ..sandbox.discovery.workspaces import saved_workspaces
from ..sandbox.journal import LastRun
from ..sandbox.sandbox import Sandbox
from ..state.format.manifest import Identity
from ..state.store import shrink
from ..state.store.catalog import CatalogEntry
from ..state.store.store import LATEST

RestoreSource = Union[CatalogEntry, snapshots.Snapshot]


@dataclass
class BackupChoice:
    """Describe the chosen backup. The fields with a default are only set when the user asked for `latest`."""

    source: RestoreSource
    # Newer backups that were not chosen.
    skipped_ids: list[str] = field(default_factory=list)
    # The digests of the states that were avoided because a repair has failed on them.
    failed_digests: set[str] = field(default_factory=set)
    newest_id: str | None = None
    # What has run since the newest acceptable backup was taken.
    ran_since: LastRun | None = None
    # If the chosen backup holds a wiped state, the backup from before the wipe.
    id_before_wipe: str | None = None

    @property
    def backup_id(self) -> str:
        source = self.source
        return source.id if isinstance(source, CatalogEntry) else snapshot_import.backup_id_of(source)


def source_name(sandbox: Sandbox, params: dict[str, Any]) -> str:
    """Return the name of the sandbox whose backups are searched."""
    return str(params["source_name"] or sandbox.name)


def choose(
    sandbox: Sandbox, sources: Sources, params: dict[str, Any], container: Container | None, lineage: list[Identity]
) -> BackupChoice:
    """Return the backup that the module's parameters select. `container` is None if one is to be created."""
    name = source_name(sandbox, params)
    query = query_of(params, or_other=params["allow_other_identity"] or name != sandbox.name)
    if snapshots.is_id(query.reference):
        return BackupChoice(snapshots.get(sandbox.options.nemoclaw_dir, name, query.reference))
    candidates = sources.candidates(query, lineage)
    if query.reference != LATEST:
        return BackupChoice(next(candidates))
    return _choose_latest(sandbox, sources, list(candidates), container, has_time_limit=params["before"] is not None)


def replaced_namesake(sandbox: Sandbox) -> list[Identity]:
    """Return the sandbox that last had this name in this workspace, if the store also has one of another workspace."""
    store, here = sandbox.store(), sandbox.options.workspace
    if not sandbox.owner.traits.has_phases:
        return []
    others = {identity: place for identity, place in saved_workspaces(store).items() if identity not in store.lineage}
    same_place = [identity for identity, workspace in others.items() if workspace == here]
    return same_place[:1] if len(same_place) < len(others) and not store.own() else []


def check_identity(sandbox: Sandbox, source: RestoreSource, params: dict[str, Any], lineage: list[Identity]) -> None:
    """Raise if the backup is of another sandbox, unless `allow_other_identity` is set."""
    if isinstance(source, CatalogEntry):
        is_own = source.is_of(lineage)
        origin = f"{source.facts.identity.name} on {source.facts.host}"
    else:
        origin = source_name(sandbox, params)
        is_own = origin == sandbox.name
    if not (is_own or params["allow_other_identity"]):
        raise Failure(Code.BACKUP_IDENTITY_MISMATCH, f"backup {source.id} is of another sandbox: {origin}")


def _choose_latest(
    sandbox: Sandbox,
    sources: Sources,
    candidates: list[CatalogEntry],
    container: Container | None,
    *,
    has_time_limit: bool,
) -> BackupChoice:
    """Choose the newest backup, unless it failed its task, or holds a state that has failed or was abandoned."""
    accepted = sources.first_accepted(iter(candidates))
    by_id = {each.id: each for each in candidates}
    not_newer = [each.facts for each in candidates if each.id <= accepted.id]
    chosen, failed_digests = failed_states.choose_backup_to_restore(sandbox, not_newer, container)
    why = "holds a state on which a repair has failed" if failed_digests else accepted.facts.flaw
    ran_since = None if has_time_limit else last_run.since(sandbox, accepted.id)
    if container is None and ran_since and ran_since.backup_id in by_id and ran_since.image_id != chosen.image_id:
        chosen = by_id[ran_since.backup_id].facts
        why = "is of an image and a state that were given up"
    if chosen.id != accepted.id:
        sandbox.warn(f"backup {chosen.id} of {chosen.created} is taken, since the newer {accepted.id} {why}")
    larger = by_id.get(chosen.shrunk_from or "")
    return BackupChoice(
        by_id[chosen.id],
        skipped_ids=[each.id for each in candidates if each.id > chosen.id],
        failed_digests=failed_digests,
        newest_id=None if has_time_limit else candidates[0].id,
        ran_since=ran_since,
        id_before_wipe=larger.id if larger and larger.is_held and shrink.is_wipe(larger.facts, chosen) else None,
    )
