"""Build a host's entry in the report from its diagnosis. `host_results` adds what happened in its turn."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...module_utils._lifeboat.monitoring.report_alerts import OVERDUE
from ...module_utils._lifeboat.sandbox.audit import BACKUP_ACTIONS
from .._report.model import NEEDING_OPERATOR, outcome_of_parts
from .._report.schema import salvage_optional_fields
from . import backup_faults
from .results import Error, Result, calls_of, error, error_of, unreachable

_RETRY_LATER = ("sandbox-busy", "shields-timer-running", "backing-off", "gpu-busy")
# A failure after nothing but these has done no harm that another host could share.
_HARMLESS = BACKUP_ACTIONS
_DIAGNOSED = ("gateway", "workspace", "kind", "agent", "container_id", "healthy", "error")

# The position of a sandbox's target and, where the target names none, the sandbox's name, gateway and workspace.
Key = tuple[int, "str | None", "str | None", "str | None"]


@dataclass
class Run:
    """One run of a fleet playbook. Its `goal` is the playbook's name."""

    id: str
    goal: str
    check_mode: bool
    halted: str | None = None
    # Whether its one host ran it for itself, with no inventory to give it a name.
    is_local: bool = False
    # By host, the named sandboxes that only other hosts have, and those whose upgrade is not the one to undo.
    absent: Mapping[str, list[str]] = field(default_factory=dict)
    not_to_undo: Mapping[str, list[str]] = field(default_factory=dict)


@dataclass
class Host:
    """What a run knows about one host and its sandboxes."""

    name: str
    hostname: str | None = None
    platform: str | None = None
    gpu: Any = None
    batch: int | None = None
    is_offline: bool = False
    is_lost: bool = False
    # Whether it may have sandboxes that were not asked about.
    partial: bool = False
    users: list[str] = field(default_factory=list)
    problems: list[Error] = field(default_factory=list)
    # Faults of a backup timer. The report has them among the problems, and they fail no playbook.
    timer_faults: list[Error] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # If it has no sandbox, the plain containers that could be named.
    containers: list[dict[str, Any]] = field(default_factory=list)
    sandboxes: dict[Key, dict[str, Any]] = field(default_factory=dict)
    # The sandboxes with something due, and those that this run has worked on.
    due: set[Key] = field(default_factory=set)
    tried: set[Key] = field(default_factory=set)
    # Those whose own call failed.
    failed_calls: set[Key] = field(default_factory=set)
    # Those whose diagnosis failed.
    undiagnosed: set[Key] = field(default_factory=set)
    # Whether a task of the turn failed for a reason that is no sandbox's.
    has_unexpected_failure: bool = False
    answered_after_turn: bool = False

    @property
    def _backup_faults(self) -> list[Error]:
        return [fault for each in self.sandboxes.values() if each["backups"] for fault in each["backups"]["faults"]]

    @property
    def _changed_sandboxes(self) -> Iterator[dict[str, Any]]:
        """Yield the sandboxes to which this run did more than save or manage backups."""
        for key in self.tried:
            if any(action["action"] not in _HARMLESS for action in self.sandboxes[key]["actions"]):
                yield self.sandboxes[key]

    @property
    def failed_attempt(self) -> bool:
        """Return whether the host counts against the failure budget."""
        return (
            self.is_lost
            or self.has_unexpected_failure
            or any(sandbox["outcome"] in NEEDING_OPERATOR for sandbox in self._changed_sandboxes)
        )

    @property
    def passed(self) -> bool:
        """Return whether the host shows that the change works, as a canary must."""
        has_changed = any(
            each["outcome"] in ("repaired", "stopped", "planned", "healthy") for each in self._changed_sandboxes
        )
        return has_changed and self.answered_after_turn and not self.failed_attempt

    @property
    def failed_before(self) -> bool:
        """Return whether the last recorded repair of a sandbox that is due had failed."""
        histories = (self.sandboxes[key]["history"] for key in self.due)
        return any(history and history[-1]["action"] == "failed" for history in histories)

    def fails(self, goal: str, *, require_online: bool) -> bool:
        """Return whether the host makes the playbook's exit status 2."""
        if (self.is_offline and require_online) or self.undiagnosed or self.has_unexpected_failure or self.is_lost:
            return True
        if goal == "status":
            return any(fault["code"] in OVERDUE for fault in self._backup_faults)
        if goal in ("backup", "restore"):
            return bool(self.failed_calls or self.due - self.tried or self.problems) and not self.is_offline
        # `stop` and `recreate` repair nothing, so a fault that was only seen does not fail them.
        concerned = self.sandboxes if goal in ("recover", "start") else self.due | self.tried
        has_problems = bool(self.problems) and not self.is_offline
        return has_problems or any(_misses_goal(self.sandboxes[key], goal) for key in concerned)

    def entry(self, run: Run) -> dict[str, Any]:
        """Return the host's entry in the report."""
        keys = ("name", "hostname", "platform", "gpu", "batch", "users", "partial", "notes")
        # A sandbox's own fault tells why the timer's run failed.
        is_explained = any(fault["code"] not in OVERDUE for fault in self._backup_faults)
        of_timer = (each for each in self.timer_faults if not (is_explained and each["code"] == "backup-timer-failing"))
        parts = {"problems": [*self.problems, *of_timer], "sandboxes": list(map(_as_reported, self.sandboxes.values()))}
        return {
            **{key: getattr(self, key) for key in keys},
            **parts,
            "outcome": outcome_of_parts(parts),
            "containers": None if self.sandboxes else self.containers or None,
            "run": run.id,
            "self_named": run.is_local,
        }

    @property
    def results(self) -> list[dict[str, Any]]:
        """Return the sandboxes in the form that `sandbox_recover` returns."""
        keys = ("name", "gateway", "workspace", "outcome", "container_id", "actions", "gaps", "seconds", "error")
        return [
            {**{key: each[key] for key in keys}, "seconds": each["seconds"] or 0.0} for each in self.sandboxes.values()
        ]


