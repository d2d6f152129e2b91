"""List a report's incidents across its hosts, for the table and the page's timeline."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from . import wording
from .merging import time_of
from .rows import Row
from .schema import Entry, parse_time

# In percent of the timeline, so that an outage of seconds can still be seen.
_MIN_WIDTH = 0.6


@dataclass(frozen=True)
class Incident:
    """One time that a sandbox was broken, or was worked on."""

    row: Row
    facts: Entry

    @property
    def tone(self) -> str:
        """Return the outcome whose colour it has."""
        if not self.facts["ended"]:
            return "needs_operator"
        if self.facts["failure"] and not self.facts["code"]:
            return "rolled_back"
        return "repaired" if self.facts["code"] else "stopped"

    @property
    def cause(self) -> str:
        return f"{self.facts['msg']} [{self.facts['code']}]" if self.facts["code"] else "no fault was recorded"

    @property
    def done(self) -> str:
        actions = ", ".join(self.facts["actions"]) or "nothing"
        return f"{actions}; it ended with {self.facts['failure']}" if self.facts["failure"] else actions

    @property
    def down(self) -> str:
        if (seconds := self.facts["down_seconds"]) is None:
            return "-"
        bound = self.facts["down_bound"]
        words = [
            bound,
            wording.duration(seconds, round_up=bound == "at most"),
            None if self.facts["ended"] else "so far",
        ]
        return " ".join(filter(None, words))


@dataclass(frozen=True)
class Timeline:
    """The incidents of a report, oldest first, and the time that was asked about."""

    start: datetime
    end: datetime
    incidents: list[Incident]

    def extent_of(self, incident: Incident) -> tuple[float, float]:
        """Return where an incident begins on the timeline, and its width, in percent."""
        span = max(1.0, (self.end - self.start).total_seconds())
        ends = (
            parse_time(incident.facts["began"]),
            parse_time(incident.facts["ended"]) if incident.facts["ended"] else self.end,
        )
        left, right = (min(100.0, max(0.0, (each - self.start).total_seconds() / span * 100)) for each in ends)
        width = max(_MIN_WIDTH, right - left)
        return round(min(left, 100 - width), 2), round(width, 2)

    def lines(self) -> Iterator[str]:
        """Yield the part of the table."""
        since = wording.when(self.start.isoformat())
        if not self.incidents:
            yield f"Since {since}: nothing is known to have broken."
            return
        yield f"Since {since}:"
        cells = [
            (
                wording.when(each.facts["began"], seconds=True),
                each.row.host["name"],
                each.row.label,
                each.down,
                each.cause,
            )
            for each in self.incidents
        ]
        title, *aligned = wording.aligned([("BEGAN (UTC)", "HOST", "SANDBOX", "DOWN", "WHAT BROKE"), *cells])
        yield title
        for incident, line in zip(self.incidents, aligned):
            yield from (line, f"    done: {incident.done}")


def timeline_of(report: Entry, rows: Sequence[Row]) -> Timeline | None:
    """Return the timeline, or None if no run asked for one."""
    asking = [run for run in report["runs"] if run.get("since")]
    if not asking:
        return None
    found = [Incident(row, facts) for row in rows if row.sandbox for facts in row.sandbox.get("incidents", ())]
    found.sort(key=lambda each: parse_time(each.facts["began"]))
    return Timeline(min(parse_time(run["since"]) for run in asking), max(map(time_of, asking)), found)
