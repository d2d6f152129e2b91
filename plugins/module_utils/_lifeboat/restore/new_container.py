"""Create a plain container from the settings in a backup, on a host that has none of that name."""

from __future__ import annotations

import os
from contextlib import suppress

from ..core.errors import Code, Failure
from ..engine.client import Engine
from ..engine.clone import Edits
from ..engine.container import Container
from ..engine.files.filesystem import BIND
from ..engine.replacement import Replacement, plan_replacement
from ..openshell.containers import is_managed
from ..sandbox.journal import LastRun
from ..sandbox.sandbox import Sandbox
from ..state.format.reader import Backup
from . import existing_container


def image_for(engine: Engine, backup: Backup, wanted: str | None = None) -> str:
    """Return the ID of the image to use for a backup, which is `wanted` or else the backup's own.

    If the engine lacks the backup's image ID, use the image of the same name, since a pull can give another ID.
    """
    name = (backup.container.raw.get("Config") or {}).get("Image")
    references = [wanted] if wanted else [backup.manifest.image_id, name]
    for reference in filter(None, references):
        if found := engine.image(reference):
            return str(found["Id"])
    raise Failure(
        Code.IMAGE_MISSING, f"the engine does not have the image {wanted or name or backup.manifest.image_id}"
    )


def _edits(engine: Engine, backup: Backup, last: LastRun | None) -> Edits:
    """Choose the image of the new container: the one that last ran, or else the backup's."""
    old = backup.container
    if last is None or last.image_id == old.image_id:
        return Edits(image_for(engine, backup), old.config["Image"], empty_volumes=backup.empty_volumes)
    # Never fall back to the backup's image: it was abandoned, and may change the state permanently.
    if found := engine.image(last.image_id) or engine.image(last.image_name):
        return Edits(str(found["Id"]), last.image_name, empty_volumes=backup.empty_volumes)
    hint = f"{Code.IMAGE_MISSING.hint} For the image that the backup was taken from, give its ID as `backup_id`."
    raise Failure(Code.IMAGE_MISSING, f"the engine does not have {last.image_name}, which last ran", hint=hint)


def create(sandbox: Sandbox, backup: Backup, last: LastRun | None) -> str | None:
    """Create an empty container from the backup's settings, and return its ID, or None in check mode.

    It gets the image that `last` ran, or else the backup's. It gets the sandbox's name only once it is filled, so that
    nothing starts it empty.
    """
    engine = sandbox.engine
    old = backup.container
    name = f"{sandbox.name}-lifeboat-arriving"
    try:
        _check_can_create(sandbox, old)
        _check_bind_mounts_are_filled(sandbox, backup)
        edits = _edits(engine, backup, last)
        clone = plan_replacement(engine, old, edits)
    except (LookupError, TypeError, AttributeError) as error:
        raise Failure(Code.BACKUP_CORRUPT, f"backup {backup.id} lacks the container's settings") from error
    if last and last.image_id == edits.image_id != old.image_id:
        sandbox.warn(f"it gets the image {edits.image_name}, which last ran, and not that of backup {backup.id}")
    elif edits.image_id != old.image_id:
        sandbox.warn(f"{edits.image_name} is another build here than the one that the backup was taken from")
    if not sandbox.record_action(
        "create", f"a container from {edits.image_name}, with the settings in backup {backup.id}"
    ):
        sandbox.record_action("restore", f"put backup {backup.id} in")
        return None
    if (leftover := engine.named(name)) and not leftover.has_run:
        # An interrupted run left it, and may have filled it from another backup.
        engine.remove(leftover.id)
    new_id = clone.create(name)
    _complete(sandbox, clone, new_id)
    return new_id


def put_in_service(sandbox: Sandbox, new_id: str, original: Container) -> None:
    """Give a container that has been filled its restart policy and the sandbox's name."""
    sandbox.engine.set_restart_policy(new_id, original.restart_policy)
    sandbox.engine.rename(new_id, sandbox.name)


def _complete(sandbox: Sandbox, clone: Replacement, new_id: str) -> None:
    """Join the container to its other networks, or remove it and fail."""
    try:
        clone.complete(new_id)
    except Failure as failure:
        if failure.code is not Code.SETTINGS_DIFFER:
            with sandbox.warn_on_failure("remove the empty container"):
                sandbox.engine.remove(new_id)
            raise
        # The new host's engine is often of another version, with other defaults, and that must not block the restore.
        sandbox.warn(f"could not give it all its settings: {failure.message}")


def _check_can_create(sandbox: Sandbox, old: Container) -> None:
    """Raise if this host cannot create the container that the backup describes."""
    if is_managed(old.labels) or sandbox.owner.traits.has_phases:
        hint = f"Create {sandbox.name} with `nemoclaw onboard` or `openshell sandbox create`, then restore into it."
        raise Failure(
            Code.INVALID_INPUT, "`create` is for plain containers, and only OpenShell can make a sandbox", hint=hint
        )
    if not sandbox.engine.can_create_from_backup:
        hint = "Create the container yourself, then restore into it."
        raise Failure(
            Code.INVALID_INPUT, "`create` needs Docker, since a backup lacks some of Podman's settings", hint=hint
        )
    for network in old.networks:
        if not sandbox.engine.has_network(network):
            raise Failure(Code.DEPENDENCY_MISSING, f"this engine has no network {network}")
    for mount in old.mounts:
        if mount["Type"] == BIND and not os.path.lexists(mount["Source"]):
            message = f"{mount['Source']}, which is mounted at {mount['Destination']}, is missing on the host"
            raise Failure(Code.BIND_SOURCE_INVALID, message)


def _check_bind_mounts_are_filled(sandbox: Sandbox, backup: Backup) -> None:
    """Refuse to start on an empty bind mount that held state, unless the restore is to fill it."""
    sources = {mount["Destination"]: mount["Source"] for mount in backup.container.mounts if mount["Type"] == BIND}
    for part in backup.manifest.parts:
        held_state = part.restored and part.entries > 1 and part.top in sources
        if not held_state or part.top in (sandbox.options.paths or ()):
            continue
        with suppress(OSError):
            if not os.listdir(sources[part.top]):
                message = f"{sources[part.top]} is empty on this host, and held the state in {part.top}"
                place = existing_container.where_to_find(sandbox, backup, part)
                hint = f"To have it filled, add {part.top} to the option paths. Its files are in {place}."
                raise Failure(Code.BIND_SOURCE_INVALID, message, hint=hint)
