"""Find the systemd user unit that runs a gateway, and how it starts that gateway."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..core.errors import Failure
from ..core.io import bounded
from ..host import account, systemd

# NemoClaw uses the packaged one where both exist.
UNITS = ("openshell-gateway.service", "nemoclaw-openshell-gateway.service")
_DEFAULT_PORT = 17670
_BIND_ADDRESS = re.compile(r"""(?m)^[ \t]*bind_address[ \t]*=[ \t]*["'][^"'\n]*:([0-9]+)["']""")


class Service(NamedTuple):
    """The systemd user unit that runs a gateway."""

    unit: str
    is_running: bool


@dataclass(frozen=True, repr=False)
class GatewayCommand:
    """How a unit starts its gateway. It has no repr, because the variables may hold secrets."""

    arguments: list[str]
    variables: dict[str, str]
    working_directory: Path


def find_service(port: int | None, chosen: str | None) -> Service | None:
    """Return the `chosen` unit, or else the one that runs a gateway on this port, or None."""
    found = _find_unit(port, chosen)
    return Service(found[0], found[1].get("SubState") == ["running"]) if found else None


def gateway_command(port: int | None, chosen: str | None) -> GatewayCommand | None:
    """Return how the gateway's unit starts it, if it has one."""
    if (found := _find_unit(port, chosen)) is None:
        return None
    described = found[1]
    # A `!` or `-` before the directory means that it may be missing.
    directory = "".join(described.get("WorkingDirectory", ())).lstrip("!-").removeprefix("~")
    return GatewayCommand(_arguments_of(described), _variables_of(described), account.home() / directory)


def option(arguments: Sequence[str], flag: str) -> str | None:
    """Return the value of `FLAG VALUE` or `FLAG=VALUE` on a gateway's command line."""
    for word, following in zip(arguments, [*arguments[1:], None]):
        if word == flag:
            return following
        if word.startswith(f"{flag}="):
            return word.removeprefix(f"{flag}=")
    return None


def _find_unit(port: int | None, chosen: str | None) -> tuple[str, dict[str, list[str]]] | None:
    """Return the unit's name and properties.

    One that is set up for another port runs another gateway, and is skipped.
    """
    properties = ("SubState", "ExecStart", "Environment", "EnvironmentFiles", "WorkingDirectory")
    for unit in [chosen] if chosen else UNITS:
        described = systemd.describe_unit(unit, *properties)
        if described and (chosen or _port_of(described) == port):
            return unit, described
    return None


def _port_of(described: dict[str, list[str]]) -> int:
    """Return the unit's port. An argument overrides a variable, which overrides the gateway's configuration file."""
    variables, command = _variables_of(described), _arguments_of(described)
    port = option(command, "--port") or variables.get("OPENSHELL_SERVER_PORT")
    if not port:
        directory = variables.get("XDG_CONFIG_HOME") or Path(variables.get("HOME") or account.home(), ".config")
        file = option(command, "--config") or variables.get("OPENSHELL_GATEWAY_CONFIG")
        found = _BIND_ADDRESS.search(_read_text(file or Path(directory, "openshell/gateway.toml")))
        port = found[1] if found else None
    return int(port) if port and re.fullmatch("[0-9]{1,5}", port) else _DEFAULT_PORT


def _variables_of(described: dict[str, list[str]]) -> dict[str, str]:
    """Return the unit's environment. Its files override its own variables, which override its manager's."""
    entries = []
    with suppress(ValueError):
        entries = shlex.split(" ".join(described.get("Environment", ())))
    for file in described.get("EnvironmentFiles", ()):
        entries += _read_text(file.rpartition(" (")[0]).splitlines()
    pairs = (entry.partition("=") for entry in entries)
    own = {name.strip(): value.strip().strip("\"'") for name, _separator, value in pairs}
    return {**(systemd.manager_environment() or {}), **own}


def _arguments_of(described: dict[str, list[str]]) -> list[str]:
    return " ".join(described.get("ExecStart", ())).split()


def _read_text(file: str | Path) -> str:
    with suppress(OSError, ValueError, Failure):
        return bounded.read_file(Path(file), bounded.SMALL_FILE_BYTES).decode(errors="replace")
    return ""
