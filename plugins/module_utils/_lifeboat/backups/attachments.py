"""Gather what a backup holds beside the files: what creating the sandbox again needs, and NemoClaw v1's own state."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field

from ..core.errors import Code, Failure, host_io
from ..engine.container import Container
from ..engine.files.opening import open_filesystem
from ..engine.provision import resources
from ..nemoclaw.v1.deployment import data_directory
from ..openshell import definition
from ..openshell.definition import Definition
from ..sandbox.sandbox import Sandbox
from ..state.capture.capture import capture_state
from ..state.capture.one_moment import Patience
from ..state.capture.plan import plan_capture
from ..state.format.gaps import DEPLOYMENT
from ..state.format.manifest import DEFINITION_FILE, DEPLOYMENT_FILE, GATEWAY_FILE, RESOURCES_FILE, SAFETY, Manifest
from ..state.format.reader import Backup
from ..state.format.reuse import EarlierSegments
from ..state.format.scope import Scope
from ..state.format.segments import SegmentWriter
from ..state.sqlite.databases import UNPROVEN, WAL_INDEX
from ..state.store.store import Store
from ..state.store.tempdir import temporary_directory
from ..state.tar.tarstream import END_OF_ARCHIVE

_SECONDS_TO_WAIT = 30.0


@dataclass
class Attachments:
    files: dict[str, bytes] = field(default_factory=dict)
    # The names of the deployment's files that could not be made.
    lacking: list[str] = field(default_factory=list)

    def record_in(self, manifest: Manifest) -> None:
        manifest.attached = {name: hashlib.sha256(content).hexdigest() for name, content in self.files.items()}
        for name in self.lacking:
            manifest.gaps.add_not_carried(DEPLOYMENT, name)


def gather(sandbox: Sandbox, store: Store, container_id: str, kind: str) -> Attachments:
    """Return the attachments of a new backup. What cannot be had is warned of, since the files must still be saved."""
    found = Attachments()
    if kind == SAFETY:
        return found
    if not sandbox.owner.traits.has_phases:
        return Attachments(_resources(sandbox, container_id))
    if text := _definition_text(sandbox, store, container_id):
        found.files[DEFINITION_FILE] = text
    if deployment := sandbox.nemoclaw.deployment:
        seconds = min(sandbox.options.timeout, _SECONDS_TO_WAIT)
        gateway = deployment.gateway_container(sandbox.engine)
        with sandbox.warn_on_failure("save its deployment's state directory"):
            found.files[DEPLOYMENT_FILE] = deployment.directory.archive(seconds)
        with sandbox.warn_on_failure("save its gateway's data"):
            found.files.update({GATEWAY_FILE: _gateway_data(sandbox, store, gateway, seconds)} if gateway else {})
        wanted = [DEPLOYMENT_FILE, GATEWAY_FILE] if gateway else [DEPLOYMENT_FILE]
        found.lacking = [name for name in wanted if name not in found.files]
    return found


def _resources(sandbox: Sandbox, container_id: str) -> dict[str, bytes]:
    try:
        text = resources.read(sandbox.engine, sandbox.engine.get(container_id)).to_json()
    except Failure as failure:
        if failure.code not in (Code.ENGINE_REFUSED, Code.ENGINE_PERMISSION_DENIED):
            raise
        sandbox.warn(f"the settings of its networks and volumes are not saved: {failure.message}")
        return {}
    return {RESOURCES_FILE: text} if text else {}


def current_definition(sandbox: Sandbox, container_id: str) -> Definition:
    """Return the sandbox's definition, which is read from its gateway once in each call. Raise if it cannot be."""
    gateway = sandbox.owner.gateway()
    if gateway is None:
        raise AssertionError("only an OpenShell sandbox has a definition")
    if container_id not in sandbox.definitions:
        container = sandbox.engine.get(container_id)
        launch = sandbox.owner.launch(container)
        sandbox.definitions[container_id] = definition.read(gateway, sandbox.engine, sandbox.name, container, launch)
    return sandbox.definitions[container_id]


def definition_in(backup: Backup) -> Definition | None:
    """Return the definition that a backup holds, if it has one."""
    try:
        return Definition.from_json(text) if (text := backup.attachment(DEFINITION_FILE)) else None
    except ValueError as error:
        raise Failure(Code.BACKUP_CORRUPT, f"{backup.directory / DEFINITION_FILE} is malformed: {error}") from error


def _definition_text(sandbox: Sandbox, store: Store, container_id: str) -> bytes | None:
    """Return the definition as it is now or, if that cannot be read, as the last backup has it."""
    problem = None
    # Asking would lengthen the outage of a recreate.
    if container_id in sandbox.definitions or not sandbox.journal.transaction:
        try:
            if (gateway := sandbox.owner.gateway()) and not definition.can_be_read(gateway):
                return None
            sandbox.owner.phase()
            found = current_definition(sandbox, container_id)
            if found.launch is None and sandbox.owner.capabilities.start_can_stop and not sandbox.nemoclaw.deployment:
                sandbox.warn("its command and variables cannot be read, so `create` cannot make it again")
            return found.to_json()
        except Failure as failure:
            problem = failure.message
    for earlier in store.newest_first():
        with suppress(Failure):
            if text := earlier.attachment(DEFINITION_FILE):
                if problem:
                    sandbox.warn(f"its policy and settings are saved as they were in backup {earlier.id}: {problem}")
                return text
    if problem:
        sandbox.warn(f"only its files are saved, so `create` cannot make it again from this backup: {problem}")
    return None


def _gateway_data(sandbox: Sandbox, store: Store, gateway: Container, seconds: float) -> bytes:
    """Return a tar of the gateway's volume at one moment. It is never paused or stopped, which would end all agents."""
    if (path := data_directory(gateway)) is None:
        raise Failure(Code.BACKUP_INCOMPLETE, f"{gateway.name} has no volume {gateway.name}-data")
    scope = Scope((path,), (f"*{WAL_INDEX}",), outside_changes="ignore")
    with temporary_directory(store.root) as scratch, host_io(f"copy {path}"):
        plan = plan_capture(open_filesystem(sandbox.engine, gateway), scope)
        copy = capture_state(plan, SegmentWriter(scratch), EarlierSegments(()), Patience(seconds))
        if copy.consistency == UNPROVEN:
            raise Failure(Code.BACKUP_INCOMPLETE, f"the files of {gateway.name} never came to rest")
        trees = (segment for part in copy.plan.parts if part.root for segment in copy.segments[part.name])
        tars = [segment.file.read_bytes().removesuffix(END_OF_ARCHIVE) for segment in trees if segment.file]
    return b"".join([*tars, END_OF_ARCHIVE])
