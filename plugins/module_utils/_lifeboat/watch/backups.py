"""One run of the backup timer: each sandbox in turn, without Ansible."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..core.errors import Code, Failure
from ..core.report import Report
from ..core.retry import Policy, retry
from ..engine.connection import require_sdk
from ..operations import backup
from ..recovery.discovery import Host
from ..recovery.options import Options
from ..recovery.survey import survey
from .backup_timer import TAKEN_OFF
from .log import say, tell
from .settings import Settings

# The next chance may be a day away, so a repair that is under way is waited for.
_WHILE_BUSY = Policy(first_pause=2, longest_pause=30, seconds=900, codes=frozenset({Code.SANDBOX_BUSY}))


def save_all(settings: Settings) -> list[Failure]:
    require_sdk()
    failures: list[Failure] = []
    # A sandbox that is scheduled by name has options of its own.
    not_to_find = {target["name"] for target in settings.targets}.union(settings.variables.get(TAKEN_OFF, ()))
    for target in settings.targets:
        found = survey(Host(Options.from_params(target), Report()), target["name"])
        failures += found.problems
        for name, gateway in found.targets:
            if target["name"] is None and name in not_to_find:
                continue
            try:
                params = {**target, "name": name, "gateway": gateway}
                retry(partial(_save, params, discovered=target["name"] is None), _WHILE_BUSY)
            except Exception as error:
                failures.append(Failure.of(error).about(name))
    return failures


def _save(params: dict[str, Any], *, discovered: bool) -> None:
    host = Host(Options.from_params(params), Report())
    try:
        backup.run(host, {**params, "state": "present", "backup_id": None, "label": None}, discovered=discovered)
    finally:
        tell(host.report)
    saved = host.report.results["backup"]
    say(f"{params['name']}: its state is in backup {saved['id']} ({saved['consistency']})")
