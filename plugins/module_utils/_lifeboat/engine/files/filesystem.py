"""Define the interface to a container's files, and what is common to the engines: its mounts and what is writable."""

from __future__ import annotations

import io
import json
import os
import posixpath
import socket
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import IO, Any, NamedTuple

from ...core import paths
from ...core.errors import Code, Failure, host_io
from ...core.memo import cached_property
from ..client import Engine
from ..connection import translated
from ..container import Container
from ..view import server
from ..view.client import Root, View
from . import disks, host_directories
from .remapping import Remapping

LAYER, VOLUME, BIND, TMPFS, SYSTEM = "layer", "volume", "bind", "tmpfs", "system"
# The kind of a path that holds our own files, the engine's or the owner's. It is never saved, written or deleted.
STORE = "store"
# The kinds of change, as the engine numbers them.
CHANGED, ADDED, DELETED = server.CHANGED, server.ADDED, server.DELETED

_SYSTEM_MOUNTS = ("/dev", "/proc", "/sys", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf")


class Mount(NamedTuple):
    """The writable layer, or something that is mounted over it."""

    path: str
    kind: str
    writable: bool
    source: str = ""
    volume: str = ""
    # Whether it holds the workload's data, and so is saved without being named.
    is_data: bool = False
    # Whether it is a volume whose files are at `source` only while the engine has it mounted for a container.
    is_on_demand: bool = False
    # The end of `source`, if only that directory of a volume is mounted.
    subpath: str = ""


class Stat(NamedTuple):
    """The type of a file, and the resolved target if it is a symlink."""

    is_directory: bool
    is_socket: bool
    link_target: str | None


def _kind_of_volume(options: dict[str, str]) -> str:
    """Return a volume's real kind. It can be a tmpfs, or a host directory or share that is not the container's own."""
    if options.get("type") == TMPFS:
        return TMPFS
    is_bind = not {"bind", "rbind"}.isdisjoint(options.get("o", "").split(","))
    return BIND if is_bind or options.get("type", "").startswith(("nfs", "cifs", "smb")) else VOLUME


def serve_in_child(source: IO[bytes], _out: IO[bytes]) -> None:
    """Be the server of a view, as the work of a `host.child`."""
    server.serve(socket.socket(fileno=os.dup(source.fileno())))


class Filesystem(ABC):
    """The files of a container, running or not. `open_filesystem` returns the implementation for an engine."""

    # Whether a relative symlink in an uploaded tar can point out of the mount that the tar is written to.
    can_link_out_of_mounts: bool
    can_write_empty_xattrs: bool
    # Set on a Docker whose archives show other owners than the container sees.
    remapping: Remapping | None = None
    # The container's paths that are of the kind STORE, whatever is mounted at or below them.
    off_limits: Sequence[str] = ()

    def __init__(
        self, engine: Engine, container: Container, own_directories: Sequence[str], binds_are_data: bool
    ) -> None:
        self.engine = engine
        self.container = container
        self._own_directories = own_directories
        self._binds_are_data = binds_are_data
        self._allowed_binds: set[str] = set()

    @abstractmethod
    def stat(self, path: str) -> Stat | None:
        """Return the type of a path, or None if it does not exist."""

    @abstractmethod
    def resolve(self, path: str) -> str:
        """Return a path with every symlink in it followed."""

    @abstractmethod
    def read(self, path: str, buffer_size: int) -> io.BufferedReader | None:
        """Return the engine's tar of a path that no view shows, or None if it does not exist.

        Its names are relative to the path's parent, and it descends into mounts.
        """

    @abstractmethod
    def owner_inside(self, uid: int, gid: int, path: str) -> tuple[int, int]:
        """Return an owner that a view or an archive shows as the container sees it. `path` is for an error."""

    @abstractmethod
    def _connect(self, shown: list[Mount], cleanup: ExitStack, *, writable: bool) -> View | None:
        """Open a view of these mounts that lasts until `cleanup` runs. Return None if none can be had."""

    @abstractmethod
    def write(self, mount: Mount, tar: Iterable[bytes] | bytes, *, seconds: float | None = None) -> None:
        """Unpack a tar whose names come from `name_in`. Writing to a mount works under a read-only root too."""

    @abstractmethod
    def upload_target_for_top(self, mount: Mount) -> Mount:
        """Return the mount to write to, for a tar that has an entry for the top directory of `mount` itself."""

    @abstractmethod
    def _delete(self, path: str, mount: Mount) -> None:
        """Delete a path that lies in `mount`, with no checks."""

    @abstractmethod
    def _bind_holds_files(self, bind: dict[str, Any], path: str) -> bool:
        """Tell whether the bind mount at `path` has files that can be saved."""

    def _needs_helper(self, shown: list[Mount]) -> bool:
        """Tell whether a view of these mounts costs the start of a container."""
        return False

    def _view_through(self, channel: socket.socket, roots: dict[str, Root | None]) -> View:
        return View(channel, {mount.path: roots.get(mount.path) for mount in self.mounts}, self.container.id)

    @cached_property
    def _state_mounts(self) -> list[Mount]:
        return [mount for mount in self.mounts if mount.kind in (LAYER, VOLUME) or mount.is_data]

    def _purpose(self, path: str, *, writable: bool = False) -> tuple[list[Mount], object]:
        """Return the mounts of the view that shows a path, and its key. A bind that is not data has its own view."""
        holder = self.holder(path)
        shown = [holder] if holder.kind == BIND and not holder.is_data else self._state_mounts
        if writable:
            shown = [mount for mount in shown if self.can_write(mount.path)]
        return shown, (writable, *(mount.path for mount in shown))

    def view_of(self, path: str, *, writable: bool = False, if_cheap: bool = False) -> View | None:
        """Return a direct view that shows `path`, or None. Call this within `engine.views.keeping`.

        With `if_cheap`, no helper container is started for it.
        """
        shown, key = self._purpose(path, writable=writable)
        views = self.engine.views
        if if_cheap and self._needs_helper(shown):
            view = views.peek(self.container.id, key)
        else:
            view = views.get(self.container.id, key, lambda cleanup: self._connect(shown, cleanup, writable=writable))
        return view if view and view.covers(path) else None

    def _host_binds(self) -> list[dict[str, Any]]:
        """Return the bind mounts whose sources must exist on the host."""
        return host_binds(self.container)

    def check_bind_sources(self) -> None:
        """Raise if the source of a bind mount is missing.

        Any archive call, like a start, would create a root-owned directory in its place.
        """
        for bind in self._host_binds():
            try:
                os.stat(bind["Source"])
            except (FileNotFoundError, NotADirectoryError):
                message = f"{bind['Source']}, which is mounted at {bind['Destination']}, is missing on the host"
                raise Failure(Code.BIND_SOURCE_INVALID, message) from None
            except PermissionError:
                continue

    @cached_property
    def mounts(self) -> list[Mount]:
        """Return the writable layer and all that is mounted over it, at their real paths, deepest first."""
        found = {path: Mount(path, SYSTEM, False) for path in _SYSTEM_MOUNTS}
        found["/"] = Mount("/", LAYER, not self.container.host_config.get("ReadonlyRootfs"))
        tmpfs = [{"Type": TMPFS, "Destination": path} for path in self.container.host_config.get("Tmpfs") or {}]
        found.update((path, Mount(path, STORE, False)) for path in self.off_limits)
        for mount in [*tmpfs, *self.container.mounts]:
            if not any(paths.is_within(mount["Destination"], top) for top in self.off_limits):
                made = self._mount_of(mount)
                found[made.path] = made
        real = sorted(found.values(), key=lambda mount: mount.path, reverse=True)
        found.update((own.path, own) for own in self._store_mounts(real))
        return sorted(found.values(), key=lambda mount: mount.path, reverse=True)

    def _mount_of(self, mount: dict[str, Any]) -> Mount:
        path = self.resolve(mount["Destination"])
        kind = mount["Type"]
        volume = mount.get("Name") or ""
        subpath = self._subpath_of(mount)
        # The engine names a volume's root, even if only a subpath of it is mounted.
        source = mount.get("Source") or ""
        writable = bool(mount.get("RW"))
        is_data = is_on_demand = False
        if kind == VOLUME:
            options = self.engine.volume_options(volume)
            kind = _kind_of_volume(options)
            if kind == BIND and options.get("device", "").startswith("/"):
                source = options["device"]
            else:
                is_on_demand = bool(options.get("device")) or mount.get("Driver") not in (None, "", "local")
            is_data = writable and kind != TMPFS
        elif kind == BIND and writable and self._binds_are_data:
            is_system = host_directories.is_system_path(source, self.engine.root)
            is_data = not is_system and self._bind_holds_files(mount, path)
        source = f"{source}/{subpath}" if subpath else source
        return Mount(path, kind, writable, source, volume, is_data, is_on_demand, subpath)

    def _store_mounts(self, mounts: list[Mount]) -> Iterator[Mount]:
        """Yield a STORE mount for each path at which our own directories, or the engine's, are visible."""
        for mount in mounts:
            if not mount.source or mount.kind not in (BIND, VOLUME):
                continue
            source = os.path.realpath(mount.source)
            engines = [self.engine.root] if paths.is_below(self.engine.root, source) else []
            for own in paths.topmost(map(os.path.realpath, [*self._own_directories, *engines])):
                if paths.is_within(source, own):
                    yield mount._replace(kind=STORE, writable=False, is_data=False)
                elif paths.is_below(own, source):
                    place = posixpath.join(mount.path, posixpath.relpath(own, source))
                    if next((other for other in mounts if paths.is_within(place, other.path)), None) is mount:
                        yield Mount(place, STORE, False)

    def _subpath_of(self, mount: dict[str, Any]) -> str:
        for declared in self.container.host_config.get("Mounts") or []:
            if paths.tidy(declared["Target"]) == paths.tidy(mount["Destination"]):
                return (declared.get("VolumeOptions") or {}).get("Subpath") or ""
        return ""

    def holder(self, path: str) -> Mount:
        """Return the mount that a path lies in."""
        return next(mount for mount in self.mounts if paths.is_within(path, mount.path))

    def mounts_below(self, path: str) -> list[Mount]:
        return [mount for mount in self.mounts if paths.is_below(mount.path, path)]

    def can_write(self, path: str) -> bool:
        """Tell whether we may write there. A bind mount is the host's own files, which need `allow_host_writes`."""
        holder = self.holder(path)
        return holder.writable and (holder.kind in (LAYER, VOLUME) or holder.path in self._allowed_binds)

    def allow_host_writes(self, named: Iterable[str]) -> None:
        """Allow writes to the bind mounts that these paths lie in. Only the user may name them, and never a backup."""
        holders = map(self.holder, named)
        self._allowed_binds.update(mount.path for mount in holders if mount.kind == BIND and mount.is_data)

    def other_users(self, mount: Mount) -> dict[str, str]:
        """Return the ID and status of each other container that mounts this volume, or may write this host path."""
        users = self.engine.volume_users(mount.volume) if mount.volume else {}
        if mount.kind == BIND:
            for summary in self.engine.summaries():
                if self._can_write_host_path(summary, mount.source):
                    users[summary["Id"]] = summary["State"]
        users.pop(self.container.id, None)
        return users

    def _can_write_host_path(self, summary: dict[str, Any], path: str) -> bool:
        """Tell whether a listed container has a writable bind that overlaps a path, other than of a system path."""
        binds = (mount for mount in summary.get("Mounts") or () if mount.get("Type") == BIND and mount.get("RW"))
        shared = (bind["Source"] for bind in binds if host_directories.overlap(bind["Source"], path))
        return not all(host_directories.is_system_path(source, self.engine.root) for source in shared)

    def sync(self) -> None:
        """Flush all that was written into the container to its disks."""
        with host_io(f"sync the disks of container {self.container.id}"):
            disks.sync([self._directory_to_sync(mount) for mount in self.mounts if self.can_write(mount.path)])

    def _directory_to_sync(self, mount: Mount) -> str:
        """Return a mount's directory on the host, or "" to sync every disk if others can be mounted at or below it."""
        if mount.kind == LAYER:
            return ((self.container.raw.get("GraphDriver") or {}).get("Data") or {}).get("UpperDir") or ""
        if mount.kind == VOLUME and not self.engine.volume_options(mount.volume):
            return mount.source
        return ""

    def changes(self) -> dict[str, int]:
        """Return how the writable layer differs from the image. Bytes that are not UTF-8 arrive as U+FFFD."""
        changes: dict[str, int] = {}

        def take(row: dict[str, Any]) -> None:
            # Rows are taken one at a time, since a list of them needs several times the memory.
            changes[sys.intern(row["Path"])] = row["Kind"]

        path = f"/containers/{self.container.id}/changes"
        with translated(doing := f"list the changes of container {self.container.id}"):
            rows = json.loads(self.engine.after_a_walk(path, doing).decode(errors="replace"), object_hook=take)
        if rows is not None and (not isinstance(rows, list) or any(rows)):
            raise Failure(Code.ENGINE_UNREACHABLE, f"the changes of container {self.container.id} are not a list")
        return changes

    @staticmethod
    def name_in(mount: Mount, path: str) -> str:
        """Return the name that a path has in a tar that is written to `mount`."""
        if path == mount.path:
            # The engine ignores the owner and mode of an entry called ".". From 29.7 on, it refuses this name.
            return f"../{posixpath.basename(path)}"
        # With a bare name, a tar could begin like a compressed file, and the engine would take it for one.
        return "./" + path[len(mount.path) :].lstrip("/")

    def remove(self, path: str) -> None:
        """Delete a path and all below it. A volume's own root is emptied instead.

        Deleting recurses into mounts, the host's files included, so a path that could reach one is refused.
        Docker does not say whether it worked, so callers read back.
        """
        parent = paths.parent(path)
        if not self.can_write(path) or self.mounts_below(path) or self.resolve(parent) != parent:
            raise Failure(Code.RESTORE_CONFLICT, f"deleting {path} would reach into a mount or through a link")
        self._delete(path, self.holder(path))

    def remove_directly(self, surplus: Iterable[str]) -> list[str]:
        """Delete what a view can of these paths, which takes no request each. Return those that are left for `remove`.

        A bind mount is left to the engine too, since the host may have mounted something inside it.
        """

        def is_removed(path: str) -> bool:
            is_own = self.can_write(path) and self.holder(path).kind != BIND and not self.mounts_below(path)
            view = self.view_of(path, writable=True) if is_own else None
            return view is not None and view.remove(path)

        with self.engine.views.keeping():
            return [path for path in surplus if not is_removed(path)]


def host_binds(container: Container) -> list[dict[str, Any]]:
    """Return the bind mounts, except those whose sources Docker Desktop names by a path in its own machine."""
    binds = (mount for mount in container.mounts if mount["Type"] == BIND)
    return [bind for bind in binds if not bind["Source"].startswith(("/run/desktop/", "/host_mnt/"))]
