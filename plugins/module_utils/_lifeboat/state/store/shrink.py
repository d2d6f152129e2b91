"""Detect that a state has suddenly lost most of its content, as when a mount came back empty. No I/O."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from ...core import paths
from ..format.backup_summary import BackupSummary
from ..format.manifest import Manifest

# This text is stored in HOLD files and compared with them, so it must not change.
HELD_FOR_SHRINK = "the state shrank suddenly after it"
# A loss smaller than these is ignored, whatever its share.
_MIN_ENTRIES = 5
_MIN_BYTES = 64 << 10
# The maximum number of backups that are held for shrinks at one time.
MAX_HELD = 3


def has_halved(entries: tuple[int, int], size: tuple[int, int]) -> bool:
    """Return whether the entries or the bytes fell by more than half. Each argument is (before, after)."""
    return any(
        after * 2 < before and before - after >= minimum
        for (before, after), minimum in ((entries, _MIN_ENTRIES), (size, _MIN_BYTES))
    )


def is_wipe(before: BackupSummary, after: BackupSummary) -> bool:
    """Return whether a shrink lost most files, or any in a new container, rather than a few large ones."""
    has_lost_some_in_a_move = before.container_id != after.container_id and after.files < before.files
    return has_lost_some_in_a_move or has_halved((before.files, after.files), (0, 0))


def are_comparable(one: Manifest, other: Manifest) -> bool:
    """Return whether two backups were asked to hold the same files."""
    return one.scope.selection == other.scope.selection


def shrunk_paths(before: Manifest, after: Manifest) -> list[str]:
    """Return the roots of the parts that hold far less in `after` than in `before`."""
    entries, sizes = _measured(before)
    entries_now, sizes_now = _measured(after)
    is_new_container = before.container_id != after.container_id

    def has_shrunk(top: str) -> bool:
        is_emptied = top != "/" and entries[top] > 1 >= entries_now[top]
        # A state can be small, and a new container that lacks it matters at any size.
        is_lost_in_a_move = is_new_container and sizes_now[top] * 2 < sizes[top] and entries_now[top] < entries[top]
        is_halved = has_halved((entries[top], entries_now[top]), (sizes[top], sizes_now[top]))
        return is_emptied or is_lost_in_a_move or is_halved

    return [top for top in entries if has_shrunk(top)]


def still_needed(earlier: Mapping[str, Mapping[str, int]], newest: Mapping[str, int]) -> list[str]:
    """Return the IDs of the backups held for earlier shrinks that must stay held beside the newest.

    Each backup is given as its files' sizes by path. One whose files have all grown back, as a rotated log does, holds
    nothing unique. Of the others, the one that lost the most files stays, and so does the next if it also lost many. So
    no number of log rotations displaces the backup from before a wipe.
    """
    lost = {
        backup_id: sum(path not in newest or has_halved((0, 0), (size, newest[path])) for path, size in files.items())
        for backup_id, files in earlier.items()
    }
    ranked = sorted(filter(lost.__getitem__, lost), key=lambda backup_id: (-lost[backup_id], backup_id))
    return ranked[:1] + [backup_id for backup_id in ranked[1 : MAX_HELD - 1] if lost[backup_id] >= _MIN_ENTRIES]


def _measured(manifest: Manifest) -> tuple[Counter[str], Counter[str]]:
    """Return the entries and the bytes of each part of the state, without the databases' logs."""
    state = [part for part in manifest.parts if part.restored and (part.root or not manifest.scope.paths)]
    sizes = Counter({part.top: part.bytes for part in state})
    for database in manifest.databases or ():
        if tops := [top for top in sizes if paths.is_within(database.path, top)]:
            sizes[max(tops, key=len)] -= database.log_bytes
    return Counter({part.top: part.entries for part in state}), sizes
