"""Describe a sandbox well enough to create it again: what its gateway knows, what it runs, and its volumes."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass

from ..core.parsing import typed
from ..engine.client import Engine
from ..engine.container import Container
from .containers import Launch
from .creation import user_mounts
from .gateway import Gateway
from .recipe import Recipe, read_recipe
from .versions import Generation


@dataclass(frozen=True, repr=False)
class Definition:
    """The content of a backup's sandbox.json. The image, limits and mounts are in its container.json."""

    gateway: str
    workspace: str
    recipe: Recipe
    launch: Launch | None
    # The labels of each of the user's plain volumes. OpenShell and NemoClaw go by them.
    volumes: dict[str, dict[str, str]]

    def to_json(self) -> bytes:
        return json.dumps(asdict(self), indent=1, sort_keys=True).encode() + b"\n"

    @classmethod
    def from_json(cls, text: bytes) -> Definition:
        """Load a definition, or raise ValueError."""
        return typed.load(cls, typed.parse(text), "it")


def can_be_read(gateway: Gateway) -> bool:
    return gateway.version.generation is not Generation.ENGINE_DRIVEN


def read(gateway: Gateway, engine: Engine, name: str, container: Container, launch: Launch | None) -> Definition:
    """Read a sandbox's definition from its gateway and the engine."""
    volumes = filter(None, (engine.volume(mount["Name"]) for mount in user_mounts(container) if mount.get("Name")))
    plain = (volume for volume in volumes if volume.get("Driver") == "local" and not volume.get("Options"))
    labels = {volume["Name"]: volume.get("Labels") or {} for volume in plain}
    return Definition(gateway.name, gateway.cli.workspace or "default", read_recipe(gateway, name), launch, labels)
