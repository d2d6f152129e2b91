"""Merge several reports into one that has the newest knowledge of each host."""

from __future__ import annotations

import socket
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import reduce

from .model import build, outcome_of_parts, worst
from .schema import Entry, parse_time

_PARTS = ("problems", "sandboxes")


def time_of(run: Entry) -> datetime:
    """Return when a run finished or, if it has not, when it started."""
    return parse_time(run["finished"] or run["started"])


def merge(reports: Sequence[Entry]) -> Entry:
    """Merge validated reports. The result is the same in any order, and merging is idempotent."""
    # A run may be there twice: under way, and finished.
    ordered = sorted(reports, key=lambda report: all(run["finished"] for run in report["runs"]))
    runs = {run["id"]: run for report in ordered for run in report["runs"]}
    entries = [host for report in ordered for host in report["hosts"]]
    name_of = _namer(entries)
    entries_by_name: dict[str, list[Entry]] = defaultdict(list)
    for host in entries:
        entries_by_name[name_of(host)] += _by_run({**host, "name": name_of(host), "self_named": _is_self_named(host)})
    hosts = [
        reduce(_updated, sorted(seen, key=lambda host: (time_of(runs[host["run"]]), host["run"])))
        for seen in entries_by_name.values()
    ]
    used = {part.get("run") for host in hosts for part in (host, *host["problems"], *host["sandboxes"])}
    return build([run for run in runs.values() if run["id"] in used or not hosts], hosts)


def _is_self_named(host: Entry) -> bool:
    """Return whether a host's name is its own choice, and not an inventory's."""
    return bool(host["name"] == "localhost" or (host["self_named"] and host["name"] == host["hostname"]))


def _namer(hosts: Sequence[Entry]) -> Callable[[Entry], str]:
    """Return a function that gives all entries of one machine the same name.

    A host that heals itself goes by `localhost` or by its hostname, and an inventory may know it by another name.
    """
    listed = {(host["hostname"], host["name"]) for host in hosts if not _is_self_named(host)}
    names_by_hostname = defaultdict(list)
    for hostname, name in listed:
        names_by_hostname[hostname].append(name)

    def name_of(host: Entry) -> str:
        name, hostname = host["name"], host["hostname"]
        is_this_machine = name == "localhost" and hostname == socket.gethostname()
        if not hostname or is_this_machine or (hostname, name) in listed:
            return str(name)
        names = names_by_hostname[hostname]
        return str(names[0] if len(names) == 1 else hostname)

    return name_of


def _by_run(host: Entry) -> Iterator[Entry]:
    """Split a host's entry into one for each run. In a merged report, each part has its own age."""
    runs = {host["run"], *(part.get("run", host["run"]) for key in _PARTS for part in host[key])}
    if len(runs) == 1:
        yield host
        return
    for run in runs:
        parts = {key: [part for part in host[key] if part.get("run", host["run"]) == run] for key in _PARTS}
        own: Entry = {} if run == host["run"] else {"run": run, "users": [], "notes": [], "batch": None}
        yield {**host, **parts, **own, "outcome": outcome_of_parts(parts)}


def _updated(old: Entry, new: Entry) -> Entry:
    """Return the newer entry, with what the older one knows that the newer run could not see."""
    is_offline = new["outcome"] == "offline"
    is_uncontacted = new["partial"] and not (new["users"] or new["problems"] or new["sandboxes"])
    saw_nothing = is_offline or is_uncontacted or (new["problems"] and not new["sandboxes"])
    users = _users(new)

    def is_unseen(part: Entry) -> bool:
        return bool(users) and part.get("user") not in (None, *users)

    def is_left_out(sandbox: Entry) -> bool:
        return bool(new["partial"]) and not any(_are_same(sandbox, other) for other in new["sandboxes"])

    sandboxes = [sandbox for sandbox in old["sandboxes"] if saw_nothing or is_unseen(sandbox) or is_left_out(sandbox)]
    problems = [
        {"run": old["run"], **problem}
        for problem in old["problems"]
        if is_uncontacted or (problem["code"] != "host-offline" and (is_offline or is_unseen(problem)))
    ]
    if old["run"] == new["run"]:
        problems = [problem for problem in problems if problem["run"] != new["run"]]
        sandboxes = [sandbox for sandbox in sandboxes if sandbox["run"] != new["run"]]
    kept = {"problems": problems, "sandboxes": sandboxes}
    is_about_others = users and _users(old) and users.isdisjoint(_users(old))
    return {
        **new,
        "partial": new["partial"] or (old["partial"] and bool(sandboxes)),
        "self_named": new["self_named"] and old["self_named"],
        "notes": list(dict.fromkeys([*new["notes"], *(old["notes"] if is_about_others else ())])),
        **{key: new[key] or old[key] for key in ("hostname", "platform", "gpu") if saw_nothing},
        **{key: new[key] + kept[key] for key in _PARTS},
        "outcome": worst([new["outcome"], outcome_of_parts(kept)]),
    }


def _are_same(one: Entry, other: Entry) -> bool:
    """Return whether two entries are of one sandbox. A call that failed may know a sandbox by its name alone."""
    keys = ("name", "user", "gateway", "workspace")
    return all(None in (one[key], other[key]) or one[key] == other[key] for key in keys)


def _users(host: Entry) -> set[str]:
    """Return the users whose sandboxes an entry covers."""
    return set(host["users"]) or {part["user"] for key in _PARTS for part in host[key] if part.get("user")}
