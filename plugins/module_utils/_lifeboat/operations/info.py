"""The `sandbox_info` module."""

from __future__ import annotations

import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ..core.call_result import CallResult
from ..core.errors import Code, Failure
from ..core.parsing.times import is_time
from ..engine.connection import find_endpoint
from ..engine.container import STOPPED, Container
from ..host import account
from ..lifecycle.forwarding import agent_ports
from ..lifecycle.host_gpus import HostGpus
from ..lifecycle.shield_access import start_would_break_seal
from ..nemoclaw.package import find_package
from ..recreate import support
from ..repair.backoff import RepairBackoff
from ..repair.diagnosis import Diagnosis, diagnose
from ..sandbox import audit, locking, progress, repair_counts
from ..sandbox.discovery import SandboxFinder
from ..sandbox.inventory import disagreements, finding, run_parallel, sources_of, survey
from ..sandbox.options import Options
from ..sandbox.progress import Progress
from ..sandbox.sandbox import Sandbox
from ..state.format.reader import Backup
from ..state.store.shrink import HELD_FOR_SHRINK
from ..state.store.store import Store

_CALLERS_MISTAKES = (Code.SANDBOX_NOT_FOUND, Code.INVALID_INPUT, Code.CONTAINER_IDENTITY_CHANGED)
_UNKNOWN_AT_FIRST = (
    *("kind", "agent", "profile", "container_id", "image_id", "up_to_date", "recreate", "ports", "transaction"),
    *("sources", "repairs", "last_backup", "progress"),
)
OnSound = Callable[[Sandbox, Diagnosis], None]


def run(
    options: Options,
    report: CallResult,
    params: dict[str, Any],
    *,
    may_wait: bool = True,
    on_sound: OnSound | None = None,
) -> None:
    """`on_sound` is called, from several threads, for each sandbox that is healthy or stopped on purpose."""
    host = SandboxFinder(options, report)
    found, results = survey(host, params["name"]), host.report.results
    supply = HostGpus(host.options.timeout)
    gpu = supply.describe(_engine_info(host)) if supply.gpus else None
    describe = partial(_describe, params=params, supply=supply, may_wait=may_wait, on_sound=on_sound)
    results["sandboxes"] = run_parallel(host, found.targets, describe)
    package = find_package(host.options.nemoclaw_dir)
    results["host"] = {
        "user": account.user_name(),
        "hostname": socket.gethostname(),
        "platform": supply.machine.platform,
        "model": supply.machine.model,
        "gpu": gpu,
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


def _engine_info(host: SandboxFinder) -> dict[str, Any]:
    try:
        return host.engine.info
    except Failure:
        return {}


def _at_work(host: SandboxFinder, name: str, gateway: str | None, may_wait: bool) -> tuple[Sandbox, Progress] | None:
    """A sandbox that is only being backed up can still be diagnosed, but Docker answers only between two copies."""
    found = host.at_work(name, gateway)
    if found and may_wait:
        found[0].load_journal()
        return found if found[0].journal.has_open_work else None
    return found


def _describe(
    host: SandboxFinder,
    name: str,
    gateway: str | None,
    *,
    params: dict[str, Any],
    supply: HostGpus,
    may_wait: bool,
    on_sound: OnSound | None,
) -> dict[str, Any]:
    described: dict[str, Any] = {"name": name, "user": account.user_name(), "gateway": gateway, "findings": []}
    described.update(dict.fromkeys(_UNKNOWN_AT_FIRST), history=[])
    found, is_only_in_engine = Diagnosis(), False
    try:
        at_work = _at_work(host, name, gateway, may_wait)
        sandbox, shown = at_work or (host.sandbox(name, gateway, discovered=params["name"] is None), None)
        is_only_in_engine = not sandbox.owner.traits.has_phases
        described.update(kind=sandbox.owner.traits.label, gateway=sandbox.gateway_name, **_records(sandbox))
        try:
            sandbox.load_journal()
        finally:
            described["last_backup"], described["findings"] = _last_good_backup(sandbox)
        if shown:
            found.fault = Failure(Code.SANDBOX_BUSY, f"another run is working on {name}, at the step {shown.step}")
            described["container_id"] = host.listed_container(sandbox)
        else:
            found = diagnose(sandbox, use_cached_listings=True)
        described.update(_transaction(sandbox, found), progress=_progress(sandbox, shown, described["history"]))
        if not (found.healthy or shown) and (objection := RepairBackoff(sandbox).objection(found)):
            found.fault, found.plan, found.may_be_transient, found.gateway_is_starting = objection, [], False, False
        if container := found.container:
            described.update(container_id=container.id, image_id=container.image_id)
            wanted = sandbox.engine.image(params["image"] or container.image_id) or {}
            is_flawed = sandbox.nemoclaw.needs_start_command(container) or start_would_break_seal(sandbox, container)
            described["up_to_date"] = wanted.get("Id") == container.image_id and not is_flawed
        described.update(_agent(sandbox))
        described["findings"] += _agent_findings(sandbox) + _gpu_findings(sandbox, found.container, supply)
        described["recreate"] = support.mode(sandbox)
        if on_sound and (found.healthy or found.stopped_on_purpose):
            on_sound(sandbox, found)
    except Exception as error:
        if found.fault is None:
            found.add_failed(Failure.of(error))
    fault = found.fault and found.fault.for_sandbox(name)
    is_to_be_created = params.get("create") and fault and fault.code is Code.SANDBOX_NOT_FOUND
    if params["name"] and fault and fault.code in _CALLERS_MISTAKES and not is_to_be_created:
        raise fault
    if not is_only_in_engine:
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
        "may_pass": found.is_worth_waiting,
        "error": fault and fault.describe(),
    }


