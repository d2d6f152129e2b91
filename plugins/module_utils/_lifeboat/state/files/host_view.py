"""Read a container's files from the host, where this user is allowed to. The archive API omits some metadata.

It only reads. The container may be running and hostile, so no symlink in its files is ever followed.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ...core import paths
from ...core.memo import cached_property
from ...engine.files.filesystem import LAYER, Filesystem, Mount

_ABSENT = (FileNotFoundError, NotADirectoryError)
_OPEN_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY


def _open_directory(root: str, below: str) -> int:
    """Open the directory `below` under `root`, without following any symlink in `below`."""
    directory = os.open(root, _OPEN_DIRECTORY)
    for name in filter(None, below.split("/")):
        try:
            inner = os.open(paths.as_bytes(name), _OPEN_DIRECTORY | os.O_NOFOLLOW, dir_fd=directory)
        finally:
            os.close(directory)
        directory = inner
    return directory


def _host_path(directory: int, name: str = ".") -> bytes:
    """Return a short host path that stays inside the open directory, whatever is renamed meanwhile."""
    return b"/proc/self/fd/%d/%s" % (directory, paths.as_bytes(name))


def _path_of(child: os.DirEntry[bytes], directory: str) -> str:
    return f"{directory.rstrip('/')}/{paths.as_text(child.name)}"


def _can_list(directory: str) -> bool:
    return hasattr(os, "listxattr") and os.access(directory, os.R_OK | os.X_OK)


class HostView:
    """A context manager that finds a container's files on the host.

    A host path that it returns is valid until the next call.
    """

    def __init__(self, fs: Filesystem) -> None:
        self._fs = fs
        self._mounts = {mount.path: mount for mount in fs.mounts}
        self._roots: dict[str, list[str]] = {}
        self._open = ExitStack()
        self._directory: str | None = None
        self._layers: list[int] = []

    def __enter__(self) -> HostView:
        return self

    def __exit__(self, *_error: Any) -> None:
        self._open.close()
        self._directory = None

    @cached_property
    def overlay(self) -> list[str]:
        """Return the directories of the writable layer and then of the image, or [] if any is unreadable."""
        driver = (self._fs.container.raw.get("GraphDriver") or {}).get("Data") or {}
        layers = [driver.get("UpperDir") or "", *filter(None, (driver.get("LowerDir") or "").split(":"))]
        return layers if all(map(_can_list, layers)) else []

    @cached_property
    def process(self) -> str | None:
        """Return the /proc directory of the container's main process, or None if it is not on this host.

        The container's ID must be in the process's cgroup, because an engine in a virtual machine reports PIDs that are
        not this host's.
        """
        container = self._fs.container
        process = f"/proc/{container.raw['State'].get('Pid')}"
        with suppress(OSError):
            if container.id.encode() in Path(process, "cgroup").read_bytes():
                return process
        return None

    @cached_property
    def running_root(self) -> str | None:
        """Return the host path of the running container's root, or None if it is unreadable."""
        return f"{self.process}/root/" if self.process and _can_list(f"{self.process}/root/") else None

    def _roots_of(self, mount: Mount) -> list[str]:
        if mount.path not in self._roots:
            roots = self._sources_of(mount)
            self._roots[mount.path] = roots if all(map(_can_list, roots)) else []
        return self._roots[mount.path]

    def _sources_of(self, mount: Mount) -> list[str]:
        """Return the host directories that hold a mount's files whether or not the container runs."""
        if mount.kind == LAYER:
            return self.overlay
        # A volume with options is mounted at its source only while some container runs.
        if not mount.source or (mount.volume and self._fs.engine.volume_options(mount.volume)):
            return []
        return [mount.source]

    def _enter(self, directory: str) -> list[int]:
        """Open the directory in each layer that has it, uppermost first. Return [] if that is not possible."""
        if directory != self._directory:
            self._open.close()
            self._directory = directory
            self._layers = []
            mount = self._fs.holder(directory)
            locations = [(root, directory[len(mount.path) :]) for root in self._roots_of(mount)]
            try:
                if not locations and self.running_root:
                    locations = [(self.running_root, directory)]
                for root, below in locations:
                    with suppress(*_ABSENT):
                        self._layers.append(_open_directory(root, below))
                        self._open.callback(os.close, self._layers[-1])
            except OSError:
                self._layers = []
        return self._layers

    def copies(self, path: str) -> Iterator[tuple[bytes, os.stat_result]]:
        """Yield the entry's host path and status in each layer that has it, or raise OSError.

        The first one is what the container sees.
        """
        directory, _separator, name = (path, "/", ".") if path in self._mounts else path.rpartition("/")
        for layer in self._enter(directory or "/"):
            try:
                yield _host_path(layer, name), os.lstat(paths.as_bytes(name), dir_fd=layer)
            except FileNotFoundError:
                continue

    def _children(self, directory: str) -> Iterator[os.DirEntry[bytes]]:
        if not (layers := self._enter(directory)):
            raise PermissionError(directory)
        with os.scandir(_host_path(layers[0])) as children:
            yield from children

    def paths_in(self, directory: str) -> list[str]:
        """Return the paths in a directory, or raise OSError. In an overlay, list only the uppermost layer."""
        return [_path_of(child, directory) for child in self._children(directory)]

    def sockets_in(self, directory: str) -> list[str]:
        """Return the paths of the sockets in a directory, or raise OSError."""
        found = []
        for child in self._children(directory):
            if not (child.is_symlink() or child.is_file() or child.is_dir()):
                with suppress(FileNotFoundError):
                    if stat.S_ISSOCK(child.stat(follow_symlinks=False).st_mode):
                        found.append(_path_of(child, directory))
        return found

    def walk(self, top: str, wanted: Callable[[str], bool]) -> Iterator[tuple[str, os.stat_result]]:
        """Yield each wanted path below `top` with its status, or raise OSError.

        In an overlay, this lists only the uppermost layer.
        """
        directories = [top]
        while directories:
            # List it before yielding, because the caller may look at other paths, which closes this directory.
            found = []
            directory = directories.pop()
            for child in self._children(directory):
                with suppress(FileNotFoundError):
                    if wanted(path := _path_of(child, directory)):
                        found.append((path, child.stat(follow_symlinks=False)))
            for path, status in found:
                yield path, status
                if stat.S_ISDIR(status.st_mode):
                    directories.append(path)
