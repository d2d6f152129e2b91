"""Translate file owners on a Docker that runs with `--userns-remap`.

Its archives show the IDs on the disk, but it reads those in an upload as the container's.
"""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..client import Engine
from ..container import Container

# Each is a first ID on the disk, and a count. In the container they follow one another from 0.
Ranges = list[tuple[int, int]]
_ALL_IDS = 1 << 32


class Remapping(NamedTuple):
    """The ranges of user and group IDs that containers have on the disk."""

    users: Ranges
    groups: Ranges

    def inside(self, uid: int, gid: int) -> tuple[int, int]:
        """Return an owner as the container sees it. An ID that is outside the ranges stays as it is."""
        return _inside(uid, self.users), _inside(gid, self.groups)


def remapping_of(engine: Engine, container: Container) -> Remapping | None:
    """Return the remapping that applies to a container, or None."""
    is_remapped = "name=userns" in (engine.info.get("SecurityOptions") or ())
    # The engine names its data directory after the IDs that root has on the disk.
    root = re.search(r"/([0-9]+)\.([0-9]+)\Z", engine.root)
    if not (is_remapped and root) or container.host_config.get("UsernsMode") == "host":
        return None
    return Remapping(_ranges("/etc/subuid", int(root[1])), _ranges("/etc/subgid", int(root[2])))


def _ranges(file: str, first: int) -> Ranges:
    """Return the ranges of the user whose first range begins at `first`, or one unlimited range if there is none."""
    by_user: dict[str, Ranges] = {}
    with suppress(OSError, UnicodeError):
        for user, start, count in re.findall(r"(?m)^([^:#\s]+):([0-9]+):([0-9]+)$", Path(file).read_text()):
            by_user.setdefault(user, []).append((int(start), int(count)))
    ordered = (ranges for found in by_user.values() for ranges in (found, sorted(found)))
    return next((ranges for ranges in ordered if ranges[0][0] == first), [(first, _ALL_IDS)])


def _inside(number: int, ranges: Ranges) -> int:
    below = 0
    for start, count in ranges:
        if start <= number < start + count:
            return below + number - start
        below += count
    return number
