"""Read and write one sandbox's journal: what is about to be done, and what to return to. See docs/formats.md."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..core import limits
from ..core.errors import Code, Failure, host_io
from ..core.io import bounded
from ..core.io.durable import replace_file
from ..core.parsing import typed
from ..engine.clone import Edits
from ..host import account
from ..host.lock import Lease
from ..openshell.recipe import Recipe
from ..state.format.manifest import UNKNOWN, Identity
from ..state.format.scope import Scope
from . import journal_validation
from .options import Health

FORMAT = 4
# Format 3, which release 1.0.0 writes, lacks only keys that have a default.
_READABLE_FORMATS = (3, FORMAT)
JOURNAL_FILE = "journal.json"
BEGUN, PREPARED, SAVED, STAGED, RESTORED, PROVEN = "begun", "prepared", "saved", "staged", "restored", "proven"
COMMITTED, ROLLED_BACK = "committed", "rolled_back"
STATE_ORDER = (BEGUN, PREPARED, SAVED, STAGED, RESTORED, PROVEN, COMMITTED)
_MAX_HISTORY = 100


@dataclass
class PriorState:
    """The run state, restart policy and forwards to restore after a stop of ours."""

    run_state: str
    restart_policy: dict[str, Any]
    # Port, as text, to bind address.
    forwards: dict[str, str]


@dataclass
class Transaction:
    """An open recreate, which replaces one container with another."""

    id: str
    old_id: str
    old_image_id: str
    container_name: str
    before: PriorState
    run_state_after: str
    edits: Edits
    scope: Scope
    health: Health
    store: str
    keep_backup: bool
    # Whether the caller chose the ID. If so, nobody without the ID may drive it.
    named: bool
    needs_approval: bool
    state: str = BEGUN
    # Set before the first action towards that ending. After that the ending cannot change.
    ending: str | None = None
    lease_seconds: int = 900
    lease: Lease | None = None
    new_id: str | None = None
    backup_id: str | None = None
    # The original's StartedAt when it was saved.
    saved_run: str | None = None
    replacement_started: bool = False
    # The replacement's StartedAt when a rollback saved what it wrote.
    rescued_run: str | None = None
    # What showed that the original could use a GPU.
    gpus: list[str] = field(default_factory=list)
    # Whether the replacement gets only the state that its agent declares.
    only_declared: bool = False
    # The original's health before its stop.
    old_health: str = UNKNOWN
    # Whether the replacement is created before the stop. `edits` then has the volumes that were empty at that time.
    is_filled_early: bool = False
    old_image_name: str | None = None
    # If it undoes an upgrade: the backup from before that, which the replacement gets in place of the original's state.
    rewinds_to: str | None = None

    @property
    def is_leased(self) -> bool:
        return self.lease is not None and self.lease.is_live()

    @property
    def parked_name(self) -> str:
        return f"{self.container_name}-lifeboat-{self.id}-old"

    @property
    def staging_name(self) -> str:
        return f"{self.container_name}-lifeboat-{self.id}-new"

    def check_progress(self) -> None:
        """Raise ValueError if the fields contradict each other.

        Each value can be valid alone, and together still tell a run to remove the wrong container.
        """
        if self.state not in STATE_ORDER:
            raise ValueError("journal.transaction.state is not a state")
        if self.new_id == self.old_id:
            raise ValueError("its transaction replaces a container with itself")
        reached = STATE_ORDER[: STATE_ORDER.index(self.state) + 1]
        for state, name in ((SAVED, "backup_id"), (SAVED, "saved_run"), (STAGED, "new_id")):
            if state in reached and self.ending != ROLLED_BACK and getattr(self, name) is None:
                raise ValueError(f"its transaction is {self.state}, and has no {name}")
        if self.replacement_started and self.ending != ROLLED_BACK and RESTORED not in reached:
            raise ValueError("its transaction has started a replacement that was never filled")
        if self.ending == COMMITTED and PROVEN not in reached:
            raise ValueError("its transaction is committed, and was never proven")
        if self.state == COMMITTED and self.ending is None:
            raise ValueError("its transaction is committed, and has no ending")

    def describe(self) -> dict[str, Any]:
        described = {name: getattr(self, name) for name in ("id", "state", "old_id", "new_id", "backup_id")}
        described.update(old_image=self.old_image_name, old_image_id=self.old_image_id, rewound_to=self.rewinds_to)
        described.update(new_image=self.edits.image_name, new_image_id=self.edits.image_id)
        return {**described, "run_state": self.before.run_state if self.state == ROLLED_BACK else self.run_state_after}


@dataclass
class InPlaceOperation:
    """A stop that must be followed by a start: a restart, revive, cold backup or, with `backup_id`, a restore."""

    container_id: str
    before: PriorState
    store: str
    backup_id: str | None = None
    # Set once the state that the restore overwrites is safe, and so before the first write.
    safety_id: str | None = None
    saved_run: str | None = None
    written: bool = False
    # Set if what goes in is staged in the store: empty for an entire backup, or else a digest of what was chosen.
    variant: str | None = None
    # The bind mounts that the restore may write, by their paths in the container.
    host_mounts: list[str] = field(default_factory=list)


@dataclass
class Rebuild:
    """An open rebuild. It stays in the old sandbox's journal until the new sandbox holds the state."""

    id: str
    name: str
    gateway: str
    workspace: str
    old_sandbox_id: str
    old_id: str
    was_running: bool
    after: PriorState
    recipe: Recipe
    store: str
    # Set before the deletion.
    backup_id: str | None = None
    new_sandbox_id: str | None = None
    # The new container, once it holds the state, and the name that it is to have.
    restored_id: str | None = None
    container_name: str | None = None
    # Whether `nemoclaw rebuild` deletes, creates and fills it, so that only the check of its state is ours.
    by_nemoclaw: bool = False
    # Set if a restore creates a sandbox that is gone: its key among the `restores`, and the volumes that are gone too.
    restore_key: str | None = None
    new_volumes: list[str] = field(default_factory=list)


