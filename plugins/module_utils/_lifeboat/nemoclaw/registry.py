"""Read NemoClaw's registry of sandboxes. It is never written."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import Code, Failure, host_io

_DEFAULT_GATEWAY_PORT = 8080


@dataclass(frozen=True)
class Row:
    name: str
    fields: dict[str, Any]
    file: Path

    def _invalid(self, key: str, expected: str) -> Failure:
        message = f"{self.file}: {key} of sandbox {self.name} is {self.fields.get(key)!r}, which is not {expected}"
        return Failure(Code.REGISTRY_INVALID, message)

    def port(self, key: str, default: int | None = None) -> int:
        value = str(self.fields.get(key) or default).strip()
        if not re.fullmatch(r"[0-9]{1,5}", value) or not 0 < int(value) < 65536:
            raise self._invalid(key, "a port")
        return int(value)

    def flag(self, key: str) -> bool:
        value = self.fields.get(key) or False
        if not isinstance(value, bool):
            raise self._invalid(key, "true or false")
        return value

    @property
    def agent(self) -> str:
        return str(self.fields.get("agent") or "openclaw")

    @property
    def gateway(self) -> str:
        if self.fields.get("gatewayPort"):
            port = self.port("gatewayPort")
            return "nemoclaw" if port == _DEFAULT_GATEWAY_PORT else f"nemoclaw-{port}"
        name = str(self.fields.get("gatewayName") or "nemoclaw")
        if not re.fullmatch(r"nemoclaw(-[0-9]{1,5})?", name):
            raise self._invalid("gatewayName", "the name of a NemoClaw gateway")
        return name

    def check_recoverable(self) -> None:
        if self.flag("pendingRouteReservation"):
            raise Failure(Code.REGISTRY_INVALID, f"the onboarding of sandbox {self.name} has not finished")
        if str(self.fields.get("openshellDriver") or "docker").strip().lower() not in ("docker", "vm"):
            raise self._invalid("openshellDriver", "a Docker driver")


def read_rows(root: Path) -> list[Row]:
    with host_io(f"read NemoClaw's registry in {root}"):
        files = [root / "sandboxes.json", *sorted(root.glob("gateways/[0-9]*/sandboxes.json"))]
        return [row for file in files if file.exists() for row in _rows_of(file)]


def _rows_of(file: Path) -> list[Row]:
    try:
        registry = json.loads(file.read_bytes())
    except ValueError as error:
        raise Failure(Code.REGISTRY_INVALID, f"{file} is not valid JSON: {error}") from error
    rows = (registry.get("sandboxes") or {}) if isinstance(registry, dict) else None
    if not isinstance(rows, dict) or not all(isinstance(fields, dict) for fields in rows.values()):
        raise Failure(Code.REGISTRY_INVALID, f"{file} does not map `sandboxes` to an object for each name")
    return [Row(name, fields, file) for name, fields in rows.items()]
