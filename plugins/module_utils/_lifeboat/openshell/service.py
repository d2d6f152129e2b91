"""Find the systemd user unit that runs a gateway."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..host import systemd

# NemoClaw uses the packaged one where both exist.
UNITS = ("openshell-gateway.service", "nemoclaw-openshell-gateway.service")
_DEFAULT_PORT = 17670
_PORT_VARIABLE = r"\bOPENSHELL_SERVER_PORT=[\"']?([0-9]{1,5})"


@dataclass(frozen=True)
class Service:
    unit: str
    is_running: bool


def find_service(port: int | None, chosen: str | None) -> Service | None:
    """A unit that is set up for another port would start another gateway, so it does not count."""
    for unit in [chosen] if chosen else UNITS:
        described = systemd.describe_unit(unit, "SubState", "ExecStart", "Environment", "EnvironmentFiles")
        if described and (chosen or _port_of(described) == port):
            return Service(unit, described.get("SubState") == ["running"])
    return None


def _port_of(described: dict[str, list[str]]) -> int:
    """The last one wins: a unit's files outrank its variables, and an argument outranks both."""
    ports = re.findall(_PORT_VARIABLE, " ".join(described.get("Environment", ())))
    for file in described.get("EnvironmentFiles", ()):
        with suppress(OSError):
            text = Path(file.rpartition(" (")[0]).read_text(errors="replace")
            ports += re.findall(rf"(?m)^[ \t]*{_PORT_VARIABLE}", text)
    ports += re.findall(r" --port[ =]([0-9]{1,5})", " ".join(described.get("ExecStart", ())))
    return int(ports[-1]) if ports else _DEFAULT_PORT
