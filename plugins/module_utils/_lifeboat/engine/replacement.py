"""Create a container with the settings of another, and verify that it has them."""

from __future__ import annotations

from dataclasses import replace
from typing import Protocol

from ..core.errors import Code, Failure
from ..core.text import some_of
from .client import PER_NETWORK_SETTINGS, Engine
from .clone import Clone, Edits, refuse_differences
from .container import Container
from .podman.client import PodmanEngine
from .podman.clone import PodmanClone
from .podman.records import record_of
from .podman.replacement import PodmanReplacement


def check_settings_can_be_copied(engine: Engine, old: Container) -> None:
    """Raise if a container has settings that its replacement cannot be given."""
    if names := engine.uncopyable_settings(old.id):
        message = (
            f"{old.name} has settings that a replacement cannot be given on {engine.product}: {some_of(names, 12)}"
        )
        raise Failure(Code.SETTINGS_DIFFER, message, hint="Back it up, create it again yourself, and restore it.")


def check_defaults_are_known(engine: Engine, old: Container, image_id: str) -> None:
    """Raise if the image is to change and the old one is gone, since its defaults would then look like choices."""
    if image_id != old.image_id and engine.image(old.image_id) is None:
        message = (
            f"the engine no longer has {old.image_id}, the image of {old.name}, "
            "so the container's own variables, command and files cannot be distinguished from that image's"
        )
        hint = "Load or pull that image again. Or back it up, create it from the new image yourself, and restore it."
        raise Failure(Code.IMAGE_MISSING, message, hint=hint)


class Replacement(Protocol):
    """The two steps that create a planned container."""

    def create(self, name: str) -> str:
        """Create the container, and return its ID."""

    def complete(self, new_id: str) -> None:
        """Apply the settings that creation could not, and raise on any difference. This is idempotent."""


class DockerReplacement:
    """A `Replacement` that is created from Docker's inspect reply, and then connected to its other networks."""

    def __init__(self, engine: Engine, clone: Clone) -> None:
        self._engine = engine
        self._clone = clone

    def create(self, name: str) -> str:
        # Docker 26 shows a MAC address that it is given later, and forgets it at the first start.
        body = self._clone.create_body(all_networks=self._engine.api_version >= PER_NETWORK_SETTINGS)
        return self._engine.create(name, body, platform=self._clone.platform)

    def complete(self, new_id: str) -> None:
        wanted = self._clone.endpoints
        attached = self._engine.get(new_id).networks
        for network in attached.keys() - wanted.keys():
            self._engine.disconnect(new_id, network)
        for network in sorted(wanted.keys() - attached.keys()):
            self._engine.connect(new_id, network, wanted[network])
        refuse_differences(self._clone.differences(self._engine.get(new_id)))


def plan_replacement(engine: Engine, old: Container, edits: Edits) -> Replacement:
    """Work out the settings of a container that replaces `old`, the stopped original."""
    old_defaults = (engine.image(old.image_id) or {}).get("Config") or {}
    new_defaults = (engine.image(edits.image_id) or {}).get("Config") or {}
    if (engine.image(edits.image_name) or {}).get("Id") != edits.image_id:
        # The tag is kept for people to read, but only while it means the pinned image.
        edits = replace(edits, image_name=edits.image_id)
    if isinstance(engine, PodmanEngine):
        return PodmanReplacement(engine, PodmanClone(old, record_of(engine, old.id), edits, old_defaults, new_defaults))
    return DockerReplacement(engine, Clone(old, edits, old_defaults, new_defaults))
