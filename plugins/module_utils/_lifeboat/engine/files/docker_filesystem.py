"""Access a Docker container's files: read them through a view, and write them through the archive API.

Both work on dead containers, and run nothing inside.
"""

from __future__ import annotations

import base64
import io
import json
import os
import posixpath
import stat as modes
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from typing import Any

from ...core import paths
from ...core.errors import Code, Failure
from ...core.memo import cached_property
from ...host import child, processes
from ..client import SILENT_WORK_SECONDS, Engine
from ..connection import FILE_EXISTS, NOT_A_DIRECTORY, translated
from ..container import Container
from ..view import helper, server
from ..view.client import Root, View
from ..view.layers import overlay_layers
from ..view.status import Status
from .filesystem import LAYER, Filesystem, Mount, Stat, serve_in_child
from .remapping import Remapping

# Bits of Go's os.FileMode, in which the engine reports a file's type.
_GO_DIRECTORY, _GO_SYMLINK, _GO_SOCKET = 1 << 31, 1 << 27, 1 << 24
# DAC_OVERRIDE, FOWNER and SYS_ADMIN.
_SERVER_CAPABILITIES = 1 << 1 | 1 << 3 | 1 << 21


class DockerFilesystem(Filesystem):
    """The files of a Docker container."""

    can_write_empty_xattrs = False

    def __init__(
        self,
        engine: Engine,
        container: Container,
        own_directories: Sequence[str],
        binds_are_data: bool,
        remapping: Remapping | None,
    ) -> None:
        super().__init__(engine, container, own_directories, binds_are_data)
        self.remapping = remapping
        self.can_link_out_of_mounts = engine.release >= (29, 7, 2)
        self._connection = engine.connection
        self._archive = f"/containers/{container.id}/archive"

    def check_bind_sources(self) -> None:
        """Raise if the source of a bind mount is missing, or has changed between file and directory."""
        super().check_bind_sources()
        sources = [bind["Source"] for bind in self._host_binds()]
        # The probe costs the engine a process, and a recreate opens the same container several times.
        if not sources or self.container.id in self.engine.mountable_containers:
            return
        try:
            # Only a reply with a body carries the reason why the mounts could not be made.
            if probe := self.read("/.dockerenv", 4096):
                probe.close()
        except Failure as failure:
            if failure.reason not in (NOT_A_DIRECTORY, FILE_EXISTS):
                raise
            named = [source for source in sources if source in failure.message]
            message = f"a bind source has changed between file and directory: {', '.join(named or sources)}"
            raise Failure(Code.BIND_SOURCE_INVALID, message) from failure
        self.engine.mountable_containers.add(self.container.id)

    def _bind_holds_files(self, bind: dict[str, Any], path: str) -> bool:
        if os.path.exists(bind["Source"]):
            return True
        # This user cannot see the source, so ask the engine.
        stat = self.stat(path)
        return stat is None or not stat.is_socket

    @contextmanager
    def _unless_absent(self, path: str, doing: str) -> Iterator[None]:
        """Ignore the error for a path that does not exist, and translate any other."""
        try:
            with self._connection.unless_missing(doing):
                yield
                return
        except Failure as failure:
            # Below a file, the engine answers with an error instead of "not found".
            if failure.code is not Code.ENGINE_REFUSED or paths.parent(path) == "/":
                raise
            parent = self.stat(paths.parent(path))
            if parent and (parent.is_directory or parent.link_target):
                raise
        # The same 404 also stands for a container that is gone.
        self.engine.get(self.container.id)

    def owner_inside(self, uid: int, gid: int, path: str) -> tuple[int, int]:
        return self.remapping.inside(uid, gid) if self.remapping else (uid, gid)

    @cached_property
    def _may_read_engines_files(self) -> bool:
        granted = int(processes.status(os.getpid()).get("CapEff", "0"), 16)
        is_rootless = "name=rootless" in (self.engine.info.get("SecurityOptions") or ())
        return granted & _SERVER_CAPABILITIES == _SERVER_CAPABILITIES and not is_rootless

    @cached_property
    def _engines_own_root(self) -> str:
        return f"/proc/{self._connection.server_pid()}/root"

    def _sees_as_the_engine_does(self, mount: Mount) -> bool:
        """Tell whether a mount's files are at the same path for this process, which may have other mounts."""
        path = f"{self.engine.root}/containers/{self.container.id}" if mount.kind == LAYER else mount.source
        try:
            return not mount.is_on_demand and os.path.samefile(path, self._engines_own_root + path)
        except OSError:
            return False

    def _needs_helper(self, shown: list[Mount]) -> bool:
        return not (self._may_read_engines_files and all(map(self._sees_as_the_engine_does, shown)))

    def _connect(self, shown: list[Mount], cleanup: ExitStack, *, writable: bool) -> View | None:
        uses_helper = self._needs_helper(shown)
        mounts: list[dict[str, Any]] = []
        roots: dict[str, Root | None] = {}
        for mount in shown:
            places = self._directories_of(mount)
            for number, source in enumerate(places if uses_helper else ()):
                places[number] = target = f"/lifeboat/{len(mounts)}"
                # The image's layers are never written.
                how = {"writable": writable and not number}
                is_volume = mount.is_on_demand
                mounts.append(
                    helper.volume(mount.volume, target, **how) if is_volume else helper.bind(source, target, **how)
                )
            roots[mount.path] = Root(tuple(map(os.fsencode, places)), mount.subpath) if places else None
        if not any(roots.values()):
            return None
        if not uses_helper:
            started = child.start(lambda _libc: None, serve_in_child, self._connection.stall_timeout)
            return self._view_through(cleanup.enter_context(closing(started)).channel, roots)
        try:
            return self._view_through(
                cleanup.enter_context(helper.running(self.engine, self.container.id, mounts)), roots
            )
        except Failure as refusal:
            if refusal.code is Code.ENGINE_UNREACHABLE:
                raise
            self.engine.views.refusal = refusal.message
            return None

    def _directories_of(self, mount: Mount) -> list[str]:
        """Return the engine's paths of a mount's files, less any subpath, which the container could redirect."""
        if mount.kind == LAYER:
            return overlay_layers(self.engine, self.container, lambda: self.read("/", 4096) or nullcontext())
        return [mount.source.removesuffix(f"/{mount.subpath}") if mount.subpath else mount.source]

    def changes(self) -> dict[str, int]:
        with self.engine.views.keeping():
            view = self.view_of("/")
            return view.changes() if view else super().changes()

    def _status_if_viewed(self, path: str) -> bytes | None:
        """Return what a view that is open already says of a path, or UNREACHABLE if the engine must be asked."""
        # The mounts are found with `stat`.
        view = self.engine.views.peek(self.container.id, self._purpose(path)[1]) if "mounts" in vars(self) else None
        return view.status(path) if view and view.covers(path) else server.UNREACHABLE

    def stat(self, path: str) -> Stat | None:
        if (packed := self._status_if_viewed(path)) is None:
            return None
        if packed and not modes.S_ISLNK(mode := Status.of(packed).mode):
            return Stat(modes.S_ISDIR(mode), modes.S_ISSOCK(mode), None)
        with self._unless_absent(path, f"look at {path} in container {self.container.id}"):
            reply = self._connection.request("HEAD", self._archive, params=_query(path))
            stat = json.loads(base64.b64decode(reply.headers["X-Docker-Container-Path-Stat"]))
            target = stat["linkTarget"] if stat["mode"] & _GO_SYMLINK else None
            return Stat(bool(stat["mode"] & _GO_DIRECTORY), bool(stat["mode"] & _GO_SOCKET), target)
        return None

    def resolve(self, path: str) -> str:
        real = "/"
        for name in filter(None, paths.tidy(path).split("/")):
            real = posixpath.join(real, name)
            stat = self.stat(real)
            if stat and stat.link_target:
                real = paths.tidy(stat.link_target)
        return real

    def read(self, path: str, buffer_size: int) -> io.BufferedReader | None:
        doing = f"read {path} from container {self.container.id}"
        with self._unless_absent(path, doing):
            reply = self._connection.request("GET", self._archive, params=_query(path), stream=True)
            return self._connection.body(reply, doing, buffer_size)
        return None

    def write(self, mount: Mount, tar: Iterable[bytes] | bytes, *, seconds: float | None = None) -> None:
        with translated(f"write to {mount.path} in container {self.container.id}"):
            options = {"params": _query(mount.path), "headers": {"Content-Type": "application/x-tar"}}
            self._connection.request("PUT", self._archive, data=tar, seconds=seconds, **options)

    def upload_target_for_top(self, mount: Mount) -> Mount:
        """Return the root if it is writable. Under a read-only root, only Docker up to 29.6 accepts such a tar."""
        return self.holder("/") if self.can_write("/") else mount

    def _delete(self, path: str, mount: Mount) -> None:
        """Delete a path by uploading a hard link to itself.

        The archive API has no delete, but it clears whatever is in an entry's way before it creates the entry,
        and this link can then never be created. The engine reports an error either way, so callers read back.
        """
        target = self.upload_target_for_top(mount) if path == mount.path else mount
        link = tarfile.TarInfo(self.name_in(target, path))
        link.type = tarfile.LNKTYPE
        link.linkname = link.name
        try:
            self.write(target, link.tobuf(tarfile.PAX_FORMAT, "utf-8") + bytes(1024), seconds=SILENT_WORK_SECONDS)
        except Failure as failure:
            if failure.code is not Code.ENGINE_REFUSED:
                raise


def _query(path: str) -> dict[str, bytes]:
    """Return the query that names a path. It is encoded as it was decoded, whatever the locale."""
    return {"path": paths.as_bytes(path)}
