"""Turn a report into the observations that alerts are made of."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from itertools import product
from typing import Any

from .alerts import BACKUPS_FAIL, BROKEN, FINE, NEEDS_OPERATOR, REPAIRED, Observation

Entry = Mapping[str, Any]

# The findings that mean that backups cannot be relied on.
TIMER_FAULTS = ("backup-timer-failing", "backup-timer-stopped")
OVERDUE = ("backup-missing", "backup-too-old")
FAILING = ("backup-failing", "upload-failing", "drill-failing", *TIMER_FAULTS)
BACKUP_FAULTS = (*FAILING, *OVERDUE)
_STATES = {
    **dict.fromkeys(("needs_operator", "rolled_back"), NEEDS_OPERATOR),
    **dict.fromkeys(("healthy", "stopped"), FINE),
    "repaired": REPAIRED,
    "planned": BROKEN,
}


def observations_of(
    report: Entry, required_hosts: Collection[str] = (), without_age_limit: Collection[str] = ()
) -> list[Observation]:
    """Return what the report of one run says.

    A host that is offline is news only if it is among `required_hosts`. The run says nothing of the age of backups
    on the hosts `without_age_limit`.
    """
    playbook = report["runs"][0]["playbook"]
    found: list[Observation] = []
    for host in report["hosts"]:
        is_offline = any(problem["code"] == "host-offline" for problem in host["problems"])
        if not is_offline or host["name"] in required_hosts:
            found += _of_host(host, is_offline=is_offline)
        for sandbox in () if is_offline else host["sandboxes"]:
            found += _of_sandbox(host["name"], sandbox, playbook, has_age_limit=host["name"] not in without_age_limit)
    return found


def _text(errors: list[Entry]) -> str:
    return "; ".join(f"{error['msg']} [{error['code']}]" for error in errors)


def _of_host(host: Entry, *, is_offline: bool) -> Iterator[Observation]:
    name = host["name"]
    of_timer = [problem for problem in host["problems"] if problem["code"] in TIMER_FAULTS]
    others = [problem for problem in host["problems"] if problem["code"] not in (*TIMER_FAULTS, "rollout-halted")]
    yield Observation(name, name, NEEDS_OPERATOR if others else FINE, _text(others))
    if of_timer or not (others or is_offline):
        yield _of_backups(f"{name} timer", name, of_timer, "the backup timer")


def _of_backups(key: str, subject: str, faults: list[Entry], what: str) -> Observation:
    if faults:
        return Observation(key, f"{subject}:", BACKUPS_FAIL, _text(faults), tuple(each["code"] for each in faults))
    return Observation(key, f"{what} of {subject}", FINE)


def _keys(host: str, sandbox: Entry) -> list[str]:
    """Return its key, and then those that it has while it is lost, and its user, gateway or workspace is not known."""
    parts = ((sandbox[part] or "-", "-") for part in ("user", "gateway", "workspace"))
    return list(dict.fromkeys(" ".join([host, *each, sandbox["name"] or "-"]) for each in product(*parts)))


def _of_sandbox(host: str, sandbox: Entry, playbook: str, *, has_age_limit: bool) -> Iterator[Observation]:
    """Yield the state of its backups, if that is known, and its own, unless that is still open."""
    key, *vaguer = _keys(host, sandbox)
    subject = f"{sandbox['name']} on {host}"
    error = sandbox["error"]
    faults = (sandbox.get("backups") or {}).get("faults") or []
    if sandbox.get("backups"):
        overdue = [each for each in faults if each["code"] in OVERDUE]
        yield _of_backups(f"{key} backups", subject, [each for each in faults if each not in overdue], "the backup")
        if has_age_limit:
            yield _of_backups(f"{key} age", subject, overdue, "the age of the backup")
    actions = ", ".join(action["action"] for action in sandbox["actions"])
    is_only_about_backups = error and (error["code"] in BACKUP_FAULTS or (playbook == "backup" and faults))
    if is_only_about_backups and playbook != "backup":
        yield Observation(
            key, subject, REPAIRED if actions and playbook == "recover" else FINE, actions, vaguer_keys=tuple(vaguer)
        )
    elif not is_only_about_backups and (state := _STATES.get(sandbox["outcome"])):
        # Work that a person asked for is no repair, and work that is merely due is no fault.
        if (state == REPAIRED and playbook != "recover") or (state == BROKEN and not error):
            state = FINE
        yield Observation(
            key, subject, state, _text([error]) if error and state != FINE else actions, vaguer_keys=tuple(vaguer)
        )
