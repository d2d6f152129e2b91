"""Tell releases of OpenShell apart by behaviour. docs/openshell-versions.md has the measured differences."""

from __future__ import annotations

import re
from enum import Enum
from typing import NamedTuple

_UNKNOWN = (1 << 31, 0, 0)


class Generation(Enum):
    """A range of releases that stop and start a sandbox in the same way. Its value is the first of them."""

    # There is no `sandbox stop`, so the engine stops and starts the container.
    ENGINE_DRIVEN = (0, 0, 0)
    # The phase Error lasts only as long as its cause.
    ERROR_RECOVERS = (0, 0, 105)
    # Nothing leaves the phase Error.
    ERROR_IS_FINAL = (0, 0, 111)
    # Two containers from 0.1.0 on.
    LATER = (0, 0, 117)


class Version(NamedTuple):
    """A release of the CLI or of a gateway."""

    text: str
    numbers: tuple[int, ...]

    @classmethod
    def parse(cls, text: str) -> Version:
        """Find the version in `text`. An unreadable one, or 0.0.0 from an unversioned build, counts as the latest."""
        found = re.search(r"(?<![0-9])([0-9]{1,9})\.([0-9]{1,9})\.([0-9]{1,9})(?![0-9])[!-~]{0,60}", text)
        numbers = tuple(map(int, found.groups())) if found else ()
        return cls(found[0] if found else "of an unknown version", numbers if any(numbers) else _UNKNOWN)

    @property
    def generation(self) -> Generation:
        return next(generation for generation in reversed(Generation) if self.numbers >= generation.value)

    @property
    def has_workspaces(self) -> bool:
        return self.numbers >= (0, 0, 88)

    @property
    def has_json_status(self) -> bool:
        return self.numbers >= (0, 0, 92)

    @property
    def may_be_0_1(self) -> bool:
        """Return whether it may be 0.1 or later, which pages lists by token and can list forwards in JSON."""
        return self.numbers >= (0, 1, 0)

    @property
    def can_stop_from_error(self) -> bool:
        """Return whether a release of 0.1 may take a stop in Error. From 0.1.4 on, its answer decides."""
        return self.numbers >= (0, 1, 4)

    @property
    def came_with_forward_service(self) -> bool:
        """Return whether every NemoClaw that runs on this release expects `forward service`."""
        return (0, 0, 116) <= self.numbers < _UNKNOWN
