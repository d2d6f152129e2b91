"""Do one thing to each watched OpenShell sandbox, side by side and without Ansible."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ...core.call_result import CallResult
from ...core.errors import Failure
from ...engine.connection import require_sdk
from ...sandbox.discovery import SandboxFinder
from ...sandbox.inventory import run_parallel, survey
from ...sandbox.options import Options
from ...sandbox.sandbox import Sandbox
from ..settings import Settings
from .log import tell

Work = Callable[[Sandbox], None]
_AT_ONCE = 8


def each_sandbox(settings: Settings, work: Work) -> list[Failure]:
    """One sandbox's failure does not keep the others waiting."""
    require_sdk()
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        found = pool.map(lambda target: _each_of(target, work), settings.targets)
        return [failure for failures in found for failure in failures]


def _each_of(target: dict[str, Any], work: Work) -> list[Failure]:
    def one(own: SandboxFinder, name: str, gateway: str | None) -> Failure | None:
        try:
            sandbox = own.sandbox(name, gateway, discovered=target["name"] is None)
            if sandbox.owner.traits.has_phases:
                work(sandbox)
        except Failure as failure:
            return failure.about(name)
        return None

    host = SandboxFinder(Options.from_params(target), CallResult())
    found = survey(host, target["name"])
    failures = run_parallel(host, found.targets, one)
    tell(host.report)
    return [*found.problems, *filter(None, failures)]
