"""Put the saved state into the sandbox that a rebuild has created, before its own command has ever run."""

from __future__ import annotations

from ..backups import saving
from ..core.errors import Code, Failure
from ..core.text import some_of
from ..engine.clone import Clone, Edits
from ..engine.container import Container
from ..engine.files.filesystem import LAYER, VOLUME
from ..lifecycle import shield_access
from ..nemoclaw.start_command import ownership_edits
from ..openshell import creation
from ..openshell.two_containers.gate import open_gate
from ..sandbox.journal import Rebuild
from ..sandbox.sandbox import Sandbox
from ..state.format.manifest import SAFETY
from ..state.format.reader import Backup
from ..state.restore.restore import Restoration
from . import rebuild_preflight
from .rebuild_preflight import gateway_of, owner_of


def save_writes(successor: Sandbox, container: Container, job: Rebuild, backup: Backup) -> None:
    """Save what a container of the new sandbox holds. After an interrupted run it may have been in use for long."""
    if container.has_run:
        store = successor.store(job.store)
        earlier = next((each for each in store.own() if each.manifest.identity == successor.identity), backup)
        written = saving.save(successor, store, container.id, backup.manifest.scope, SAFETY, unless_same_as=earlier)
        if written is not earlier:
            saving.hold(successor, store, written, "it is what the new sandbox held before its state was put back")


def fill(successor: Sandbox, job: Rebuild, backup: Backup) -> tuple[str, str]:
    """Give the stopped sandbox its settings and its state. Return the container that has them, and its name to be."""
    idle = successor.container()
    creation.apply_settings_and_services(gateway_of(successor), job.name, job.recipe)
    is_cloned = successor.owner.capabilities.can_recreate
    new = successor.engine.get(_clone(successor, job, backup, idle)) if is_cloned else idle
    rebuild_preflight.check_same_settings(owner_of(successor, job.name), backup.container, job.recipe)
    # The user's volumes outlive a deletion. Only a restore from an older backup writes them.
    lasting = {mount.get("Name") for mount in creation.user_mounts(backup.container)} - set(job.new_volumes)
    files = successor.files(new)
    holders = [(part, files.holder(part.top)) for part in backup.manifest.parts if part.restored]
    if job.restore_key and any(holder.volume in lasting for _part, holder in holders):
        save_writes(successor, idle, job, backup)
    for part, holder in holders:
        is_wanted = holder.kind == LAYER or (
            holder.kind == VOLUME and (job.restore_key or holder.volume not in lasting)
        )
        if is_wanted and files.can_write(part.top):
            Restoration.of(files, backup, part).apply()
    shield_access.restore_access(successor, new.id)
    if successor.engine.get(new.id).started_at != new.started_at:
        raise Failure(Code.REPLACEMENT_STARTED_EARLY, "someone started the new sandbox in the middle of the restore")
    if not is_cloned:
        open_gate(files)
    return new.id, idle.name


def _clone(successor: Sandbox, job: Rebuild, backup: Backup, idle: Container) -> str:
    """Clone the idle container with the old one's command and variables, and return the clone's ID."""
    engine, old = successor.engine, backup.container
    variables = creation.workload_variables(old, idle)
    if shield_access.is_locked(successor):
        variables.update(ownership_edits(job.name, old))
    edits = Edits(idle.image_id, idle.config["Image"], variables, empty_volumes=backup.empty_volumes)
    image = (engine.image(idle.image_id) or {}).get("Config") or {}
    clone = Clone(idle, edits, image, image)
    new_id = engine.create(f"{idle.name}-lifeboat-{job.id}-new", clone.create_body())
    if differences := clone.differences(engine.get(new_id)):
        raise Failure(Code.SETTINGS_DIFFER, f"the new container differs in {some_of(differences, 12)}")
    return new_id


def put_in_service(successor: Sandbox, job: Rebuild) -> Container:
    """Remove the idle container, if the state is in another, and give that one its name."""
    engine = successor.engine
    new_id = str(job.restored_id)
    for idle in successor.owner.containers():
        if idle.id != new_id:
            successor.owner.prepare_removal(new_id)
            engine.remove(idle.id)
    engine.rename(new_id, str(job.container_name))
    successor.owner.wait_for_gateway_poll()
    return successor.container(new_id)
