"""List this user's sandboxes, and find where the registry, the gateways and the engine disagree."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from ...core.errors import Failure
from ...engine.client import Engine
from ...engine.dependencies import is_one_off
from ...nemoclaw.registry import is_nemoclaw_gateway
from ...openshell import containers
from ..options import check_name
from ..sandbox import Sandbox
from .finder import SandboxFinder
from .workspaces import others_than_default, workspace_of_gateway

T = TypeVar("T")
# A sandbox's name, and its gateway's if that is known.
Named = tuple[str, "str | None"]
# The same, and its workspace if that is known.
Target = tuple[str, "str | None", "str | None"]

_MAX_THREADS = 8
# The name that a rebuild gives to the sandbox of its rehearsal.
_REHEARSAL_NAME = re.compile("lifeboat-[0-9a-f]{10}")
# A container that is being filled from a backup, one that a rollback has set aside, or a drill.
_OUR_CONTAINER = re.compile(r"-lifeboat-(arriving|[a-z0-9-]+-stranger)$|^lifeboat-drill-")
_IN_A_RECREATE = re.compile(r"(.+)-lifeboat-[a-z0-9-]+-(?:old|new)")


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
    """Return the named sandbox, or else every OpenShell sandbox of this user.

    With `container_labels`, return only plain containers that have them.
    """
    if labels := finder.options.container_labels:
        try:
            matching = plain_names(finder.engine, labels)
        except Failure as failure:
            return SandboxListing(problems=[failure])
        return SandboxListing([(each, None, None) for each in matching if name in (None, each)])
    if name is not None:
        return SandboxListing([(check_name(name), finder.options.gateway, None)])
    found = SandboxListing()
    if not finder.options.is_workspace_chosen and (only := workspace_of_gateway(finder.options.gateway)):
        finder = finder.for_thread(only)
    _list_workspace(finder, found, has_registry=True)
    if not finder.options.is_workspace_chosen:
        # An engine that cannot be asked has been reported.
        with suppress(Failure):
            for workspace in others_than_default(finder.engine):
                there = finder.for_thread(workspace)
                if _is_this_users(there, found):
                    _list_workspace(there, found, has_registry=False)
    return found


def plain_names(engine: Engine, labels: Sequence[str] = ()) -> dict[str, dict[str, str]]:
    """Return the labels of each plain container that has all of `labels`, by name.

    Our own containers do not count, nor do those of `docker compose run`. A parked original or a replacement stands for
    its sandbox, whose name an interrupted recreate can leave with no container.
    """
    found = {}
    for summary in engine.summaries(**({"label": list(labels)} if labels else {})):
        name, own = min(summary["Names"] or [""], key=len).lstrip("/"), summary["Labels"] or {}
        if name and not (_OUR_CONTAINER.search(name) or containers.is_managed(own) or is_one_off(own)):
            found[match[1] if (match := _IN_A_RECREATE.fullmatch(name)) else name] = own
    return dict(sorted(found.items()))


def _is_this_users(finder: SandboxFinder, found: SandboxListing) -> bool:
    """Return whether a workspace is to be worked on. If not, add the reason to the listing.

    Nothing on the engine says whose a deployment is, so only its state directory makes it this user's.
    """
    deployment = finder.workspace.deployment
    if deployment is None or deployment.directories:
        return True
    if finder.options.gateway and deployment.gateway_container(finder.engine):
        return False
    if deployment.may_be_this_users:
        found.problems.append(deployment.directory_fault())
    else:
        message = f"workspace {deployment.workspace} is of NemoClaw v1, and seems to be another user's"
        found.findings.append(finding("deployment-unknown", message))
    return False


def _list_workspace(finder: SandboxFinder, found: SandboxListing, *, has_registry: bool) -> None:
    """Add the sandboxes of the finder's workspace."""
    chosen = finder.options.gateway
    targets: set[Named] = set()
    try:
        registered = finder.registry_entries if has_registry else []
        entries = [entry for entry in registered if chosen in (None, entry.gateway)]
        targets |= {(entry.name, entry.gateway) for entry in entries if not entry.is_placeholder}
        if has_registry and (chosen is None or is_nemoclaw_gateway(chosen)):
            found.problems += [failure for _name, failure in finder.registry.faults]
        unplaced = finder.sandboxes_with_containers()
        targets |= {
            (rebuild.name, rebuild.gateway)
            for rebuild in finder.rebuilds(None, chosen)
            if rebuild.gateway in _gateways(finder)
        }
        if unplaced or entries or (chosen and has_registry):
            _ask_gateways(finder, targets, unplaced, found)
            _place_containers(finder, targets, unplaced, found)
        targets |= _lost_from_deployment(finder, targets)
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
    found.targets += [(name, gateway, finder.options.workspace) for name, gateway in sorted(targets, key=str)]


def _lost_from_deployment(finder: SandboxFinder, targets: set[Named]) -> set[Named]:
    """Return the sandboxes that a NemoClaw v1 deployment declares, and that were not found."""
    deployment = finder.workspace.deployment
    if deployment is None or finder.options.gateway not in (None, deployment.gateway_name):
        return set()
    # Each sandbox that was found reports that the state directory is missing.
    with suppress(Failure):
        lost = set(deployment.directory.sandbox_names) - {name for name, _gateway in targets}
        return {(name, None) for name in lost}
    return set()


def _gateways(finder: SandboxFinder) -> list[str]:
    """Return the gateways to ask. NemoClaw's come first, so one with two names goes by the registry's."""
    if finder.options.gateway:
        return [finder.options.gateway]
    names = sorted({entry.gateway for entry in finder.registry_entries})
    with suppress(Failure):
        # A remote gateway's containers are not on this engine.
        names += [each.name for each in finder.openshell.registrations.values() if each.is_local]
    return list(dict.fromkeys(names))


def _ask_gateways(
    finder: SandboxFinder, targets: set[Named], unplaced: dict[str, tuple[str, str]], found: SandboxListing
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
    finder: SandboxFinder, targets: set[Named], unplaced: dict[str, tuple[str, str]], found: SandboxListing
) -> None:
    """Add the sandboxes that no gateway listed: it is down, has lost them, or is another user's."""
    known = _gateways(finder)
    for name, container_id in unplaced.values():
        container = finder.engine.inspect(container_id)
        if container is None:
            continue
        is_target = any(name == target_name for target_name, _gateway in targets)
        reports_to = finder.gateways_of(container_id)
        # A token's owner is certain. The driver's files may only be in an unusual place.
        is_doubtful = reports_to and not containers.token_file(container)
        if finder.is_another_users(container) and not (is_target or is_doubtful):
            continue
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
        sources["registry"] = None if finder.workspace.deployment else finder.registry.find(name, gateway) is not None
    with suppress(Failure):
        sources["gateway"] = name in finder.records(gateway) if gateway else None
    return sources


def workspace_in_results(finder: SandboxFinder, sandbox: Sandbox | None) -> str | None:
    """Return the workspace in which a sandbox was looked for, or None for a plain container."""
    is_plain = sandbox is not None and not sandbox.owner.traits.has_phases
    return finder.options.workspace if finder.options.is_workspace_chosen and not is_plain else None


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
    finders = [finder.for_thread(workspace) for _name, _gateway, workspace in targets]
    with ThreadPoolExecutor(_MAX_THREADS) as pool:
        results = list(pool.map(lambda thread_finder, target: work(thread_finder, *target[:2]), finders, targets))
    for thread_finder in finders:
        finder.report.absorb(thread_finder.report)
    return results
