"""Check that the sandboxes of another host can be restored on this one, before any is, and put them in order."""

from __future__ import annotations

import graphlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

from ..backups import attachments
from ..core.errors import Code, Failure
from ..engine import dependencies
from ..engine.container import Container, unix_time
from ..engine.provision import pulling
from ..nemoclaw.registry import is_nemoclaw_gateway
from ..nemoclaw.v1.deployment import is_deployed
from ..openshell.containers import is_managed
from ..sandbox.discovery.finder import SandboxFinder
from ..sandbox.journal import JOURNAL_FILE, Journal, directory_of
from ..sandbox.sandbox import Sandbox
from ..state.format.manifest import Identity
from ..state.format.reader import Backup
from . import new_container, requirements
from .requirements import SavedContainer

_ONE_ROUND_OF_BACKUPS = timedelta(days=1)


@dataclass
class Incoming:
    """One sandbox that is to be restored here, and the container of that name that is here already, if any."""

    sandbox: Sandbox
    saved: SavedContainer
    existing: Container | None = None
    lacking: list[Failure] = field(default_factory=list)

    @property
    def restored_ids(self) -> set[str]:
        """Return the IDs of the backups that have been restored into the container that is here."""
        here = self.existing and self.existing.id
        return {key.partition("+")[0] for key, container_id in self.sandbox.journal.restores if container_id == here}

    def is_made_for_it(self, created: str) -> bool:
        """Return whether something that the engine created at that time is newer than the backup."""
        return unix_time(created) >= self.saved.backup.facts.time.timestamp()


def incoming(finder: SandboxFinder, backups: Mapping[str, Backup]) -> list[Incoming]:
    """Return the sandboxes of these backups, each after those that it depends on."""
    saved = {name: SavedContainer.of(backup) for name, backup in backups.items()}
    found = []
    for name in in_dependency_order({name: each.settings for name, each in saved.items()}):
        sandbox = finder.for_thread(None).sandbox(name)
        sandbox.report = finder.report
        sandbox.load_journal()
        found.append(Incoming(sandbox, saved[name], next(iter(sandbox.owner.containers()), None)))
    return found


def in_dependency_order(containers: Mapping[str, Container]) -> list[str]:
    """Return the names, each after those that it depends on. If they depend on each other in a circle, by name."""
    graph = {name: dependencies.required_among(containers[name], containers) for name in sorted(containers)}
    with suppress(graphlib.CycleError):
        return list(graphlib.TopologicalSorter(graph).static_order())
    return sorted(containers)


def check(found: Sequence[Incoming], paths: Mapping[str, Sequence[str]], *, may_pull: bool) -> list[Failure]:
    """Return all that is lacking for any of them, each with its sandbox's name. With `may_pull`, pull their images."""
    coming = [each.sandbox.name for each in found]
    for position, each in enumerate(found):
        if each.existing is None:
            each.lacking += _lacking(each, paths.get(each.sandbox.name, paths.get("*", ())), coming)
            each.lacking += _volumes_in_the_way(each, coming)
            each.lacking += _stale_shared_volumes(each, found[:position])
            each.lacking += _missing_image(each, may_pull=may_pull)
    return [failure.about(each.sandbox.name) for each in found for failure in each.lacking]


def _lacking(one: Incoming, paths: Sequence[str], coming: Collection[str]) -> Iterator[Failure]:
    saved = one.saved
    if not is_managed(saved.settings.labels):
        yield from requirements.lacking(one.sandbox, saved, paths, coming)
    elif (definition := attachments.definition_in(saved.backup)) is None:
        hint = "Create it with `nemoclaw onboard` or `openshell sandbox create`."
        yield Failure(
            Code.DEPENDENCY_MISSING, "it does not exist, and its backup does not say how to create it", hint=hint
        )
    elif is_deployed(definition.workspace) or is_nemoclaw_gateway(definition.gateway):
        hint = "Create it with `nemoclaw onboard`, or on v1 with `nemoclaw apply`."
        yield Failure(Code.DEPENDENCY_MISSING, "it does not exist, and only NemoClaw can create it", hint=hint)


def _volumes_in_the_way(one: Incoming, coming: Collection[str]) -> Iterator[Failure]:
    """Yield its volumes that this host has already, for containers of its own or from before the backup."""
    engine = one.sandbox.engine
    ours = {*coming, *map(new_container.unfinished_name, coming)}
    for name, top in one.saved.volumes.items():
        if (volume := engine.volume(name)) is None:
            continue
        users = [each.name for each in engine.containers(volume=[name])]
        is_made_for_it = engine.knows_age_of_volumes and one.is_made_for_it(str(volume.get("CreatedAt")))
        if others := sorted(set(users) - ours):
            hint = "Restore it on another host, or remove that container and its volume."
            yield Failure(Code.RESTORE_CONFLICT, f"the volume {name} belongs to {others[0]} on this host", hint=hint)
        elif not users and one.saved.has_state_in(top) and not is_made_for_it:
            hint = "It may hold newer data than the backup. If it is of no use, remove it."
            yield Failure(Code.RESTORE_CONFLICT, f"this host has an earlier volume {name}", hint=hint)


def _stale_shared_volumes(one: Incoming, earlier: Sequence[Incoming]) -> Iterator[Failure]:
    """Yield the volumes that an earlier container would fill from a much older backup, as one that was removed has."""
    own = one.saved.backup
    for part in (part for part in own.manifest.parts if part.volume):
        for other in earlier:
            theirs = next((each for each in other.saved.backup.manifest.parts if each.volume == part.volume), None)
            if (
                theirs
                and (theirs.entries, theirs.bytes) != (part.entries, part.bytes)
                and own.facts.time - other.saved.backup.facts.time > _ONE_ROUND_OF_BACKUPS
            ):
                message = f"it shares the volume {part.volume} with {other.sandbox.name}, whose backup is much older"
                yield Failure(Code.RESTORE_CONFLICT, message, hint="Name the ones that you want in lifeboat_names.")


def _missing_image(one: Incoming, *, may_pull: bool) -> Iterator[Failure]:
    """Yield a failure unless the engine has its image or can pull it. A later build may change the state for good."""
    engine, saved = one.sandbox.engine, one.saved
    name = str(saved.settings.config.get("Image"))
    references = saved.resources.image_digests or [name]
    if any(map(engine.image, (saved.settings.image_id, *references))):
        return
    if not may_pull:
        message = f"the engine does not have the image {references[0]}"
        yield Failure(Code.IMAGE_MISSING, message, hint="Pull or load it, or set lifeboat_pull to true.")
        return
    try:
        if one.sandbox.record_action("pull", references[0]):
            pulling.pull(engine, references[0])
            if "@" not in name and not name.startswith("sha256:") and engine.image(name) is None:
                pulling.tag(engine, references[0], name)
    except Failure as failure:
        yield failure


def volumes_restored_for_others(sandbox: Sandbox, backup: Backup) -> list[str]:
    """Return the backup's volumes that running containers share, each of which a restore has brought here."""

    def was_restored(container: Container) -> bool:
        journal = Journal.read(directory_of(Identity(container.name, sandbox.engine.root)) / JOURNAL_FILE)
        return any(container_id == container.id for _key, container_id in journal.restores)

    shared = []
    for volume in filter(None, (part.volume for part in backup.manifest.parts)):
        users = [each for each in sandbox.engine.containers(volume=[volume]) if each.has_run]
        if users and all(map(was_restored, users)):
            shared.append(volume)
    return shared
