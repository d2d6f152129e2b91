"""Look at a container's files directly, with all their metadata. docs/state.md says how, and what that needs."""

from __future__ import annotations

import errno
import os
import re
import socket
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import groupby, islice
from typing import Any, NamedTuple

from ...core import limits, paths
from ...core.errors import Code, Failure, host_io
from . import server
from .status import is_directory

# As many files as are open at once.
_BATCH = 64


class Root(NamedTuple):
    """Where the server finds one mount: a directory, a file or an overlay's layers, and the path within that."""

    layers: tuple[bytes, ...]
    subpath: str = ""


class View:
    """A connection to a `server`. Paths are the container's own, and no symlink in them is followed.

    `mounts` has every mount by its path, deepest first. One whose root is None is treated as if it were not there.
    """

    def __init__(self, channel: socket.socket, mounts: Mapping[str, Root | None], container_id: str) -> None:
        self._channel = channel
        self._mounts = mounts
        self._doing = f"read the files of container {container_id}"
        self._above_mounts = {paths.parent(path) for path in mounts}
        self.is_broken = False

    def _mount_of(self, path: str) -> str:
        return next(top for top in self._mounts if paths.is_within(path, top))

    def covers(self, path: str) -> bool:
        return self._mounts[self._mount_of(path)] is not None

    def _name_in(self, top: str, path: str) -> bytes:
        root = self._mounts[top]
        return paths.as_bytes(f"{root.subpath if root else ''}/{path[len(top) :].lstrip('/')}".strip("/"))

    def _ask(self, top: str, method: str, *arguments: Any, is_slow: bool = False) -> tuple[Any, list[int]]:
        """Call a method of the server's `Tree` for one mount. The answer is None if what it looked at has gone."""
        if (root := self._mounts[top]) is None:
            return None, []
        timeout = self._channel.gettimeout()
        try:
            if is_slow:
                self._channel.settimeout(None)
            server.send(self._channel, (root.layers, method, arguments), [])
            (number, answer), files = server.receive(self._channel)
        except (OSError, EOFError) as error:
            # An engine that restarts takes its helper with it.
            self.is_broken = True
            raise Failure(Code.ENGINE_UNREACHABLE, f"cannot {self._doing}: {str(error) or 'it hung up'}") from error
        finally:
            if is_slow:
                self._channel.settimeout(timeout)
        if number:
            with host_io(f"{self._doing} in {top}"):
                raise OSError(number, os.strerror(number))
        return answer, files

    def status(self, path: str) -> bytes | None:
        """Return an entry's status, None if it is missing, or `server.UNREACHABLE`."""
        top = self._mount_of(path)
        status: bytes | None = self._ask(top, "status", self._name_in(top, path))[0]
        return status

    def children(self, directory: str) -> list[tuple[str, bytes]]:
        """Return the path and status of each entry of a directory, in the order of their names' bytes."""
        limits.check_path(directory)
        top = self._mount_of(directory)
        above = directory.rstrip("/") + "/"
        listed = self._ask(top, "children", self._name_in(top, directory))[0] or ()
        # Interned, because the index and the list of changes hold the same paths.
        found = [(sys.intern(above + name.decode("utf-8", "surrogateescape")), status) for name, status in listed]
        if directory not in self._above_mounts:
            return found
        mounted = ((path, self.status(path) if path in self._mounts else status) for path, status in found)
        return [(path, status) for path, status in mounted if status]

    def walk(self, top: str, descends: Callable[[str], bool]) -> Iterator[tuple[str, bytes]]:
        """Yield the path and status of `top` and all below it, each directory before its contents.

        `descends` is asked about a directory after that has been yielded.
        """
        top_status = self.status(top)
        pending = [iter([(top, top_status)] if top_status else ())]
        while pending:
            for path, status in pending[-1]:
                yield path, status
                if is_directory(status) and descends(path):
                    pending.append(iter(self.children(path)))
                    break
            else:
                pending.pop()

    def open(self, files: Iterable[str], flags: int = os.O_RDONLY) -> Iterator[tuple[bytes, int] | None]:
        """Yield each path's current status and an open descriptor, or None if it is no longer a regular file.

        A descriptor is valid until the next is taken. Only the container's own files are opened for writing.
        """
        for top, in_mount in groupby(files, self._mount_of):
            while batch := [self._name_in(top, path) for path in islice(in_mount, _BATCH)]:
                statuses, descriptors = self._ask(top, "open", batch, flags)
                try:
                    unused = list(reversed(descriptors))
                    for status in statuses or [None] * len(batch):
                        yield (status, unused.pop()) if status else None
                finally:
                    for descriptor in descriptors:
                        os.close(descriptor)

    def changes(self) -> dict[str, int]:
        """Return how an overlay's writable layer differs from its image, as the engines spell it."""
        names, kinds = self._ask("/", "changes", is_slow=True)[0]
        # One at a time, since a list of them would be a second copy of every path.
        listed = (paths.as_listed(paths.as_text(name[0])) for name in re.finditer(rb"[^\0]+", names))
        return dict(zip(map(sys.intern, listed), kinds))

    def gained_xattrs(self, path: str) -> set[str]:
        """Return the names of the extended attributes that an entry has and the image's lacks."""
        top = self._mount_of(path)
        return set(self._ask(top, "gained_xattrs", self._name_in(top, path))[0] or ())

    @contextmanager
    def writing(self, path: str, mtime_ns: int) -> Iterator[int]:
        """Yield a descriptor for writing to a file that exists, and then set its time."""
        for opened in self.open([path], os.O_WRONLY):
            with host_io(f"write {path}"):
                if opened is None:
                    raise OSError(errno.ENOENT, "it is not the file that was just made")
                yield opened[1]
        top = self._mount_of(path)
        self._ask(top, "set_mtime", self._name_in(top, path), mtime_ns)

    def remove(self, path: str) -> bool:
        """Delete a path and all below it. Return False if only the engine can, since the image has that path."""
        top = self._mount_of(path)
        return path != top and bool(self._ask(top, "remove", self._name_in(top, path), is_slow=True)[0])


class OpenViews:
    """The views that one call has open, since each may cost the start of a container."""

    def __init__(self) -> None:
        self._open: dict[tuple[str, object], tuple[View | None, ExitStack]] = {}
        self._depth = 0
        # The hashes of a status together with the index's item that the file was found to match.
        self.matches: set[int] = set()
        # Why the engine started no helper, if it did not.
        self.refusal = ""

    @contextmanager
    def keeping(self) -> Iterator[None]:
        """Keep the views that the block opens until the outermost such block ends."""
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            if not self._depth:
                self.close()

    def peek(self, container_id: str, purpose: object) -> View | None:
        """Return a view if it is open already."""
        view = self._open.get((container_id, purpose), (None,))[0]
        return view if view and not view.is_broken else None

    def get(self, container_id: str, purpose: object, connect: Callable[[ExitStack], View | None]) -> View | None:
        """Return a view, which `connect` opens if need be. That none can be had is remembered too."""
        if not self._depth:
            raise AssertionError("a view is opened only within `keeping`")
        key = container_id, purpose
        if key in self._open and (known := self._open[key][0]) and known.is_broken:
            self._open.pop(key)[1].close()
        if key not in self._open:
            with ExitStack() as cleanup:
                self._open[key] = connect(cleanup), cleanup.pop_all()
        return self._open[key][0]

    def close(self, container_id: str | None = None) -> None:
        """Close the views of one container, or all."""
        for key in [key for key in self._open if container_id in (None, key[0])]:
            self._open.pop(key)[1].close()
