"""Implement the `sandbox_recover` module."""

from __future__ import annotations

import time
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from ..backups import restore_hint
from ..core.call_result import CallResult
from ..core.errors import Code, Failure
from ..repair import failed_recreate, runner
from ..repair.backoff import RepairBackoff
from ..sandbox import locking
from ..sandbox.discovery.finder import SandboxFinder
from ..sandbox.discovery.inventory import list_sandboxes, run_parallel, workspace_in_results
from ..sandbox.journal import ROLLED_BACK
from ..sandbox.options import Options

_FAILED_OUTCOMES = (ROLLED_BACK, "needs_operator")
_DEFERRED_CODES = (Code.SANDBOX_BUSY, Code.SHIELDS_TIMER_RUNNING, Code.BACKING_OFF)


def run(options: Options, report: CallResult, params: dict[str, Any]) -> None:
    """Repair the named sandbox, or all of them in parallel. Raise the first failure after all are done."""
    finder = SandboxFinder(options, report)
    found = list_sandboxes(finder, params["name"])
    done = run_parallel(finder, found.targets, partial(_recover, discovered=params["name"] is None))
    report.results["sandboxes"] = [result for result, _failure in done]
    for finding in found.findings:
        report.warn("not looked at", finding["msg"])
    for result, failure in done:
        if failure and result["outcome"] in _FAILED_OUTCOMES:
            raise failure if len(done) == 1 else failure.about(result["name"])
    if found.problems:
        raise found.problems[0]


def _recover(
    finder: SandboxFinder, name: str, gateway: str | None, *, discovered: bool
) -> tuple[dict[str, Any], Failure | None]:
    """Repair one sandbox, and return its item of `sandboxes` and its failure, if any."""
    began = time.monotonic()
    sandbox, failure, container_id = None, None, None
    try:
        sandbox = finder.sandbox(name, gateway, discovered=discovered)
        deployment = sandbox.nemoclaw.deployment
        with deployment.repair_turn if deployment else nullcontext(), locking.locked(sandbox, with_nemoclaw=False):
            backoff = RepairBackoff.load(sandbox)
            with backoff.counting():
                stays_stopped = runner.repair(sandbox, wake=False, backoff=backoff)
        outcome = "stopped" if stays_stopped else _outcome_of_success(finder.report)
    except Exception as error:
        failure = restore_hint.offer(sandbox, Failure.of(error)) if sandbox else Failure.of(error)
        failure = failed_recreate.add_force_hint(failure).for_sandbox(name)
        outcome = _outcome_of_failure(failure)
    with suppress(Failure):
        container_id = sandbox and sandbox.container().id
    return {
        "name": name,
        "gateway": sandbox.gateway_name if sandbox else gateway,
        "workspace": workspace_in_results(finder, sandbox),
        "outcome": outcome,
        "container_id": container_id,
        "actions": finder.report.actions,
        "gaps": finder.report.gaps,
        "left_out": finder.report.left_out,
        "seconds": round(time.monotonic() - began, 2),
        "error": failure and failure.describe(),
    }, failure


def _outcome_of_success(report: CallResult) -> str:
    if not report.actions:
        return "healthy"
    return "planned" if report.check_mode else "repaired"


def _outcome_of_failure(failure: Failure) -> str:
    if failure.code in _DEFERRED_CODES:
        return "deferred"
    return ROLLED_BACK if failure.undone else "needs_operator"
