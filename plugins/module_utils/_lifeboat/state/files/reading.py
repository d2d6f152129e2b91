"""Read chosen entries from a container: through a direct view if there is one, or else through the engine."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from ...core import paths
from ...engine.container import STOPPED
from ...engine.files.filesystem import BIND, Filesystem
from ...engine.view.client import View
from ...engine.view.status import Status, is_file, is_socket
from ..tar.tarstream import Entry
from .archives import ArchiveReader
from .entries import HardLinks, Link, entry_of, opened_entry

Wanted = Callable[[str], bool]
# A path, its status, and its earlier name if it has one.
Found = tuple[str, bytes, "Link | None"]
_BATCH = 256


def mangled_parent_of(path: str) -> str | None:
    """Return the directory above the first name in `path` that the list of changes mangles, or None."""
    if path.isascii():
        return None
    before, mangled, _after = paths.as_listed(path).partition(paths.MANGLED)
    return paths.parent(before) if mangled else None


def outside_of(directories: Iterable[str]) -> Wanted:
    """Return a predicate that is true for paths that are neither at nor below any of `directories`."""
    exact = frozenset(directories)
    if len(exact) > 50:
        return lambda path: path not in exact and exact.isdisjoint(paths.ancestors(path))
    prefixes = tuple(f"{directory}/" for directory in exact)
    return lambda path: path not in exact and not path.startswith(prefixes)


def scan(view: View, top: str, deep: bool, wanted: Wanted, *, prune: bool = True) -> Iterator[tuple[str, bytes]]:
    """Yield the path and status of the wanted entries at `top` and, if `deep`, below it.

    With `prune`, nothing below a directory is wanted unless that is.
    """
    is_wanted = True
    for path, status in view.walk(top, lambda _path: deep and (is_wanted or not prune)):
        if is_wanted := wanted(path):
            yield path, status


def read(
    fs: Filesystem,
    reads: Iterable[tuple[str, bool]],
    wanted: Wanted,
    *,
    prune: bool = False,
    is_needed: Callable[[str, bytes], bool] = lambda _path, _status: True,
) -> Iterator[Entry]:
    """Yield the wanted entries at each path and, for a deep read, below it. A missing path yields nothing.

    With a view, `prune` is as for `scan`, and `is_needed` can drop an entry by its status before it is opened.
    """
    archives, links = ArchiveReader(fs), HardLinks()
    with fs.engine.views.keeping():
        for top, deep in reads:
            if (view := fs.view_of(top)) is None:
                yield from archives.read(top, deep, wanted)
                continue
            scanned = scan(view, top, deep, wanted, prune=prune)
            found = (
                (path, status, links.of(path, status, top))
                for path, status in scanned
                if is_needed(path, status) and not is_socket(status)
            )
            at_rest = fs.container.run_state == STOPPED and fs.holder(top).kind != BIND
            while batch := list(islice(found, _BATCH)):
                yield from (entry for entry, _status in with_content(fs, view, batch, at_rest=at_rest))


def peek(fs: Filesystem, path: str) -> Iterator[Entry]:
    """Yield the entry at one path, in the quickest way. It may lack the metadata that only a view shows."""
    with fs.engine.views.keeping():
        if fs.view_of(path, if_cheap=True):
            yield from read(fs, [(path, False)], lambda _path: True)
        else:
            yield from ArchiveReader(fs).read(path, False, lambda _path: True)


def has_content(status: bytes, link: Link | None) -> bool:
    """Return whether a tar holds content for this entry."""
    return is_file(status) and not (link and link.is_in_tar)


def with_content(fs: Filesystem, view: View, found: Sequence[Found], *, at_rest: bool) -> Iterator[tuple[Entry, bytes]]:
    """Yield each entry and its status, which for a file is that at its opening. A file that has gone is left out."""
    files = view.open(path for path, status, link in found if has_content(status, link))
    for path, status, link in found:
        if not has_content(status, link):
            yield entry_of(fs, path, Status.of(status), link), status
        elif opened := next(files):  # pylint: disable=stop-iteration-return
            yield opened_entry(fs, path, opened, link, at_rest=at_rest), opened[0]


def names_in_root(fs: Filesystem) -> list[str]:
    """Return the paths directly in `/`. Without a view, this reads the entire container."""
    with fs.engine.views.keeping():
        if view := fs.view_of("/"):
            return [path for path, _status in view.children("/")]
    return [entry.path for entry in ArchiveReader(fs).read("/", True, lambda path: paths.parent(path) == "/")]
