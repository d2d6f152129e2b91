"""One sandbox, with all that working on it needs: owner, journal, locks, store and report."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path

from ..core.call_result import CallResult
from ..core.errors import Code, Failure, host_io
from ..core.io.durable import discard_draft, sync_folder
from ..core.memo import cached_property
from ..core.paths import is_within
from ..engine.container import Container
from ..engine.files.filesystem import Filesystem
from ..engine.files.opening import open_filesystem
from ..host import account, lock
from ..nemoclaw.lock import MutationLock
from ..nemoclaw.package import Package, find_package
from ..nemoclaw.profiles import Profile, profile_of
from ..nemoclaw.registry import RegistryEntry
from ..nemoclaw.shields import Shields
from ..openshell.containers import is_keepalive
from ..openshell.database.sqlite_file import Database
from ..owners import duplicates
from ..owners.base import Owner
from ..state.format.manifest import Identity
from ..state.format.reader import ID_PATTERN
from ..state.format.scope import Scope
from ..state.store.store import Store
from . import secret_health_path
from .activity import ActivityLog
from .journal import JOURNAL_FILE, Journal, folder_of
from .options import Health, Options

_NEMOCLAW_PATIENCE_SECONDS = 30.0


class Sandbox:
    def __init__(
        self,
        identity: Identity,
        owner: Owner,
        find_row: Callable[[], RegistryEntry | None],
        options: Options,
        report: CallResult,
    ) -> None:
        self.identity, self.owner, self.options, self.report = identity, owner, options, report
        self.name, self.engine = identity.name, owner.engine
        self.health = options.health or Health()
        self.journal = Journal()
        # The containers that were found to have no control helper.
        self.helperless: set[str] = set()
        # Once it has been found and proven.
        self.gateway_database: Database | None = None
        # While the lock is held, and so never in check mode.
        self.activity_log: ActivityLog | None = None
        self._find_row = find_row
        self._locks, self._claim = ExitStack(), ExitStack()

    @property
    def folder(self) -> Path:
        return folder_of(self.identity)

    @cached_property
    def row(self) -> RegistryEntry | None:
        return self._find_row()

    @cached_property
    def package(self) -> Package | None:
        return find_package(self.options.nemoclaw_dir) if self.row else None

    @cached_property
    def profile(self) -> Profile | None:
        return profile_of(self.row, self.package, self.options.profile) if self.identity.sandbox_id else None

    @property
    def agent(self) -> Profile | None:
        """The profile, if it describes an agent that must keep running."""
        return self.profile if self.profile and self.profile.is_supervised else None

    @property
    def shields(self) -> Shields | None:
        return Shields(self.row) if self.row else None

    @cached_property
    def scope(self) -> Scope:
        options, owner = self.options, self.owner
        paths = options.paths or (*owner.default_paths, *self._paths_of_agent())
        return Scope.checked(paths, options.excludes or (), options.outside_changes or "save", owner.scratch)

    def _paths_of_agent(self) -> list[str]:
        """Not every image has them all."""
        wanted: tuple[str, ...] = ()
        try:
            wanted = self.profile.manifest.extra_paths if self.profile else ()
        except Failure as failure:
            if failure.code is Code.INVALID_INPUT:
                raise
            # A damaged registry must not stand in the way of a backup, which keeps changes outside its paths anyway.
        found = [open_filesystem(self.engine, container) for container in self.owner.containers()[-1:] if wanted]
        return [path for path in wanted for files in found if files.stat(path)]

    def store(self, root: str | None = None) -> Store:
        return Store(Path(root or self.options.store), self.identity)

    def record_action(self, action: str, detail: str) -> bool:
        if self.activity_log:
            self.activity_log.act(action, detail)
        return self.report.act(self.name, action, detail)

    def showing(self, step: str) -> AbstractContextManager[None]:
        return self.activity_log.within(step) if self.activity_log else nullcontext()

    def warn(self, message: str) -> None:
        self.report.warn(self.name, message)

    @contextmanager
    def warn_on_failure(self, what: str) -> Iterator[None]:
        """For work whose failure must not hide the call's own result."""
        try:
            yield
        except Failure as failure:
            self.warn(f"could not {what}: {failure.message}")

    def load(self) -> None:
        self.journal = Journal.read(self.folder / JOURNAL_FILE)
        if self.journal.transaction:
            secret_health_path.take_back(self.journal.transaction, self.identity)

    def save_journal(self) -> None:
        if not self.report.check_mode:
            if self.journal.transaction and not self.journal.transaction.ending:
                secret_health_path.keep(self.journal.transaction, self.identity)
            self.journal.write(self.folder / JOURNAL_FILE)

    def is_locked(self) -> bool:
        return lock.is_held(self.folder / "lock")

    @contextmanager
    def locked(self, *, claim: bool = True, may_be_new: bool = False) -> Iterator[None]:
        """Check mode writes nothing, not even a lock file. With no `claim`, call `claim` before any change."""
        if self.report.check_mode and self.is_locked():
            raise Failure(Code.SANDBOX_BUSY, f"another run is working on {self.name}")
        if not (may_be_new or self.folder.exists() or self.owner.containers() or self.store().all()):
            # A mistyped name leaves nothing behind.
            raise self.not_found()
        with self._locks, self._claim:
            self._lock_journal()
            with nullcontext() if self.report.check_mode else self._keeping_logbook():
                if claim:
                    self.claim()
                yield

    @contextmanager
    def _keeping_logbook(self) -> Iterator[None]:
        gateway_name = cache(lambda: self.gateway_name)

        def whose() -> tuple[str, str | None, str]:
            return self.identity.sandbox_id, gateway_name(), self.options.workspace

        self.activity_log = ActivityLog(self.folder, whose, self.warn)
        self.engine.meter = self.activity_log.count
        try:
            with self.activity_log.kept():
                yield
        finally:
            self.activity_log = self.engine.meter = None

    def _lock_journal(self) -> None:
        if self.report.check_mode:
            self.load()
            return
        self._locks.enter_context(lock.hold(self.folder / "lock", self.name, self._patience()))
        self.report.took_a_lock = True
        self.load()
        with host_io("take over the journal"):
            discard_draft(self.folder / JOURNAL_FILE)
            if self.journal.has_open_work:
                # Its writer may have died before the sync, and we are about to act on it.
                sync_folder(self.folder)

    def _patience(self) -> float:
        """Whoever has the lock between two steps of our transaction is about to find its lease, and go."""
        tx = Journal.read(self.folder / JOURNAL_FILE).transaction if self.options.transaction_id else None
        return self.options.timeout if tx and tx.id == self.options.transaction_id and tx.is_leased else 0

    def remove_leftovers(self) -> None:
        """What a killed run of ours left, that no journal accounts for."""
        if not self.report.check_mode:
            # Whatever needs the store or the registry reports their faults.
            with suppress(Failure):
                self.store().remove_leftovers()
                self.clear_staged(self.store())
            with suppress(Failure):
                if self.nemoclaw_lock:
                    self.nemoclaw_lock.remove_own_leftovers()

    def clear_staged(self, store: Store) -> None:
        """An open restore is finished from it."""
        if self.journal.outage is None:
            with self.warn_on_failure("tidy the store"):
                store.clear_staged()

    @cached_property
    def nemoclaw_lock(self) -> MutationLock | None:
        return MutationLock(self.row) if self.row else None

    def claim(self) -> None:
        """Keep the `nemoclaw` command away until the call ends."""
        if self.nemoclaw_lock and self.report.check_mode:
            self.nemoclaw_lock.check_gates()
        elif self.nemoclaw_lock and not self.nemoclaw_lock.is_ours:
            self._claim.enter_context(self.nemoclaw_lock.held(min(self.options.timeout, _NEMOCLAW_PATIENCE_SECONDS)))

    def release_claim(self) -> None:
        """Let the `nemoclaw` command at the sandbox again."""
        self._claim.close()

    def successor(self, identity: Identity, owner: Owner) -> Sandbox:
        """The sandbox that a rebuild has made of this one, locked for as long as this one is."""
        successor = Sandbox(identity, owner, self._find_row, self.options, self.report)
        successor._locks, successor.activity_log = self._locks, self.activity_log
        successor._lock_journal()
        return successor

    def become(self, successor: Sandbox) -> None:
        self.identity, self.owner, self.journal = successor.identity, successor.owner, successor.journal
        if self.activity_log:
            self.activity_log.move_to(self.folder)

    def container(self, pin: str | None = None) -> Container:
        """The sandbox's one container."""
        containers = self.owner.containers()
        if not containers:
            raise self.not_found()
        if len(containers) > 1:
            raise duplicates.explain(self.owner, containers, self.store().folder)
        if pin and containers[0].id != pin:
            raise Failure(Code.CONTAINER_IDENTITY_CHANGED, f"{self.name} is container {containers[0].id}, not {pin}")
        return containers[0]

    def not_found(self) -> Failure:
        message = f"the engine at {self.engine.connection.endpoint} has no container for {self.name}"
        hint = Code.SANDBOX_NOT_FOUND.hint
        if backup := self.store().newest_of_any():
            hint += (
                f" Its newest backup is {backup.folder}. To get that back, create {self.name} again, then run"
                f" `sandbox_restore` with `backup_id: {backup.id}` and `allow_other_identity: true`."
            )
            hint += "" if backup.is_readable and backup.manifest.identity.sandbox_id else " `create: true` does both."
        elif self.options.restic:
            hint += " `sandbox_backup_info` lists its backups in restic, and the playbook `restore` brings one back."
        return Failure(Code.SANDBOX_NOT_FOUND, message, hint=hint)

    def files(self, container_id: str) -> Filesystem:
        return self.files_of(self.engine.get(container_id))

    def files_of(self, container: Container) -> Filesystem:
        # What OpenShell binds into a sandbox is its own.
        is_plain = not self.identity.sandbox_id
        return open_filesystem(
            self.engine, container, own_folders=self._own_folders(container), binds_are_data=is_plain
        )

    def _own_folders(self, container: Container) -> list[str]:
        """Return the folders that hold backups and journals. Of a store that also holds its data, only the shelves."""
        works = (self.journal.transaction, self.journal.outage, self.journal.rebuild)
        sources = [os.path.realpath(source) for source in container.writable_sources]
        repository = ((self.options.restic and self.options.restic.repository) or "").removeprefix("local:")
        own = [str(account.state_folder()), *([repository] if repository.startswith("/") else [])]
        for root in {self.options.store, *(Path(work.store) for work in works if work)}:
            if any(is_within(source, os.path.realpath(root)) for source in sources):
                shelves = (found.parent for found in root.glob("*/*Z-*") if ID_PATTERN.fullmatch(found.name))
                own += map(str, {root / self.name, *shelves})
            else:
                own.append(str(root))
        return own

    def loses_agent_at_stop(self, container: Container) -> bool:
        return is_keepalive(container) and self.agent is not None

    def needs_start_command(self, container: Container) -> bool:
        return is_keepalive(container) and self.agent is not None and self.agent.is_managed

    @property
    def gateway_name(self) -> str | None:
        with suppress(Failure):
            if gateway := self.owner.gateway():
                return gateway.name
        return None

    def check_owner(self) -> str | None:
        described = self.owner.check()
        if self.row:
            self.row.check_recoverable()
        return described
