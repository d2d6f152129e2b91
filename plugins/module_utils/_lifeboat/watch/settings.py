"""Validate, store and read one user's settings for the watch. They can hold credentials, so their file is private."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from ..core.errors import Code, Failure, host_io
from ..core.parsing import typed
from ..monitoring import alerts
from ..sandbox.options import Options, check_name

_PREFIX = "lifeboat_watch_"
_MIN_SECONDS = {"interval": 1, "jitter": 0, "fetch_timeout": 1, "heal_timeout": 1, "stop_timeout": 1}
_MAX_SECONDS = 10**8


@dataclass(frozen=True)
class WatchSettings:
    """The content of settings.json."""

    # The role's variables, with the sandboxes narrowed to this user's.
    variables: dict[str, Any]
    # Complete module options, for each named sandbox or for all that are discovered.
    targets: list[dict[str, Any]]
    python: str
    ansible_dir: str

    def own(self, name: str) -> Any:
        """Return the role's variable `lifeboat_watch_NAME`."""
        return self.variables[_PREFIX + name]

    def seconds(self, name: str) -> int:
        return int(self.own(name))

    def check(self) -> None:
        """Raise if any setting is invalid."""
        for name, minimum in _MIN_SECONDS.items():
            if not minimum <= self.seconds(name) < _MAX_SECONDS:
                raise _invalid(f"{_PREFIX}{name} must be a number of seconds, and at least {minimum}")
        if not re.fullmatch(r"\w[\w./+@-]*", self.own("ref")):
            raise _invalid(f"{_PREFIX}ref must be a branch, a tag or a full commit ID, not {self.own('ref')!r}")
        if not re.fullmatch(r"([^\x00-\x20-][^\x00-\x1f]*)?", self.own("repository")):
            raise _invalid(f"{_PREFIX}repository must be a URL or a path that git takes")
        self.check_environment(f"{_PREFIX}environment")
        self.check_alerts(f"{_PREFIX}ping_url")
        for target in self.targets:
            Options.from_params(target)
            if target["name"] is not None:
                check_name(target["name"])
        for unit in self.gateway_units:
            if not re.fullmatch(r"[A-Za-z0-9:_.@-]{1,255}", unit):
                raise _invalid(f"gateway_service must be the name of a unit, not {unit!r}")

    def check_alerts(self, ping_variable: str) -> None:
        alerts.check(self.variables.get("lifeboat_notify"), self.variables.get(ping_variable), ping_variable)

    def check_environment(self, variable: str) -> None:
        """Raise if an environment variable is invalid. `variable` is the role's variable that the error names."""
        for name, value in self.own("environment").items():
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or "\0" in str(value):
                raise _invalid(f"{variable} has {name!r}, which cannot be a variable of a process")

    @property
    def docker_hosts(self) -> set[str | None]:
        """Return the engines that the sandboxes name. None stands for the default one."""
        return {target["docker_host"] for target in self.targets}

    @property
    def gateway_units(self) -> list[str]:
        """Return the units that the sandboxes name as their `gateway_service`."""
        named = {target["gateway_service"] for target in self.targets} - {None, ""}
        return sorted(unit if unit.endswith(".service") else f"{unit}.service" for unit in named)

    def as_bytes(self) -> bytes:
        return json.dumps(asdict(self), indent=1, sort_keys=True).encode() + b"\n"

    @classmethod
    def read(cls, path: Path) -> WatchSettings:
        """Read the settings from a file, and ignore unknown keys."""
        with host_io("read the settings"):
            text = path.read_bytes()
        try:
            data = typed.load(dict[str, Any], typed.parse(text), "it")
            # The last good program must be able to read what a later one wrote.
            return typed.load(cls, {field.name: data.get(field.name) for field in fields(cls)}, "settings")
        except ValueError as error:
            raise _invalid(f"{path} cannot be read: {error}", "Run the playbook lifeboat.recovery.watch.") from None


def _invalid(message: str, hint: str = "Correct the variable and run again.") -> Failure:
    return Failure(Code.INVALID_INPUT, message, hint=hint)
