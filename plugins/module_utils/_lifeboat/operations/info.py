"""Implement the `sandbox_info` module."""

from __future__ import annotations

import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..core.call_result import CallResult
from ..core.errors import NEVER_SEEN, Code, Failure
from ..core.parsing.times import is_time, moment
from ..engine.connection import find_endpoint
from ..engine.container import STOPPED, Container
from ..engine.dependencies import COMPOSE_PROJECT
from ..health import crash_log
from ..host import account
from ..lifecycle.forwarding import agent_ports
from ..lifecycle.host_gpus import HostGpus
from ..lifecycle.shield_access import start_would_break_seal
from ..monitoring import backup_status, timeline
from ..nemoclaw.package import find_package
from ..recreate import support
from ..recreate.upgrades import history
from ..repair.backoff import RepairBackoff
from ..repair.diagnosis import Diagnosis, diagnose
from ..sandbox import audit, locking, progress, repair_counts
from ..sandbox.discovery.finder import SandboxFinder
from ..sandbox.discovery.inventory import (
    disagreements,
    finding,
    list_sandboxes,
    plain_names,
    run_parallel,
    sources_of,
    workspace_in_results,
)
from ..sandbox.options import Options
from ..sandbox.progress import Progress
from ..sandbox.sandbox import Sandbox
from ..state.format.reader import Backup
from ..state.store.shrink import HELD_FOR_SHRINK
from ..state.store.store import Store

_CALLERS_MISTAKES = (Code.SANDBOX_NOT_FOUND, Code.INVALID_INPUT, Code.CONTAINER_IDENTITY_CHANGED)
_KEYS_THAT_DEFAULT_TO_NONE = (
    *("kind", "agent", "profile", "container_id", "image_id", "up_to_date", "recreate", "ports", "transaction"),
    *("sources", "repairs", "last_backup", "progress", "deployment", "backups", "incidents"),
)
NoRepairCallback = Callable[[Sandbox, Diagnosis], None]


def run(
    options: Options,
    report: CallResult,
    params: dict[str, Any],
    *,
    may_wait: bool = True,
    on_no_repair_needed: NoRepairCallback | None = None,
) -> None:
    """Describe the host and its sandboxes.

    `on_no_repair_needed` is called, from several threads, for each sandbox that is healthy or stopped on purpose.
    """
    if params["since"]:
        moment(params["since"], "since")
    finder = SandboxFinder(options, report)
    found = list_sandboxes(finder, params["name"])
    results = report.results
    host_gpus = HostGpus(options.timeout)
    gpu = host_gpus.describe(_engine_info(finder)) if host_gpus.gpus else None
    describe = partial(
        _describe, params=params, host_gpus=host_gpus, may_wait=may_wait, on_no_repair_needed=on_no_repair_needed
    )
    results["sandboxes"] = run_parallel(finder, found.targets, describe)
    package = find_package(options.nemoclaw_dir)
    results["host"] = {
        "user": account.user_name(),
        "hostname": socket.gethostname(),
        "platform": host_gpus.machine.platform,
        "model": host_gpus.machine.model,
        "gpu": gpu,
        "store": str(options.store),
        "check_mode": report.check_mode,
        "problems": [problem.describe() for problem in found.problems],
        "findings": [*found.findings, *backup_status.of_timer()],
        "containers": [] if found.targets or found.problems else _containers_to_name(finder),
        "nemoclaw": package and str(package.root),
        "docker_host": None,
        "openshell": None,
    }
    with suppress(Failure):
        results["host"]["docker_host"] = find_endpoint(options.docker_host)
    with suppress(Failure):
        results["host"]["openshell"] = finder.openshell.executable


def _containers_to_name(finder: SandboxFinder) -> list[dict[str, str | None]]:
    """Return the plain containers, for a user who has named none and has no OpenShell sandbox."""
    with suppress(Failure):
        return [
            {"name": name, "project": labels.get(COMPOSE_PROJECT)}
            for name, labels in plain_names(finder.engine).items()
        ]
    return []


def _engine_info(finder: SandboxFinder) -> dict[str, Any]:
    try:
        return finder.engine.info
    except Failure:
        return {}


