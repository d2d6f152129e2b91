"""The owner of a sandbox on OpenShell 0.1, whose workload and supervisor each have a container."""

from __future__ import annotations

from collections.abc import Callable

from ..core.credentials import is_secret_name
from ..core.errors import Code, Failure
from ..core.known_secrets import conceal
from ..core.memo import cached_property
from ..engine.client import Engine
from ..engine.container import Container
from ..openshell import containers
from ..openshell.containers import Launch
from ..openshell.gateway import Gateway
from ..openshell.two_containers import layout
from ..openshell.two_containers.gate import without_gate
from ..openshell.two_containers.lifecycle import TwoContainerPhases
from .base import MAIN_PROCESS_ENDED, Capabilities
from .openshell import OpenShellOwner


def owner_of(
    engine: Engine, name: str, timeout: float, sandbox_id: str, find_gateway: Callable[[], Gateway]
) -> OpenShellOwner:
    """Return the owner that fits a sandbox's containers. No gateway is asked."""
    has_two = engine.summaries(label=[f"{containers.ID_LABEL}={sandbox_id}", containers.ROLE_LABEL])
    return (TwoContainerOwner if has_two else OpenShellOwner)(engine, name, timeout, sandbox_id, find_gateway)


class TwoContainerOwner(OpenShellOwner):
    """Acts through the gateway alone. Removing the workload would delete the sandbox, and a clone has no supervisor."""

    traits = OpenShellOwner.traits._replace(off_limits=layout.OFF_LIMITS)
    # A login shell would run the agent's own profile before each probe.
    _exec_flags = ("--no-login-shell",)

    @cached_property
    def _phases(self) -> TwoContainerPhases:
        # The gateway's messages can quote the end of the workload's output.
        for found in filter(None, map(self.launch, self.containers())):
            conceal(value for name, value in (found.variables or {}).items() if is_secret_name(name))
        return TwoContainerPhases(self._gateway, self.engine, self.name, self.sandbox_id, self.containers, self.timeout)

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(can_recreate=False, can_rebuild=True, failure_can_be_final=True, start_can_stop=True)

    def default_paths(self) -> tuple[str, ...]:
        for workload in self.containers():
            return layout.workspace_root(self.engine, workload), *layout.image_volumes(workload)
        return super().default_paths()

    def launch(self, container: Container) -> Launch | None:
        found = layout.launch(self.engine, container)
        return without_gate(found) if found else None

    def is_keepalive(self, container: Container) -> bool:
        # If in doubt, nothing is ended that a start would not bring back.
        found = self.launch(container)
        return found is None or found.only_idles

    def is_up(self, container: Container) -> bool:
        return super().is_up(container) and self._phases.is_supervised()

    def describe_supervisor(self) -> str:
        if not self._phases.is_supervised():
            raise Failure(Code.CONTAINER_NOT_RUNNING, "its supervisor's container does not run")
        return "its container is running"

    def check_main_process(self) -> None:
        if self.phase() != "Ready":
            state = self._phases.state()
            reason = MAIN_PROCESS_ENDED if state.has_main_process_ended else ""
            raise Failure(Code.AGENT_UNHEALTHY, f"the sandbox is in {state.describe()}", reason=reason)

    def has_completed(self) -> bool:
        return self.phase() == "Completed"

    def start_keeps_processes(self) -> bool:
        return self.phase() in ("Suspending", "Suspended", "Provisioning", "Unknown")

    def wait_for_gateway_poll(self) -> None:
        """Do nothing, since no container is ever swapped."""

    def manual_discard(self, container_ids: list[str], good_id: str) -> list[list[str]]:
        return []

    def manual_start(self, container_id: str) -> list[list[str]]:
        return [self._gateway.cli.command("sandbox", verb, self.name) for verb in ("stop", "start")]
