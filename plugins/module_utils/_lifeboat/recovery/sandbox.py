"""One sandbox, with all that working on it needs: owner, journal, lock, store and report."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path

from ..core.errors import Code, Failure
from ..core.report import Report
from ..engine.container import Container
from ..engine.filesystem import Filesystem
from ..host import account, lock
from ..nemoclaw.profiles import Profile, profile_of
from ..nemoclaw.registry import Row
from ..nemoclaw.start_command import is_keepalive
from ..state.manifest import Identity
from ..state.scope import Scope
from ..state.store import Store
from .journal import Journal
from .options import Health, Options
from .owner import Owner


class Sandbox:
    def __init__(
        self, identity: Identity, owner: Owner, find_row: Callable[[], Row | None], options: Options, report: Report
    ) -> None:
        self.identity, self.owner, self.options, self.report = identity, owner, options, report
        self.name, self.engine = identity.name, owner.engine
        self.health = options.health or Health()
        self._find_row = find_row
        self._folder = account.state_folder() / "sandboxes" / f"{identity.name}-{identity.key}"
        self.journal = Journal()

    @cached_property
    def row(self) -> Row | None:
        return self._find_row()

    @cached_property
    def profile(self) -> Profile | None:
        return profile_of(self.row)

    @cached_property
    def scope(self) -> Scope:
        options, owner = self.options, self.owner
        paths = options.paths or owner.default_paths
        return Scope.checked(paths, options.excludes or (), options.outside_changes or "save", owner.scratch)

    def store(self, root: str | None = None) -> Store:
        return Store(Path(root or self.options.store), self.identity)

    def act(self, action: str, detail: str) -> bool:
        return self.report.act(self.name, action, detail)

    def warn(self, message: str) -> None:
        self.report.warn(self.name, message)

    @contextmanager
    def attempting(self, what: str) -> Iterator[None]:
        """For work whose failure must not hide the call's own result."""
        try:
            yield
        except Failure as failure:
            self.warn(f"could not {what}: {failure.message}")

    def load(self) -> None:
        self.journal = Journal.read(self._folder / "journal.json")

    def record(self) -> None:
        if not self.report.check_mode:
            self.journal.write(self._folder / "journal.json")

    def is_locked(self) -> bool:
        return lock.is_held(self._folder / "lock")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Check mode writes nothing, not even a lock file."""
        if self.report.check_mode and self.is_locked():
            raise Failure(Code.SANDBOX_BUSY, f"another run is working on {self.name}")
        if not self._folder.exists() and not self.owner.containers() and not self.store().all():
            # A mistyped name leaves nothing behind.
            raise self.not_found()
        with nullcontext() if self.report.check_mode else lock.hold(self._folder / "lock", self.name):
            self.load()
            yield

    def container(self, pin: str | None = None) -> Container:
        """The sandbox's one container."""
        containers = self.owner.containers()
        if not containers:
            raise self.not_found()
        if len(containers) > 1:
            listed = " and ".join(f"{container.name} ({container.id})" for container in containers)
            raise Failure(Code.SANDBOX_AMBIGUOUS, f"more than one container claims to be {self.name}: {listed}")
        if pin and containers[0].id != pin:
            raise Failure(Code.CONTAINER_IDENTITY_CHANGED, f"{self.name} is container {containers[0].id}, not {pin}")
        return containers[0]

    def not_found(self) -> Failure:
        message = f"the engine at {self.engine.connection.endpoint} has no container for {self.name}"
        hints = [f"Its newest backup is {backup.folder}." for backup in self.store().all()[:1]]
        return Failure(Code.SANDBOX_NOT_FOUND, message, hint=" ".join([Code.SANDBOX_NOT_FOUND.hint, *hints]))

    def files(self, container_id: str) -> Filesystem:
        return Filesystem(self.engine, self.engine.get(container_id))

    def loses_agent_at_stop(self, container: Container) -> bool:
        return is_keepalive(container) and self.profile is not None

    def check_owner(self) -> str | None:
        described = self.owner.check()
        if self.row:
            self.row.check_recoverable()
        return described
