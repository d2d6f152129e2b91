"""The `sandbox_info` module."""

from __future__ import annotations

from typing import Any

from ..core.errors import Code, Failure
from ..host import account
from ..recovery.diagnosis import Diagnosis, diagnose
from ..recovery.discovery import Host
from ..recovery.forwarding import agent_ports
from ..recovery.sandbox import Sandbox

_CALLERS_MISTAKES = (Code.SANDBOX_NOT_FOUND, Code.INVALID_INPUT, Code.CONTAINER_IDENTITY_CHANGED)


def run(host: Host, params: dict[str, Any]) -> None:
    targets, problems = host.targets(params["name"])
    host.report.results["sandboxes"] = [_describe(host, name, gateway, params) for name, gateway in targets]
    host.report.results["host"] = {
        "user": account.user_name(),
        "store": str(host.options.store),
        "check_mode": host.report.check_mode,
        "problems": [problem.describe() for problem in problems],
    }


def _describe(host: Host, name: str, gateway: str | None, params: dict[str, Any]) -> dict[str, Any]:
    unknown = ("kind", "agent", "container_id", "image_id", "up_to_date", "ports", "transaction")
    described = {"name": name, "user": account.user_name(), "gateway": gateway, **dict.fromkeys(unknown)}
    found = Diagnosis()
    try:
        sandbox = host.sandbox(name, gateway, discovered=params["name"] is None)
        described.update(kind=sandbox.owner.kind, gateway=sandbox.owner.gateway)
        sandbox.load()
        found = diagnose(sandbox)
        described.update(_transaction(sandbox, found))
        if container := found.container:
            described.update(container_id=container.id, image_id=container.image_id)
            wanted = sandbox.engine.image(params["image"] or container.image_id) or {}
            up_to_date = wanted.get("Id") == container.image_id and not sandbox.loses_agent_at_stop(container)
            described["up_to_date"] = up_to_date
        described.update(agent=sandbox.row and sandbox.row.agent, ports=agent_ports(sandbox))
    except Failure as failure:
        if found.fault is None:
            found.failed(failure)
    if params["name"] and found.fault and found.fault.code in _CALLERS_MISTAKES:
        raise found.fault
    return {
        **described,
        "healthy": found.healthy,
        "stopped": found.stopped_on_purpose,
        "layers": found.layers,
        "plan": [] if found.stopped_on_purpose else found.plan,
        "error": found.fault and found.fault.describe(),
    }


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
