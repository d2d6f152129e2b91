"""List this user's sandboxes, and find where the registry, the gateways and the engine disagree."""

from __future__ import annotations

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from ..core.errors import Failure
from ..host import account
from ..nemoclaw.registry import is_nemoclaw_gateway
from ..openshell import containers
from .discovery import SandboxFinder
from .options import check_name

T = TypeVar("T")
# A sandbox's name, and its gateway's if that is known.
Target = tuple[str, "str | None"]

_MAX_THREADS = 8
# The name that a rebuild gives to the sandbox of its rehearsal.
_REHEARSAL_NAME = re.compile("lifeboat-[0-9a-f]{10}")


def finding(code: str, message: str) -> dict[str, str]:
    return {"code": code, "msg": message}


@dataclass
class SandboxListing:
    """The sandboxes that a call is to work on, and what was noticed while listing them."""

    targets: list[Target] = field(default_factory=list)
    # Faults that may have hidden sandboxes.
    problems: list[Failure] = field(default_factory=list)
    # What was seen and is not a target.
    findings: list[dict[str, str]] = field(default_factory=list)


def list_sandboxes(finder: SandboxFinder, name: str | None) -> SandboxListing:
    """Return the named sandbox, or else every OpenShell sandbox of this user."""
    chosen = finder.options.gateway
    found = SandboxListing()
    if name is not None:
        return SandboxListing([(check_name(name), chosen)])
    targets: set[Target] = set()
    try:
        entries = [entry for entry in finder.registry.entries if chosen in (None, entry.gateway)]
        targets |= {(entry.name, entry.gateway) for entry in entries if not entry.is_placeholder}
        if chosen is None or is_nemoclaw_gateway(chosen):
            found.problems += [failure for _name, failure in finder.registry.faults]
        unplaced = finder.sandboxes_with_containers()
        targets |= {
            (rebuild.name, rebuild.gateway)
            for rebuild in finder.rebuilds(None, chosen)
            if rebuild.gateway in _gateways(finder)
        }
        if unplaced or entries or chosen:
            _ask_gateways(finder, targets, unplaced, found)
            _place_containers(finder, targets, unplaced, found)
        for entry in entries:
            if (entry.name, entry.gateway) not in targets:
                found.findings.append(
                    finding("onboarding-unfinished", f"{entry.name} is only reserved in {entry.file}")
                )
    except Failure as failure:
        found.problems.append(failure)
    for rehearsal in [target for target in targets if _REHEARSAL_NAME.fullmatch(target[0])]:
        targets.remove(rehearsal)
        message = (
            f"{rehearsal[0]} is the rehearsal of a rebuild; unless one is under way, `openshell sandbox delete` it"
        )
        found.findings.append(finding("rehearsal", message))
    found.targets = sorted(targets, key=str)
    return found


def _gateways(finder: SandboxFinder) -> list[str]:
    """Return the gateways to ask. NemoClaw's come first, so one with two names goes by the registry's."""
    if finder.options.gateway:
        return [finder.options.gateway]
    names = sorted({entry.gateway for entry in finder.registry.entries})
    with suppress(Failure):
        # A remote gateway's containers are not on this engine.
        names += [each.name for each in finder.openshell.registrations.values() if each.is_local]
    return list(dict.fromkeys(names))


def _ask_gateways(
    finder: SandboxFinder, targets: set[Target], unplaced: dict[str, tuple[str, str]], found: SandboxListing
) -> None:
    """Add the sandboxes that the gateways list to `targets`, and remove them from `unplaced`."""
    seen: set[str] = set()
    for gateway in _gateways(finder):
        try:
            records = [record for record in finder.records(gateway).values() if record.id not in seen]
        except Failure as failure:
            # Its sandboxes are found by their containers, and each reports the gateway's trouble.
            if gateway == finder.options.gateway and not targets and not unplaced:
                found.problems.append(failure)
            continue
        for record in records:
            seen.add(record.id)
            if unplaced.pop(record.id, None) or (record.name, gateway) in targets or finder.options.gateway:
                targets.add((record.name, gateway))
            else:
                message = f"gateway {gateway} lists {record.name}, which has no container on this engine"
                found.findings.append(finding("container-missing", message))


def _place_containers(
    finder: SandboxFinder, targets: set[Target], unplaced: dict[str, tuple[str, str]], found: SandboxListing
) -> None:
    """Add the sandboxes that no gateway listed: it is down, has lost them, or is another user's."""
    known = _gateways(finder)
    for name, container_id in unplaced.values():
        container = finder.engine.inspect(container_id)
        if container is None:
            continue
        token = containers.token_file(container)
        is_another_users = token and not account.owns(token)
        is_target = any(name == target_name for target_name, _gateway in targets)
        if is_another_users and not is_target:
            continue
        reports_to = finder.gateways_of(container_id)
        if gateway := next((gateway for gateway in known if gateway in reports_to), None):
            targets.add((name, gateway))
        elif not reports_to and not is_target:
            try:
                gateways = ", ".join(finder.openshell.registrations) or "none"
            except Failure as failure:
                found.problems.append(failure.about(name))
                continue
            if not finder.options.gateway:
                message = f"sandbox {name} has the container {container.name}, of none of the gateways ({gateways})"
                found.findings.append(finding("gateway-unknown", message))


def sources_of(
    finder: SandboxFinder, name: str, gateway: str | None, has_container: bool | None
) -> dict[str, bool | None]:
    """Return whether the registry, gateway and engine each know a sandbox. None means it cannot be asked."""
    sources = {"registry": None, "gateway": None, "engine": has_container}
    with suppress(Failure):
        sources["registry"] = finder.registry.find(name, gateway) is not None
    with suppress(Failure):
        sources["gateway"] = name in finder.records(gateway) if gateway else None
    return sources


def disagreements(sources: dict[str, bool | None], gateway: str | None) -> list[dict[str, str]]:
    """Return a finding for each source that should know the sandbox and does not."""
    found = []
    if sources["registry"] is False and is_nemoclaw_gateway(gateway):
        found.append(finding("unregistered", "NemoClaw's registry does not list it, so its agent is not looked after"))
    if sources["gateway"] is False:
        found.append(finding("record-missing", f"gateway {gateway} has no record of it"))
    if sources["engine"] is False:
        found.append(finding("container-missing", "the engine has no container for it"))
    return found


def run_parallel(
    finder: SandboxFinder, targets: list[Target], work: Callable[[SandboxFinder, str, str | None], T]
) -> list[T]:
    """Run `work` on the targets in threads, so that a slow one delays no other. Merge the reports in order."""
    finders = [finder.for_thread() for _target in targets]
    with ThreadPoolExecutor(_MAX_THREADS) as pool:
        results = list(pool.map(lambda thread_finder, target: work(thread_finder, *target), finders, targets))
    for thread_finder in finders:
        finder.report.absorb(thread_finder.report)
    return results
