"""List all that a host lacks to create a plain container from a backup, and create the networks and volumes."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..core.errors import Code, Failure
from ..core.paths import is_within
from ..core.text import some_of
from ..engine.client import Engine
from ..engine.container import Container
from ..engine.dependencies import references_in
from ..engine.files.filesystem import BIND, host_binds
from ..engine.provision import resources
from ..engine.provision.resources import Resources
from ..host import sockets
from ..sandbox.sandbox import Sandbox
from ..state.format.manifest import RESOURCES_FILE, Part
from ..state.format.reader import Backup


class SavedContainer(NamedTuple):
    """A backup's container, with its settings made ready for another engine."""

    backup: Backup
    settings: Container
    resources: Resources

    @classmethod
    def of(cls, backup: Backup) -> SavedContainer:
        try:
            used = Resources.from_json(backup.attachment(RESOURCES_FILE))
            return cls(backup, resources.with_names_for_ids(backup.container, used), used)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise Failure(Code.BACKUP_CORRUPT, f"backup {backup.id} lacks the container's settings") from error

    @property
    def volumes(self) -> dict[str, str]:
        """Return where each of its writable volumes is mounted, by name."""
        return {
            each["Name"]: each["Destination"] for each in self.settings.mounts if each.get("Name") and each.get("RW")
        }

    def has_state_in(self, top: str) -> bool:
        trees = (part.top for part in self.backup.manifest.parts if part.restored and part.root)
        return any(is_within(tree, top) or is_within(top, tree) for tree in trees)

    def has_fixed_address_on(self, network: str) -> bool:
        return any((self.settings.networks[network].get("IPAMConfig") or {}).values())


def lacking(
    sandbox: Sandbox, saved: SavedContainer, paths: Sequence[str], coming: Collection[str] = ()
) -> Iterator[Failure]:
    """Yield what keeps the container from being created and started, except its image.

    `paths` is the user's option, and `coming` has the names of the containers that are created before this one.
    """
    engine = sandbox.engine
    if not engine.can_create_from_backup:
        hint = "Create the container yourself, then restore into it."
        yield Failure(
            Code.INVALID_INPUT, "`create` needs Docker, since a backup lacks some of Podman's settings", hint=hint
        )
        return
    yield from _networks(engine, saved)
    for reference in sorted(references_in(saved.settings.host_config)):
        if reference not in coming and engine.inspect(reference) is None:
            yield Failure(Code.DEPENDENCY_MISSING, f"this engine has no container {reference}")
    yield from _bind_mounts(sandbox, saved, paths)
    for port, bindings in sorted((saved.settings.host_config.get("PortBindings") or {}).items()):
        for binding in bindings if port.endswith("/tcp") and bindings else ():
            is_on_every_address = binding.get("HostIp") in (None, "", "0.0.0.0")
            if (
                (number := str(binding.get("HostPort"))).isdecimal()
                and is_on_every_address
                and sockets.listeners(int(number))
            ):
                yield Failure(Code.PORT_OWNERSHIP_CONFLICT, f"port {number} is in use on this host")


def _networks(engine: Engine, saved: SavedContainer) -> Iterator[Failure]:
    for name in saved.settings.networks:
        if engine.has_network(name):
            continue
        if name not in saved.resources.networks:
            yield Failure(Code.DEPENDENCY_MISSING, f"this engine has no network {name}")
        elif saved.has_fixed_address_on(name) and (
            other := resources.overlapping_network(engine, saved.resources.networks[name])
        ):
            yield Failure(Code.DEPENDENCY_MISSING, f"the network {other} has the addresses that {name} needs")


def _bind_mounts(sandbox: Sandbox, saved: SavedContainer, paths: Sequence[str]) -> Iterator[Failure]:
    """Yield the bind mounts that are missing, or that held state and are empty, unless the restore is to fill them."""
    sources = {mount["Destination"]: mount["Source"] for mount in saved.settings.mounts if mount["Type"] == BIND}
    with_state = {part.top: part for part in saved.backup.manifest.parts if part.restored and part.entries > 1}
    for mount in host_binds(saved.settings):
        source, top = mount["Source"], mount["Destination"]
        if not os.path.lexists(source):
            yield Failure(Code.BIND_SOURCE_INVALID, f"{source}, which is mounted at {top}, is missing on the host")
    for top in sorted(with_state.keys() & sources.keys() - set(paths)):
        with suppress(OSError):
            if not (os.path.lexists(sources[top]) and os.listdir(sources[top])):
                message = (
                    f"{sources[top]} is empty on this host, and held the state in {top}, which `paths` does not name"
                )
                place = _where_to_find(sandbox, saved.backup, with_state[top])
                hint = f"To have it filled, add {top} to the option paths. Its files are in {place}."
                yield Failure(Code.BIND_SOURCE_INVALID, message, hint=hint)


def _where_to_find(sandbox: Sandbox, backup: Backup, part: Part) -> str:
    """Return where the user can find a part's tars. What was staged for a restore is gone when that ends."""
    if (own := sandbox.store().root / backup.manifest.identity.name / backup.id).is_dir():
        return some_of([str(own / name) for name in part.tar_files])
    return f"{some_of(part.tar_files)}, which `restic restore latest --tag id={backup.id} --target DIRECTORY` fetches"


def as_one_failure(failures: Sequence[Failure]) -> Failure:
    """Return one failure that has the code of the first, and the messages and hints of all."""
    if len(failures) == 1:
        return failures[0]
    hint = " ".join(dict.fromkeys(failure.hint for failure in failures))
    return Failure(failures[0].code, "; ".join(failure.message for failure in failures), hint=hint)


def provide(sandbox: Sandbox, saved: SavedContainer) -> None:
    """Create the networks and volumes that the engine lacks, as they were."""
    engine = sandbox.engine
    for name, settings in sorted(saved.resources.networks.items()):
        if not engine.has_network(name) and sandbox.record_action("create-network", name):
            if other := resources.overlapping_network(engine, settings):
                sandbox.warn(f"the network {name} gets other addresses than it had, since {other} has those")
            resources.create_network(engine, name, settings, with_subnets=other is None)
    for name, settings in sorted(saved.resources.volumes.items()):
        if engine.volume(name) is None and sandbox.record_action("create-volume", name):
            resources.create_volume(engine, name, settings)
