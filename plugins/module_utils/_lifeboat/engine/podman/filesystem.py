"""Access a Podman container's files directly on the disk.

Podman's archive API gives every file to the container's user, follows symlinks, and cannot delete.
"""

from __future__ import annotations

import io
import json
import os
import re
import socket
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from stat import S_ISDIR, S_ISLNK, S_ISSOCK
from typing import IO, Any

from ..client import SILENT_WORK_SECONDS, Engine
from ..container import Container
from ..files.filesystem import CHANGED, Filesystem, Mount, Stat
from . import archive_api, chroot, overlay
from .rootfs import ChildOutput, Rootfs, is_made_at_start, translate_os_errors

# Podman creates these at every start.
_RUNTIME_FILES = ("/run", "/run/.containerenv", "/run/notify", "/run/podman-init", "/run/secrets", "/etc/mtab")


class PodmanFilesystem(Filesystem):
    """The files of a Podman container. Each `work` below runs in a child process, and writes its answer to `out`."""

    can_link_out_of_mounts = True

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
        # Replace bytes that are not UTF-8, as the engines do.
        return {re.sub("[\udc80-\udcff]", "\ufffd", path): kind for path, kind in found.items()}

    def read(self, path: str, buffer_size: int) -> io.BufferedReader | None:
        def work(_source: IO[bytes], out: IO[bytes]) -> None:
            if archive_api.lstat_or_none(path):
                archive_api.pack(path, out, self._rootfs.users, self._rootfs.groups)

        doing = f"read {path} from container {self.container.id}"
        with ExitStack() as cleanup:
            child = cleanup.enter_context(self._rootfs.child_in_chroot(doing, path, work, needs_content=True))
            stream: io.BufferedReader = io.BufferedReader(ChildOutput(child, doing, cleanup.pop_all()), buffer_size)
        with ExitStack() as cleanup:
            cleanup.callback(stream.close)
            if not stream.peek(1):
                return None
            cleanup.pop_all()
        return stream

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

    def _look_at(self, path: str, work: chroot.Work) -> Any:
        """Run `work` in the container's root, and return the JSON that it writes."""
        doing = f"look at {path} in container {self.container.id}"
        with self._rootfs.child_in_chroot(doing, path, work) as child:
            return json.loads(ChildOutput(child, doing, ExitStack()).readall())
