"""Run a function on each watched OpenShell sandbox, in parallel and without Ansible."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ...core.call_result import CallResult
from ...core.errors import Failure
from ...engine.connection import require_sdk
from ...sandbox.discovery.finder import SandboxFinder
from ...sandbox.discovery.inventory import list_sandboxes, run_parallel
from ...sandbox.options import Options
from ...sandbox.sandbox import Sandbox
from ..settings import WatchSettings
from .log import log_result

Work = Callable[[Sandbox], None]
_MAX_THREADS = 8


def each_sandbox(settings: WatchSettings, work: Work) -> list[Failure]:
    """Call `work` for each sandbox, and return the failures. One sandbox's failure does not delay the others."""
    require_sdk()
    with ThreadPoolExecutor(_MAX_THREADS) as pool:
        found = pool.map(lambda target: _run_on_target(target, work), settings.targets)
        return [failure for failures in found for failure in failures]


def _run_on_target(target: dict[str, Any], work: Work) -> list[Failure]:
    def run_one(thread_finder: SandboxFinder, name: str, gateway: str | None) -> Failure | None:
        try:
            sandbox = thread_finder.sandbox(name, gateway, discovered=target["name"] is None)
            if sandbox.owner.traits.has_phases:
                work(sandbox)
        except Failure as failure:
            return failure.about(name)
        return None

    if target.get("container_labels"):
        return []
    finder = SandboxFinder(Options.from_params(target), CallResult())
    found = list_sandboxes(finder, target["name"])
    failures = run_parallel(finder, found.targets, run_one)
    log_result(finder.report)
    return [*found.problems, *filter(None, failures)]
