"""What a backup does not hold, or cannot vouch for: paths by aspect. docs/state.md explains each."""

from __future__ import annotations

from dataclasses import dataclass, field

XATTRS, TIMES, HOLES, SOCKETS = "xattrs", "subsecond_times", "holes", "sockets"
HARD_LINKS, EDITS, DELETIONS = "hard_links", "same_size_edits", "deletions"
# The files that keep a live copy from being of one moment.
ONE_MOMENT = "one_moment"


@dataclass
class Gaps:
    not_carried: dict[str, list[str]] = field(default_factory=dict)
    not_checked: dict[str, list[str]] = field(default_factory=dict)

    def lose(self, aspect: str, path: str) -> None:
        self.not_carried.setdefault(aspect, []).append(path)

    def doubt(self, top: str, *aspects: str) -> None:
        for aspect in aspects:
            if top not in self.not_checked.setdefault(aspect, []):
                self.not_checked[aspect].append(top)