def _busy_sandbox(
    finder: SandboxFinder, name: str, gateway: str | None, may_wait: bool
) -> tuple[Sandbox, Progress] | None:
    """Return the sandbox and the progress of another run, if that run keeps this one from diagnosing it.

    A sandbox that is only being backed up can still be diagnosed, but Docker answers only between two copies, so that
    takes `may_wait`.
    """
    found = finder.find_busy(name, gateway)
    if found and may_wait:
        sandbox = found[0]
        sandbox.load_journal()
        is_paused = sandbox.journal.quiesced and sandbox.journal.quiesced.is_paused
        return found if sandbox.journal.has_open_work or is_paused else None
    return found


@dataclass
class _Inspection:
    """Collect what is known of one sandbox, so that a failure keeps all that was found before it."""

    result: dict[str, Any]
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    is_only_in_engine: bool = False


def _describe(
    finder: SandboxFinder,
    name: str,
    gateway: str | None,
    *,
    params: dict[str, Any],
    host_gpus: HostGpus,
    may_wait: bool,
    on_no_repair_needed: NoRepairCallback | None,
) -> dict[str, Any]:
    """Return one item of `sandboxes`. A fault becomes part of it, unless it is a mistake of the caller's."""
    result: dict[str, Any] = {"name": name, "user": account.user_name(), "gateway": gateway, "findings": []}
    result.update(dict.fromkeys(_KEYS_THAT_DEFAULT_TO_NONE), history=[], log=[])
    inspection, sandbox = _Inspection(result), None
    try:
        busy = _busy_sandbox(finder, name, gateway, may_wait)
        sandbox, other_run = busy or (finder.sandbox(name, gateway, discovered=params["name"] is None), None)
        _add_records(inspection, sandbox)
        _add_diagnosis(inspection, finder, sandbox, other_run)
        _add_workload(inspection, sandbox, params["image"], host_gpus)
        _add_past(inspection, sandbox, params)
        if on_no_repair_needed and (inspection.diagnosis.healthy or inspection.diagnosis.stopped_on_purpose):
            on_no_repair_needed(sandbox, inspection.diagnosis)
    except Exception as error:
        if inspection.diagnosis.fault is None:
            inspection.diagnosis.add_failed(Failure.of(error))
    diagnosis = inspection.diagnosis
    fault = diagnosis.fault and diagnosis.fault.for_sandbox(name)
    if fault and _is_callers_mistake(fault, params):
        if fault.code is Code.SANDBOX_NOT_FOUND and sandbox and _was_never_here(sandbox):
            fault.reason = NEVER_SEEN
        raise fault
    if not inspection.is_only_in_engine:
        _add_sources(result, finder, fault)
    return {
        **result,
        "workspace": workspace_in_results(finder, sandbox),
        "healthy": diagnosis.healthy,
        "stopped": diagnosis.stopped_on_purpose,
        "layers": diagnosis.layers,
        "plan": [] if diagnosis.stopped_on_purpose else diagnosis.plan,
        "may_pass": diagnosis.is_worth_waiting,
        "error": fault and fault.describe(),
    }


def _add_records(inspection: _Inspection, sandbox: Sandbox) -> None:
    """Add the sandbox's kind, and what is on disk: its history, its repair counts and its last good backup."""
    result = inspection.result
    inspection.is_only_in_engine = not sandbox.owner.traits.has_phases
    result.update(kind=sandbox.owner.traits.label, gateway=sandbox.gateway_name, **_records(sandbox))
    try:
        sandbox.load_journal()
    finally:
        good, result["findings"] = _last_good_backup(sandbox)
        result["last_backup"] = good and {key: good[key] for key in ("id", "created")}
        result["backups"], failing = backup_status.of_sandbox(sandbox.directory, good)
        result["findings"] += failing


