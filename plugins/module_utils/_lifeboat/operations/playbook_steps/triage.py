"""Implement the `_triage` module, the only call that a playbook makes on a host that needs no work."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ...core.call_result import CallResult
from ...core.errors import Failure
from ...repair import backoff, bookkeeping
from ...repair.diagnosis import Diagnosis
from ...sandbox import locking
from ...sandbox.options import Options
from ...sandbox.sandbox import Sandbox
from .. import info


def run(options: Options, report: CallResult, params: dict[str, Any]) -> None:
    """Describe the sandboxes, and add to each the actions that are due for the playbook's goal."""
    goal = params["goal"]
    still_forwarded: set[tuple[str, str | None]] = set()

    def on_no_repair_needed(sandbox: Sandbox, diagnosis: Diagnosis) -> None:
        with suppress(Failure):
            if goal in ("recover", "start") and not report.check_mode:
                _update_records(sandbox, diagnosis)
            elif goal == "stop" and (forwarder := sandbox.owner.forwarder()) and forwarder.running():
                still_forwarded.add((sandbox.name, sandbox.gateway_name))

    params = {**params, "create": goal == "restore" and params["create"]}
    info.run(options, report, params, may_wait=False, on_no_repair_needed=on_no_repair_needed)
    for sandbox in report.results["sandboxes"]:
        is_forwarded = (sandbox["name"], sandbox["gateway"]) in still_forwarded
        sandbox["due"] = _due_actions(sandbox, goal, force=params["force"] if goal == "recreate" else is_forwarded)
        if goal == "backup" and params["consistency"] == "cold":
            sandbox["due"].insert(0, "restart")


def _update_records(sandbox: Sandbox, diagnosis: Diagnosis) -> None:
    """Do the bookkeeping that `sandbox_recover` does for a sandbox that needs no repair."""
    diagnosed_journal = sandbox.journal
    with locking.locked(sandbox, with_nemoclaw=False):
        locking.remove_leftovers(sandbox)
        backoff.reset_if_stable(sandbox)
        # The diagnosis was made without the lock.
        if sandbox.journal == diagnosed_journal:
            bookkeeping.record_no_repair_needed(sandbox, diagnosis)


def _due_actions(sandbox: dict[str, Any], goal: str, *, force: bool) -> list[str]:
    """Return the actions that the goal needs on this sandbox."""
    if goal in ("backup", "restore"):
        return [goal]
    if goal == "stop":
        return ["stop"] if force or not sandbox["stopped"] else []
    if goal == "rollback":
        return ["rollback"] if sandbox.get("upgrade") and not sandbox["upgrade"]["is_undone"] else []
    if goal == "recreate":
        return ["recreate"] if force or not sandbox["up_to_date"] else []
    if sandbox["stopped"]:
        return ["start"] if goal == "start" else []
    return list(sandbox["plan"]) or (["wait"] if sandbox["may_pass"] else [])
