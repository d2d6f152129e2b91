"""Access a Podman container's files directly on the disk.

Podman's archive API gives every file to the container's user, follows symlinks, and cannot delete.
"""

from __future__ import annotations

import io
import json
import os
import socket
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from stat import S_ISDIR, S_ISLNK, S_ISSOCK
from typing import IO, Any

from ...core import paths
from ...core.errors import Code, Failure
from ...host.child import Work
from ..client import SILENT_WORK_SECONDS, Engine
from ..container import Container
from ..files.filesystem import BIND, CHANGED, LAYER, VOLUME, Filesystem, Mount, Stat, serve_in_child
from ..view.client import Root, View
from . import archive_api, overlay
from .rootfs import ChildOutput, Rootfs, is_made_at_start, translate_os_errors

# Podman creates these at every start.
_RUNTIME_FILES = ("/run", "/run/.containerenv", "/run/notify", "/run/podman-init", "/run/secrets", "/etc/mtab")


class PodmanFilesystem(Filesystem):
    """The files of a Podman container. Each `work` below runs in a child process, and writes its answer to `out`."""

    can_link_out_of_mounts = True
    can_write_empty_xattrs = True

    def __init__(
        self, engine: Engine, container: Container, own_directories: Sequence[str], binds_are_data: bool, rootfs: Rootfs
    ) -> None:
        super().__init__(engine, container, own_directories, binds_are_data)
        self._rootfs = rootfs

    def _host_binds(self) -> list[dict[str, Any]]:
        return [bind for bind in super()._host_binds() if not is_made_at_start(bind, self.container.id)]

    def _bind_holds_files(self, bind: dict[str, Any], path: str) -> bool:
        return not is_made_at_start(bind, self.container.id)

    def stat(self, path: str) -> Stat | None:
        def work(_source: IO[bytes], out: IO[bytes]) -> None:
            found = archive_api.lstat_or_none(path)
            out.write(json.dumps(found and [found.st_mode, os.path.realpath(path)]).encode())

        mode, real = self._look_at(path, work) or (0, "")
        if not mode:
            return None
        return Stat(S_ISDIR(mode), S_ISSOCK(mode), real if S_ISLNK(mode) else None)

    def resolve(self, path: str) -> str:
        def work(_source: IO[bytes], out: IO[bytes]) -> None:
            out.write(json.dumps(os.path.realpath(path)).encode())

        return str(self._look_at(path, work))

    def changes(self) -> dict[str, int]:
        rootfs = self._rootfs
        if not rootfs.upper_layer:
            # On a storage driver other than overlay, Podman's own list compares the two trees.
            return super().changes()
        doing = f"list the changes of container {self.container.id}"

        def work(_source: IO[bytes], out: IO[bytes]) -> None:
            changes = overlay.changes(root, rootfs.upper_layer, rootfs.lower_layers, rootfs.users, rootfs.groups)
            out.write(json.dumps(dict(changes)).encode())

        with rootfs.mounted(doing) as root, rootfs.child_in_namespaces(doing, root, work, SILENT_WORK_SECONDS) as child:
            found = json.loads(ChildOutput(child, doing, ExitStack()).readall())
        found = {path: kind for path, kind in found.items() if path not in _RUNTIME_FILES}
        # Podman's own /run is a change too, once the workload has written there.
        if any(path.startswith("/run/") for path in found):
            found["/run"] = CHANGED
        return {paths.as_listed(path): kind for path, kind in found.items()}

    def read(self, path: str, buffer_size: int) -> io.BufferedReader | None:
        """Return None for a mount that holds no files, and raise for the one kind that no view shows."""
        holder = self.holder(path)
        if holder.kind in (VOLUME, BIND) and holder.is_on_demand:
            message = f"cannot read {path}: Podman mounts this volume on demand, so add it to `excludes`"
            raise Failure(Code.HOST_IO_FAILED, message)
        return None

    def owner_inside(self, uid: int, gid: int, path: str) -> tuple[int, int]:
        with translate_os_errors(f"read {path} from container {self.container.id}"):
            return self._rootfs.users.inside(uid, path), self._rootfs.groups.inside(gid, path)

    def _connect(self, shown: list[Mount], cleanup: ExitStack, *, writable: bool) -> View | None:
        doing = f"read the files of container {self.container.id}"
        merged = cleanup.enter_context(self._rootfs.mounted(doing))
        child = cleanup.enter_context(self._rootfs.child_in_namespaces(doing, merged, serve_in_child, None))
        located = {mount.get("Name") or mount["Top"]: mount for mount in self._rootfs.mounts}

        def root_of(mount: Mount) -> Root | None:
            if mount.kind == LAYER:
                return Root((os.fsencode(merged),))
            if mount.is_on_demand or not (found := located.get(mount.volume or mount.source)):
                return None
            return Root((os.fsencode(found["Top"]),), found.get("SubPath") or "")

        return self._view_through(child.channel, {mount.path: root_of(mount) for mount in shown})

    def write(self, mount: Mount, tar: Iterable[bytes] | bytes, *, seconds: float | None = None) -> None:
        def work(source: IO[bytes], _out: IO[bytes]) -> None:
            archive_api.unpack(mount.path, source, self._rootfs.users, self._rootfs.groups)

        blocks = [tar] if isinstance(tar, bytes) else tar
        doing = f"write to {mount.path} in container {self.container.id}"
        with self._rootfs.child_in_chroot(doing, mount.path, work, seconds) as child, translate_os_errors(doing):
            # A child that has stopped reading says why when it is waited for.
            with suppress(ConnectionError):
                for block in blocks:
                    child.channel.sendall(block)
                child.channel.shutdown(socket.SHUT_WR)
            child.finish()

    def upload_target_for_top(self, mount: Mount) -> Mount:
        return mount

    def _delete(self, path: str, mount: Mount) -> None:
        def work(_source: IO[bytes], _out: IO[bytes]) -> None:
            archive_api.remove_tree(path, keep_top=path == mount.path)

        doing = f"delete {path} from container {self.container.id}"
        with self._rootfs.child_in_chroot(doing, path, work) as child, translate_os_errors(doing):
            child.finish()

    def _look_at(self, path: str, work: Work) -> Any:
        """Run `work` in the container's root, and return the JSON that it writes."""
        doing = f"look at {path} in container {self.container.id}"
        with self._rootfs.child_in_chroot(doing, path, work) as child:
            return json.loads(ChildOutput(child, doing, ExitStack()).readall())
