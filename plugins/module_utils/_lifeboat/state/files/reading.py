"""Read chosen entries from a container."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from ...core import paths
from ...core.io import metered
from ...engine.files.filesystem import Filesystem
from ..tar.tarstream import Entry, read_entries
from .host_view import HostView

MANGLED = "\ufffd"
_UNDECODABLE = re.compile("[\udc80-\udcff]")

Wanted = Callable[[str], bool]


def as_listed(path: str) -> str:
    """Return a path as the engine's list of changes spells it: with bytes that are not UTF-8 mangled."""
    return path if path.isascii() else _UNDECODABLE.sub(MANGLED, path)


def mangled_parent_of(path: str) -> str | None:
    """Return the directory above the first name in `path` that the list of changes mangles, or None."""
    if path.isascii():
        return None
    before, mangled, _after = as_listed(path).partition(MANGLED)
    return paths.parent(before) if mangled else None


def outside_of(directories: Iterable[str]) -> Wanted:
    """Return a predicate that is true for paths that are neither at nor below any of `directories`."""
    exact = frozenset(directories)
    if len(exact) > 50:
        return lambda path: path not in exact and exact.isdisjoint(paths.ancestors(path))
    prefixes = tuple(f"{directory}/" for directory in exact)
    return lambda path: path not in exact and not path.startswith(prefixes)


def read(fs: Filesystem, reads: Iterable[tuple[str, bool]], wanted: Wanted) -> Iterator[Entry]:
    """Yield the wanted entries at each path and, for a deep read, below it. A missing path yields nothing."""
    for path, deep in reads:
        # Hard links whose first name is not wanted, so their content was skipped and must be read again.
        orphans: dict[str, list[Entry]] = {}
        for entry in _read_path(fs, path, deep):
            if not wanted(entry.path):
                continue
            if entry.info.islnk() and not wanted(entry.info.linkname):
                orphans.setdefault(entry.info.linkname, []).append(entry)
            else:
                yield entry
        for first, *others in orphans.values():
            for entry in _read_path(fs, first.path, deep=False):
                yield entry
                for other in others:
                    other.become_link_to(first.path)
                    yield other


def names_in_root(fs: Filesystem) -> list[str]:
    """Return the paths directly in `/`, or at least those that the container wrote.

    If the host cannot list them, this reads the entire container.
    """
    with HostView(fs) as view, suppress(OSError):
        return view.paths_in("/")
    return [entry.path for entry in _read_path(fs, "/", deep=True) if paths.parent(entry.path) == "/"]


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


def _read_path(fs: Filesystem, path: str, deep: bool) -> Iterator[Entry]:
    if paths.parent(path) == "/" and as_listed(path) != path:
        yield from _read_through_root(fs, path, deep)
        return
    # A read that is larger than this bypasses the buffer.
    buffer_size = 1 << 17 if deep else 1 << 15
    archive = fs.read(path, buffer_size)
    if archive is None:
        return
    with metered.reader(archive, buffer_size, fs.engine.meter) as stream:
        for entry in read_entries(stream, paths.parent(path), path):
            if fs.remapping:
                entry.info.uid, entry.info.gid = fs.remapping.inside(entry.info.uid, entry.info.gid)
            yield entry
            if not deep:
                return
