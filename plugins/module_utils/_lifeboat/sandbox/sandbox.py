"""One sandbox: its identity, owner, journal and state, and the result of the call that works on it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from ..core.call_result import CallResult
from ..core.errors import Code, Failure
from ..core.memo import cached_property
from ..core.paths import is_within
from ..engine.container import Container
from ..engine.files.filesystem import Filesystem
from ..engine.files.opening import open_filesystem
from ..host import account
from ..nemoclaw.v1.deployment import RUNTIME_FILES, Deployment
from ..openshell.database.sqlite_file import GatewayDatabase
from ..openshell.definition import Definition
from ..owners import duplicates
from ..owners.base import Owner
from ..state.format.manifest import DEFINITION_FILE, DEPLOYMENT_FILE, Identity
from ..state.format.reader import ID_PATTERN
from ..state.format.scope import Scope
from ..state.store.store import Store
from . import secret_health_path
from .activity import ActivityLog
from .journal import JOURNAL_FILE, Journal, directory_of
from .nemoclaw_side import FindEntry, NemoClawSide
from .options import Health, Options


class Sandbox:
    """A sandbox as one call sees it. Hold `locking.locked` to change it."""

    def __init__(
        self,
        identity: Identity,
        owner: Owner,
        options: Options,
        report: CallResult,
        find_entry: FindEntry | None = None,
        deployment: Deployment | None = None,
    ) -> None:
        self.identity = identity
        self.name = identity.name
        self.owner = owner
        self.engine = owner.engine
        self.options = options
        self.report = report
        self.health = options.health or Health()
        self.nemoclaw = NemoClawSide(find_entry, options, deployment)
        self.journal = Journal()
        # What `locking` holds. There is an activity log only under the lock, and so never in check mode.
        self.journal_locks = ExitStack()
        self.nemoclaw_locks = ExitStack()
        self.activity_log: ActivityLog | None = None
        # What `revive` has found and done in this call.
        self.gateway_database: GatewayDatabase | None = None
        self.was_revived = False
        # What `attachments` has read in this call, by container ID.
        self.definitions: dict[str, Definition] = {}

    @property
    def directory(self) -> Path:
        """Return the directory of the sandbox's journal and other records."""
        return directory_of(self.identity)

    @property
    def gateway_name(self) -> str | None:
        with suppress(Failure):
            if gateway := self.owner.gateway():
                return gateway.name
        return None

    @cached_property
    def scope(self) -> Scope:
        """Return which files are state, by the options or else by the owner's and the agent's defaults."""
        options, traits = self.options, self.owner.traits
        paths = options.paths or (*self.owner.default_paths(), *_paths_of_agent(self))
        scope = Scope.checked(paths, options.excludes or (), options.outside_changes or "save", traits.scratch)
        return replace(scope, spared=RUNTIME_FILES) if self.nemoclaw.deployment else scope

    def store(self, root: str | None = None) -> Store:
        return Store(Path(root or self.options.store), self.identity)

    def container(self, pin: str | None = None) -> Container:
        """Return the sandbox's container. Raise if it has none, has several, or has another than `pin`."""
        containers = self.owner.containers()
        if not containers:
            raise not_found(self)
        if len(containers) > 1:
            raise duplicates.explain(self.owner, containers, self.store().directory)
        if pin and containers[0].id != pin:
            raise Failure(Code.CONTAINER_IDENTITY_CHANGED, f"{self.name} is container {containers[0].id}, not {pin}")
        return containers[0]

    def files(self, container: Container | str) -> Filesystem:
        """Open the files of a container, which may be given by its ID."""
        if isinstance(container, str):
            container = self.engine.get(container)
        ours, traits = _our_directories(self, container), self.owner.traits
        return open_filesystem(
            self.engine,
            container,
            own_directories=ours,
            binds_are_data=traits.binds_are_state,
            off_limits=traits.off_limits,
        )

    def check_owner(self) -> str | None:
        """Raise if the owner or NemoClaw's registry rules out any change. Otherwise return the owner's description."""
        description = self.owner.check()
        if self.nemoclaw.entry:
            self.nemoclaw.entry.check_recoverable()
        return description

    def load_journal(self) -> None:
        self.journal = Journal.read(self.directory / JOURNAL_FILE)
        if self.journal.transaction:
            secret_health_path.load(self.journal.transaction, self.identity)

    def save_journal(self) -> None:
        """Write the journal atomically and sync it, except in check mode."""
        if not self.report.check_mode:
            if self.journal.transaction and not self.journal.transaction.ending:
                secret_health_path.save(self.journal.transaction, self.identity)
            self.journal.write(self.directory / JOURNAL_FILE)

    def record_action(self, action: str, detail: str) -> bool:
        """Record a change before it is made. Return False in check mode, where it must not be made."""
        if self.activity_log:
            self.activity_log.act(action, detail)
        return self.report.act(self.name, action, detail)

    def showing(self, step: str) -> AbstractContextManager[None]:
        """Within the context, show `step` as this call's progress to other runs."""
        return self.activity_log.within(step) if self.activity_log else nullcontext()

    def warn(self, message: str) -> None:
        self.report.warn(self.name, message)

    @contextmanager
    def warn_on_failure(self, what: str) -> Iterator[None]:
        """Turn a failure into a warning, for work whose failure must not hide the call's own result."""
        try:
            yield
        except Failure as failure:
            self.warn(f"could not {what}: {failure.message}")


