"""Record when a sandbox was found broken, why, and when it worked again. The writer holds the sandbox's lock."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ..core.errors import Failure
from ..core.io import logbook
from ..core.parsing import times, typed
from ..engine.container import STOPPED, Container
from . import audit
from .audit import timestamp

FORMAT = 1
FILES = ("incidents.jsonl", "incidents.1.jsonl")
_LONGEST_CRASH_LOOP_SECONDS = 600


@dataclass(frozen=True)
class Incident:
    """A time in which a sandbox was broken. It is written once when it is found, and again when it has ended."""

    began: str
    # Whether the engine told when it began. Otherwise that is when it was found.
    is_exact: bool
    code: str
    msg: str
    ended: str | None = None
    format: int = FORMAT

    @classmethod
    def of(cls, fault: Failure, container: Container | None) -> Incident:
        """Return the incident of a fault that has just been found."""
        exited = container.finished_at if container and container.run_state == STOPPED else 0
        return cls(timestamp(exited or None), bool(exited), fault.code.public_name, fault.message)

    def ended_unseen(self, container: Container | None) -> Incident:
        """Return it as ended without a repair: when the container was started since, or else now."""
        started = timestamp(container.started_time) if container else ""
        return replace(self, ended=started if started >= self.began else timestamp())


def newest_first(directory: Path) -> Iterator[Incident]:
    """Yield each incident once, as it was last written."""
    last = None
    for record in logbook.newest_first(directory, FILES):
        with suppress(ValueError):
            incident = typed.load(Incident, record, "incident")
            is_valid = incident.format == FORMAT and all(
                map(times.is_time, {incident.began, incident.ended or incident.began})
            )
            is_opening_of_last = last is not None and last.ended is not None and replace(last, ended=None) == incident
            if is_valid and not is_opening_of_last:
                yield incident
            last = incident


def _open_one(directory: Path) -> Incident | None:
    newest = next(newest_first(directory), None)
    return newest if newest and newest.ended is None else None


def ended_between(directory: Path, incident: Incident, container: Container | None) -> bool:
    """Return whether someone else has started the container since the last attempt, and it then ran for a while."""
    if container is None or container.run_state != STOPPED:
        return False
    last_attempt = next(
        (event["time"] for event in audit.newest_first(directory) if event["action"] == audit.FAILED), ""
    )
    has_lasted = container.finished_at - container.started_time > _LONGEST_CRASH_LOOP_SECONDS
    return has_lasted and timestamp(container.started_time) > max(incident.began, last_attempt)


def begin(directory: Path, fault: Failure, container: Container | None) -> None:
    """Record a fault, unless an incident is open already. Raise OSError if that fails."""
    if incident := _open_one(directory):
        if not ended_between(directory, incident, container):
            return
        end(directory, container)
    logbook.append(directory, FILES, asdict(Incident.of(fault, container)))


def end(directory: Path, container: Container | None = None) -> None:
    """End the open incident, if there is one. Give the `container` if it was not this run that repaired it."""
    if incident := _open_one(directory):
        logbook.append(directory, FILES, asdict(incident.ended_unseen(container)))
