"""Decide what only a look at all hosts can: which named sandboxes a run leaves out on which host."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta, timezone

from ...module_utils._lifeboat.core.errors import NEVER_SEEN
from ...module_utils._lifeboat.core.text import some_of
from .._report.schema import parse_time
from .._report.wording import duration
from .entries import Host
from .results import Result

# The upgrades of one rollout are taken to lie within this time.
_ONE_ROLLOUT = timedelta(days=1)
# A rollback takes out all that was written since the upgrade, so an older one is not undone unless that is forced.
_MAX_AGE = timedelta(days=3)


def absent_names(hosts: Sequence[Host]) -> dict[str, list[str]]:
    """Return, by host, the names that it has never had, and that another host of the run has."""
    found = {each["name"] for host in hosts for key, each in host.sandboxes.items() if key not in host.undiagnosed}
    absent = {
        host.name: [
            each["name"]
            for each in host.sandboxes.values()
            if each["name"] in found and (each["error"] or {}).get("reason") == NEVER_SEEN
        ]
        for host in hosts
    }
    return {host: names for host, names in absent.items() if names}


def earlier_upgrades(hosts: Sequence[Host], *, is_forced: bool) -> dict[str, list[str]]:
    """Return, by host, the sandboxes whose last upgrade was not part of the newest rollout.

    A rollout that halted has left hosts on the image before. Undoing their last upgrade would take them back by one
    more, to data that may be months old. Raise ValueError if there is no upgrade, or it may be the wrong one.
    """
    known = [(host, each) for host in hosts for each in host.sandboxes.values() if each["upgrade"]]
    # A sandbox has no known image while another run works on it, or has left work unfinished.
    unseen = [
        host.name for host in hosts if host.is_offline or not all(each["image_id"] for each in host.sandboxes.values())
    ]
    if not known:
        if any(host.sandboxes for host in hosts) and not unseen:
            raise ValueError("there is no upgrade to undo: no chosen sandbox has a backup from an earlier image")
        return {}
    newest = max((each["upgrade"] for _host, each in known), key=lambda upgrade: parse_time(upgrade["time"]))
    names = {each["name"] for _host, each in known if each["upgrade"]["new_image_id"] == newest["new_image_id"]}
    earlier: dict[str, list[str]] = {}
    has_work = False
    for host, each in known:
        if _is_of_rollout(each["upgrade"], newest, is_namesake=each["name"] in names):
            has_work |= not each["upgrade"]["is_undone"]
        else:
            earlier.setdefault(host.name, []).append(each["name"])
    if has_work and not is_forced:
        _check_is_recent(newest, unseen)
    return earlier


def _is_of_rollout(upgrade: Result, newest: Result, *, is_namesake: bool) -> bool:
    if upgrade["new_image_id"] == newest["new_image_id"]:
        return True
    # Hosts of another architecture have another ID for the same name.
    is_left_behind = upgrade["new_image_id"] == newest["old_image_id"] or upgrade["new_image"] != newest["new_image"]
    is_recent = parse_time(newest["time"]) - parse_time(upgrade["time"]) < _ONE_ROLLOUT
    return is_recent and not (is_namesake and is_left_behind)


def _check_is_recent(upgrade: Result, unseen: list[str]) -> None:
    age = datetime.now(timezone.utc) - parse_time(upgrade["time"])
    if age > (_ONE_ROLLOUT if unseen else _MAX_AGE):
        doubt = f", and a later one may be on {some_of(unseen)}, which could not be looked at" if unseen else ""
        raise ValueError(
            f"the last upgrade, to {upgrade['new_image']}, was {duration(age.total_seconds())} ago{doubt}. "
            "To take the data back that far, add -e lifeboat_force=true"
        )
