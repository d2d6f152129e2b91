"""Tell what has happened to a sandbox since some time, from its incidents and its audit trail."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import Any

from ..core.parsing import times
from ..repair.diagnosis import Diagnosis
from ..sandbox import audit, incidents
from ..sandbox.incidents import Incident

Event = dict[str, str]

_ENDINGS = (audit.FINISHED, audit.FAILED, audit.INTERRUPTED)
# A recreate is several calls. After one of these actions, the next call belongs to it.
_UNFINISHED_STEPS = ("stop", "save", "stage", "restore", "prove")
_MAX_SECONDS_BETWEEN_STEPS = 900
_TAKING_IT_DOWN = {"restore", "restart", "commit", "roll-back"}
_MAX_SHOWN = 50


def since(directory: Path, start: datetime, now: Diagnosis, *, is_busy: bool) -> list[dict[str, Any]]:
    """Return the incidents, and the work outside them, that ended after `start` or go on. The oldest comes first."""
    cutoff = start.strftime(times.FORM)
    known = _incidents(directory, now, is_busy=is_busy)
    calls = _calls(list(audit.newest_first(directory))[::-1])
    found = []
    for incident in known:
        within = [call for call in calls if incident.began <= call[0]["time"] <= (incident.ended or call[0]["time"])]
        calls = [call for call in calls if call not in within]
        found.append(_describe_incident(incident, [event for call in within for event in call]))
    found += filter(None, map(_describe_work, _pieces_of_work(calls)))
    recent = (each for each in found if (each["ended"] or cutoff) >= cutoff)
    return sorted(recent, key=lambda each: str(each["began"]))[-_MAX_SHOWN:]


def _incidents(directory: Path, now: Diagnosis, *, is_busy: bool) -> list[Incident]:
    """Return the recorded incidents, newest first, brought up to date with the diagnosis."""
    known = list(incidents.newest_first(directory))
    is_open = bool(known) and known[0].ended is None
    if now.fault is None or now.stopped_on_purpose:
        return [known[0].ended_unseen(now.container), *known[1:]] if is_open else known
    if is_open and incidents.ended_between(directory, known[0], now.container):
        known, is_open = [known[0].ended_unseen(now.container), *known[1:]], False
    return known if is_open or is_busy else [Incident.of(now.fault, now.container), *known]


def _seconds(began: str, ended: str) -> int:
    return max(0, int((times.parsed(ended) - times.parsed(began)).total_seconds()))


def _what_was_done(events: list[Event]) -> dict[str, Any]:
    """Return the actions among the events, each once, and why the last call failed if it did."""
    actions = dict.fromkeys(event["action"] for event in events if event["action"] not in _ENDINGS)
    has_failed = bool(events) and events[-1]["action"] in (audit.FAILED, audit.INTERRUPTED)
    return {"actions": list(actions), "failure": events[-1]["detail"] if has_failed else None}


def _describe_incident(incident: Incident, events: list[Event]) -> dict[str, Any]:
    return {
        **{key: getattr(incident, key) for key in ("began", "ended", "code", "msg")},
        "down_seconds": _seconds(incident.began, incident.ended or audit.timestamp()),
        "down_bound": None if incident.is_exact else "at least",
        **_what_was_done(events),
    }


def _calls(events: list[Event]) -> list[list[Event]]:
    """Group events by the module call that wrote them."""
    calls: list[list[Event]] = []
    for event in events:
        if not calls or calls[-1][-1]["action"] in _ENDINGS:
            calls.append([])
        calls[-1].append(event)
    return calls


def _pieces_of_work(calls: list[list[Event]]) -> list[list[Event]]:
    """Join the calls of each recreate."""
    pieces: list[list[Event]] = []
    for call in calls:
        if pieces and _is_next_step(pieces[-1], call[0]):
            pieces[-1] += call
        else:
            pieces.append([*call])
    return pieces


def _is_next_step(piece: list[Event], event: Event) -> bool:
    actions = _what_was_done(piece)["actions"]
    is_under_way = actions == list(_UNFINISHED_STEPS[: len(actions)]) and piece[-1]["action"] == audit.FINISHED
    follows = event["action"] in (*(*_UNFINISHED_STEPS, "commit")[len(actions) : len(actions) + 1], "roll-back")
    return is_under_way and follows and _seconds(piece[-1]["time"], event["time"]) < _MAX_SECONDS_BETWEEN_STEPS


def _describe_work(events: list[Event]) -> dict[str, Any] | None:
    """Describe work that no fault called for, or return None if it only managed backups and went well."""
    done = _what_was_done(events)
    if not done["failure"] and set(done["actions"]) <= set(audit.BACKUP_ACTIONS):
        return None
    began, ended = events[0]["time"], events[-1]["time"]
    was_down = not _TAKING_IT_DOWN.isdisjoint(done["actions"])
    down = {"down_seconds": _seconds(began, ended) if was_down else None, "down_bound": "at most" if was_down else None}
    return {"began": began, "ended": ended, "code": None, "msg": None, **down, **done}
