"""A Podman container's files, read and written where they lie.

Podman's archive API gives every file to the container's user, follows symlinks, and cannot delete.
"""

from __future__ import annotations

import ctypes
import errno
import io
import json
import os
import re
import socket
import struct
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import IO, Any

from ...core import paths
from ...core.errors import Code, Failure
from ..client import SILENT_WORK_SECONDS, Engine
from ..connection import translated
from . import archive_api, chroot, overlay
from .records import NOT_ITS_OWNER

# Podman makes these at every start.
_ITS_OWN = ("/run", "/run/.containerenv", "/run/notify", "/run/podman-init", "/run/secrets", "/etc/mtab")
_CREDENTIALS = struct.Struct("3i")


class PodmanFiles:
    def __init__(self, engine: Engine, container_id: str) -> None:
        self._engine, self._id = engine, container_id
        self._url = f"/libpod/containers/{container_id}"
        with translated(f"inspect container {container_id}"):
            found = engine.connection.request("GET", f"{self._url}/json").json()
        self._layers = found["GraphDriver"].get("Data") or {}
        ranges = found["HostConfig"].get("IDMappings") or {}
        self._ids = archive_api.IdMap(ranges.get("UidMap")), archive_api.IdMap(ranges.get("GidMap"))
        lasting = (mount for mount in found["Mounts"] if not self.is_made_at_start(mount))
        self._mounts = [self._located(mount) for mount in lasting if mount["Type"] in ("volume", "bind")]

    def is_made_at_start(self, mount: dict[str, Any]) -> bool:
        """The mount of an image is shown as a bind from the container's own folder."""
        return f"/{self._id}/userdata/" in mount["Source"]

    def _located(self, mount: dict[str, Any]) -> dict[str, Any]:
        """Podman mounts a volume that has a device or a driver only for a running container."""
        options = self._engine.volume_options(mount["Name"]) if mount["Type"] == "volume" else {}
        if not {"bind", "rbind"}.isdisjoint(options.get("o", "").split(",")):
            mount = {**mount, "Type": "bind", "Source": options["device"]}
        elif options.get("device") or mount.get("Driver") not in (None, "", "local"):
            mount = {**mount, "Type": "tmpfs" if options.get("type") == "tmpfs" else "on demand"}
        source = os.path.join(mount["Source"], (mount.get("SubPath") or "").lstrip("/"))
        return {**mount, "Top": mount["Source"], "Source": source}

    def stat(self, path: str) -> tuple[int, str] | None:
        """The mode, and the path with every link followed."""

        def work(_source: IO[bytes], out: IO[bytes]) -> None:
            found = archive_api.look(path)
            out.write(json.dumps(found and [found.st_mode, os.path.realpath(path)]).encode())

        answer = self._ask(f"look at {path}", path, work)
        return (answer[0], answer[1]) if answer else None

    def resolve(self, path: str) -> str:
        def work(_source: IO[bytes], out: IO[bytes]) -> None:
            out.write(json.dumps(os.path.realpath(path)).encode())

        return str(self._ask(f"look at {path}", path, work))

    def changes(self) -> dict[str, int] | None:
        """None on a storage driver other than overlay, where Podman's own list compares the two trees."""
        if not self._layers.get("UpperDir"):
            return None
        doing = f"list the changes of container {self._id}"

        def work(_source: IO[bytes], out: IO[bytes]) -> None:
            lowers = [layer for layer in self._layers.get("LowerDir", "").split(":") if layer]
            out.write(json.dumps(dict(overlay.changes(root, self._layers["UpperDir"], lowers, *self._ids))).encode())

        with self._mounted(doing) as root, self._child_beside(doing, root, work, SILENT_WORK_SECONDS) as child:
            found = json.loads(_Output(child, doing, ExitStack()).readall())
        found = {path: kind for path, kind in found.items() if path not in _ITS_OWN}
        # Podman's own /run is a change too, once the workload has written there.
        if any(path.startswith("/run/") for path in found):
            found["/run"] = overlay.CHANGED
        # Bytes that are not UTF-8 are spelt as the engines spell them.
        return {re.sub("[\udc80-\udcff]", "\ufffd", path): kind for path, kind in found.items()}

    def read(self, path: str, buffer_size: int) -> io.BufferedReader | None:
        def work(_source: IO[bytes], out: IO[bytes]) -> None:
            if archive_api.look(path):
                archive_api.pack(path, out, *self._ids)

        doing = f"read {path} from container {self._id}"
        with ExitStack() as cleanup:
            child = cleanup.enter_context(self._child(doing, path, work, needs_content=True))
            stream: io.BufferedReader = io.BufferedReader(_Output(child, doing, cleanup.pop_all()), buffer_size)
        with ExitStack() as cleanup:
            cleanup.callback(stream.close)
            if not stream.peek(1):
                return None
            cleanup.pop_all()
        return stream

    def write(self, folder: str, tar: Iterable[bytes], seconds: float | None) -> None:
        def work(source: IO[bytes], _out: IO[bytes]) -> None:
            archive_api.unpack(folder, source, *self._ids)

        doing = f"write to {folder} in container {self._id}"
        with self._child(doing, folder, work, seconds) as child, _reported(doing):
            # A child that has stopped reading says why when it is waited for.
            with suppress(ConnectionError):
                for block in tar:
                    child.channel.sendall(block)
                child.channel.shutdown(socket.SHUT_WR)
            child.finish()

    def remove(self, path: str, *, keep_top: bool) -> None:
        doing = f"delete {path} from container {self._id}"
        with self._child(doing, path, lambda *_: archive_api.clear(path, keep_top=keep_top)) as child, _reported(doing):
            child.finish()

    def _ask(self, doing: str, path: str, work: chroot.Work) -> Any:
        doing = f"{doing} in container {self._id}"
        with self._child(doing, path, work) as child:
            return json.loads(_Output(child, doing, ExitStack()).readall())

    @contextmanager
    def _child(
        self,
        doing: str,
        aim: str,
        work: chroot.Work,
        seconds: float | None = None,
        *,
        needs_content: bool = False,
    ) -> Iterator[chroot.Child]:
        """It sees the volumes. It sees the host's own files only if it is aimed at them."""

        def shown() -> list[tuple[str, str, str]]:
            mounts = []
            for mount in self._mounts:
                target = os.path.realpath(mount["Destination"])
                is_aimed_at = paths.is_within(aim, target)
                if mount["Type"] == "on demand" and is_aimed_at and needs_content:
                    raise OSError(errno.ENODEV, "Podman mounts this volume on demand, so add it to `excludes`", target)
                if mount["Type"] == "volume" or (mount["Type"] == "bind" and is_aimed_at):
                    mounts.append((mount["Top"], mount["Source"], target))
            return sorted(mounts, key=lambda mount: mount[2])

        with self._mounted(doing) as root, self._child_beside(doing, root, work, seconds, shown) as child:
            yield child

    @contextmanager
    def _child_beside(
        self,
        doing: str,
        root: str,
        work: chroot.Work,
        seconds: float | None,
        confined_with: chroot.Mounts | None = None,
    ) -> Iterator[chroot.Child]:
        """It has Podman's users and mounts, which for rootless Podman are not ours."""

        def enter(libc: ctypes.CDLL) -> None:
            chroot.join(libc, service)
            if root.endswith("/merged") and not os.path.ismount(root):
                raise OSError(errno.EACCES, "what Podman has mounted cannot be seen from here", root)
            if confined_with:
                chroot.confine(libc, root, confined_with)

        service = self._service_pid()
        with _reported(doing):
            child = chroot.Child(enter, work, seconds or self._engine.connection.stall_timeout)
        with closing(child):
            yield child

    @contextmanager
    def _mounted(self, doing: str) -> Iterator[str]:
        """Podman counts mounts, so this never takes one from under a running container."""
        connection = self._engine.connection
        root = None
        with connection.unless_missing(doing):
            root = connection.request("POST", f"{self._url}/mount", seconds=SILENT_WORK_SECONDS).text.strip()
        if root is None:
            raise Failure(Code.CONTAINER_IDENTITY_CHANGED, f"container {self._id} no longer exists")
        try:
            yield json.loads(root) if root.startswith('"') else root
        finally:
            # One that is left over goes with the container.
            with suppress(Failure), translated(doing):
                connection.request("POST", f"{self._url}/unmount")

    def _service_pid(self) -> int:
        """Whoever answers, not whoever listens: that is systemd, where it starts the service on demand."""
        connection = self._engine.connection
        with translated(f"reach the engine at {connection.endpoint}"), socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(connection.stall_timeout)
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            probe.connect(connection.endpoint.removeprefix("unix://"))
            probe.sendall(b"GET /_ping HTTP/1.0\r\n\r\n")
            for _level, _kind, data in probe.recvmsg(4096, socket.CMSG_SPACE(_CREDENTIALS.size))[1]:
                if pid := _CREDENTIALS.unpack(data)[0]:
                    return int(pid)
        raise Failure(Code.ENGINE_PERMISSION_DENIED, "Podman's process cannot be seen from here", hint=NOT_ITS_OWNER)


@contextmanager
def _reported(doing: str) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise Failure(Code.ENGINE_PERMISSION_DENIED, f"cannot {doing}: {error}", hint=NOT_ITS_OWNER) from error
    except OSError as error:
        code = Code.NO_SPACE if error.errno in (errno.ENOSPC, errno.EDQUOT) else Code.HOST_IO_FAILED
        raise Failure(code, f"cannot {doing}: {error}") from error


class _Output(io.RawIOBase):
    def __init__(self, child: chroot.Child, doing: str, cleanup: ExitStack) -> None:
        self._child, self._doing, self._cleanup = child, doing, cleanup

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _reported(self._doing):
            if not (count := self._child.channel.recv_into(buffer)):
                self._child.finish()
        return count

    def close(self) -> None:
        self._cleanup.close()
        super().close()
