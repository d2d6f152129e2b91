"""What NemoClaw knows of one sandbox: its registry entry, its agent's profile, its Shields and its lock."""

from __future__ import annotations

from collections.abc import Callable

from ..core.memo import cached_property
from ..engine.client import Engine
from ..engine.container import Container
from ..nemoclaw.lock import MutationLock
from ..nemoclaw.package import Package, find_package
from ..nemoclaw.profiles import Profile, profile_of
from ..nemoclaw.registry import RegistryEntry
from ..nemoclaw.shields import Shields
from ..nemoclaw.v1.commands import Commands
from ..nemoclaw.v1.deployment import Deployment
from ..openshell.containers import is_keepalive
from .options import Options

FindEntry = Callable[[], "RegistryEntry | None"]


class NemoClawSide:
    """Reads each fact at its first use, so that a damaged registry fails only the work that needs it."""

    def __init__(self, find_entry: FindEntry | None, options: Options, deployment: Deployment | None) -> None:
        """Keep the way to find the entry. Without `find_entry` it is not NemoClaw's, and every fact is None."""
        self.find_entry = find_entry
        self._options = options
        # NemoClaw v1 has this, and none of the other facts.
        self.deployment = deployment
        self.containers_without_helper: set[str] = set()

    @cached_property
    def entry(self) -> RegistryEntry | None:
        return self.find_entry() if self.find_entry else None

    @cached_property
    def package(self) -> Package | None:
        return find_package(self._options.nemoclaw_dir) if self.entry else None

    @cached_property
    def profile(self) -> Profile | None:
        """Return the agent's profile. The user can give one for an OpenShell sandbox that has no registry entry."""
        return profile_of(self.entry, self.package, self._options.profile) if self.find_entry else None

    @property
    def agent(self) -> Profile | None:
        """Return the profile if it describes an agent that must keep running."""
        return self.profile if self.profile and self.profile.is_supervised else None

    @property
    def shields(self) -> Shields | None:
        return Shields(self.entry) if self.entry else None

    @cached_property
    def lock(self) -> MutationLock | None:
        return MutationLock(self.entry) if self.entry else None

    def commands(self, engine: Engine) -> Commands:
        """Return the `plan` and `apply` of its deployment. Raise if they cannot be run."""
        if self.deployment is None:
            raise AssertionError("only NemoClaw v1 has these")
        gateway = self.deployment.gateway_container(engine)
        return Commands.of(self.deployment.directory, gateway, self._options.deployment_environment_file)

    def loses_agent_at_stop(self, container: Container) -> bool:
        """Return whether the agent runs beside a keepalive command, so that a start would not bring it back."""
        return is_keepalive(container) and self.agent is not None

    def needs_start_command(self, container: Container) -> bool:
        """Return whether a recreate could replace the keepalive command with one that starts the agent."""
        return is_keepalive(container) and self.agent is not None and self.agent.is_managed
