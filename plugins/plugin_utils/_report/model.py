"""Build and validate a report, which says what each run found on each host."""

from __future__ import annotations

import re
import secrets
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

from .schema import OUTCOMES, Entry, ReportError, check_hosts, check_runs, parse_time

FORMAT = 1
NEEDING_OPERATOR = ("needs_operator", "rolled_back")


def worst(outcomes: Iterable[str]) -> str:
    """Return the outcome that most needs attention."""
    return min(outcomes, key=OUTCOMES.index, default="healthy")


def offline(why: str) -> Entry:
    """Return the error of a host that did not answer."""
    return {"code": "host-offline", "layer": "host", "msg": why, "hint": "Run again when it is back."}


def outcome_of_problem(problem: Mapping[str, Any]) -> str:
    return {"host-offline": "offline", "rollout-halted": "deferred"}.get(problem["code"], "needs_operator")


def outcome_of_parts(host: Mapping[str, Any]) -> str:
    """Return the worst outcome among a host's problems and sandboxes."""
    return worst([*map(outcome_of_problem, host["problems"]), *(sandbox["outcome"] for sandbox in host["sandboxes"])])


def is_unchecked(host: Mapping[str, Any]) -> bool:
    """Return whether a host had nothing to look at. Its outcome is `healthy`, which people must not be told."""
    return bool(host["outcome"] == "healthy" and not (host["sandboxes"] or host["problems"]))


def new_run(playbook: str) -> Entry:
    """Return the entry of a run that starts and finishes now."""
    now = datetime.now(timezone.utc).isoformat(timespec="seconds")
    return {"id": secrets.token_hex(6), "playbook": playbook, "check_mode": False, "started": now, "finished": now}


def build(runs: Sequence[Mapping[str, Any]], hosts: Sequence[Mapping[str, Any]]) -> Entry:
    """Return a report of validated copies of runs and hosts, with defaults, a summary, and problems first."""
    known = sorted(check_runs(runs, "runs"), key=lambda run: parse_time(run["started"]))
    entries = check_hosts(hosts, "hosts")
    ids = {run["id"] for run in known}
    for host in entries:
        _complete(host, ids)
    entries.sort(key=_problems_first)
    sandboxes = [sandbox for host in entries for sandbox in host["sandboxes"]]
    summary = {
        "outcome": worst(host["outcome"] for host in entries),
        "needs_operator": any(host["outcome"] in NEEDING_OPERATOR for host in entries),
        "halted": any(run["halted"] for run in known),
        "hosts": _counts(entries),
        "sandboxes": _counts(sandboxes),
    }
    return {"format": FORMAT, "runs": known, "summary": summary, "hosts": entries}


def checked(report: Any, source: str) -> Entry:
    """Return a validated copy of a report. Raise ReportError, naming `source`, if it is not one."""
    if not isinstance(report, Mapping) or not {"format", "runs", "hosts"} <= report.keys():
        raise ReportError(f"{source} is not a report: it needs the keys format, runs and hosts")
    if report["format"] != FORMAT:
        raise ReportError(f"{source} has format {report['format']!r:.20}, and this release reads only {FORMAT}")
    try:
        return build(report["runs"], report["hosts"])
    except ReportError as error:
        raise ReportError(f"{source} is not a valid report: {error}") from None


def _complete(host: Entry, run_ids: set[str]) -> None:
    """Fill in a host's run and outcome, and sort its sandboxes. Raise ReportError if it names an unknown run."""
    if host["run"] is None and len(run_ids) == 1:
        (host["run"],) = run_ids
    for sandbox in host["sandboxes"]:
        sandbox["run"] = sandbox["run"] or host["run"]
    for part in (host, *host["sandboxes"], *host["problems"]):
        if (run := part.get("run", host["run"])) not in run_ids:
            raise ReportError(f"the host {host['name']!r} names the run {run!r}, which is not among the runs")
    if host["outcome"] == "offline" and not host["problems"]:
        host["problems"].append(offline("it did not answer"))
    given = host["outcome"] or outcome_of_parts(host)
    host["outcome"] = worst([given, *(sandbox["outcome"] for sandbox in host["sandboxes"])])
    host["sandboxes"].sort(key=_problems_first)


def _problems_first(entry: Entry) -> tuple[int, str, str]:
    """Return a sort key: by outcome, then by name with numbers in numeric order."""
    numbers_in_order = re.sub(r"\d+", lambda digits: digits[0].zfill(12), entry["name"])
    return OUTCOMES.index(entry["outcome"]), numbers_in_order, entry["name"]


def _counts(entries: Sequence[Entry]) -> dict[str, int]:
    counted = Counter(entry["outcome"] for entry in entries)
    return {"total": len(entries), **{outcome: counted[outcome] for outcome in OUTCOMES}}