def _as_reported(sandbox: dict[str, Any]) -> dict[str, Any]:
    """Return a sandbox's entry in the report. One that is fine needs an operator if its backups do not work."""
    entry = {key: value for key, value in sandbox.items() if key not in ("gaps", "as_seen", "upgrade", "image_id")}
    entry["actions"] = [{key: action[key] for key in ("action", "detail")} for action in sandbox["actions"]]
    faults = sandbox["backups"]["faults"] if sandbox["backups"] else []
    if faults and sandbox["outcome"] in ("healthy", "stopped", "repaired"):
        entry.update(outcome="needs_operator", error=faults[0])
    return entry


def _misses_goal(sandbox: Result, goal: str) -> bool:
    """Return whether a sandbox's outcome fails the playbook."""
    # A sandbox that another run holds has not reached the state that was asked for.
    is_unfinished = sandbox["outcome"] == "deferred" and goal != "recover" and sandbox["error"]["code"] != "gpu-busy"
    return is_unfinished or sandbox["outcome"] in NEEDING_OPERATOR


def key_of(subject: Result, found: Result) -> Key:
    """Return the key that identifies a sandbox across the calls of a run."""
    if subject["name"] is not None:
        return subject["position"], None, None, None
    return subject["position"], found["name"], found.get("gateway"), found.get("workspace")


def outcome_of(fault: Error) -> str:
    """Return the outcome of a sandbox that has this error."""
    return "deferred" if fault["code"] in _RETRY_LATER else "needs_operator"


def mark_offline(host: Host, why: str) -> Host:
    """Mark the host, and its sandboxes that have work due, as offline. Return the host."""
    host.is_offline = True
    host.problems = [error("host-offline", why.rpartition("ssh: ")[2].strip() or why, "Run again when it is back.")]
    for key in host.due:
        host.sandboxes[key]["outcome"] = "offline"
    return host


def diagnosed_host(name: str, diagnosis: Result, choice: Result | None = None, absent: Collection[str] = ()) -> Host:
    """Return a host as the registered results of `_triage` and `_choose` describe it, less the `absent` names."""
    host = Host(name)
    calls, choosing = calls_of(diagnosis), calls_of(choice)
    if why := unreachable([*choosing, *calls]):
        return mark_offline(host, why)
    _add_choice(host, choosing, has_diagnosis=bool(calls))
    host.partial = not calls
    if not (calls or choosing):
        host.notes.append("no sandbox was chosen on it, so it was not contacted")
    for call in calls:
        subject = call.get("__lifeboat_subject")
        host.partial |= bool(subject and subject["name"] is not None)
        if not call.get("failed"):
            _add_findings(host, call)
        elif subject and subject["name"] in absent:
            continue
        elif subject and subject["name"] is not None:
            key = key_of(subject, {})
            fault = error_of(call)
            host.sandboxes[key] = sandbox_entry({"name": subject["name"], "user": subject["user"], "error": fault})
            host.undiagnosed.add(key)
        else:
            host.problems.append({**error_of(call), "user": subject and subject["user"]})
            host.undiagnosed.add((-1, None, None, None))
    return host


