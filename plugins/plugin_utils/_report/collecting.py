"""Read the reports that were fetched from hosts that heal themselves."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from ...module_utils._lifeboat.core.text import one_line
from .files import parse
from .merging import time_of
from .model import build, new_run, offline
from .schema import Entry, ReportError
from .wording import when

_STALE = timedelta(days=1)
_WATCH = "Run `ansible-playbook lifeboat.recovery.watch`."


def reports_of(collected: Mapping[str, Any]) -> Iterator[Entry]:
    """Yield each fetched report, and one more for the hosts that gave none.

    A host's report counts only for that host, and a bad one does not keep the others from being reported.
    """
    run = new_run("report")
    silent = []
    for name, registered in collected.items():
        problems = []
        for call in registered.get("results") or [registered]:
            if call.get("skipped"):
                continue
            user = call.get("__lifeboat_owner") or None
            if call.get("unreachable"):
                problems = [offline(one_line(str(call.get("msg"))))]
                break
            try:
                yield _own_report(name, user, call, run)
            except ReportError as error:
                problems.append({**_problem(call, str(error)), "user": user})
        if problems:
            silent.append({"name": name, "problems": problems})
    if silent:
        yield build([run], silent)


def _own_report(name: str, user: str | None, call: Entry, now: Entry) -> Entry:
    """Return a fetched report, reduced to the host that it came from. Add a problem if it is stale."""
    if "content" not in call:
        raise ReportError(" ".join(str(call[key]) for key in ("msg", "module_stderr") if call.get(key)))
    report = parse(base64.b64decode(call["content"]), str(call["source"]))
    hosts = report["hosts"]
    own = hosts if len(hosts) == 1 else [host for host in hosts if host["name"] in (name, "localhost")]
    if not own:
        raise ReportError(f"{call['source']} is about other hosts")
    host = {**own[0], "name": name, "self_named": False}
    last = time_of(next(run for run in report["runs"] if run["id"] == host["run"]))
    if time_of(now) - last > _STALE:
        message = f"its last run{f' for {user}' if user else ''} was at {when(last.isoformat())}"
        host["problems"].append({"code": "report-stale", "layer": "host", "msg": message, "hint": _WATCH})
        host["outcome"] = "needs_operator"
    if user:
        host.update(users=[user], problems=[{"user": user, **problem} for problem in host["problems"]])
    return build(report["runs"], [host])


def _problem(call: Entry, why: str) -> Entry:
    """Return the error for a report that is missing or unreadable."""
    if "content" not in call and "file not found" in why.lower():
        code, hint = "report-missing", _WATCH
    else:
        code, hint = "report-unreadable", "Run `ansible-playbook lifeboat.recovery.status`."
    return {"code": code, "layer": "host", "msg": one_line(why), "hint": hint}
