"""Mount a Podman container's root file system, and run work on it in a child process."""

from __future__ import annotations

import ctypes
import errno
import io
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

from ...core import paths
from ...core.errors import Code, Failure
from ...host.child import Child, Work, start
from ..client import SILENT_WORK_SECONDS, Engine
from ..connection import translated
from . import chroot
from .archive_api import IdMap
from .records import RUN_AS_PODMAN_USER


def inspect_rootfs(engine: Engine, container_id: str) -> Rootfs:
    """Ask Podman where a container's layers and mounts are on the host."""
    with translated(f"inspect container {container_id}"):
        inspected = engine.connection.request("GET", f"/libpod/containers/{container_id}/json").json()
    mounts = [
        _locate_mount(engine, mount)
        for mount in inspected["Mounts"]
        if not is_made_at_start(mount, container_id) and mount["Type"] in ("volume", "bind")
    ]
    return Rootfs(engine, container_id, inspected, mounts)


def is_made_at_start(mount: dict[str, Any], container_id: str) -> bool:
    """Tell whether Podman creates a mount's source at each start.

    The mount of an image is shown as a bind from the container's own directory.
    """
    return f"/{container_id}/userdata/" in mount["Source"]


def _locate_mount(engine: Engine, mount: dict[str, Any]) -> dict[str, Any]:
    """Return a mount with its real type and source.

    Podman mounts a volume that has a device or a driver only for a running container.
    """
    options = engine.volume_options(mount["Name"]) if mount["Type"] == "volume" else {}
    if not {"bind", "rbind"}.isdisjoint(options.get("o", "").split(",")):
        mount = {**mount, "Type": "bind", "Source": options["device"]}
    elif options.get("device") or mount.get("Driver") not in (None, "", "local"):
        mount = {**mount, "Type": "tmpfs" if options.get("type") == "tmpfs" else "on demand"}
    source = os.path.join(mount["Source"], (mount.get("SubPath") or "").lstrip("/"))
    return {**mount, "Top": mount["Source"], "Source": source}


class Rootfs:
    """A container's layers, mounts and ID mappings."""

    def __init__(
        self, engine: Engine, container_id: str, inspected: dict[str, Any], mounts: list[dict[str, Any]]
    ) -> None:
        self._engine = engine
        self._id = container_id
        self._url = f"/libpod/containers/{container_id}"
        self.mounts = mounts
        layers = inspected["GraphDriver"].get("Data") or {}
        # Empty on a storage driver other than overlay.
        self.upper_layer: str = layers.get("UpperDir") or ""
        self.lower_layers = [layer for layer in (layers.get("LowerDir") or "").split(":") if layer]
        ranges = inspected["HostConfig"].get("IDMappings") or {}
        self.users = IdMap(ranges.get("UidMap"))
        self.groups = IdMap(ranges.get("GidMap"))

    @contextmanager
    def child_in_chroot(self, doing: str, path: str, work: Work, seconds: float | None = None) -> Iterator[Child]:
        """Run `work` in a child whose root is the container's.

        The child sees the volumes. It sees a bind mount, which is the host's own files, only if `path` lies in it.
        """

        def visible_mounts() -> list[tuple[str, str, str]]:
            mounts = []
            for mount in self.mounts:
                target = os.path.realpath(mount["Destination"])
                holds_path = paths.is_within(path, target)
                if mount["Type"] == "volume" or (mount["Type"] == "bind" and holds_path):
                    mounts.append((mount["Top"], mount["Source"], target))
            return sorted(mounts, key=lambda mount: mount[2])

        with self.mounted(doing) as root, self.child_in_namespaces(doing, root, work, seconds, visible_mounts) as child:
            yield child

    @contextmanager
    def child_in_namespaces(
        self,
        doing: str,
        root: str,
        work: Work,
        seconds: float | None,
        confined_with: chroot.Mounts | None = None,
    ) -> Iterator[Child]:
        """Run `work` in a child with Podman's users and mounts, which for rootless Podman are not ours."""

        def enter(libc: ctypes.CDLL) -> None:
            chroot.join(libc, service)
            if root.endswith("/merged") and not os.path.ismount(root):
                raise OSError(errno.EACCES, "what Podman has mounted cannot be seen from here", root)
            if confined_with:
                chroot.confine(libc, root, confined_with)

        service = self._service_pid()
        with translate_os_errors(doing):
            child = start(enter, work, seconds or self._engine.connection.stall_timeout)
        with closing(child):
            yield child

    @contextmanager
    def mounted(self, doing: str) -> Iterator[str]:
        """Mount the container, and yield its root. Podman counts mounts, so a running container keeps its own."""
        connection = self._engine.connection
        root = None
        with connection.unless_missing(doing):
            root = connection.request("POST", f"{self._url}/mount", seconds=SILENT_WORK_SECONDS).text.strip()
        if root is None:
            raise Failure(Code.CONTAINER_IDENTITY_CHANGED, f"container {self._id} no longer exists")
        try:
            yield json.loads(root) if root.startswith('"') else root
        finally:
            # A leftover mount is removed with the container.
            with suppress(Failure), translated(doing):
                connection.request("POST", f"{self._url}/unmount")

    def _service_pid(self) -> int:
        if pid := self._engine.connection.server_pid():
            return pid
        raise Failure(
            Code.ENGINE_PERMISSION_DENIED, "Podman's process cannot be seen from here", hint=RUN_AS_PODMAN_USER
        )


@contextmanager
def translate_os_errors(doing: str) -> Iterator[None]:
    """Turn an OSError of a child process into a `Failure`."""
    try:
        yield
    except PermissionError as error:
        raise Failure(Code.ENGINE_PERMISSION_DENIED, f"cannot {doing}: {error}", hint=RUN_AS_PODMAN_USER) from error
    except OSError as error:
        code = Code.NO_SPACE if error.errno in (errno.ENOSPC, errno.EDQUOT) else Code.HOST_IO_FAILED
        raise Failure(code, f"cannot {doing}: {error}") from error


class ChildOutput(io.RawIOBase):
    """What a child process writes, as a stream. Its error is raised at the end, and closing runs `cleanup`."""

    def __init__(self, child: Child, doing: str, cleanup: ExitStack) -> None:
        self._child, self._doing, self._cleanup = child, doing, cleanup

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with translate_os_errors(self._doing):
            if not (count := self._child.channel.recv_into(buffer)):
                self._child.finish()
        return count

    def close(self) -> None:
        self._cleanup.close()
        super().close()