def _add_past(inspection: _Inspection, sandbox: Sandbox, params: dict[str, Any]) -> None:
    """Add the end of the log of a container that has crashed and, if they are asked for, its incidents and upgrade."""
    result, diagnosis = inspection.result, inspection.diagnosis
    container = diagnosis.container
    if container and crash_log.has_crashed(container) and not diagnosis.stopped_on_purpose:
        result["log"] = crash_log.end_of(sandbox.engine, container)
    if params["since"]:
        is_busy = diagnosis.fault is not None and diagnosis.fault.code is Code.SANDBOX_BUSY
        start = moment(params["since"], "since")
        result["incidents"] = timeline.since(sandbox.directory, start, diagnosis, is_busy=is_busy)
    if container and params.get("goal") == "rollback" and (upgrade := history.last(sandbox, container)):
        result["upgrade"] = upgrade.describe()


def _was_never_here(sandbox: Sandbox) -> bool:
    """Return whether this host has no trace of a sandbox of that name, as opposed to one that has been lost."""
    has_records = any(
        each.name.rpartition("-")[0] == sandbox.name for each in sandbox.directory.parent.glob(f"{sandbox.name}-*")
    )
    return not (has_records or sandbox.store().all())


def _add_diagnosis(
    inspection: _Inspection, finder: SandboxFinder, sandbox: Sandbox, other_run: Progress | None
) -> None:
    """Diagnose the sandbox, or report it as busy if another run is working on it."""
    result = inspection.result
    if other_run:
        message = f"another run is working on {result['name']}, at the step {other_run.step}"
        inspection.diagnosis.fault = Failure(Code.SANDBOX_BUSY, message)
        result["container_id"] = finder.listed_container(sandbox)
    else:
        inspection.diagnosis = diagnose(sandbox, use_cached_listings=True)
    diagnosis = inspection.diagnosis
    result.update(_transaction(sandbox, diagnosis), progress=_progress(sandbox, other_run, result["history"]))
    if not (diagnosis.healthy or other_run):
        _apply_backoff(sandbox, diagnosis)


def _apply_backoff(sandbox: Sandbox, diagnosis: Diagnosis) -> None:
    """Replace the plan with the refusal, if the backoff would refuse the repair."""
    if refusal := RepairBackoff.load(sandbox).refusal(diagnosis):
        diagnosis.fault = refusal
        diagnosis.plan = []
        diagnosis.may_be_transient = False
        diagnosis.gateway_is_starting = False


def _add_workload(inspection: _Inspection, sandbox: Sandbox, image: str | None, host_gpus: HostGpus) -> None:
    """Add the container, the agent, the findings about them, and how the container can be replaced."""
    result = inspection.result
    container = inspection.diagnosis.container
    if container:
        result.update(container_id=container.id, image_id=container.image_id)
        result["up_to_date"] = _is_up_to_date(sandbox, container, image)
    result.update(_agent(sandbox))
    with suppress(Failure):
        result["deployment"] = sandbox.nemoclaw.deployment and str(sandbox.nemoclaw.deployment.directory.path)
    result["findings"] += _agent_findings(sandbox) + _gpu_findings(sandbox, container, host_gpus)
    result["recreate"] = support.mode(sandbox)


def _is_up_to_date(sandbox: Sandbox, container: Container, image: str | None) -> bool:
    wanted = sandbox.engine.image(image or container.image_id) or {}
    is_flawed = sandbox.nemoclaw.needs_start_command(container) or start_would_break_seal(sandbox, container)
    return wanted.get("Id") == container.image_id and not is_flawed


def _is_callers_mistake(fault: Failure, params: dict[str, Any]) -> bool:
    is_to_be_created = params.get("create") and fault.code is Code.SANDBOX_NOT_FOUND
    return bool(params["name"]) and fault.code in _CALLERS_MISTAKES and not is_to_be_created


def _add_sources(result: dict[str, Any], finder: SandboxFinder, fault: Failure | None) -> None:
    """Add which of the engine, the gateway and the registry know the sandbox, and where they disagree."""
    has_container: bool | None = None
    if fault and fault.code is Code.SANDBOX_NOT_FOUND:
        has_container = False
    elif result["container_id"]:
        has_container = True
    result["sources"] = sources_of(finder, result["name"], result["gateway"], has_container)
    result["findings"] += disagreements(result["sources"], result["gateway"])


