"""Tell a state that has suddenly lost most of itself, as when a mount came back empty. No I/O."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from ...core import paths
from ..format.backup_summary import BackupSummary
from ..format.manifest import Manifest

HELD_FOR_SHRINK = "the state shrank suddenly after it"
# A loss smaller than these is no news, whatever its share.
_LEAST_ENTRIES = 5
_LEAST_BYTES = 64 << 10
# The most that are held for shrinks at one time.
MOST_HELD = 3


def has_halved(entries: tuple[int, int], size: tuple[int, int]) -> bool:
    """Each is (before, after)."""
    return any(
        after * 2 < before and before - after >= least
        for (before, after), least in ((entries, _LEAST_ENTRIES), (size, _LEAST_BYTES))
    )


def is_wipe(before: BackupSummary, after: BackupSummary) -> bool:
    """Tell a shrink that took most files, or some in a new container, from one of a few large files."""
    has_lost_some_in_a_move = before.container_id != after.container_id and after.files < before.files
    return has_lost_some_in_a_move or has_halved((before.files, after.files), (0, 0))


def are_comparable(one: Manifest, other: Manifest) -> bool:
    return one.scope.selection == other.scope.selection


def shrunk_places(before: Manifest, after: Manifest) -> list[str]:
    (entries, sizes), (entries_now, sizes_now) = _measured(before), _measured(after)
    # A state can be small, and a new container that lacks it is news at any size.
    has_moved = before.container_id != after.container_id
    return [
        top
        for top in entries
        if (top != "/" and entries[top] > 1 >= entries_now[top])
        or has_halved((entries[top], entries_now[top]), (sizes[top], sizes_now[top]))
        or (has_moved and sizes_now[top] * 2 < sizes[top] and entries_now[top] < entries[top])
    ]


def still_needed(earlier: Mapping[str, Mapping[str, int]], newest: Mapping[str, int]) -> list[str]:
    """Return which of the backups that are held for earlier shrinks stay held beside the newest, by their files' sizes.

    One whose files have all grown back, as a rotated log does, holds nothing of its own. Of the others, the one that
    lost the most files stays, and the next one if it too lost many. So no number of rotations displaces a wipe.
    """
    lost = {
        backup_id: sum(path not in newest or has_halved((0, 0), (size, newest[path])) for path, size in files.items())
        for backup_id, files in earlier.items()
    }
    ranked = sorted(filter(lost.__getitem__, lost), key=lambda backup_id: (-lost[backup_id], backup_id))
    return ranked[:1] + [backup_id for backup_id in ranked[1 : MOST_HELD - 1] if lost[backup_id] >= _LEAST_ENTRIES]


def _measured(manifest: Manifest) -> tuple[Counter[str], Counter[str]]:
    state = [part for part in manifest.parts if part.restored and (part.root or not manifest.scope.paths)]
    sizes = Counter({part.top: part.bytes for part in state})
    for database in manifest.databases or ():
        if tops := [top for top in sizes if paths.is_within(database.path, top)]:
            sizes[max(tops, key=len)] -= database.log_bytes
    return Counter({part.top: part.entries for part in state}), sizes
