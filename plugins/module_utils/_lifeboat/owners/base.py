"""The interface of an owner: whatever decides when a sandbox's container runs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import ClassVar, NamedTuple

from ..core.errors import Failure
from ..engine.client import Engine, Output
from ..engine.container import Container
from ..openshell.containers import Launch
from ..openshell.forwards.forwarder import Forwarder
from ..openshell.gateway import Gateway

PROBE_SECONDS = 15.0
MAIN_PROCESS_ENDED = "main-process-ended"


class Traits(NamedTuple):
    """What is true of every sandbox of one owner. Reading these needs no gateway, so a backup can rely on them."""

    # The `kind` that results show.
    label: str
    # Paths whose changes are saved, and are not state.
    scratch: tuple[str, ...]
    # Settings that the owner sets whatever the image says.
    chosen_settings: tuple[str, ...]
    # The owner keeps a record of the sandbox, with a phase. Only the owner can create such a sandbox.
    has_phases: bool
    # Commands and forwards reach the sandbox through a relay, which can be slow or down while the agent is healthy.
    has_relay: bool
    # The container's exit status and restart policy tell whether its workload crashed, finished or was stopped.
    exit_status_is_meaningful: bool
    # Other programs and users act on the container by name: they depend on it, recreate it, or remove it on a stop.
    is_shared_with_others: bool
    binds_are_state: bool
    recreate_can_fix_agent: bool
    # The owner's own paths in the container, which are never saved or written.
    off_limits: tuple[str, ...] = ()


class Capabilities(NamedTuple):
    """What the installed version of an owner can do with one sandbox."""

    can_recreate: bool = True
    can_rebuild: bool = False
    # Only a revive or a rebuild leads out of the phase Error.
    error_is_final: bool = False
    # A workload that exits can leave a sandbox that no start brings back.
    failure_can_be_final: bool = False
    # A start may need a stop first, which would look deliberate if the run ended there.
    start_can_stop: bool = False


class Owner(ABC):
    """Finds, starts and stops the containers of one sandbox."""

    traits: ClassVar[Traits]

    def __init__(self, engine: Engine, name: str, timeout: float) -> None:
        self.engine = engine
        self.name = name
        self.timeout = timeout

    @property
    @abstractmethod
    def capabilities(self) -> Capabilities:
        """Return what this owner can do. Raises if its gateway cannot be asked."""

    def default_paths(self) -> tuple[str, ...]:
        """Return where the state is, or () if it is all that the container wrote. This needs no gateway."""
        return ()

    def launch(self, container: Container) -> Launch | None:
        """Return what the owner runs in the container, if that is not the container's own command and can be read."""
        return None

    def is_keepalive(self, container: Container) -> bool:
        """Return whether the sandbox's command only idles, so that anything else in it was started afterwards."""
        return False

    def describe_phase(self, phase: str) -> str:
        """Describe a phase other than Ready, with its cause if the owner gives one."""
        return f"phase {phase}"

    def describe_supervisor(self) -> str | None:
        """Describe the supervisor if it has a container of its own, and raise if that does not run."""
        return None

    def check_main_process(self) -> None:  # noqa: B027
        """Raise if the main process does not run although the container does."""

    def has_completed(self) -> bool:
        """Return whether the owner's record says that the main process has ended with status 0."""
        return False

    def start_keeps_processes(self) -> bool:
        """Return whether a start lets the processes of a running or paused container go on."""
        return True

    @abstractmethod
    def gateway(self) -> Gateway | None:
        """Return the gateway that the sandbox belongs to, if it has one."""

    @abstractmethod
    def forwarder(self) -> Forwarder | None:
        """Return the manager of the sandbox's port forwards, if it can have any."""

    @abstractmethod
    def containers(self) -> list[Container]:
        """Return every container that claims to be this sandbox, newest first."""

    @abstractmethod
    def cached_listings(self) -> AbstractContextManager[None]:
        """Within the context, reuse listings that were just made for another sandbox."""

    @abstractmethod
    def check(self) -> str | None:
        """Raise if the owner cannot be driven safely. Otherwise return its description, if it has one."""

    @abstractmethod
    def check_can_start(self, container: Container) -> None:
        """Raise if the container could not be started again after a stop, or is not ours to start."""

    @abstractmethod
    def check_pin(self, container_id: str) -> None:
        """Raise unless a command that goes by the sandbox's name reaches this container."""

    @abstractmethod
    def phase(self) -> str | None:
        """Return the phase in the owner's record, if it keeps one."""

    @abstractmethod
    def start_blocker(self) -> Failure | None:
        """Return the reason why no start can work now, if there is one."""

    @abstractmethod
    def is_up(self, container: Container) -> bool:
        """Return whether the container runs and the owner has it in service."""

    @abstractmethod
    def run_state(self, container: Container) -> str:
        """Return the run state to go back to after a stop of ours."""

    @abstractmethod
    def looks_stopped_on_purpose(self, container: Container) -> bool:
        """Return whether the owner's own record shows a deliberate stop."""

    @abstractmethod
    def can_stop(self) -> bool:
        """Return whether `stop` works without starting the container first."""

    @abstractmethod
    def start(self, container_id: str) -> None:
        """Start the sandbox with this container."""

    @abstractmethod
    def stop(self, container_id: str) -> None:
        """Stop the sandbox. Afterwards its containers may be created, renamed and removed."""

    @abstractmethod
    def halt(self, container_id: str) -> None:
        """Stop a replacement, however broken it is. Call `prepare_container_swap` before removing it."""

    @abstractmethod
    def prepare_container_swap(self, good_id: str) -> None:
        """Make it safe to create, rename and remove containers. This may start `good_id`, which is known to work."""

    @abstractmethod
    def prepare_removal(self, running_id: str) -> None:
        """Make it safe to remove the parked duplicate of a container that works."""

    @abstractmethod
    def set_aside(self, container_id: str, name: str) -> None:
        """End a container's claim to be the sandbox without removing it, or raise if that is impossible."""

    @abstractmethod
    def wait_for_gateway_poll(self) -> None:
        """Wait until the owner has seen the last change to the containers. Call it before the next start."""

    @abstractmethod
    def await_ready(self, container_id: str, guard: Callable[[], None], seconds: float) -> None:
        """Wait until commands can run in the sandbox. `guard` runs before each try."""

    @abstractmethod
    def run(self, container_id: str, argv: list[str], seconds: float = PROBE_SECONDS, *, once: bool = False) -> Output:
        """Run a command in the sandbox. Unless `once` is set it may be retried, and so must be idempotent."""

    @abstractmethod
    def http_status(self, container: Container, port: int, path: str, seconds: float = PROBE_SECONDS) -> int | None:
        """Return the HTTP status of a path on one of the sandbox's ports, or None if nothing answers."""

    @abstractmethod
    def manual_discard(self, container_ids: list[str], good_id: str) -> list[list[str]]:
        """Return the commands with which a person gets containers out of the way, if possible without removing them."""

    @abstractmethod
    def manual_start(self, container_id: str) -> list[list[str]]:
        """Return the commands with which a person starts the sandbox with this container."""