def not_found(sandbox: Sandbox) -> Failure:
    """Return the failure for a sandbox that has no container, with a hint that names its newest backup."""
    message = f"the engine at {sandbox.engine.connection.endpoint} has no container for {sandbox.name}"
    hint = Code.SANDBOX_NOT_FOUND.hint
    if backup := sandbox.store().newest_of_any():
        attached = backup.manifest.attached if backup.is_readable else {}
        how = " with `nemoclaw apply`" if DEPLOYMENT_FILE in attached else ""
        hint += (
            f" Its newest backup is {backup.directory}. To get that back, create {sandbox.name} again{how}, then run"
            f" `sandbox_restore` with `backup_id: {backup.id}` and `allow_other_identity: true`."
        )
        if list(attached) == [DEFINITION_FILE] or not (backup.is_readable and backup.manifest.identity.sandbox_id):
            hint += " `create: true` does both."
    elif sandbox.options.restic:
        hint += " `sandbox_backup_info` lists its backups in restic, and the playbook `restore` brings one back."
    return Failure(Code.SANDBOX_NOT_FOUND, message, hint=hint)


def _paths_of_agent(sandbox: Sandbox) -> list[str]:
    """Return those of the agent's further state paths that its container has."""
    try:
        profile = sandbox.nemoclaw.profile
    except Failure as failure:
        if failure.code is Code.INVALID_INPUT:
            raise
        # A damaged registry must not block a backup, which keeps changes outside its paths anyway.
        return []
    if not (profile and profile.manifest.extra_paths and (containers := sandbox.owner.containers())):
        return []
    files = open_filesystem(sandbox.engine, containers[-1])
    return [path for path in profile.manifest.extra_paths if files.stat(path)]


def _our_directories(sandbox: Sandbox, container: Container) -> list[str]:
    """Return the host directories that hold backups and journals, which are never saved as state."""
    journal, options = sandbox.journal, sandbox.options
    directories = [str(account.state_directory())]
    repository = ((options.restic and options.restic.repository) or "").removeprefix("local:")
    if repository.startswith("/"):
        directories.append(repository)
    sources = [os.path.realpath(source) for source in container.writable_sources]
    open_work = (journal.transaction, journal.outage, journal.rebuild)
    for root in {options.store, *(Path(work.store) for work in open_work if work)}:
        if any(is_within(source, os.path.realpath(root)) for source in sources):
            # The store also holds the container's data, so only the directories of backups are left out.
            with_backups = (found.parent for found in root.glob("*/*Z-*") if ID_PATTERN.fullmatch(found.name))
            directories += map(str, {root / sandbox.name, *with_backups})
        else:
            directories.append(str(root))
    return directories