def _add_choice(host: Host, calls: list[Result], *, has_diagnosis: bool) -> None:
    """Add the notes and failures of `_choose`. A wrong variable fails the diagnosis too, and is reported there."""
    for call in calls:
        host.notes += call.get("notes", ())
        if call.get("failed") and not has_diagnosis:
            host.problems += call.get("lacking") or [error_of(call)]
            host.undiagnosed.add((-1, None, None, None))


def _add_findings(host: Host, call: Result) -> None:
    """Add the facts, problems and sandboxes of one successful `_triage` call to the host."""
    facts = call["host"]
    valid, damage = salvage_optional_fields(facts, ["gpu"])
    host.hostname = facts.get("hostname")
    host.platform = facts.get("platform")
    host.gpu = valid["gpu"]
    if facts["user"] not in host.users:
        host.users.append(facts["user"])
    problems = ({**problem, "user": facts["user"]} for problem in facts["problems"])
    host.problems += [problem for problem in problems if problem not in host.problems]
    of_timer = ({**fault, "user": facts["user"]} for fault in backup_faults.among(facts.get("findings", ())))
    host.timer_faults += [fault for fault in of_timer if fault not in host.timer_faults]
    host.containers = list(facts.get("containers", ()))
    host.notes += [note for note in (*notes_of(facts), *damage) if note not in host.notes]
    for found in call["sandboxes"]:
        key = key_of(call["__lifeboat_subject"], found)
        host.sandboxes[key] = sandbox_entry(found)
        if found["due"]:
            host.due.add(key)


def notes_of(found: Result) -> list[str]:
    """Return the findings of a sandbox or host as lines of text, except the faults of backups."""
    findings = (each for each in found.get("findings", ()) if each["code"] not in backup_faults.HINTS)
    return [f"{finding['msg']} [{finding['code']}]" for finding in findings]


def _outcome_seen(found: Result, plan: list[str], needs_nothing: bool) -> str:
    """Return the outcome of a sandbox that has only been diagnosed."""
    if needs_nothing:
        return "healthy" if found["healthy"] else "stopped"
    if set(plan) - {*_HARMLESS}:
        return "planned"
    return outcome_of(found["error"]) if found.get("error") else "needs_operator"


def sandbox_entry(found: Result) -> dict[str, Any]:
    """Return the report's entry for a sandbox as `sandbox_info` or `_triage` returns it."""
    plan = list(found.get("due") or found.get("plan") or ())
    is_fine = bool(found.get("healthy") or found.get("stopped"))
    repairs = list(found.get("plan") or ())
    fault = None if is_fine else found.get("error")
    valid, damage = salvage_optional_fields(found)
    if valid["backups"]:
        valid["backups"]["faults"] = backup_faults.among(found.get("findings", []))
    return {
        **{key: found.get(key) for key in ("upgrade", "image_id")},
        **{key: found.get(key) for key in ("name", "user", *_DIAGNOSED)},
        **valid,
        "error": fault,
        "outcome": _outcome_seen(found, plan, is_fine and not found.get("due")),
        # As `status` would report it, for work that says nothing of health.
        "as_seen": {"outcome": _outcome_seen(found, repairs, is_fine), "plan": repairs, "error": fault},
        "plan": plan,
        "layers": [{key: layer[key] for key in ("name", "status", "detail")} for layer in found.get("layers", ())],
        "notes": [*notes_of(found), *damage],
        "actions": [],
        "gaps": None,
        "seconds": None,
    }


def defer_remaining(host: Host, why: str, hint: str) -> None:
    """Mark the planned work that was never begun as deferred."""
    for key in host.due - host.tried:
        if (sandbox := host.sandboxes[key])["outcome"] == "planned":
            found = f"; it was found so: {sandbox['error']['msg']}" if sandbox["error"] else ""
            sandbox.update(outcome="deferred", error=error("rollout-halted", f"not begun, since {why}{found}", hint))
