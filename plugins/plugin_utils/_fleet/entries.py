"""A host's entry in the report, from its diagnosis and, if it had one, its turn."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .._report.model import NEEDING_SOMEONE, outcome_of_parts
from .._report.shape import salvaged
from .results import Error, Result, calls_of, error, error_of, unreachable

_COME_BACK_LATER = ("sandbox-busy", "shields-timer-running", "backing-off", "gpu-busy")
# A failure after nothing but these has done no harm that another host could share.
_HARMLESS = ("save", "remove-backup", "send-backup", "forget-backup", "hold-backup", "create-repository")
_DIAGNOSED = ("gateway", "kind", "agent", "container_id", "healthy", "error")

# The position of a sandbox's target and, where the target names none, the sandbox's name and gateway.
Key = tuple[int, "str | None", "str | None"]


@dataclass
class Run:
    id: str
    goal: str
    check_mode: bool
    halted: str | None = None
    # Whether its one host ran it for itself, with no inventory to give it a name.
    is_local: bool = False


@dataclass
class Host:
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
    notes: list[str] = field(default_factory=list)
    sandboxes: dict[Key, dict[str, Any]] = field(default_factory=dict)
    # The sandboxes with something due, and those that this run has worked on.
    due: set[Key] = field(default_factory=set)
    tried: set[Key] = field(default_factory=set)
    # Those whose own call failed.
    faulted: set[Key] = field(default_factory=set)
    # Those that could not even be looked at, and whether a task of the turn failed for no sandbox's reason.
    mistaken: set[Key] = field(default_factory=set)
    broke_down: bool = False
    has_answered_since: bool = False

    @property
    def outcome(self) -> str:
        return outcome_of_parts({"problems": self.problems, "sandboxes": self.sandboxes.values()})

    @property
    def _worked_on(self) -> Iterator[dict[str, Any]]:
        for key in self.tried:
            if any(action["action"] not in _HARMLESS for action in self.sandboxes[key]["actions"]):
                yield self.sandboxes[key]

    @property
    def failed_attempt(self) -> bool:
        return (
            self.is_lost or self.broke_down or any(sandbox["outcome"] in NEEDING_SOMEONE for sandbox in self._worked_on)
        )

    @property
    def passed(self) -> bool:
        """Whether it shows that the change works."""
        has_changed = any(each["outcome"] in ("repaired", "stopped", "planned", "healthy") for each in self._worked_on)
        return has_changed and self.has_answered_since and not self.failed_attempt

    @property
    def failed_before(self) -> bool:
        trails = (self.sandboxes[key]["history"] for key in self.due)
        return any(trail and trail[-1]["action"] == "failed" for trail in trails)

    def fails(self, goal: str, *, require_online: bool) -> bool:
        """Whether it makes the playbook's exit status 2."""
        if (self.is_offline and require_online) or self.mistaken or self.broke_down or self.is_lost:
            return True
        if goal == "status":
            return False
        if goal in ("backup", "restore"):
            return bool(self.faulted or self.due - self.tried or self.problems) and not self.is_offline
        # To stop or recreate is not to repair, so ill health that was merely seen does not count there.
        concerned = self.sandboxes if goal in ("recover", "start") else self.due | self.tried
        has_problems = bool(self.problems) and not self.is_offline
        return has_problems or any(_falls_short(self.sandboxes[key], goal) for key in concerned)

    def entry(self, run: Run) -> dict[str, Any]:
        keys = ("name", "hostname", "platform", "gpu", "batch", "users", "partial", "problems", "notes", "outcome")
        sandboxes = [
            {
                **{key: value for key, value in sandbox.items() if key not in ("gaps", "as_seen")},
                "actions": [{key: action[key] for key in ("action", "detail")} for action in sandbox["actions"]],
            }
            for sandbox in self.sandboxes.values()
        ]
        return {
            **{key: getattr(self, key) for key in keys},
            "run": run.id,
            "self_named": run.is_local,
            "sandboxes": sandboxes,
        }

    @property
    def results(self) -> list[dict[str, Any]]:
        """As `sandbox_recover` returns them."""
        keys = ("name", "gateway", "outcome", "container_id", "actions", "gaps", "seconds", "error")
        return [
            {**{key: each[key] for key in keys}, "seconds": each["seconds"] or 0.0} for each in self.sandboxes.values()
        ]


