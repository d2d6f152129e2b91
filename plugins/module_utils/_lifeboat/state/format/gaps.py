"""Record what a backup does not hold or could not check, as paths by aspect. docs/state.md explains each aspect."""

from __future__ import annotations

from dataclasses import dataclass, field

XATTRS, TIMES, HOLES, SOCKETS = "xattrs", "subsecond_times", "holes", "sockets"
HARD_LINKS, EDITS, DELETIONS = "hard_links", "same_size_edits", "deletions"
# The files that changed during a live copy, so that it is not of one moment.
ONE_MOMENT = "one_moment"
# The attachments of a NemoClaw v1 deployment that could not be made.
DEPLOYMENT = "deployment"


@dataclass
class Gaps:
    """The paths that are known to lose something, and the trees in which an aspect could not be checked."""

    not_carried: dict[str, list[str]] = field(default_factory=dict)
    not_checked: dict[str, list[str]] = field(default_factory=dict)

    def add_not_carried(self, aspect: str, path: str) -> None:
        """Record that a restore will not bring back this aspect of `path`."""
        self.not_carried.setdefault(aspect, []).append(path)

    def add_not_checked(self, top: str, *aspects: str) -> None:
        """Record that these aspects could not be checked at or below `top`."""
        for aspect in aspects:
            if top not in self.not_checked.setdefault(aspect, []):
                self.not_checked[aspect].append(top)
