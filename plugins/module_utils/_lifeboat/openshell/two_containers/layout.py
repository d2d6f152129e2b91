"""Find what makes up a sandbox on OpenShell 0.1: its workload, its supervisor, and the driver's files on the host."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...core import paths
from ...core.errors import Failure
from ...core.io import bounded
from ...core.parsing import typed
from ...engine.client import Engine
from ...engine.container import Container
from ...host import account
from ..containers import HOME, ID_LABEL, NAMESPACE_LABEL, PODMAN_LABEL, ROLE_LABEL, Launch, launch_of

# Ours, for the file that lets a rebuilt sandbox run.
GATE_DIRECTORY = "/.lifeboat"
# The driver's program and the channel, which holds keys. Each start writes them anew.
OFF_LIMITS = ("/.openshell", "/opt/openshell", GATE_DIRECTORY)
_IMAGE_VOLUMES_LABEL = "openshell.ai/private-image-volume-targets"
_ANONYMOUS = re.compile("[0-9a-f]{64}")
_WORKSPACE_VOLUME = re.compile(r"openshell-workspace-[0-9a-f]{32}|openshell-sandbox-.+-workspace")


def supervisor_of(engine: Engine, sandbox_id: str) -> Container | None:
    """Return a sandbox's supervisor. Docker's driver removes it at each stop, and Podman's keeps it."""
    return next(iter(engine.containers(label=[f"{ID_LABEL}={sandbox_id}", f"{ROLE_LABEL}=supervisor"])), None)


def workspace_root(engine: Engine, workload: Container) -> str:
    """Return the directory in which the sandbox works. The container's own working directory is always `/`."""
    config = (engine.image(workload.image_id) or {}).get("Config") or {}
    root = paths.tidy(config.get("WorkingDir") or "/")
    return HOME if root == "/" else root


def image_volumes(workload: Container) -> list[str]:
    """Return the paths at which the image declares a volume. OpenShell deletes those with the sandbox."""
    if PODMAN_LABEL in workload.labels:
        return [mount["Destination"] for mount in workload.mounts if _ANONYMOUS.fullmatch(mount.get("Name") or "")]
    with suppress(ValueError):
        return typed.load(list[str], typed.parse(workload.labels.get(_IMAGE_VOLUMES_LABEL, "[]").encode()), "it")
    return []


def is_drivers_mount(workload: Container, mount: dict[str, Any]) -> bool:
    """Return whether OpenShell made a mount for this sandbox alone, as opposed to the user naming it."""
    if ROLE_LABEL not in workload.labels:
        return False
    target = mount["Destination"]
    is_private = any(paths.is_within(target, top) for top in OFF_LIMITS) or target in image_volumes(workload)
    return is_private or bool(_WORKSPACE_VOLUME.fullmatch(mount.get("Name") or ""))


def _driver_directories(workload: Container) -> Iterator[Path]:
    namespace = workload.labels.get(NAMESPACE_LABEL, "").replace("/", "-")
    for state in filter(None, (os.environ.get("XDG_STATE_HOME"), f"{account.home()}/.local/state")):
        yield Path(state, "openshell/docker-sandbox-tokens", namespace, workload.labels[ID_LABEL])


def has_driver_directory(workload: Container) -> bool:
    """Return whether a gateway of this user keeps files for the sandbox, as Docker's driver does."""
    return any(map(os.path.isdir, _driver_directories(workload)))


def launch(engine: Engine, workload: Container) -> Launch | None:
    """Return the sandbox's command and variables, which neither its workload nor the CLI shows, or None."""
    for directory in _driver_directories(workload):
        with suppress(OSError, ValueError, LookupError, TypeError, Failure):
            main, bootstrap = (
                typed.parse(bounded.read_file(directory / name, bounded.SMALL_FILE_BYTES))
                for name in ("main-process.json", "boundary-bootstrap.json")
            )
            found = {"command": main["command"], "tty": main["tty"], "variables": bootstrap["child_env"]}
            return typed.load(Launch, found, "it")
    supervisor = supervisor_of(engine, workload.labels[ID_LABEL])
    return launch_of(supervisor) if supervisor else None
