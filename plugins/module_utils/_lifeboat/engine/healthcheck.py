"""Turn a container's own HEALTHCHECK into a command that can be run now."""

from __future__ import annotations

import re
from typing import NamedTuple

from .client import Output
from .container import Container

_DEFAULT_SECONDS = 30.0
# The engine's status for a program that it cannot start, and a shell's.
_CANNOT_START = (126, 127)
# `curl ... || exit 1` hides that status, and leaves only the shell's message.
_NOT_FOUND = re.compile(r"(?m)^\S*sh: (?:(?:line )?\d+: )?\S+: (?:command )?not found$")


class Healthcheck(NamedTuple):
    """A health check's command and timeout."""

    command: list[str]
    seconds: float


def of(container: Container) -> Healthcheck | None:
    """Return a container's health check, or None if it has none."""
    given = container.config.get("Healthcheck") or {}
    form, *words = given.get("Test") or ["NONE"]
    shell = container.config.get("Shell") or ["/bin/sh", "-c"]
    command = {"CMD": words, "CMD-SHELL": [*shell, *words]}.get(form)
    if not command or not words:
        return None
    return Healthcheck(command, (given.get("Timeout") or 0) / 1e9 or _DEFAULT_SECONDS)


def could_not_run(output: Output) -> bool:
    """Tell whether a check failed because its program is missing, and not because it ran and failed."""
    return output.status in _CANNOT_START or bool(output.status and _NOT_FOUND.search(output.stderr + output.stdout))