@dataclass
class Quiesced:
    """What a backup has done to a workload that stays in service, and must undo."""

    container_id: str
    is_paused: bool = False
    # The `after_backup` that is still to run.
    command: list[str] | None = None


@dataclass
class Stop:
    """A deliberate stop. It lapses when someone starts the container, which changes its StartedAt."""

    container_id: str
    started_at: str
    forwards: dict[str, str]
    # It was stopped only because the host or its engine was going down, and the next repair starts it.
    resume: bool = False


@dataclass
class LastRun:
    """What the last recreate or restore left running. It lapses with the next backup, which then says the same."""

    container_id: str
    image_id: str
    image_name: str
    # The newest backup at that time.
    after_backup: str | None
    # The backup that was put in, if it was a restore.
    backup_id: str | None = None


@dataclass
class Journal:
    """A sandbox's open work, and what is remembered of finished work."""

    transaction: Transaction | None = None
    outage: InPlaceOperation | None = None
    rebuild: Rebuild | None = None
    quiesced: Quiesced | None = None
    stop: Stop | None = None
    stopped_forwards: list[int] = field(default_factory=list)
    # Port, as text, to the address that its forward last had.
    binds: dict[str, str] = field(default_factory=dict)
    # The ports whose forward was on OpenShell's list when last seen working.
    listed_forwards: list[int] = field(default_factory=list)
    endings: list[dict[str, Any]] = field(default_factory=list)
    # [backup ID and any +variant, container ID] of each finished restore in place.
    restores: list[list[str]] = field(default_factory=list)
    # The digests of the states on which a repair has failed.
    failed_states: list[str] = field(default_factory=list)
    last_run: LastRun | None = None
    # The gateway that last listed it, where its container does not say.
    gateway: str | None = None

    @property
    def has_open_work(self) -> bool:
        return bool(self.transaction or self.outage or self.rebuild)

    @property
    def backups_in_use(self) -> set[str | None]:
        used = {work.backup_id for work in (self.transaction, self.rebuild) if work}
        if self.transaction:
            used.add(self.transaction.rewinds_to)
        if self.outage:
            used |= {self.outage.backup_id, self.outage.safety_id}
        return used

    @property
    def container_ids(self) -> set[str]:
        """Return every container ID that a pin can refer to, including parked and removed containers."""
        replaced = [*self.endings, *([self.transaction.describe()] if self.transaction else [])]
        found = [entry.get(key) for entry in replaced for key in ("old_id", "new_id")]
        found += [self.rebuild.old_id, self.rebuild.restored_id] if self.rebuild else []
        return {container_id for container_id in found if container_id}

    @classmethod
    def read(cls, path: Path) -> Journal:
        """Load and validate a journal. A missing file is an empty journal."""
        with host_io("read the journal"):
            try:
                text = bounded.read_file(path, limits.JOURNAL_BYTES)
            except FileNotFoundError:
                if os.path.islink(path):
                    raise
                return cls()
        try:
            data = typed.load(dict[str, Any], typed.parse(text), "it")
            if (written_as := typed.load(int, data.pop("format", None), "format")) not in _READABLE_FORMATS:
                message = f"{path} has format {written_as}, and this release reads 3 to {FORMAT}; nothing was touched"
                raise Failure(Code.FORMAT_UNSUPPORTED, message)
            journal = typed.load(cls, data, "journal")
            journal_validation.check(journal, "journal")
            if journal.transaction:
                journal.transaction.check_progress()
        except (ValueError, Failure) as error:
            if isinstance(error, Failure) and error.code is not Code.INVALID_INPUT:
                raise
            raise Failure(Code.JOURNAL_CORRUPT, f"{path} cannot be read: {error}") from error
        return journal

    def write(self, path: Path) -> None:
        """Replace the file atomically, without credentials and with only the latest history."""
        del self.endings[:-_MAX_HISTORY], self.restores[:-_MAX_HISTORY], self.failed_states[:-_MAX_HISTORY]
        data = {"format": FORMAT, **asdict(self)}
        if self.transaction:
            data["transaction"]["health"] = asdict(self.transaction.health.without_credential())
        with host_io("write the journal"):
            replace_file(path, json.dumps(data, indent=1).encode() + b"\n")


def _sandboxes_directory() -> Path:
    return account.state_directory() / "sandboxes"


def directory_of(identity: Identity) -> Path:
    """Return the directory of a sandbox's journal and other records."""
    return _sandboxes_directory() / identity.directory_name


def open_rebuilds(name: str | None, engine: str) -> list[Rebuild]:
    """Return the open rebuilds on an engine, of one name or of all."""
    found = []
    for file in _sandboxes_directory().glob(f"{name or '*'}-*/{JOURNAL_FILE}"):
        # A journal that cannot be read is reported by whoever works on its sandbox.
        with suppress(Failure):
            rebuild = Journal.read(file).rebuild
            if rebuild is None or name not in (None, rebuild.name):
                continue
            if file.parent == directory_of(Identity(rebuild.name, engine, rebuild.old_sandbox_id)):
                found.append(rebuild)
    return found
