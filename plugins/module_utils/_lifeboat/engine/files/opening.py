"""Open a container's files with the implementation for its engine."""

from __future__ import annotations

from collections.abc import Sequence

from ..client import Engine
from ..container import Container
from ..podman.client import PodmanEngine
from ..podman.filesystem import PodmanFilesystem
from ..podman.rootfs import inspect_rootfs
from .docker_filesystem import DockerFilesystem
from .filesystem import Filesystem
from .remapping import remapping_of


def open_filesystem(
    engine: Engine,
    container: Container,
    *,
    own_directories: Sequence[str] = (),
    binds_are_data: bool = False,
    off_limits: Sequence[str] = (),
) -> Filesystem:
    """Open a container's files, and refuse if the source of a bind mount is missing.

    The directories are those of the host that hold backups and journals. `off_limits` are paths in the container.
    """
    filesystem: Filesystem
    if isinstance(engine, PodmanEngine):
        rootfs = inspect_rootfs(engine, container.id)
        filesystem = PodmanFilesystem(engine, container, own_directories, binds_are_data, rootfs)
    else:
        filesystem = DockerFilesystem(
            engine, container, own_directories, binds_are_data, remapping_of(engine, container)
        )
    filesystem.off_limits = off_limits
    filesystem.check_bind_sources()
    return filesystem
