"""Turn a report into the rows that the table and the page show."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ...module_utils._lifeboat.core.text import some_of
from . import wording
from .advice import NO_OPTIONS, Advice, Invocation, advise, has_repair, planner_of
from .merging import time_of
from .model import outcome_of_problem, worst
from .schema import OUTCOMES, Entry, parse_time


@dataclass(frozen=True)
class Row:
    """One sandbox, or one problem of a host, with the advice for it."""

    host: Entry
    run: Entry
    outcome: str
    label: str = ""
    sandbox: Entry | None = None
    error: Entry | None = None
    advice: Advice = field(default_factory=Advice)
    notes: Sequence[str] = ()

    @property
    def is_earlier(self) -> bool:
        """Return whether the row comes from an earlier run than the host's newest."""
        return bool(self.run["id"] != self.host["run"])

    @property
    def seen(self) -> str:
        return wording.when(self.run["finished"] or self.run["started"])

    @property
    def actions(self) -> str:
        """Return the verbs of the run's actions, unless a plan is shown in their place."""
        shown = self.sandbox["actions"] if self.sandbox and not (self.outcome == "planned" and self.plan) else ()
        return ", ".join(action["action"] for action in shown)

    @property
    def is_in_history(self) -> bool:
        """Return whether the audit trail was read after the run's actions, and has them all."""
        if self.sandbox is None or self.outcome == "planned":
            return False
        began = parse_time(self.run["started"])
        recent = {event["action"] for event in self.sandbox["history"] if parse_time(event["time"]) >= began}
        return all(action["action"] in recent for action in self.sandbox["actions"])

    @property
    def plan(self) -> str:
        """Return the repairs that are still to be tried, as text."""
        is_open = self.outcome in ("planned", "deferred")
        return ", ".join(self.sandbox["plan"]) if self.sandbox and is_open and has_repair(self.sandbox) else ""

    @property
    def restore(self) -> str:
        """Return the detail of the playbook `restore`'s action, which names the backup that was chosen."""
        actions = self.sandbox["actions"] if self.sandbox and self.run["playbook"] == "restore" else ()
        return next((str(action["detail"] or "") for action in actions if action["action"] == "restore"), "")

    @property
    def is_unchecked(self) -> bool:
        return self.sandbox is None and self.error is None and self.outcome == "healthy"

    @property
    def backup_ages(self) -> dict[str, float | None]:
        """Return how many seconds before the run it was last checked, saved, sent and drilled, if that is known."""
        if not (backups := self.sandbox and self.sandbox.get("backups")):
            return {}
        times = {key: backups[key] and parse_time(backups[key]) for key in ("checked", "saved", "sent", "drilled")}
        return {
            key: max(0.0, (time_of(self.run) - time).total_seconds()) if time else None for key, time in times.items()
        }

    @property
    def backups(self) -> dict[str, str]:
        return {
            key: "never" if age is None else f"{wording.duration(age)} ago" for key, age in self.backup_ages.items()
        }

    @property
    def other_backup_faults(self) -> list[Entry]:
        """Return the faults of its backups, except the one that is the row's own error."""
        faults = ((self.sandbox or {}).get("backups") or {}).get("faults", ())
        is_told = self.error is not None and self.run["playbook"] == "backup" and self.error not in faults
        return [] if is_told else [fault for fault in faults if fault != self.error]

    @property
    def images(self) -> str:
        """Return from which image to which the run took it, or tried to."""
        if not (images := self.sandbox and self.sandbox.get("images")):
            return ""
        old, new = (wording.image(images[f"{age}_image"], images[f"{age}_image_id"]) for age in ("old", "new"))
        data = f", with the data of backup {images['rewound_to']}" if images["rewound_to"] else ""
        return f"from {old} to {new}{data}"

    @property
    def log(self) -> list[str]:
        """Return the end of the log of the replacement that failed, or else of the container that crashed."""
        return list((self.error or {}).get("log") or (self.sandbox or {}).get("log") or ())

    @property
    def could_be_named(self) -> str:
        """Return the plain containers of a host that had nothing to look at."""
        found = self.host.get("containers", ()) if self.is_unchecked else ()
        names = [
            f"{each['name']} (Compose project {each['project']})" if each["project"] else each["name"] for each in found
        ]
        return some_of(names, 20)

    @property
    def planner(self) -> str:
        """Return the name of the playbook that would carry out the plan."""
        return planner_of(self.run).capitalize()


def rows(report: Entry, invocation: Invocation = NO_OPTIONS) -> list[Row]:
    """Return the rows of a report, the worst outcome first."""
    runs = {run["id"]: run for run in report["runs"]}
    found = [row for host in report["hosts"] for row in _with_notes(list(_rows_of(host, runs, invocation)))]
    return sorted(found, key=lambda row: (OUTCOMES.index(row.outcome), row.is_unchecked))


def _rows_of(host: Entry, runs: dict[str, Entry], invocation: Invocation) -> Iterator[Row]:
    """Yield a row for each problem and sandbox of a host, and one for the host if none explains its outcome."""
    sandbox_errors = {
        (sandbox["error"]["code"], sandbox["error"]["msg"]) for sandbox in host["sandboxes"] if sandbox["error"]
    }
    for problem in host["problems"]:
        if (problem["code"], problem["msg"]) in sandbox_errors:
            continue
        run = runs[problem.get("run", host["run"])]
        # No problem is worse than its host.
        outcome = max(outcome_of_problem(problem), host["outcome"], key=OUTCOMES.index)
        yield Row(host, run, outcome, error=problem, advice=advise(host, None, problem, run, invocation))
    for sandbox in host["sandboxes"]:
        run = runs[sandbox["run"]]
        error = None if sandbox["outcome"] == "stopped" else sandbox["error"]
        advice = advise(host, sandbox, error, run, invocation)
        yield Row(host, run, sandbox["outcome"], _label(host, sandbox), sandbox, error, advice, sandbox["notes"])
    is_unexplained = host["outcome"] != worst(sandbox["outcome"] for sandbox in host["sandboxes"])
    if not host["problems"] and (is_unexplained or not host["sandboxes"]):
        yield Row(host, runs[host["run"]], host["outcome"])


def _with_notes(of_host: list[Row]) -> list[Row]:
    """Add the host's notes to the first of its rows."""
    first, *others = of_host
    return [replace(first, notes=[*first.notes, *first.host["notes"]]), *others]


def _label(host: Entry, sandbox: Entry) -> str:
    """Return a sandbox's name, with its user, gateway and workspace where those tell it from others."""
    has_others = any(other["user"] != sandbox["user"] for other in host["sandboxes"])
    same_named = [
        other for other in host["sandboxes"] if (other["name"], other["user"]) == (sandbox["name"], sandbox["user"])
    ]
    owner = f" of {sandbox['user']}" if has_others and sandbox["user"] else ""
    gateway = f" on {sandbox['gateway']}" if len(same_named) > 1 and sandbox["gateway"] else ""
    beside = [other for other in same_named if other["gateway"] == sandbox["gateway"]]
    workspace = f" in {sandbox['workspace']}" if len(beside) > 1 and sandbox["workspace"] else ""
    return f"{sandbox['name']}{owner}{gateway}{workspace}"
