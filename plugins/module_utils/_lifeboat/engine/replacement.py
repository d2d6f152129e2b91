"""Create a container with the settings of another, and see that it has them."""

from __future__ import annotations

from dataclasses import replace

from ..core.errors import Code, Failure
from ..core.text import some_of
from .client import PER_NETWORK_SETTINGS, Engine
from .clone import Clone, Edits
from .container import Container
from .podman import clone
from .podman.records import record_of


def check_can_carry(engine: Engine, old: Container) -> None:
    if engine.is_podman and (names := clone.uncarried(record_of(engine, old.id))):
        message = f"{old.name} has settings that a replacement cannot be given on Podman: {some_of(names, 12)}"
        raise Failure(Code.SETTINGS_DIFFER, message, hint="Back it up, create it again yourself, and restore it.")


def check_defaults_are_known(engine: Engine, old: Container, image_id: str) -> None:
    """Refuse another image if the old one's record is gone, since its defaults would then pass for choices."""
    if image_id != old.image_id and engine.image(old.image_id) is None:
        message = (
            f"the engine no longer has {old.image_id}, the image of {old.name}, "
            "so the container's own variables, command and files cannot be told from that image's"
        )
        hint = "Load or pull that image again. Or back it up, create it from the new image yourself, and restore it."
        raise Failure(Code.IMAGE_MISSING, message, hint=hint)


class Replacement:
    """`old` is the stopped original."""

    def __init__(self, engine: Engine, old: Container, edits: Edits) -> None:
        self._engine = engine
        references = (old.image_id, edits.image_id, edits.image_name)
        old_image, new_image, tagged = (engine.image(reference) or {} for reference in references)
        if tagged.get("Id") != edits.image_id:
            # The tag is kept for people to read, but only while it means the pinned image.
            edits = replace(edits, image_name=edits.image_id)
        images = old_image.get("Config") or {}, new_image.get("Config") or {}
        self._clone = (
            clone.PodmanClone(old, record_of(engine, old.id), edits, *images)
            if engine.is_podman
            else Clone(old, edits, *images)
        )

    def create(self, name: str) -> str:
        if isinstance(self._clone, Clone):
            # Docker 26 shows a MAC address that it is given later, and forgets it at the first start.
            body = self._clone.create_body(all_networks=self._engine.api_version >= PER_NETWORK_SETTINGS)
            return self._engine.create(name, body, platform=self._clone.platform)
        return self._engine.create_with_libpod(self._clone.request(name))

    def complete(self, new_id: str) -> None:
        """Give it what creation could not, and refuse any difference. This may be cut off and run again."""
        if isinstance(self._clone, Clone):
            self._connect(new_id, self._clone)
            differences = self._clone.differences(self._engine.get(new_id))
        else:
            differences = self._clone.differences(record_of(self._engine, new_id))
        if differences:
            message = f"the replacement differs from the original in {some_of(differences, 12)}"
            raise Failure(Code.SETTINGS_DIFFER, message)

    def _connect(self, new_id: str, clone: Clone) -> None:
        attached = self._engine.get(new_id).networks
        for network in attached.keys() - clone.endpoints.keys():
            self._engine.disconnect(new_id, network)
        for network in sorted(clone.endpoints.keys() - attached.keys()):
            self._engine.connect(new_id, network, clone.endpoints[network])


def plan_replacement(engine: Engine, old: Container, edits: Edits) -> Replacement:
    """Work out the settings of a container that replaces `old`."""
    return Replacement(engine, old, edits)
