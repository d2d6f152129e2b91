"""Render a report as a table for the terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from ...module_utils._lifeboat.core.text import some_of
from . import incidents, wording
from .advice import NO_OPTIONS, Advice, Invocation, playbook_of
from .rows import Row, rows
from .schema import Entry

# Beyond this many, rows that need no one become a count.
_MOST_ALIKE = {"offline": 3, "deferred": 3, "repaired": 20}
_MOST_NAMES = 10
_WIDEST_COLUMN = 32
_FINE = ("repaired", "stopped", "healthy")
_INDENT = "    "
_NONE_FOUND = (
    "Choose plain containers with lifeboat_names, lifeboat_compose_project or lifeboat_container_labels, "
    "and another user with lifeboat_users."
)
_SHOWING_BACKUPS = ("status", "backup")


def lines(report: Entry, invocation: Invocation = NO_OPTIONS) -> list[str]:
    """Return the lines of the table, after a heading that gives the verdict."""
    summary = report["summary"]
    heading = [f"{wording.verdict(report)}."]
    if summary["hosts"]["total"] > 1:
        heading[0] += f" Hosts: {wording.tally(report)}."
    for run in report["runs"]:
        if run["halted"]:
            which = f" of {wording.when(run['started'])}" if len(report["runs"]) > 1 else ""
            heading.append(f"The rollout{which} halted: {run['halted']}")
    if any(run["check_mode"] for run in report["runs"]):
        heading.append("Check mode: what is planned was not done.")
    has_found_none = not summary["sandboxes"]["total"] and any(map(_was_searched, report["hosts"]))
    ending = [_NONE_FOUND] if has_found_none else []
    all_rows = rows(report, invocation)
    if timeline := incidents.timeline_of(report, all_rows):
        ending += ["", *timeline.lines()]
    return [wording.plain(line) for line in (*heading, *_body(all_rows, invocation), *ending)]


def _was_searched(host: Entry) -> bool:
    """Return whether all of the host's OpenShell sandboxes were listed."""
    return bool(host["users"] and not host["partial"] and not host["problems"])


def lines_of_one_host(report: Entry) -> list[str]:
    """Return the lines of the table without its heading or the column of hosts."""
    all_rows = rows(report)
    if all(row.sandbox is None and row.outcome == "healthy" for row in all_rows):
        return ["No sandboxes.", *(wording.plain(f"note: {note}") for row in all_rows for note in row.notes)]
    return [wording.plain(line) for line in _body(all_rows, with_hosts=False)]


def _body(all_rows: Sequence[Row], invocation: Invocation = NO_OPTIONS, *, with_hosts: bool = True) -> Iterator[str]:
    """Yield the rows, grouped by outcome, each with its details."""
    by_outcome = groupby(filter(_is_worth_a_line, all_rows), lambda row: (row.outcome, row.is_unchecked))
    groups = [_fold(list(alike)) for _outcome, alike in by_outcome]
    titles = ("HOST", "SANDBOX") if with_hosts else ("SANDBOX",)
    cells = [titles, *(_cells(row)[-len(titles) :] for shown, _folded in groups for row in shown)]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*cells)]

    def aligned(left: Sequence[str], right: str) -> str:
        return "  ".join([*(cell.ljust(width) for cell, width in zip(left[-len(titles) :], widths)), right])

    if len(cells) > 1:
        yield aligned(titles, "OUTCOME")
    for shown, folded in groups:
        for row in shown:
            yield aligned(_cells(row), _outcome(row))
            yield from (_INDENT + line for line in _details(row))
        if folded:
            yield _counted(folded, bool(shown))
        if waiting := [row for row in (*shown, *folded) if row.outcome == "offline"] or _halted(folded):
            yield from (f"{_INDENT}next: {command}" for command in _commands_to_repeat(waiting, invocation))


def _commands_to_repeat(waiting: list[Row], invocation: Invocation) -> Iterator[str]:
    """Return the commands that retry the hosts that were offline or that a halt skipped."""
    alike: dict[tuple[str, tuple[str, ...]], list[Row]] = {}
    for row in waiting:
        alike.setdefault(invocation.adapted(playbook_of(row.run), row.run, names_sandbox=False), []).append(row)
    return (invocation.command(playbook, _names(some), options) for (playbook, options), some in alike.items())


def _cells(row: Row) -> tuple[str, ...]:
    return wording.plain(row.host["name"]), wording.plain(row.label) or "-"


def _fold(alike: list[Row]) -> tuple[list[Row], list[Row]]:
    """Split rows of one outcome into those to show, and routine ones that are so many that they are only counted."""
    routine = [row for row in alike if _is_routine(row)]
    if len(routine) <= _MOST_ALIKE.get(alike[0].outcome, _MOST_NAMES):
        return alike, []
    return [row for row in alike if not _is_routine(row)], routine


