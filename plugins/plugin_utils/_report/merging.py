"""Several reports as one: the newest knowledge of each host."""

from __future__ import annotations

import socket
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import reduce

from .model import build, outcome_of_parts, worst
from .shape import Entry, moment

_PARTS = ("problems", "sandboxes")


def time_of(run: Entry) -> datetime:
    return moment(run["finished"] or run["started"])


def merge(reports: Sequence[Entry]) -> Entry:
    """Takes checked reports. The result is the same in any order, and merging it again changes nothing."""
    # A run may be there twice: under way, and finished.
    ordered = sorted(reports, key=lambda report: all(run["finished"] for run in report["runs"]))
    runs = {run["id"]: run for report in ordered for run in report["runs"]}
    entries = [host for report in ordered for host in report["hosts"]]
    name_of = _namer(entries)
    sightings: dict[str, list[Entry]] = defaultdict(list)
    for host in entries:
        sightings[name_of(host)] += _by_run({**host, "name": name_of(host)})
    hosts = [
        reduce(_updated, sorted(seen, key=lambda host: (time_of(runs[host["run"]]), host["run"])))
        for seen in sightings.values()
    ]
    used = {part.get("run") for host in hosts for part in (host, *host["problems"], *host["sandboxes"])}
    return build([run for run in runs.values() if run["id"] in used or not hosts], hosts)


def _namer(hosts: Sequence[Entry]) -> Callable[[Entry], str]:
    """Every host that heals itself is `localhost` in its own report. Here that name means this machine."""
    inventory_names = defaultdict(set)
    for host in hosts:
        if host["name"] not in ("localhost", host["hostname"]):
            inventory_names[host["hostname"]].add(host["name"])
    own_names = {host["name"] for host in hosts}

    def name_of(host: Entry) -> str:
        hostname = host["hostname"]
        if host["name"] != "localhost" or hostname in (None, socket.gethostname()):
            return str(host["name"])
        names = inventory_names[hostname]
        return str(next(iter(names)) if len(names) == 1 and hostname not in own_names else hostname)

    return name_of


def _by_run(host: Entry) -> Iterator[Entry]:
    """An entry of a merged report can hold what several runs saw, and each part has its own age."""
    runs = {host["run"], *(part.get("run", host["run"]) for key in _PARTS for part in host[key])}
    if len(runs) == 1:
        yield host
        return
    for run in runs:
        parts = {key: [part for part in host[key] if part.get("run", host["run"]) == run] for key in _PARTS}
        own: Entry = {} if run == host["run"] else {"run": run, "users": [], "notes": [], "batch": None}
        yield {**host, **parts, **own, "outcome": outcome_of_parts(parts)}


def _updated(old: Entry, new: Entry) -> Entry:
    """The newer entry, and what the older one knows that the newer run could not see."""
    is_offline = new["outcome"] == "offline"
    saw_nothing = is_offline or (new["problems"] and not new["sandboxes"])
    users = set(new["users"]) or {part.get("user") for key in _PARTS for part in new[key]} - {None}

    def is_unseen(part: Entry) -> bool:
        return bool(users) and part.get("user") not in (None, *users)

    sandboxes = [sandbox for sandbox in old["sandboxes"] if saw_nothing or is_unseen(sandbox)]
    problems = [
        {"run": old["run"], **problem}
        for problem in old["problems"]
        if problem["code"] != "host-offline" and (is_offline or is_unseen(problem))
    ]
    if old["run"] == new["run"]:
        problems = [problem for problem in problems if problem["run"] != new["run"]]
        sandboxes = [sandbox for sandbox in sandboxes if sandbox["run"] != new["run"]]
    kept = {"problems": problems, "sandboxes": sandboxes}
    return {
        **new,
        **{key: new[key] or old[key] for key in ("hostname", "platform", "gpu") if saw_nothing},
        **{key: new[key] + kept[key] for key in _PARTS},
        "outcome": worst([new["outcome"], outcome_of_parts(kept)]),
    }
