"""Read a container's entries through the engine's archive API, where no direct view can be had."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from typing import IO, Any

from ...core import paths
from ...core.errors import Failure
from ...core.io import metered
from ...engine.connection import NO_SUCH_FILE
from ...engine.files.filesystem import Filesystem
from ..tar.item import NO_XATTRS, can_carry
from ..tar.tarstream import CUT_SHORT, Entry, read_entries

# A read that is larger than its buffer bypasses it.
_DEEP_BUFFER, _SHALLOW_BUFFER = 1 << 17, 1 << 15
# Docker 20.10 starts a process for each request, which takes far longer than sending this much.
_SMALL_DIRECTORY_BYTES = 1 << 18


class ArchiveReader:
    """Reads paths in order. The reads below a small directory are answered from the request for that directory."""

    def __init__(self, fs: Filesystem) -> None:
        self._fs = fs
        # The last small directory, its complete archive, and the paths in that.
        self._directory = ""
        self._archive = b""
        self._paths: set[str] = set()

    def read(self, path: str, deep: bool, wanted: Callable[[str], bool]) -> Iterator[Entry]:
        """Yield the wanted entries at a path and, if `deep`, below it."""
        # Hard links whose first name is not wanted, so their content was skipped and must be read again.
        orphans: dict[str, list[Entry]] = {}
        for entry in self._entries(path, deep):
            if not wanted(entry.path):
                continue
            if entry.info.islnk() and not wanted(entry.info.linkname):
                orphans.setdefault(entry.info.linkname, []).append(entry)
            else:
                yield entry
        for first, *others in orphans.values():
            for entry in _read_content_of_link(self._fs, first, path):
                yield entry
                for other in others:
                    other.become_link_to(first.path)
                    yield other

    def _entries(self, path: str, deep: bool) -> Iterator[Entry]:
        if path in self._paths:
            every = _parse(self._fs, io.BytesIO(self._archive), self._directory)
            return (each for each in every if each.path == path or (deep and paths.is_below(each.path, path)))
        if deep or paths.as_listed(path) != path:
            return _read_path(self._fs, path, deep)
        return self._read_ahead(path)

    def _read_ahead(self, path: str) -> Iterator[Entry]:
        """Yield the entry at `path`. If it is a small directory, first keep the archive of all that is in it."""
        if (reply := self._fs.read(path, _SHALLOW_BUFFER)) is None:
            return
        with metered.reader(reply, _SHALLOW_BUFFER, self._fs.engine.meter) as stream:
            recorder = _Recorder(stream)
            entries = _parse(self._fs, io.BufferedReader(recorder), path)
            if (first := next(entries, None)) is None:
                return
            if first.info.isdir() and (below := _paths_if_small(entries, recorder)):
                self._directory, self._archive, self._paths = path, bytes(recorder.recorded), below
            yield first


class _Recorder(io.RawIOBase):
    """A stream that keeps a copy of its start, up to just past the size of a small directory."""

    def __init__(self, source: io.BufferedReader) -> None:
        self._source = source
        self.recorded = bytearray()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._source.readinto1(buffer)
        if len(self.recorded) <= _SMALL_DIRECTORY_BYTES:
            self.recorded += buffer[:size]
        return size


def _paths_if_small(entries: Iterator[Entry], recorder: _Recorder) -> set[str]:
    """Read a directory's archive to its end, and return its paths. Return none if it cannot answer other reads."""
    found = set()
    try:
        for entry in entries:
            # A hard link has no content here, and a read of that name alone would have.
            if entry.info.islnk() or len(recorder.recorded) + entry.info.size > _SMALL_DIRECTORY_BYTES:
                return set()
            found.add(entry.path)
    except Failure as failure:
        # The file that changed while it was read may be none of those that are wanted.
        if failure.reason != CUT_SHORT:
            raise
        return set()
    return found if len(recorder.recorded) <= _SMALL_DIRECTORY_BYTES else set()


def is_truncated_by_a_change(failure: Failure) -> bool:
    """Return whether a read failed because a file changed during it.

    Docker truncates an archive where a file shrinks or disappears, and returns an error if that is the first file.
    """
    return failure.reason in (NO_SUCH_FILE, CUT_SHORT)


def _read_through_root(fs: Filesystem, path: str, deep: bool) -> Iterator[Entry]:
    """Yield the entries of a path directly in `/` by reading the archive of `/`.

    Docker spells a name that is not UTF-8 correctly only in the archive of a directory above it.
    """
    has_begun = False
    for entry in _read_path(fs, "/", deep=True):
        if entry.path == path or (deep and paths.is_below(entry.path, path)):
            has_begun = True
            yield entry
        elif has_begun:
            return


def _read_content_of_link(fs: Filesystem, link: Entry, top: str) -> Iterator[Entry]:
    """Yield, as a file of its own, a hard link that was found in the archive of `top`."""
    if paths.as_listed(link.path) == link.path:
        yield from _read_path(fs, link.path, deep=False)
        return
    # Docker gives an empty archive for a path that is not UTF-8, so the content is taken from the link's first name.
    for entry in _read_path(fs, top if paths.as_listed(top) == top else "/", deep=True):
        if entry.path == link.info.linkname:
            entry.path = link.path
            yield entry
            return


def _read_path(fs: Filesystem, path: str, deep: bool) -> Iterator[Entry]:
    if paths.parent(path) == "/" and paths.as_listed(path) != path:
        yield from _read_through_root(fs, path, deep)
        return
    buffer_size = _DEEP_BUFFER if deep else _SHALLOW_BUFFER
    archive = fs.read(path, buffer_size)
    if archive is None:
        return
    with metered.reader(archive, buffer_size, fs.engine.meter) as stream:
        for entry in _parse(fs, stream, path):
            yield entry
            if not deep:
                return


def _parse(fs: Filesystem, archive: IO[bytes], path: str) -> Iterator[Entry]:
    """Yield the entries of the engine's archive of `path`, with their owners as the container sees them."""
    for entry in read_entries(archive, paths.parent(path), path):
        entry.info.uid, entry.info.gid = fs.owner_inside(entry.info.uid, entry.info.gid, entry.path)
        entry.xattrs = {name: text for name, text in entry.xattrs.items() if can_carry(name)} or NO_XATTRS
        yield entry
