"""Create a plain container from the settings in a backup, on a host that has none of that name."""

from __future__ import annotations

from ..core.errors import Code, Failure
from ..engine.client import Engine
from ..engine.clone import Edits
from ..engine.container import Container
from ..engine.replacement import Replacement, plan_replacement
from ..sandbox.journal import LastRun
from ..sandbox.sandbox import Sandbox
from ..state.format.reader import Backup
from . import requirements
from .requirements import SavedContainer


def unfinished_name(name: str) -> str:
    """Return what a new container is called until it has been filled."""
    return f"{name}-lifeboat-arriving"


def image_for(engine: Engine, backup: Backup, wanted: str | None = None) -> str:
    """Return the ID of the image to use for a backup, which is `wanted` or else the backup's own.

    A pull can give another ID, so the image of the same digest comes next, and last that of the same name.
    """
    name = (backup.container.raw.get("Config") or {}).get("Image")
    references = (
        [wanted] if wanted else [backup.manifest.image_id, *SavedContainer.of(backup).resources.image_digests, name]
    )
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
    saved = SavedContainer.of(backup)
    old = saved.settings
    name = unfinished_name(sandbox.name)
    try:
        lacking = list(requirements.lacking(sandbox, saved, sandbox.options.paths or ()))
        try:
            edits = _edits(engine, backup, last)
        except Failure as failure:
            lacking.append(failure)
        if lacking:
            raise requirements.as_one_failure(lacking)
        clone = plan_replacement(engine, old, edits)
    except (LookupError, TypeError, AttributeError) as error:
        raise Failure(Code.BACKUP_CORRUPT, f"backup {backup.id} lacks the container's settings") from error
    if last and last.image_id == edits.image_id != old.image_id:
        sandbox.warn(f"it gets the image {edits.image_name}, which last ran, and not that of backup {backup.id}")
    elif edits.image_id != old.image_id:
        sandbox.warn(f"{edits.image_name} is another build here than the one that the backup was taken from")
    requirements.provide(sandbox, saved)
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
