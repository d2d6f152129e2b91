"""Take a sandbox out of the phase Error on OpenShell 0.0.111 to 0.0.116, where no command does.

Only the phase in the gateway's record keeps it down, so that is changed to Stopped in the gateway's database. The
sandbox keeps its ID, container, volumes and policy. docs/revive.md has the steps.
"""

from __future__ import annotations

import base64
import json
from contextlib import suppress
from dataclasses import asdict

from ..backups import saving
from ..core.errors import Code, Failure, host_io
from ..core.io.durable import replace_file
from ..core.retry import Policy, attempts, wait_until
from ..engine.container import RUNNING, Container
from ..openshell import containers
from ..openshell.database import database_search, stored_sandbox
from ..openshell.database.sqlite_file import BUSY, FOREIGN, DatabaseRow, GatewayDatabase
from ..openshell.gateway import Gateway
from ..openshell.phases import ONE_POLL_SECONDS, wait_until_exit_is_polled
from ..sandbox.sandbox import Sandbox

FORBIDDEN = "revive-forbidden"
ROW_COPY = "record-before-revive.json"
_WHILE_THE_GATEWAY_WRITES = Policy(0.1, 0.5, retries=5)
_LOG_LINES = 200
_EDIT = "change its phase from Error to Stopped in the gateway's database"


def is_needed(sandbox: Sandbox) -> bool:
    """Return whether the sandbox is in an Error that no command leaves."""
    return sandbox.owner.capabilities.error_is_final and sandbox.owner.phase() == "Error"


def record(sandbox: Sandbox, detail: str) -> bool:
    """Record the action `revive`, of which a repair gets one in each call. Return False in check mode."""
    sandbox.was_revived = True
    return sandbox.record_action("revive", detail)


def is_in_error_while_running(sandbox: Sandbox, container_id: str) -> bool:
    """Return whether a start ended in Error though the workload runs, as it does if a reconcile falls inside it."""
    if not is_needed(sandbox):
        return False
    # A supervisor reports the end of its main process just before it exits itself.
    return not wait_until(lambda: sandbox.engine.get(container_id).run_state != RUNNING, ONE_POLL_SECONDS)


def has_finished(sandbox: Sandbox, container: Container) -> bool:
    """Return whether a sandbox is in Error only because its main process, which is no known agent, ran to its end."""
    if sandbox.nemoclaw.entry or sandbox.nemoclaw.profile:
        return False
    if not (container.has_exited_successfully and is_needed(sandbox)):
        return False
    # A program that is told to stop may exit with 0 too. Without a log that says so, a job is not run twice.
    with suppress(Failure):
        return not containers.was_stopped_by_signal(sandbox.engine.log(container, _LOG_LINES))
    return True


def obstacle(sandbox: Sandbox) -> Failure | None:
    """Return why this sandbox could not be revived, if it is or comes to be in Error. Writes nothing."""
    if not sandbox.options.allow_revive:
        message = f"{_never_leaves_error(sandbox)}, and `allow_revive` is false"
        return Failure(Code.REBUILD_REQUIRED, message, reason=FORBIDDEN)
    try:
        _database(sandbox)
    except Failure as failure:
        if failure.code is not Code.REVIVE_REFUSED:
            raise
        return failure
    return None


def start_blocker(sandbox: Sandbox, container: Container) -> Failure | None:
    """Return why neither a start nor a revive can bring the sandbox up now. Writes nothing."""
    if not is_needed(sandbox):
        return sandbox.owner.start_blocker()
    try:
        sandbox.owner.check_can_start(container)
    except Failure as failure:
        return Failure(Code.REBUILD_REQUIRED, f"{_never_leaves_error(sandbox)}, and {failure.message}", cause=failure)
    return obstacle(sandbox)


def check_database_is_free(sandbox: Sandbox) -> None:
    """Refuse, before anything stops, if another program holds the gateway's database."""
    if not sandbox.report.check_mode:
        _database(sandbox).check_not_busy()


def show_in_check_mode(sandbox: Sandbox) -> None:
    """Report the revive that the next start would make."""
    if sandbox.report.check_mode and is_needed(sandbox) and not sandbox.was_revived:
        record(sandbox, _EDIT)


def leave_error(sandbox: Sandbox, container_id: str) -> None:
    """Bring a sandbox from Error to Stopped. The journal must be open, or Stopped would look deliberate."""
    if refusal := start_blocker(sandbox, sandbox.engine.get(container_id)):
        raise refusal
    if not sandbox.was_revived or sandbox.journal.transaction:
        record(sandbox, _EDIT)
    sandbox.owner.stop(container_id)
    container = sandbox.engine.get(container_id)
    if not _is_saved(sandbox):
        saving.save_quietly_if_changed(sandbox, container_id, sandbox.scope)
    # An exit that the gateway first saw after the start would read as the sandbox's own death.
    wait_until_exit_is_polled(container)
    sandbox.owner.wait_for_gateway_poll()
    _write_stopped(sandbox, _database(sandbox))


def _is_saved(sandbox: Sandbox) -> bool:
    """Return whether the open work has made a backup of its own."""
    tx = sandbox.journal.transaction
    operation = sandbox.journal.outage
    return bool((tx and tx.backup_id) or (operation and operation.safety_id))


def _write_stopped(sandbox: Sandbox, database: GatewayDatabase) -> None:
    """Change the phase in the database from Error to Stopped, and undo that if the gateway does not see it."""
    gateway = _gateway(sandbox)
    sandbox_id = sandbox.identity.sandbox_id
    for _attempt in attempts(_WHILE_THE_GATEWAY_WRITES):
        row = database_search.verified_row(database, gateway, sandbox.name, sandbox_id)
        if row.record.phase != "Error":
            return
        _keep_copy(sandbox, database, row)
        if database.replace(sandbox_id, row.record.version, stored_sandbox.as_stopped(row.payload)):
            if sandbox.owner.phase() != "Error":
                return
            database.replace(sandbox_id, row.record.version + 1, row.payload)
            raise database.refusal(FOREIGN, f"is not the one that gateway {gateway.name} reads, so the edit was undone")
    raise database.refusal(BUSY, f"has a record of {sandbox.name} that keeps changing")


def _keep_copy(sandbox: Sandbox, database: GatewayDatabase, row: DatabaseRow) -> None:
    copy = {"database": str(database.path), **asdict(row.record), "payload": base64.b64encode(row.payload).decode()}
    with host_io("keep a copy of the gateway's record"):
        replace_file(sandbox.directory / ROW_COPY, json.dumps(copy, indent=1).encode() + b"\n")


def _database(sandbox: Sandbox) -> GatewayDatabase:
    """Return the gateway's database, which is searched for once in each call."""
    if sandbox.gateway_database is None:
        gateway = _gateway(sandbox)
        options = sandbox.options
        directory = sandbox.nemoclaw.entry.gateway_state_directory if sandbox.nemoclaw.entry else None
        named = options.gateway_database
        candidates = [named] if named else database_search.candidate_paths(gateway, options.gateway_service, directory)
        sandbox.gateway_database = database_search.find(gateway, sandbox.name, sandbox.identity.sandbox_id, candidates)
    return sandbox.gateway_database


def _gateway(sandbox: Sandbox) -> Gateway:
    gateway = sandbox.owner.gateway()
    if gateway is None:
        raise AssertionError("only an OpenShell sandbox is revived")
    return gateway


def _never_leaves_error(sandbox: Sandbox) -> str:
    return f"no command of OpenShell {_gateway(sandbox).version.text} takes {sandbox.name} out of the phase Error"
