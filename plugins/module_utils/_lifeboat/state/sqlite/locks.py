"""Find the SQLite databases that a writer holds half written. This takes no lock, so no writer is ever held up."""

from __future__ import annotations

from contextlib import suppress

# The last byte of the range that a writer locks while it changes the database file itself.
_END_OF_EXCLUSIVE_LOCK = str((1 << 30) + 511)


def exclusively_locked_inodes() -> set[int]:
    """Return the inode numbers of the databases that are locked for writing. Any user can see them."""
    with suppress(OSError), open("/proc/locks") as table:
        rows = (row for row in map(str.split, table) if "WRITE" in row and row[-1] == _END_OF_EXCLUSIVE_LOCK)
        return {int(row[-3].rpartition(":")[2]) for row in rows if "->" not in row}
    return set()