def _is_routine(row: Row) -> bool:
    """Return whether a row says nothing but its outcome."""
    if row.notes or row.log or (row.sandbox and row.sandbox["progress"]):
        return False
    return row.outcome == "offline" or bool(_halted([row])) or (row.outcome in _FINE and not row.error)


def _halted(some: list[Row]) -> list[Row]:
    return [row for row in some if row.error and row.error["code"] == "rollout-halted"]


def _names(some: list[Row]) -> list[str]:
    return list(dict.fromkeys(row.host["name"] for row in some))


def _counted(folded: list[Row], others_shown: bool) -> str:
    """Return the line that stands for folded rows."""
    outcome, names = folded[0].outcome, _names(folded)
    what = wording.counted(len(names), "host")
    if outcome != "offline" and (sandboxes := sum(row.sandbox is not None for row in folded)):
        what = f"{wording.counted(sandboxes, 'sandbox')} on {what}"
    if folded[0].is_unchecked:
        return f"{what}: nothing to check ({some_of(names, _MOST_NAMES)})"
    text = outcome
    if outcome == "deferred":
        text += " by the halt"
    elif others_shown:
        text += " too"
    line = f"{what}: {text}" if outcome == "healthy" else f"{what}: {text} ({some_of(names, _MOST_NAMES)})"
    return line + _oldest_backups(folded)


def _oldest_backups(folded: list[Row]) -> str:
    """Sum up the backups of folded rows by the worst of each time."""
    known = [row.backup_ages for row in folded if row.backup_ages and row.run["playbook"] in _SHOWING_BACKUPS]
    worst = []
    for key in known[0] if known else ():
        ages = [age for each in known if (age := each[key]) is not None]
        never = len(known) - len(ages)
        worst.append(
            f"{never:,} never {key}" if never else f"all {key} within {wording.duration(max(ages), round_up=True)}"
        )
    return f"; backups: {', '.join(worst)}" if worst else ""


def _is_worth_a_line(row: Row) -> bool:
    """Return whether to show a row. An offline host shows only that it is offline, and its open problems."""
    is_offline = any(problem["code"] == "host-offline" for problem in row.host["problems"])
    return not (is_offline and row.sandbox and row.outcome in ("offline", *_FINE))


def _outcome(row: Row) -> str:
    """Return the text of the column OUTCOME."""
    text = f"{row.outcome} ({row.actions})" if row.actions else row.outcome
    if row.sandbox is None and row.outcome == "healthy":
        owners = some_of(row.host["users"])
        text = f"No OpenShell sandboxes of {owners}." if _was_searched(row.host) else "Nothing to check."
    elif row.outcome == "stopped" and not row.actions:
        text = "stopped on purpose"
    elif row.actions and row.sandbox and row.sandbox["seconds"] is not None and row.outcome != "planned":
        text += f" in {row.sandbox['seconds']:.1f} s"
    if row.is_earlier:
        text += f", as of {row.seen}"
    return f"{text}: {row.error['msg']} [{row.error['code']}]" if row.error else text


def _details(row: Row) -> Iterator[str]:
    """Yield the indented lines under a row: progress, notes, the plan and the next step."""
    if row.sandbox and row.sandbox["progress"]:
        yield f"under way: {wording.progress(row.sandbox['progress'])}"
    yield from (f"note: {note}" for note in row.notes)
    if row.outcome == "offline":
        return
    if row.could_be_named:
        yield f"containers that could be named: {row.could_be_named}"
    if row.images:
        yield f"image: {row.images}"
    yield from (f"log: {line}" for line in row.log)
    if row.backups and row.run["playbook"] in _SHOWING_BACKUPS:
        yield f"backups: {', '.join(f'{what} {when}' for what, when in row.backups.items())}"
    yield from (f"also: {fault['msg']} [{fault['code']}]" for fault in row.other_backup_faults)
    if row.restore:
        yield f"{'would' if row.outcome == 'planned' else 'restore:'} {row.restore}"
    elif row.plan:
        yield f"{row.planner} would try: {row.plan}."
    yield from _next_steps(row.advice)


def _next_steps(advice: Advice) -> Iterator[str]:
    if advice.text or advice.host_commands:
        yield f"next{advice.place and ', '}{advice.place}: {advice.text}".rstrip()
        yield from (_INDENT + command for command in advice.host_commands)
    if advice.command:
        yield f"{'from here' if advice.place else 'run' if advice.text else 'next'}: {advice.command}"
