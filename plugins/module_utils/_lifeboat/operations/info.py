"""The `sandbox_info` module."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ..core.errors import Code, Failure
from ..engine.connection import find_endpoint
from ..host import account
from ..nemoclaw.package import find_package
from ..recovery.diagnosis import Diagnosis, diagnose
from ..recovery.discovery import Host
from ..recovery.forwarding import agent_ports
from ..recovery.sandbox import Sandbox
from ..recovery.shielding import start_would_break_seal
from ..recovery.survey import disagreements, finding, side_by_side, sources_of, survey

_CALLERS_MISTAKES = (Code.SANDBOX_NOT_FOUND, Code.INVALID_INPUT, Code.CONTAINER_IDENTITY_CHANGED)
_UNKNOWN_AT_FIRST = (
    *("kind", "agent", "profile", "container_id", "image_id", "up_to_date", "recreate", "ports", "transaction"),
    "sources",
)
OnSound = Callable[[Sandbox, Diagnosis], None]


def run(host: Host, params: dict[str, Any], *, on_sound: OnSound | None = None) -> None:
    """`on_sound` is called, from several threads, for each sandbox that is healthy or stopped on purpose."""
    found, results = survey(host, params["name"]), host.report.results
    results["sandboxes"] = side_by_side(host, found.targets, partial(_describe, params=params, on_sound=on_sound))
    package = find_package(host.options.nemoclaw_dir)
    results["host"] = {
        "user": account.user_name(),
        "store": str(host.options.store),
        "check_mode": host.report.check_mode,
        "problems": [problem.describe() for problem in found.problems],
        "findings": found.findings,
        "nemoclaw": package and str(package.root),
        "docker_host": None,
        "openshell": None,
    }
    with suppress(Failure):
        results["host"]["docker_host"] = find_endpoint(host.options.docker_host)
    with suppress(Failure):
        results["host"]["openshell"] = host.openshell.executable


def _describe(
    host: Host, name: str, gateway: str | None, *, params: dict[str, Any], on_sound: OnSound | None
) -> dict[str, Any]:
    described: dict[str, Any] = {"name": name, "user": account.user_name(), "gateway": gateway, "findings": []}
    described.update(dict.fromkeys(_UNKNOWN_AT_FIRST))
    found = Diagnosis()
    try:
        sandbox = host.sandbox(name, gateway, discovered=params["name"] is None)
        described.update(kind=sandbox.owner.kind, gateway=sandbox.gateway_name)
        sandbox.load()
        found = diagnose(sandbox)
        described.update(_transaction(sandbox, found))
        if container := found.container:
            described.update(container_id=container.id, image_id=container.image_id)
            wanted = sandbox.engine.image(params["image"] or container.image_id) or {}
            is_flawed = sandbox.needs_start_command(container) or start_would_break_seal(sandbox, container)
            described["up_to_date"] = wanted.get("Id") == container.image_id and not is_flawed
        described.update(_agent(sandbox))
        described["recreate"] = sandbox.owner.recreation()
        if on_sound and (found.healthy or found.stopped_on_purpose):
            on_sound(sandbox, found)
    except Exception as error:
        if found.fault is None:
            found.failed(Failure.of(error))
    fault = found.fault and found.fault.for_sandbox(name)
    if params["name"] and fault and fault.code in _CALLERS_MISTAKES:
        raise fault
    if described["kind"] != "plain":
        is_lost = fault is not None and fault.code is Code.SANDBOX_NOT_FOUND
        has_container = False if is_lost else bool(described["container_id"]) or None
        described["sources"] = sources_of(host, name, described["gateway"], has_container)
        described["findings"] += disagreements(described["sources"], described["gateway"])
    return {
        **described,
        "healthy": found.healthy,
        "stopped": found.stopped_on_purpose,
        "layers": found.layers,
        "plan": [] if found.stopped_on_purpose else found.plan,
        "may_pass": found.gateway_is_starting or (found.may_pass and not found.barrier),
        "error": fault and fault.describe(),
    }


def _agent(sandbox: Sandbox) -> dict[str, Any]:
    profile, findings = sandbox.profile, []
    if profile and profile.unread:
        findings.append(finding("manifest-unread", f"a built-in profile is used: {profile.unread}"))
    if sandbox.row and profile is None:
        findings.append(
            finding("agent-unknown", f"no profile describes {sandbox.row.agent}, so it is not looked after")
        )
    if sandbox.shields and (timer := sandbox.shields.timer) and not timer.is_alive:
        findings.append(finding("shields-timer-lost", "its Shields are down, and their timer no longer runs"))
    described = profile and {
        "source": profile.manifest.source,
        "kind": "terminal" if profile.manifest.is_terminal else "gateway",
        "forwards": [{"port": port, "purpose": purpose} for port, purpose in profile.forwards.items()],
    }
    agent = sandbox.row and sandbox.row.agent
    return {"agent": agent, "profile": described, "ports": agent_ports(sandbox), "findings": findings}


def _transaction(sandbox: Sandbox, found: Diagnosis) -> dict[str, Any]:
    tx = sandbox.journal.transaction
    if not sandbox.journal.is_unsettled:
        return {}
    abandoned = not sandbox.is_locked() and not (tx and tx.is_leased)
    if not abandoned:
        found.fault, found.plan = Failure(Code.SANDBOX_BUSY, f"another run is working on {sandbox.name}"), []
    if tx is None:
        return {"container_id": sandbox.journal.outage and sandbox.journal.outage.container_id}
    return {"container_id": tx.old_id, "transaction": {**tx.describe(), "abandoned": abandoned}}
