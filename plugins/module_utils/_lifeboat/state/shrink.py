"""Tell a state that has suddenly lost most of itself, as when a mount came back empty. No I/O."""

from __future__ import annotations

from collections import Counter

from ..core import paths
from .manifest import Manifest

HELD_FOR_SHRINK = "the state shrank suddenly after it"
# A loss smaller than these is no news, whatever its share.
_LEAST_ENTRIES = 5
_LEAST_BYTES = 64 << 10


def has_halved(entries: tuple[int, int], size: tuple[int, int]) -> bool:
    """Each is (before, after)."""
    return any(
        after * 2 < before and before - after >= least
        for (before, after), least in ((entries, _LEAST_ENTRIES), (size, _LEAST_BYTES))
    )


def are_comparable(one: Manifest, other: Manifest) -> bool:
    return one.scope.selection == other.scope.selection


def shrunk_places(before: Manifest, after: Manifest) -> list[str]:
    (entries, sizes), (entries_now, sizes_now) = _measured(before), _measured(after)
    return [
        top
        for top in entries
        if (top != "/" and entries[top] > 1 >= entries_now[top])
        or has_halved((entries[top], entries_now[top]), (sizes[top], sizes_now[top]))
    ]


def _measured(manifest: Manifest) -> tuple[Counter[str], Counter[str]]:
    state = [part for part in manifest.parts if part.restored and (part.root or not manifest.scope.paths)]
    sizes = Counter({part.top: part.bytes for part in state})
    for database in manifest.databases or ():
        if tops := [top for top in sizes if paths.is_within(database.path, top)]:
            sizes[max(tops, key=len)] -= database.log_bytes
    return Counter({part.top: part.entries for part in state}), sizes