def _records(sandbox: Sandbox) -> dict[str, Any]:
    counted = repair_counts.read(sandbox.folder)
    repairs = {"succeeded": counted.succeeded, "failed": counted.failed}
    return {"history": audit.history(sandbox.folder), "repairs": repairs}


def _last_good_backup(sandbox: Sandbox) -> tuple[dict[str, str] | None, list[dict[str, str]]]:
    """Return the newest backup to rely on, and findings about those that are not."""
    findings, found = [], None
    with suppress(Failure):
        store, asked_for = sandbox.store(), []
        for backup in store.all():
            if backup.held_because == HELD_FOR_SHRINK:
                message = f"its state shrank suddenly after backup {backup.id}; restore that one, or remove it"
                findings.append(finding("state-shrunk", message))
                break
        for backup, headline in store.headlines():
            is_plainly_good = headline.good_digest not in (None, *sandbox.journal.failed_states)
            if not (is_time(headline.created) and (is_plainly_good or backup.is_readable)):
                continue
            if is_plainly_good or not (flaw := _flaw_of(sandbox, store, backup)):
                found = {"id": backup.id, "created": headline.created}
                break
            asked_for += [f"backup {backup.id} {flaw}"] if backup.facts.was_asked_for else []
        if asked_for and not findings:
            instead = f"the last good one is {found['id']}" if found else "the store has no good one"
            findings.append(finding("backup-not-good", f"{asked_for[0]}; {instead}"))
    return found, findings


def _flaw_of(sandbox: Sandbox, store: Store, backup: Backup) -> str | None:
    has_failed = backup.manifest.digest in sandbox.journal.failed_states
    return store.flaw_of(backup) or ("holds a state on which a repair has failed" if has_failed else None)


def _progress(sandbox: Sandbox, shown: Progress | None, history: list[dict[str, str]]) -> dict[str, Any] | None:
    if shown:
        return shown.describe()
    if locking.is_locked(sandbox):
        shown = progress.read(sandbox.folder)
        return shown.describe() if shown else {"step": progress.CHECK, "since": None, "bytes": 0}
    if (tx := sandbox.journal.transaction) and tx.is_leased:
        return {"step": tx.state, "since": history[-1]["time"] if history else None, "bytes": 0}
    return None


def _agent_findings(sandbox: Sandbox) -> list[dict[str, str]]:
    profile, findings = sandbox.nemoclaw.profile, []
    if profile and profile.unread:
        findings.append(finding("manifest-unread", f"a built-in profile is used: {profile.unread}"))
    if sandbox.nemoclaw.entry and profile is None:
        findings.append(
            finding("agent-unknown", f"no profile describes {sandbox.nemoclaw.entry.agent}, so it is not looked after")
        )
    if sandbox.nemoclaw.shields and (timer := sandbox.nemoclaw.shields.timer) and not timer.is_alive:
        findings.append(finding("shields-timer-lost", "its Shields are down, and their timer no longer runs"))
    return findings


def _agent(sandbox: Sandbox) -> dict[str, Any]:
    profile = sandbox.nemoclaw.profile
    described = profile and {
        "source": profile.manifest.source,
        "kind": "terminal" if profile.manifest.is_terminal else "gateway",
        "forwards": [{"port": port, "purpose": purpose} for port, purpose in profile.forwards.items()],
    }
    agent = sandbox.nemoclaw.entry and sandbox.nemoclaw.entry.agent
    return {"agent": agent, "profile": described, "ports": agent_ports(sandbox)}


def _gpu_findings(sandbox: Sandbox, container: Container | None, supply: HostGpus) -> list[dict[str, str]]:
    is_at_risk = container is not None and container.run_state != STOPPED and sandbox.options.check_gpu
    obstacle = supply.obstacle(sandbox, container) if container and is_at_risk else None
    return [finding(obstacle.code.public_name, obstacle.message)] if obstacle else []


def _transaction(sandbox: Sandbox, found: Diagnosis) -> dict[str, Any]:
    tx = sandbox.journal.transaction
    if not sandbox.journal.has_open_work:
        return {}
    abandoned = not locking.is_locked(sandbox) and not (tx and tx.is_leased)
    if not abandoned and not (found.fault and found.fault.code is Code.SANDBOX_BUSY):
        found.fault, found.plan = Failure(Code.SANDBOX_BUSY, f"another run is working on {sandbox.name}"), []
    if tx is None:
        return {"container_id": sandbox.journal.outage and sandbox.journal.outage.container_id}
    return {"container_id": tx.old_id, "transaction": {**tx.describe(), "abandoned": abandoned}}