def _falls_short(sandbox: Result, goal: str) -> bool:
    # Whoever asked for a state must not take a sandbox that another run holds for one that has reached it.
    is_owed = sandbox["outcome"] == "deferred" and goal != "recover" and sandbox["error"]["code"] != "gpu-busy"
    return is_owed or sandbox["outcome"] in NEEDING_SOMEONE


def key_of(subject: Result, found: Result) -> Key:
    if subject["name"] is not None:
        return subject["position"], None, None
    return subject["position"], found["name"], found.get("gateway")


def outcome_of(fault: Error) -> str:
    return "deferred" if fault["code"] in _COME_BACK_LATER else "needs_operator"


def offline(host: Host, why: str) -> Host:
    host.is_offline = True
    host.problems = [error("host-offline", why.rpartition("ssh: ")[2].strip() or why, "Run again when it is awake.")]
    for key in host.due:
        host.sandboxes[key]["outcome"] = "offline"
    return host


def diagnosed(name: str, look: Result) -> Host:
    host, calls = Host(name), calls_of(look)
    if why := unreachable(calls):
        return offline(host, why)
    if not calls:
        host.partial = True
        host.notes.append("no sandbox was chosen on it, so it was not contacted")
    for call in calls:
        subject = call.get("__lifeboat_subject")
        host.partial |= bool(subject and subject["name"] is not None)
        if not call.get("failed"):
            _take_findings(host, call)
        elif subject and subject["name"] is not None:
            key, fault = key_of(subject, {}), error_of(call)
            host.sandboxes[key] = described({"name": subject["name"], "user": subject["user"], "error": fault})
            host.mistaken.add(key)
        else:
            host.problems.append({**error_of(call), "user": subject and subject["user"]})
            host.mistaken.add((-1, None, None))
    return host


def _take_findings(host: Host, call: Result) -> None:
    facts = call["host"]
    sound, damage = salvaged(facts, ["gpu"])
    host.hostname, host.platform, host.gpu = facts.get("hostname"), facts.get("platform"), sound["gpu"]
    host.users += [] if facts["user"] in host.users else [facts["user"]]
    problems = ({**problem, "user": facts["user"]} for problem in facts["problems"])
    host.problems += [problem for problem in problems if problem not in host.problems]
    host.notes += [note for note in (*notes_of(facts), *damage) if note not in host.notes]
    for found in call["sandboxes"]:
        key = key_of(call["__lifeboat_subject"], found)
        host.sandboxes[key] = described(found)
        host.due |= {key} if found["due"] else set()


def notes_of(found: Result) -> list[str]:
    return [f"{finding['msg']} [{finding['code']}]" for finding in found.get("findings", ())]


def _outcome_seen(found: Result, plan: list[str], needs_nothing: bool) -> str:
    if needs_nothing:
        return "healthy" if found["healthy"] else "stopped"
    if set(plan) - {*_HARMLESS}:
        return "planned"
    return outcome_of(found["error"]) if found.get("error") else "needs_operator"


def described(found: Result) -> dict[str, Any]:
    plan = list(found.get("due") or found.get("plan") or ())
    is_sound = bool(found.get("healthy") or found.get("stopped"))
    repairs, fault = list(found.get("plan") or ()), None if is_sound else found.get("error")
    sound, damage = salvaged(found)
    return {
        **{key: found.get(key) for key in ("name", "user", *_DIAGNOSED)},
        **sound,
        "error": fault,
        "outcome": _outcome_seen(found, plan, is_sound and not found.get("due")),
        # As `status` would have it, for work that says nothing of health.
        "as_seen": {"outcome": _outcome_seen(found, repairs, is_sound), "plan": repairs, "error": fault},
        "plan": plan,
        "layers": [{key: layer[key] for key in ("name", "status", "detail")} for layer in found.get("layers", ())],
        "notes": [*notes_of(found), *damage],
        "actions": [],
        "gaps": None,
        "seconds": None,
    }


def passed_over(host: Host, why: str, hint: str) -> None:
    for key in host.due - host.tried:
        if (sandbox := host.sandboxes[key])["outcome"] == "planned":
            found = f"; it was found so: {sandbox['error']['msg']}" if sandbox["error"] else ""
            sandbox.update(outcome="deferred", error=error("rollout-halted", f"not begun, since {why}{found}", hint))
