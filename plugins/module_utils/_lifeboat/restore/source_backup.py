"""Derive the backup that a restore writes, when that is not a stored backup as it stands."""

from __future__ import annotations

from pathlib import Path

from ..core.errors import Code, Failure
from ..core.text import some_of
from ..engine.files.filesystem import Filesystem
from ..lifecycle import shield_access
from ..nemoclaw.agents import HOME
from ..nemoclaw.declared import DeclaredState, declared_state_of
from ..nemoclaw.migrate import home_archive
from ..nemoclaw.migrate.carry_over import CarryOver, with_companions
from ..nemoclaw.migrate.home_import import HomeImport
from ..nemoclaw.migrate.snapshot_import import SnapshotImport
from ..nemoclaw.migrate.snapshots import Snapshot
from ..sandbox.sandbox import Sandbox
from ..state.format.reader import Backup

AUTO, ALL, DECLARED = "auto", "all", "declared"
ONLY_COPY_OF_UNDECLARED = "it is the only copy of the state that the agent does not declare"


def declared_state(sandbox: Sandbox, backup: Backup | None = None) -> DeclaredState | None:
    """Return the state that the agent's manifest declares, or None."""
    if not sandbox.nemoclaw.profile:
        return None
    return declared_state_of(
        sandbox.nemoclaw.profile, sandbox.nemoclaw.entry, backup.manifest.scope if backup else None
    )


def require_declared(sandbox: Sandbox, why: str = "`scope: declared`", backup: Backup | None = None) -> DeclaredState:
    """Return the state that the agent's manifest declares. Raise if there is none, naming `why` as what needs it."""
    if (declared := declared_state(sandbox, backup)) is None:
        message = f"{why} needs an agent whose manifest declares its state, and {sandbox.name} has none"
        raise Failure(
            Code.INVALID_INPUT, message, hint="Give `profile` its `state_dirs`, or choose the paths yourself."
        )
    return declared


def carried_over(sandbox: Sandbox, backup: Backup, files: Filesystem, parent: Path) -> Backup:
    """Write a backup of only the declared state below `parent`, and report what is left out."""
    carry_over = CarryOver(backup, require_declared(sandbox, backup=backup), files)
    if carry_over.merged and shield_access.is_locked(sandbox):
        message = f"merging {some_of(carry_over.merged)} would break the seal that its Shields have put on it"
        with shield_access.with_retired_shields_hint(sandbox):
            raise Failure(Code.SHIELDS_ACCESS_FAILED, message, hint="Lower its Shields for good, or set `scope: all`.")
    left_out = carry_over.left_out
    sandbox.report.left_out += left_out
    if undeclared := [each["path"] for each in left_out if each["reason"] == "undeclared"]:
        sandbox.warn(f"its agent does not declare these, so they stay only in the backup: {some_of(undeclared)}")
    return carry_over.write(parent)


def as_saved(sandbox: Sandbox, backup: Backup, files: Filesystem, parent: Path) -> Backup:
    """Return the backup as it was saved. If its scope is narrowed, add the companion files of the declared state."""
    declared = declared_state(sandbox) if backup.manifest.scope.is_narrowed else None
    return with_companions(backup, declared, files, parent) if declared else backup


def imported(sandbox: Sandbox, snapshot: Snapshot, files: Filesystem, parent: Path) -> Backup:
    """Convert a NemoClaw snapshot into a backup for this container, and report what it cannot restore."""
    profile = sandbox.nemoclaw.profile
    top = HOME if snapshot.sha256 else require_declared(sandbox, "a snapshot of NemoClaw's").config_dir
    if profile is None or (snapshot.agent, snapshot.top) != (profile.agent, top):
        message = f"{snapshot.id} is of {snapshot.agent} in {snapshot.top}, which {sandbox.name} does not run"
        raise Failure(Code.BACKUP_IDENTITY_MISMATCH, message, hint="Restore it into a sandbox of that agent.")
    importer: SnapshotImport | HomeImport
    left_out = sandbox.report.left_out
    missing = [f"{top}/{name}" for name in snapshot.failed]
    if snapshot.sha256:
        with home_archive.opened(snapshot.archive, snapshot.sha256, HOME) as archive:
            importer = HomeImport(archive, files)
            backup = importer.write(snapshot, sandbox.identity, parent)
        kept = []
        left_out += [{"path": path, "reason": "image-owned"} for path in importer.image_owned]
    else:
        importer = SnapshotImport(snapshot, files, sandbox.identity)
        backup = importer.write(parent)
        kept = importer.kept
    left_out += [{"path": path, "reason": "not-in-snapshot"} for path in missing + kept + importer.unmatched]
    if missing:
        sandbox.warn(f"NemoClaw could not save these, and they are left as they are: {some_of(missing)}")
    if importer.unmatched:
        files_named = some_of(importer.unmatched)
        sandbox.warn(f"what NemoClaw stripped has no match in the container, so its settings stay in {files_named}")
    if importer.stripped:
        sandbox.warn(
            f"NemoClaw stripped credentials that the container lacks too; enter them in {some_of(importer.stripped)}"
        )
    return backup
