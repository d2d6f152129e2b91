"""The `_triage` module: the one call that a playbook makes on a host where nothing is to be done."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ..core.call_result import CallResult
from ..core.errors import Failure
from ..repair import backoff, runner
from ..repair.diagnosis import Diagnosis
from ..sandbox import locking
from ..sandbox.options import Options
from ..sandbox.sandbox import Sandbox
from . import info


def run(options: Options, report: CallResult, params: dict[str, Any]) -> None:
    goal = params["goal"]
    still_forwarded: set[tuple[str, str | None]] = set()

    def on_sound(sandbox: Sandbox, found: Diagnosis) -> None:
        with suppress(Failure):
            if goal in ("recover", "start") and not report.check_mode:
                _keep_house(sandbox, found)
            elif goal == "stop" and (forwarder := sandbox.owner.forwarder()) and forwarder.running():
                still_forwarded.add((sandbox.name, sandbox.gateway_name))

    info.run(options, report, params, may_wait=False, on_sound=on_sound)
    for sandbox in report.results["sandboxes"]:
        is_forwarded = (sandbox["name"], sandbox["gateway"]) in still_forwarded
        sandbox["due"] = _due(sandbox, goal, force=params["force"] if goal == "recreate" else is_forwarded)
        if goal == "backup" and params["consistency"] == "cold":
            sandbox["due"].insert(0, "restart")


def _keep_house(sandbox: Sandbox, found: Diagnosis) -> None:
    """What `sandbox_recover` does for a sandbox that needs no repair."""
    seen = sandbox.journal
    with locking.locked(sandbox, with_nemoclaw=False):
        locking.remove_leftovers(sandbox)
        backoff.note_sound(sandbox)
        # The diagnosis was made without the lock.
        if sandbox.journal == seen:
            runner.record_no_repair_needed(sandbox, found)


def _due(sandbox: dict[str, Any], goal: str, *, force: bool) -> list[str]:
    if goal in ("backup", "restore"):
        return [goal]
    if goal == "stop":
        return ["stop"] if force or not sandbox["stopped"] else []
    if goal == "recreate":
        return ["recreate"] if force or not sandbox["up_to_date"] else []
    if sandbox["stopped"]:
        return ["start"] if goal == "start" else []
    return list(sandbox["plan"]) or (["wait"] if sandbox["may_pass"] else [])
