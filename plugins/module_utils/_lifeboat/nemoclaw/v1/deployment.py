"""Find the parts of a NemoClaw v1 deployment: its workspace, its gateway's container and its state directory."""

from __future__ import annotations

import os
import re
import shutil
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...core.errors import UNKNOWN_ANSWER, Code, Failure
from ...core.memo import cached_property
from ...core.text import some_of
from ...engine.client import Engine
from ...engine.container import Container
from ...host import account
from ...openshell.gateway import Registration
from . import state_directory
from .state_directory import StateDirectory

_WORKSPACE = re.compile("nc-[0-9a-f]{16}")
_UID_LABEL = "nemoclaw.nvidia.com/uid"
# The agent's server makes these at each start.
RUNTIME_FILES = ("/sandbox/fabric.lock", "/sandbox/fabric.sock", "/sandbox/fabric.unclean")
DO_NOT_APPLY = "Do not run `nemoclaw apply` until it is Ready: that would replace it, and delete its files."


def is_deployed(workspace: str) -> bool:
    """Return whether NemoClaw v1 made this workspace. On the engine, that is all that marks its sandboxes."""
    return bool(_WORKSPACE.fullmatch(workspace))


def workspaces_with_a_gateway(engine: Engine) -> set[str]:
    """Return the workspaces of the deployments that have a gateway's container on this engine."""
    names = (name for summary in engine.summaries(label=[_UID_LABEL]) for name in summary["Names"] or ())
    return set(filter(is_deployed, (name[1:].removesuffix("-gateway") for name in names)))


class Deployment:
    """The deployment in one workspace. All threads of a call share it."""

    def __init__(self, workspace: str, named_directories: Sequence[Path]) -> None:
        self.workspace = workspace
        self.gateway_name = f"{workspace}-gateway"
        self._named_directories = named_directories
        # An apply concerns all its sandboxes, so they are repaired one at a time.
        self.repair_turn = threading.Lock()

    @cached_property
    def directories(self) -> list[StateDirectory]:
        return state_directory.find(self.workspace, self._named_directories)

    @property
    def directory(self) -> StateDirectory:
        """Return its state directory. Raise if none is found, or several."""
        if len(self.directories) != 1:
            raise self.directory_fault()
        return self.directories[0]

    def directory_fault(self) -> Failure:
        """Return the failure of a deployment with no state directory, or with several."""
        if found := self.directories:
            # An apply from an old copy would start a second agent beside the first.
            message = f"it has more than one state directory: {some_of([str(each.path) for each in found])}"
        else:
            where = some_of([*map(str, self._named_directories), f"the usual places in {account.home()}"])
            message = f"no readable intent.json of it is in {where}"
        hint = "Name the directory that `nemoclaw apply` was run with in `deployment_dirs`, and run as its owner."
        message = f"NemoClaw v1 deployed workspace {self.workspace}, and {message}"
        return Failure(Code.AGENT_HEALTH_UNKNOWN, message, hint=hint, reason=UNKNOWN_ANSWER)

    @property
    def may_be_this_users(self) -> bool:
        """Return whether this user has lost a state directory, or has NemoClaw v1 at all."""
        program = shutil.which("nemoclaw", path=account.search_path())
        is_installed = program and (Path(program).resolve().parents[1] / "libexec/tofu").exists()
        has_lost_one = not all(os.path.exists(path / "intent.json") for path in self._named_directories)
        return bool(is_installed or has_lost_one or os.path.isdir(account.home() / ".local/opt/nemoclaw"))

    @property
    def openshell(self) -> str | None:
        """Return the OpenShell CLI that came with its release of NemoClaw, if one did."""
        with suppress(Failure):
            if (bundle := self.directory.bundle) and os.access(bundle / "libexec/openshell", os.X_OK):
                return str(bundle / "libexec/openshell")
        return None

    def gateway_container(self, engine: Engine) -> Container | None:
        """Return the container of its gateway, unless it uses a gateway of the user's."""
        container = engine.named(self.gateway_name)
        return container if container and _UID_LABEL in container.labels else None

    def registration(self, engine: Engine) -> Registration | None:
        """Return the address of its own gateway, which is not in `openshell gateway list`."""
        if (container := self.gateway_container(engine)) is None:
            return None
        words = container.config.get("Cmd") or []
        port = next((port for flag, port in zip(words, words[1:]) if flag == "--port"), "")
        published = (container.host_config.get("PortBindings") or {}).get(f"{port}/tcp") or [{}]
        address = "[::1]" if published[0].get("HostIp") == "::1" else "127.0.0.1"
        return Registration(self.gateway_name, f"http://{address}:{port}", True) if port.isdecimal() else None


def data_directory(gateway: Container) -> str | None:
    """Return the path in a gateway's container of the volume with its database and keys."""
    return next((mount["Destination"] for mount in gateway.mounts if mount.get("Name") == f"{gateway.name}-data"), None)
