"""Find the OpenShell workspaces on an engine, and hold what one call has read of each."""

from __future__ import annotations

import threading
from contextlib import suppress
from dataclasses import dataclass, field

from ...core.errors import Code, Failure
from ...engine.client import Engine
from ...nemoclaw.v1.deployment import Deployment, is_deployed, workspaces_with_a_gateway
from ...openshell import containers
from ...openshell.gateway import Installation, SandboxRecord
from ...state.format.manifest import Identity
from ...state.store.store import BackupDirectory
from ..journal import open_rebuilds
from ..options import DEFAULT_WORKSPACE, Options


@dataclass
class Workspace:
    openshell: Installation
    # Set if NemoClaw v1 made it.
    deployment: Deployment | None = None
    # Each gateway's first answer or failure.
    records: dict[str, dict[str, SandboxRecord] | Failure] = field(default_factory=dict)


class Workspaces:
    """The workspaces that one call has opened. Its threads share this."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._opened = {DEFAULT_WORKSPACE: Workspace(Installation(options.openshell, DEFAULT_WORKSPACE))}
        self._lock = threading.Lock()

    def opened(self, name: str) -> Workspace | None:
        return self._opened.get(name)

    def open(self, name: str, engine: Engine) -> Workspace:
        """Return a workspace, with the CLI that reaches its gateways."""
        with self._lock:
            if name not in self._opened:
                options = self._options
                found = Deployment(name, options.deployment_dirs) if is_deployed(name) else None
                cli = options.openshell or (found.openshell if found else None)
                gateway = found.registration(engine) if found else None
                self._opened[name] = Workspace(Installation(cli, name, gateway), found)
            return self._opened[name]


def _workloads(engine: Engine, name: str | None) -> dict[str, str]:
    """Return the workspace of each container that holds a sandbox's workload, of one name or of all."""
    listed = engine.summaries(label=[containers.NAME_LABEL + (f"={name}" if name else "")])
    return {
        each["Id"]: containers.workspace_of(each["Labels"])
        for each in listed
        if containers.holds_workload(each["Labels"])
    }


def others_than_default(engine: Engine) -> list[str]:
    """Return the other workspaces that have something on this engine."""
    rebuilding = {rebuild.workspace for rebuild in open_rebuilds(None, engine.root)}
    found = {*_workloads(engine, None).values(), *rebuilding, *workspaces_with_a_gateway(engine)}
    return sorted(found - {DEFAULT_WORKSPACE})


def workspace_of_gateway(gateway: str | None) -> str | None:
    """Return the one workspace of a gateway that NemoClaw v1 manages, or None for any other gateway."""
    workspace = (gateway or "").removesuffix("-gateway")
    return workspace if is_deployed(workspace) else None


def saved_workspaces(backups: BackupDirectory) -> dict[Identity, str]:
    """Return the workspace of each sandbox that has a readable backup, the most recently saved first."""
    found: dict[Identity, str] = {}
    for backup in backups.all():
        with suppress(Failure):
            if (identity := backup.manifest_header().identity) not in found:
                found[identity] = containers.workspace_of(backup.container.labels)
    return found


def is_known_in_default(engine: Engine, name: str, options: Options) -> bool:
    """Return whether a sandbox of this name has a container in the default workspace, or a backup from there."""
    saved = saved_workspaces(BackupDirectory(options.store, name))
    return DEFAULT_WORKSPACE in (*_workloads(engine, name).values(), *saved.values())


def workspace_of(engine: Engine, name: str, gateway: str | None, options: Options) -> str:
    """Return the workspace that a name means: by the pin or the gateway, else the default one, else the only one."""
    by_container, pin = _workloads(engine, name), options.pin
    found = {*by_container.values(), *(rebuild.workspace for rebuild in open_rebuilds(name, engine.root))}
    pinned = {workspace for container, workspace in by_container.items() if pin and container.startswith(pin)}
    if of_gateway := workspace_of_gateway(gateway):
        return of_gateway
    if len(pinned) == 1:
        return pinned.pop()
    if not found or DEFAULT_WORKSPACE in found or engine.named(name):
        return DEFAULT_WORKSPACE
    # The user may mean one that is gone, and a restore must not overwrite its namesake.
    with suppress(Failure):
        for identity, workspace in saved_workspaces(BackupDirectory(options.store, name)).items():
            # A deployment that is destroyed and made again gets a new workspace.
            is_destroyed = (
                is_deployed(workspace) and workspace not in found and workspace not in others_than_default(engine)
            )
            if identity.engine == engine.root and not is_destroyed:
                found.add(workspace)
    if len(found) > 1:
        message = f"{name} is, or has backups from, more than one workspace: {', '.join(sorted(found))}"
        raise Failure(Code.SANDBOX_AMBIGUOUS, message, hint="Set `workspace`.")
    return found.pop()
