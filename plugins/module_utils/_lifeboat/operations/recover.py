"""The `sandbox_recover` module."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import Any

from ..core.errors import Code, Failure
from ..recovery import ladder, settling
from ..recovery.diagnosis import diagnose
from ..recovery.discovery import Host
from ..recovery.journal import ROLLED_BACK
from ..recovery.sandbox import Sandbox

_FAILED_OUTCOMES = (ROLLED_BACK, "needs_operator")


def run(host: Host, params: dict[str, Any]) -> None:
    targets, failures = host.targets(params["name"])
    host.report.results["sandboxes"] = []
    for name, gateway in targets:
        result, failure = _recover(host, name, gateway, params)
        host.report.results["sandboxes"].append(result)
        if failure and result["outcome"] in _FAILED_OUTCOMES:
            failures.append(failure if len(targets) == 1 else failure.about(name))
    if failures:
        raise failures[0]


def _recover(
    host: Host, name: str, gateway: str | None, params: dict[str, Any]
) -> tuple[dict[str, Any], Failure | None]:
    allow_recreate = params["allow_recreate"] and os.environ.get("NEMOCLAW_DISABLE_SUPERVISOR_RELAUNCH") != "1"
    began, earlier = time.monotonic(), len(host.report.actions)
    sandbox, failure, container_id = None, None, None
    try:
        sandbox = host.sandbox(name, gateway, discovered=params["name"] is None)
        with sandbox.locked():
            stays_stopped = _repair(sandbox, allow_recreate)
        done = "planned" if host.report.check_mode else "repaired"
        outcome = "stopped" if stays_stopped else done if host.report.actions[earlier:] else "healthy"
    except Exception as error:
        failure = Failure.of(error)
        busy = failure.code is Code.SANDBOX_BUSY
        outcome = "deferred" if busy else ROLLED_BACK if failure.undone else "needs_operator"
    with suppress(Failure):
        container_id = sandbox and sandbox.container().id
    return {
        "name": name,
        "gateway": sandbox.owner.gateway if sandbox else gateway,
        "outcome": outcome,
        "container_id": container_id,
        "actions": host.report.actions[earlier:],
        "seconds": round(time.monotonic() - began, 2),
        "error": failure and failure.describe(),
    }, failure


def _repair(sandbox: Sandbox, allow_recreate: bool) -> bool:
    """Whether it is stopped on purpose, and so left alone."""
    if not settling.settle(sandbox):
        return False
    found = diagnose(sandbox)
    if not found.stopped_on_purpose:
        ladder.climb(sandbox, found, allow_recreate=allow_recreate)
    return found.stopped_on_purpose
