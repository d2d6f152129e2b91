"""A container's files, through Docker's archive API. It works on dead containers and needs nothing inside them."""

from __future__ import annotations

import base64
import io
import json
import os
import posixpath
import re
import sys
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from stat import S_ISDIR, S_ISLNK, S_ISSOCK
from typing import Any

from ...core import paths
from ...core.errors import Code, Failure, host_io
from ...core.memo import cached_property
from ...core.retry import Policy, attempts
from ..client import SILENT_WORK_SECONDS, Engine
from ..connection import translated
from ..container import Container
from ..podman import overlay
from ..podman.files import PodmanFiles
from . import disks, host_folders
from .remapping import remapping_of

LAYER, VOLUME, BIND, TMPFS, SYSTEM = "layer", "volume", "bind", "tmpfs", "system"
# Where a mount shows our own folders, or the engine's. As a mount, it is never saved, written or deleted.
STORE = "store"
CHANGED, ADDED, DELETED = overlay.CHANGED, overlay.ADDED, overlay.DELETED

_SYSTEM_MOUNTS = ("/dev", "/proc", "/sys", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf")
# Bits of Go's os.FileMode, in which the engine reports a file's type.
_GO_FOLDER, _GO_SYMLINK, _GO_SOCKET = 1 << 31, 1 << 27, 1 << 24
_HAS_GONE = re.compile("no such file or directory|not a directory")
_WHILE_FOLDERS_GO = Policy(first_pause=0.01, longest_pause=0.1, retries=100, seconds=120)


@dataclass(frozen=True)
class Mount:
    path: str
    kind: str
    writable: bool
    source: str = ""
    volume: str = ""
    # Whether it holds the workload's data, and so is saved without being named.
    is_data: bool = False


@dataclass(frozen=True)
class Stat:
    is_folder: bool
    is_socket: bool
    link_target: str | None


def _kind_of_volume(options: dict[str, str]) -> str:
    """A volume can be another name for a host folder or a network share, whose files are not the container's own."""
    if options.get("type") == TMPFS:
        return TMPFS
    is_bind = not {"bind", "rbind"}.isdisjoint(options.get("o", "").split(","))
    return BIND if is_bind or options.get("type", "").startswith(("nfs", "cifs", "smb")) else VOLUME


class Filesystem:
    """`own_folders` are the host's folders that hold backups and journals."""

    def __init__(
        self, engine: Engine, container: Container, *, own_folders: Sequence[str] = (), binds_are_data: bool = False
    ) -> None:
        self._own_folders, self._binds_are_data = own_folders, binds_are_data
        self._allowed_binds: set[str] = set()
        self.remapping = remapping_of(engine, container)
        self.engine = engine
        self.container = container
        self._connection = engine.connection
        self._archive = f"/containers/{container.id}/archive"
        self._podman = PodmanFiles(engine, container.id) if engine.is_podman else None
        self.can_link_out_of_mounts = engine.is_podman
        self._check_bind_sources()

    def _check_bind_sources(self) -> None:
        """Any archive call, like a start, would make a root-owned folder where a bind source is missing."""
        binds = [mount for mount in self.container.mounts if mount["Type"] == BIND]
        if self._podman:
            binds = [bind for bind in binds if not self._podman.is_made_at_start(bind)]
        for bind in binds:
            try:
                os.stat(bind["Source"])
            except (FileNotFoundError, NotADirectoryError):
                message = f"{bind['Source']}, which is mounted at {bind['Destination']}, is missing on the host"
                raise Failure(Code.BIND_SOURCE_INVALID, message) from None
            except PermissionError:
                continue
        if binds and not self._podman:
            try:
                # Only a reply with a body carries the reason why the mounts could not be made.
                if probe := self.read("/.dockerenv", 4096):
                    probe.close()
            except Failure as failure:
                if "not a directory" not in str(failure.__cause__):
                    raise
                culprits = [bind["Source"] for bind in binds if bind["Source"] in str(failure.__cause__)]
                sources = ", ".join(culprits or [bind["Source"] for bind in binds])
                message = f"a bind source has changed between file and folder: {sources}"
                raise Failure(Code.BIND_SOURCE_INVALID, message) from failure

    @cached_property
    def mounts(self) -> list[Mount]:
        """The writable layer and all that is mounted over it, at their real paths, deepest first."""
        found = {path: Mount(path, SYSTEM, False) for path in _SYSTEM_MOUNTS}
        found["/"] = Mount("/", LAYER, not self.container.host_config.get("ReadonlyRootfs"))
        tmpfs = [{"Type": TMPFS, "Destination": path} for path in self.container.host_config.get("Tmpfs") or {}]
        for mount in [*tmpfs, *self.container.mounts]:
            made = self._mount_of(mount)
            found[made.path] = made
        real = sorted(found.values(), key=lambda mount: mount.path, reverse=True)
        found.update((own.path, own) for own in self._own_places(real))
        return sorted(found.values(), key=lambda mount: mount.path, reverse=True)

    def _mount_of(self, mount: dict[str, Any]) -> Mount:
        path, kind, volume = self.resolve(mount["Destination"]), mount["Type"], mount.get("Name") or ""
        source, writable, is_data = self._source_of(mount), bool(mount.get("RW")), False
        if kind == VOLUME:
            kind = _kind_of_volume(options := self.engine.volume_options(volume))
            source = options["device"] if kind == BIND and options.get("device", "").startswith("/") else source
            is_data = writable and kind != TMPFS
        elif kind == BIND and writable and self._binds_are_data:
            is_data = not host_folders.is_of_the_system(source, self.engine.root) and self._shows_files(mount, path)
        return Mount(path, kind, writable, source, volume, is_data)

    def _shows_files(self, bind: dict[str, Any], path: str) -> bool:
        """Ask the engine about a source that this user cannot look at."""
        if self._podman:
            return not self._podman.is_made_at_start(bind)
        return os.path.exists(bind["Source"]) or not ((stat := self.stat(path)) and stat.is_socket)

    def _own_places(self, mounts: list[Mount]) -> Iterator[Mount]:
        for mount in (mount for mount in mounts if mount.source and mount.kind in (BIND, VOLUME)):
            source = os.path.realpath(mount.source)
            engines = [self.engine.root] if paths.is_below(self.engine.root, source) else []
            for own in paths.topmost(map(os.path.realpath, [*self._own_folders, *engines])):
                if paths.is_within(source, own):
                    yield replace(mount, kind=STORE, writable=False, is_data=False)
                elif paths.is_below(own, source):
                    place = posixpath.join(mount.path, posixpath.relpath(own, source))
                    if next(other for other in mounts if paths.is_within(place, other.path)) is mount:
                        yield Mount(place, STORE, False)

    def _source_of(self, mount: dict[str, Any]) -> str:
        """The engine names a volume's root, even where only a folder of it is mounted."""
        for declared in self.container.host_config.get("Mounts") or []:
            part = (declared.get("VolumeOptions") or {}).get("Subpath")
            if part and paths.tidy(declared["Target"]) == paths.tidy(mount["Destination"]):
                return f"{mount['Source']}/{part}"
        return mount.get("Source") or ""

    def holder(self, path: str) -> Mount:
        return next(mount for mount in self.mounts if paths.is_within(path, mount.path))

    def mounts_below(self, path: str) -> list[Mount]:
        return [mount for mount in self.mounts if paths.is_below(mount.path, path)]

    def can_write(self, path: str) -> bool:
        """Tell whether we may write there. A bind mount is the host's own files, which need `allow_host_writes`."""
        holder = self.holder(path)
        return holder.writable and (holder.kind in (LAYER, VOLUME) or holder.path in self._allowed_binds)

    def allow_host_writes(self, named: Iterable[str]) -> None:
        """Let the bind mounts be written that these paths lie in. Only the user may name them, and never a backup."""
        holders = map(self.holder, named)
        self._allowed_binds.update(mount.path for mount in holders if mount.kind == BIND and mount.is_data)

    def other_users(self, mount: Mount) -> dict[str, str]:
        """Return the ID and status of each other container that mounts this volume, or may write this host folder."""
        users = self.engine.volume_users(mount.volume) if mount.volume else {}
        for summary in self.engine.summaries() if mount.kind == BIND else ():
            binds = (each for each in summary.get("Mounts") or () if each.get("Type") == BIND and each.get("RW"))
            shared = (each["Source"] for each in binds if host_folders.overlap(each["Source"], mount.source))
            if not all(host_folders.is_of_the_system(source, self.engine.root) for source in shared):
                users[summary["Id"]] = summary["State"]
        users.pop(self.container.id, None)
        return users

    def sync(self) -> None:
        """Return once all that was written into the container is on its disks."""
        upper = ((self.container.raw.get("GraphDriver") or {}).get("Data") or {}).get("UpperDir") or ""

        def folder_of(mount: Mount) -> str:
            """Return "" where other disks can be mounted at or below the source, so that all are synced."""
            is_plain = mount.kind == VOLUME and not self.engine.volume_options(mount.volume)
            return upper if mount.kind == LAYER else mount.source if is_plain else ""

        with host_io(f"sync the disks of container {self.container.id}"):
            disks.sync([folder_of(mount) for mount in self.mounts if self.can_write(mount.path)])

    @contextmanager
    def _unless_absent(self, path: str, doing: str) -> Iterator[None]:
        try:
            with self._connection.unless_missing(doing):
                yield
                return
        except Failure as failure:
            # Below a file, the engine answers with an error instead of "not found".
            if failure.code is not Code.ENGINE_REFUSED or paths.parent(path) == "/":
                raise
            if (above := self.stat(paths.parent(path))) and (above.is_folder or above.link_target):
                raise
        # The same 404 also stands for a container that is gone.
        self.engine.get(self.container.id)

    def stat(self, path: str) -> Stat | None:
        if self._podman:
            mode, real = self._podman.stat(path) or (0, "")
            return Stat(S_ISDIR(mode), S_ISSOCK(mode), real if S_ISLNK(mode) else None) if mode else None
        with self._unless_absent(path, f"look at {path} in container {self.container.id}"):
            reply = self._connection.request("HEAD", self._archive, params={"path": os.fsencode(path)})
            stat = json.loads(base64.b64decode(reply.headers["X-Docker-Container-Path-Stat"]))
            target = stat["linkTarget"] if stat["mode"] & _GO_SYMLINK else None
            return Stat(bool(stat["mode"] & _GO_FOLDER), bool(stat["mode"] & _GO_SOCKET), target)
        return None

    def resolve(self, path: str) -> str:
        """Follow every symlink on the way."""
        if self._podman:
            return self._podman.resolve(path)
        real = "/"
        for name in filter(None, paths.tidy(path).split("/")):
            real = posixpath.join(real, name)
            stat = self.stat(real)
            if stat and stat.link_target:
                real = paths.tidy(stat.link_target)
        return real

    def changes(self) -> dict[str, int]:
        """How the writable layer differs from the image. Bytes that are not UTF-8 arrive as U+FFFD."""
        if self._podman and (found := self._podman.changes()) is not None:
            return found
        changes: dict[str, int] = {}

        def take(row: dict[str, Any]) -> None:
            """One at a time, since a list of them takes several times the memory."""
            changes[sys.intern(row["Path"])] = row["Kind"]

        with translated(f"list the changes of container {self.container.id}"):
            rows = json.loads(self._listed_changes().decode(errors="replace"), object_hook=take)
        if rows is not None and (not isinstance(rows, list) or any(rows)):
            raise Failure(Code.ENGINE_UNREACHABLE, f"the changes of container {self.container.id} are not a list")
        return changes

    def _listed_changes(self) -> bytes:
        """Ask again where the engine gives up, as it does if a folder goes while it walks the layer."""
        path, doing = f"/containers/{self.container.id}/changes", f"list the changes of container {self.container.id}"
        for _attempt in attempts(_WHILE_FOLDERS_GO):
            try:
                with translated(doing):
                    return self._connection.request("GET", path, seconds=SILENT_WORK_SECONDS).content
            except Failure as failure:
                if failure.code is not Code.ENGINE_REFUSED or not _HAS_GONE.search(str(failure.__cause__)):
                    raise
                last = failure
        raise last

    def read(self, path: str, buffer_size: int) -> io.BufferedReader | None:
        """A tar of the path, with names relative to its parent. It descends into mounts."""
        if self._podman:
            return self._podman.read(path, buffer_size)
        doing = f"read {path} from container {self.container.id}"
        with self._unless_absent(path, doing):
            reply = self._connection.request("GET", self._archive, params={"path": os.fsencode(path)}, stream=True)
            return self._connection.body(reply, doing, buffer_size)
        return None

    def write(self, mount: Mount, tar: Iterable[bytes] | bytes, *, seconds: float | None = None) -> None:
        """Unpack a tar whose names come from `name_in`. Aiming at the mount lets a read-only root allow it."""
        if self._podman:
            self._podman.write(mount.path, [tar] if isinstance(tar, bytes) else tar, seconds)
            return
        with translated(f"write to {mount.path} in container {self.container.id}"):
            options = {"params": {"path": os.fsencode(mount.path)}, "headers": {"Content-Type": "application/x-tar"}}
            self._connection.request("PUT", self._archive, data=tar, seconds=seconds, **options)

    def aim_for_top(self, mount: Mount) -> Mount:
        """Where to aim a tar that names the mount itself. Under a read-only root, only Docker up to 29.6 takes it."""
        return self.holder("/") if self.can_write("/") and not self._podman else mount

    @staticmethod
    def name_in(mount: Mount, path: str) -> str:
        if path == mount.path:
            # The engine ignores the owner and mode of an entry called ".". From 29.7 on, it refuses this name.
            return f"../{posixpath.basename(path)}"
        # With a bare name, a tar could begin like a compressed file, and the engine would take it for one.
        return "./" + path[len(mount.path) :].lstrip("/")

    def remove(self, path: str) -> None:
        """Delete a path and all below it; a volume's own root is emptied instead.

        The archive API has no delete, but it clears whatever is in an entry's way before it makes the entry,
        and a hard link to itself can then never be made. The clearing recurses into mounts, the host's
        files included, hence the guard. The engine reports an error either way, so callers read back.
        """
        folder = paths.parent(path)
        if not self.can_write(path) or self.mounts_below(path) or self.resolve(folder) != folder:
            raise Failure(Code.RESTORE_CONFLICT, f"deleting {path} would reach into a mount or through a link")
        mount = self.holder(path)
        if self._podman:
            self._podman.remove(path, keep_top=path == mount.path)
            return
        mount = self.aim_for_top(mount) if path == mount.path else mount
        link = tarfile.TarInfo(self.name_in(mount, path))
        link.type, link.linkname = tarfile.LNKTYPE, link.name
        try:
            self.write(mount, link.tobuf(tarfile.PAX_FORMAT, "utf-8") + bytes(1024), seconds=SILENT_WORK_SECONDS)
        except Failure as failure:
            if failure.code is not Code.ENGINE_REFUSED:
                raise


def open_filesystem(
    engine: Engine, container: Container, *, own_folders: Sequence[str] = (), binds_are_data: bool = False
) -> Filesystem:
    """Open a container's files, and refuse if the source of a bind mount is missing."""
    return Filesystem(engine, container, own_folders=own_folders, binds_are_data=binds_are_data)
