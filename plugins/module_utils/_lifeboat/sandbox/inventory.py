"""Find the sandboxes that nobody named, and where the registry, the gateways and the engine disagree."""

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

_AT_ONCE = 8
# The name that a rebuild gives to the sandbox of its rehearsal.
_REHEARSAL_NAME = re.compile("lifeboat-[0-9a-f]{10}")


def finding(code: str, message: str) -> dict[str, str]:
    return {"code": code, "msg": message}


@dataclass
class Survey:
    targets: list[Target] = field(default_factory=list)
    # Faults that may have hidden sandboxes.
    problems: list[Failure] = field(default_factory=list)
    # What was seen and is not a target.
    findings: list[dict[str, str]] = field(default_factory=list)


def survey(host: SandboxFinder, name: str | None) -> Survey:
    """The named sandbox, or else every OpenShell sandbox of this user."""
    chosen, found = host.options.gateway, Survey()
    if name is not None:
        return Survey([(check_name(name), chosen)])
    targets: set[Target] = set()
    try:
        rows = [row for row in host.registry.rows if chosen in (None, row.gateway)]
        targets |= {(row.name, row.gateway) for row in rows if not row.is_placeholder}
        if chosen is None or is_nemoclaw_gateway(chosen):
            found.problems += [failure for _name, failure in host.registry.faults]
        unplaced = host.labelled()
        targets |= {(job.name, job.gateway) for job in host.rebuilds(None, chosen) if job.gateway in _gateways(host)}
        if unplaced or rows or chosen:
            _ask_gateways(host, targets, unplaced, found)
            _place_containers(host, targets, unplaced, found)
        for row in rows:
            if (row.name, row.gateway) not in targets:
                found.findings.append(finding("onboarding-unfinished", f"{row.name} is only reserved in {row.file}"))
    except Failure as failure:
        found.problems.append(failure)
    for left in [target for target in targets if _REHEARSAL_NAME.fullmatch(target[0])]:
        targets.remove(left)
        message = f"{left[0]} is the rehearsal of a rebuild; unless one is under way, `openshell sandbox delete` it"
        found.findings.append(finding("rehearsal", message))
    found.targets = sorted(targets, key=str)
    return found


def _gateways(host: SandboxFinder) -> list[str]:
    """NemoClaw's come first, so that a gateway with two names goes by the one in the registry."""
    if host.options.gateway:
        return [host.options.gateway]
    names = sorted({row.gateway for row in host.registry.rows})
    with suppress(Failure):
        # A remote gateway's containers are not on this engine.
        names += [entry.name for entry in host.openshell.registrations.values() if entry.is_local]
    return list(dict.fromkeys(names))


def _ask_gateways(
    host: SandboxFinder, targets: set[Target], unplaced: dict[str, tuple[str, str]], found: Survey
) -> None:
    seen: set[str] = set()
    for gateway in _gateways(host):
        try:
            records = [record for record in host.records(gateway).values() if record.id not in seen]
        except Failure as failure:
            # Its sandboxes are found by their containers, and each reports the gateway's trouble.
            if gateway == host.options.gateway and not targets and not unplaced:
                found.problems.append(failure)
            continue
        for record in records:
            seen.add(record.id)
            if unplaced.pop(record.id, None) or (record.name, gateway) in targets or host.options.gateway:
                targets.add((record.name, gateway))
            else:
                message = f"gateway {gateway} lists {record.name}, which has no container on this engine"
                found.findings.append(finding("container-missing", message))


def _place_containers(
    host: SandboxFinder, targets: set[Target], unplaced: dict[str, tuple[str, str]], found: Survey
) -> None:
    """Those that no gateway has listed: their gateway is down, or has lost them, or is another user's."""
    known = _gateways(host)
    for name, container_id in unplaced.values():
        container = host.engine.inspect(container_id)
        token = container and containers.token_file(container)
        if container is None or (
            token and not account.owns(token) and not any(name == seen for seen, _container in targets)
        ):
            continue
        reports_to = host.gateways_of(container_id)
        if gateway := next((gateway for gateway in known if gateway in reports_to), None):
            targets.add((name, gateway))
        elif not reports_to and not any(name == seen for seen, _container in targets):
            try:
                gateways = ", ".join(host.openshell.registrations) or "none"
            except Failure as failure:
                found.problems.append(failure.about(name))
                continue
            if not host.options.gateway:
                message = f"sandbox {name} has the container {container.name}, of none of the gateways ({gateways})"
                found.findings.append(finding("gateway-unknown", message))


def sources_of(
    host: SandboxFinder, name: str, gateway: str | None, has_container: bool | None
) -> dict[str, bool | None]:
    """Who knows of an OpenShell sandbox. None stands for one that cannot be asked."""
    sources = {"registry": None, "gateway": None, "engine": has_container}
    with suppress(Failure):
        sources["registry"] = host.registry.find(name, gateway) is not None
    with suppress(Failure):
        sources["gateway"] = name in host.records(gateway) if gateway else None
    return sources


def disagreements(sources: dict[str, bool | None], gateway: str | None) -> list[dict[str, str]]:
    found = []
    if sources["registry"] is False and is_nemoclaw_gateway(gateway):
        found.append(finding("unregistered", "NemoClaw's registry does not list it, so its agent is not looked after"))
    if sources["gateway"] is False:
        found.append(finding("record-missing", f"gateway {gateway} has no record of it"))
    if sources["engine"] is False:
        found.append(finding("container-missing", "the engine has no container for it"))
    return found


def run_parallel(
    host: SandboxFinder, targets: list[Target], work: Callable[[SandboxFinder, str, str | None], T]
) -> list[T]:
    """A sandbox that takes its whole time-out does not keep the others waiting. Reports are merged in order."""
    hosts = [host.for_thread() for _target in targets]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        results = list(pool.map(lambda own, target: work(own, *target), hosts, targets))
    for own in hosts:
        host.report.absorb(own.report)
    return results
