"""A container's files as the host shows them, where this user may look. The archive API is blind to some facts.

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
_FOLDER = os.O_RDONLY | os.O_DIRECTORY


def _open_folder(root: str, below: str) -> int:
    folder = os.open(root, _FOLDER)
    for name in filter(None, below.split("/")):
        try:
            inner = os.open(paths.as_bytes(name), _FOLDER | os.O_NOFOLLOW, dir_fd=folder)
        finally:
            os.close(folder)
        folder = inner
    return folder


def _place(folder: int, name: str = ".") -> bytes:
    """A short path that stays with the open folder, whatever is renamed meanwhile."""
    return b"/proc/self/fd/%d/%s" % (folder, paths.as_bytes(name))


def _path_of(child: os.DirEntry[bytes], folder: str) -> str:
    return f"{folder.rstrip('/')}/{paths.as_text(child.name)}"


def _can_list(folder: str) -> bool:
    return hasattr(os, "listxattr") and os.access(folder, os.R_OK | os.X_OK)


class HostView:
    """Use it in a `with`. A place that it gives is good until the next call."""

    def __init__(self, fs: Filesystem) -> None:
        self._fs = fs
        self._mounts = {mount.path: mount for mount in fs.mounts}
        self._roots: dict[str, list[str]] = {}
        self._open = ExitStack()
        self._folder: str | None = None
        self._layers: list[int] = []

    def __enter__(self) -> HostView:
        return self

    def __exit__(self, *_error: Any) -> None:
        self._open.close()
        self._folder = None

    @cached_property
    def overlay(self) -> list[str]:
        """The writable layer's folder and then the image's, if they can be read."""
        driver = (self._fs.container.raw.get("GraphDriver") or {}).get("Data") or {}
        layers = [driver.get("UpperDir") or "", *filter(None, (driver.get("LowerDir") or "").split(":"))]
        return layers if all(map(_can_list, layers)) else []

    @cached_property
    def process(self) -> str | None:
        """The ID is looked for because an engine in a virtual machine names processes that are not this host's."""
        container = self._fs.container
        process = f"/proc/{container.raw['State'].get('Pid')}"
        with suppress(OSError):
            if container.id.encode() in Path(process, "cgroup").read_bytes():
                return process
        return None

    @cached_property
    def running_root(self) -> str | None:
        return f"{self.process}/root/" if self.process and _can_list(f"{self.process}/root/") else None

    def _roots_of(self, mount: Mount) -> list[str]:
        if mount.path not in self._roots:
            # A volume with options is mounted at its source only while some container runs.
            is_always_there = mount.source and not (mount.volume and self._fs.engine.volume_options(mount.volume))
            roots = self.overlay if mount.kind == LAYER else [mount.source] if is_always_there else []
            self._roots[mount.path] = roots if all(map(_can_list, roots)) else []
        return self._roots[mount.path]

    def _enter(self, folder: str) -> list[int]:
        """The folder in each layer that has it, uppermost first, or none if that cannot be told."""
        if folder != self._folder:
            self._open.close()
            self._folder, self._layers = folder, []
            mount = self._fs.holder(folder)
            ways = [(root, folder[len(mount.path) :]) for root in self._roots_of(mount)]
            try:
                for root, below in ways or [(root, folder) for root in filter(None, [self.running_root])]:
                    with suppress(*_ABSENT):
                        self._layers.append(_open_folder(root, below))
                        self._open.callback(os.close, self._layers[-1])
            except OSError:
                self._layers = []
        return self._layers

    def copies(self, path: str) -> Iterator[tuple[bytes, os.stat_result]]:
        """The entry in each layer that has it. The first is what the container sees. Raises OSError."""
        folder, _separator, name = (path, "/", ".") if path in self._mounts else path.rpartition("/")
        for layer in self._enter(folder or "/"):
            try:
                yield _place(layer, name), os.lstat(paths.as_bytes(name), dir_fd=layer)
            except FileNotFoundError:
                continue

    def _children(self, folder: str) -> Iterator[os.DirEntry[bytes]]:
        if not (layers := self._enter(folder)):
            raise PermissionError(folder)
        with os.scandir(_place(layers[0])) as children:
            yield from children

    def paths_in(self, folder: str) -> list[str]:
        """Return what a folder holds; in an overlay, in the uppermost layer. Raises OSError."""
        return [_path_of(child, folder) for child in self._children(folder)]

    def sockets_in(self, folder: str) -> list[str]:
        """Raises OSError."""
        found = []
        for child in self._children(folder):
            if not (child.is_symlink() or child.is_file() or child.is_dir()):
                with suppress(FileNotFoundError):
                    if stat.S_ISSOCK(child.stat(follow_symlinks=False).st_mode):
                        found.append(_path_of(child, folder))
        return found

    def walk(self, top: str, wanted: Callable[[str], bool]) -> Iterator[tuple[str, os.stat_result]]:
        """All that is wanted below `top`; in an overlay, of the uppermost layer. Raises OSError."""
        folders = [top]
        while folders:
            # The caller may look at other places, which closes this folder.
            found = []
            for child in self._children(folder := folders.pop()):
                with suppress(FileNotFoundError):
                    if wanted(path := _path_of(child, folder)):
                        found.append((path, child.stat(follow_symlinks=False)))
            for path, status in found:
                yield path, status
                if stat.S_ISDIR(status.st_mode):
                    folders.append(path)