def _records(sandbox: Sandbox) -> dict[str, Any]:
    counts = repair_counts.read(sandbox.directory)
    repairs = {"succeeded": counts.succeeded, "failed": counts.failed}
    return {"history": audit.history(sandbox.directory), "repairs": repairs}


def _last_good_backup(sandbox: Sandbox) -> tuple[dict[str, str] | None, list[dict[str, str]]]:
    """Return the newest backup to rely on, and findings about those that are not reliable."""
    findings, last_good = [], None
    with suppress(Failure):
        store = sandbox.store()
        if held := next((each for each in store.all() if each.held_because == HELD_FOR_SHRINK), None):
            message = f"its state shrank suddenly after backup {held.id}; restore that one, or remove it"
            findings.append(finding("state-shrunk", message))
        flaws = []
        for backup, headline in store.manifest_headers():
            is_plainly_good = headline.good_digest not in (None, *sandbox.journal.failed_states)
            if not (is_time(headline.created) and (is_plainly_good or backup.is_readable)):
                continue
            flaw = None if is_plainly_good else _flaw_of(sandbox, store, backup)
            if not flaw:
                digest = headline.good_digest or backup.facts.digest
                last_good = {"id": backup.id, "created": headline.created, "digest": digest}
                break
            if backup.facts.was_asked_for:
                flaws.append(f"backup {backup.id} {flaw}")
        if flaws and not findings:
            instead = f"the last good one is {last_good['id']}" if last_good else "the store has no good one"
            findings.append(finding("backup-not-good", f"{flaws[0]}; {instead}"))
    return last_good, findings


def _flaw_of(sandbox: Sandbox, store: Store, backup: Backup) -> str | None:
    """Return why a backup does not count as good, or None."""
    has_failed = backup.manifest.digest in sandbox.journal.failed_states
    return store.flaw_of(backup) or ("holds a state on which a repair has failed" if has_failed else None)


def _progress(sandbox: Sandbox, current: Progress | None, events: list[dict[str, str]]) -> dict[str, Any] | None:
    """Describe the step that another run, or a leased transaction, has reached."""
    if current:
        return current.describe()
    if locking.is_locked(sandbox):
        current = progress.read(sandbox.directory)
        return current.describe() if current else {"step": progress.CHECK, "since": None, "bytes": 0}
    if (tx := sandbox.journal.transaction) and tx.is_leased:
        return {"step": tx.state, "since": events[-1]["time"] if events else None, "bytes": 0}
    return None


def _agent_findings(sandbox: Sandbox) -> list[dict[str, str]]:
    profile = sandbox.nemoclaw.profile
    findings = []
    if profile and profile.manifest_error:
        findings.append(finding("manifest-unread", f"a built-in profile is used: {profile.manifest_error}"))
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


def _gpu_findings(sandbox: Sandbox, container: Container | None, host_gpus: HostGpus) -> list[dict[str, str]]:
    """Return a finding if a running container could not get its GPUs again after a stop."""
    is_at_risk = container is not None and container.run_state != STOPPED and sandbox.options.check_gpu
    obstacle = host_gpus.obstacle(sandbox, container) if container and is_at_risk else None
    return [finding(obstacle.code.public_name, obstacle.message)] if obstacle else []


def _transaction(sandbox: Sandbox, diagnosis: Diagnosis) -> dict[str, Any]:
    """Describe the unfinished work in the journal, and mark the diagnosis as busy unless it is abandoned."""
    tx = sandbox.journal.transaction
    if not sandbox.journal.has_open_work:
        return {}
    abandoned = not locking.is_locked(sandbox) and not (tx and tx.is_leased)
    is_marked_busy = diagnosis.fault and diagnosis.fault.code is Code.SANDBOX_BUSY
    if not abandoned and not is_marked_busy:
        diagnosis.fault = Failure(Code.SANDBOX_BUSY, f"another run is working on {sandbox.name}")
        diagnosis.plan = []
    if tx is None:
        return {"container_id": sandbox.journal.outage and sandbox.journal.outage.container_id}
    return {"container_id": tx.old_id, "transaction": {**tx.describe(), "abandoned": abandoned}}
