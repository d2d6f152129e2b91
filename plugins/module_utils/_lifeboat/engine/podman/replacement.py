"""Create a replacement container on Podman, and verify its settings."""

from __future__ import annotations

from ..clone import refuse_differences
from .client import PodmanEngine
from .clone import PodmanClone
from .records import record_of


class PodmanReplacement:
    """A `Replacement` that is created from Podman's own record, networks included, in one call."""

    def __init__(self, engine: PodmanEngine, clone: PodmanClone) -> None:
        self._engine = engine
        self._clone = clone

    def create(self, name: str) -> str:
        return self._engine.create_with_libpod(self._clone.request(name))

    def complete(self, new_id: str) -> None:
        refuse_differences(self._clone.differences(record_of(self._engine, new_id)))
