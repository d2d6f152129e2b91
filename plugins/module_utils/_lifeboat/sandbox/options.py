"""Validate a module call's options."""

from __future__ import annotations

import ipaddress
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..core.errors import Code, Failure
from ..core.text import may_hold_credential
from ..host import account
from ..openshell.forwards.forward_start import ForwardTimeouts
from ..state.restic.restic_cli import Settings as ResticSettings

DEFAULT_WORKSPACE = "default"
_WITHHELD_PATH = "/<withheld>"
_MAX_SECONDS = 1e9
_DEFAULT_MAX_PAUSE = 10.0


def _invalid(message: str) -> Failure:
    return Failure(Code.INVALID_INPUT, message)


def check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}", name):
        raise _invalid(f"name must be a sandbox's or a container's name, not {name!r}")
    return name


def check_port(port: int) -> int:
    if not 0 < port < 65536:
        raise _invalid(f"{port} is not a port")
    return port


def check_bind(bind: str) -> str:
    try:
        return str(ipaddress.IPv4Address(bind))
    except ValueError:
        raise _invalid(f"bind must be an IPv4 address, not {bind!r}") from None


def at_least(least: float, params: dict[str, Any], name: str) -> Any:
    """Return the parameter `name`, or raise if it is less than `least`."""
    if params[name] < least:
        raise _invalid(f"{name} must be at least {least}, not {params[name]}")
    return params[name]


def _absolute(option: str, given: Iterable[str]) -> list[Path]:
    found = list(map(Path, given))
    if relative := next((path for path in found if not path.is_absolute()), None):
        raise _invalid(f"{option} takes absolute paths on the target, not {str(relative)!r}")
    return found


def _checked_pin(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{12,64}", pin := text.strip().lower()):
        message = f"container_id must be an ID of 64 hex digits, or at least its first 12, not {text!r}"
        hint = "Take it from `sandbox_info` or `docker ps`. In YAML, quote it: an ID can look like a number."
        raise Failure(Code.INVALID_INPUT, message, hint=hint)
    return pin


def _checked_pause(seconds: float | None) -> float:
    if seconds is not None and not 0 <= seconds < _MAX_SECONDS:
        raise _invalid(f"max_pause must be a number of seconds, or 0 for no pause, not {seconds}")
    return _DEFAULT_MAX_PAUSE if seconds is None else seconds


def _checked_profile(profile: Any) -> Mapping[str, Any] | Path | None:
    if profile is None or isinstance(profile, Mapping):
        return profile
    if not isinstance(profile, str) or not profile.startswith(("/", "~/")):
        raise _invalid("profile must be a dictionary, or the absolute path of a file on the target")
    return account.home() / profile[2:] if profile.startswith("~") else Path(profile)


def _checked_restic(given: Mapping[str, Any] | None) -> ResticSettings | None:
    if not given:
        return None
    repository = given["repository"] or ""
    if re.search(r"://[^/]*:[^/]*@", repository):
        raise _invalid("restic.repository holds a password; give it as RESTIC_REPOSITORY in `restic.environment_file`")
    if repository and not re.match(r"/|local:/|(?!local:)\w+:.", repository):
        raise _invalid(f"restic.repository must be an absolute path, or begin as sftp: and s3: do, not {repository!r}")
    for name in ("password_file", "environment_file"):
        if given[name] and not os.path.isabs(given[name]):
            raise _invalid(f"restic.{name} must be the absolute path of a file on the target")
    unchanged = {
        name: given[name] for name in ("repository", "password_file", "environment_file", "executable", "init")
    }
    return ResticSettings(options=tuple(given["options"] or ()), **unchanged)


@dataclass(frozen=True)
class Health:
    """The `health` option: how to check a workload, and how long it must pass."""

    command: list[str] | None = None
    http: dict[str, Any] | None = None
    settle: float | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        if self.command == []:
            raise _invalid("health.command is empty")
        if self.settle is not None and not 0 <= self.settle < _MAX_SECONDS:
            raise _invalid("health.settle must be a number of seconds, and not negative")
        if self.timeout is not None and not 0 < self.timeout < _MAX_SECONDS:
            raise _invalid("health.timeout must be a number of seconds, and more than 0")
        if self.http is not None:
            port, path, statuses = map(self.http.get, ("port", "path", "status"))
            if not isinstance(port, int) or not 0 < port < 65536:
                raise _invalid(f"health.http.port is {port!r}, which is not a port")
            if not isinstance(path, str) or not re.fullmatch(r"/[!-~]*", path):
                raise _invalid("health.http.path must begin with / and hold only printable ASCII without blanks")
            if not isinstance(statuses, list) or not all(isinstance(status, int) for status in statuses):
                raise _invalid("health.http.status must be a list of status codes")

    @property
    def has_credential(self) -> bool:
        return self.http is not None and may_hold_credential(self.http["path"])

    @property
    def lacks_credential(self) -> bool:
        return self.http is not None and self.http["path"] == _WITHHELD_PATH

    def without_credential(self) -> Health:
        """Return a copy that is safe to journal: a path that may hold a credential is withheld."""
        return replace(self, http={**self.http, "path": _WITHHELD_PATH}) if self.http and self.has_credential else self


@dataclass(frozen=True)
class Backoff:
    """The `backoff` option, which limits repeated repairs."""

    delay: int
    limit: int
    reset_after: int

    def __post_init__(self) -> None:
        for name, least in (("delay", 0), ("limit", 1), ("reset_after", 1)):
            if (value := getattr(self, name)) is None or not least <= value < _MAX_SECONDS:
                raise _invalid(f"backoff.{name} must be at least {least} and less than a billion, not {value}")


@dataclass(frozen=True)
class Options:
    """The options that all modules share, and those that describe the workload."""

    docker_host: str | None
    gateway: str | None
    workspace: str
    # If not, sandboxes are looked for in every workspace.
    is_workspace_chosen: bool
    deployment_dirs: tuple[Path, ...]
    deployment_environment_file: Path | None
    openshell: str | None
    nemoclaw_dir: Path
    store: Path
    timeout: float
    stall_timeout: float
    # As given, it may be the start of an ID. A sandbox has it in full, unless it is none of that sandbox's.
    pin: str | None
    transaction_id: str | None
    paths: list[str] | None
    excludes: list[str] | None
    outside_changes: str | None
    health: Health | None
    profile: Mapping[str, Any] | Path | None
    gateway_service: str | None
    gateway_database: Path | None
    # None leaves it to the installed NemoClaw.
    forward_shape: str | None
    forward_timeouts: ForwardTimeouts
    allow_revive: bool
    allow_acl_loss: bool
    allow_recreate: bool
    allow_rebuild: bool
    backoff: Backoff | None
    check_gpu: bool
    restic: ResticSettings | None
    # Whether a recreate carries over only what the agent declares.
    only_declared: bool
    max_pause: float
    before_backup: list[str] | None
    after_backup: list[str] | None
    # If given, a call works only on the plain containers that have all of these, each KEY or KEY=VALUE.
    container_labels: tuple[str, ...]

    def in_workspace(self, workspace: str) -> Options:
        return replace(self, workspace=workspace, is_workspace_chosen=True)

    @classmethod
    def from_params(cls, params: dict[str, Any]) -> Options:
        """Validate a module's parameters, and fill in the defaults."""
        transaction_id = params.get("transaction_id")
        pin = params.get("container_id")
        if transaction_id is not None and not re.fullmatch(r"[a-z0-9][a-z0-9-]{3,39}", transaction_id):
            raise _invalid(f"transaction_id must be 4 to 40 of a-z, 0-9 and '-', not {transaction_id!r}")
        if params.get("paths") == []:
            raise _invalid("paths is empty, so nothing would be saved; omit it to take the default")
        store = Path(params["store"] or account.state_directory() / "backups")
        if not store.is_absolute():
            raise _invalid(f"store must be an absolute path, not {str(store)!r}")
        # The settings of a watch that release 1.0.0 installed lack the options that are read with `get`.
        database = Path(params["gateway_database"]) if params.get("gateway_database") else None
        if database and not database.is_absolute():
            raise _invalid("gateway_database must be the absolute path of a SQLite file on the target, and not a URL")
        forwarding = dict(params["forwarding"] or {})
        shape = forwarding.pop("shape", None)
        timeouts = {name: at_least(0, forwarding, name) for name, value in forwarding.items() if value is not None}
        is_relaunch_disabled = os.environ.get("NEMOCLAW_DISABLE_SUPERVISOR_RELAUNCH") == "1"
        secrets = filter(None, [params.get("deployment_environment_file")])
        return cls(
            docker_host=params["docker_host"],
            gateway=params["gateway"] or None,
            workspace=params["workspace"] or DEFAULT_WORKSPACE,
            is_workspace_chosen=bool(params["workspace"]),
            deployment_dirs=tuple(_absolute("deployment_dirs", params.get("deployment_dirs") or ())),
            deployment_environment_file=next(iter(_absolute("deployment_environment_file", secrets)), None),
            openshell=params["openshell"],
            nemoclaw_dir=Path(params["nemoclaw_dir"] or account.home() / ".nemoclaw"),
            store=store,
            timeout=at_least(1, params, "timeout"),
            stall_timeout=at_least(1, params, "stall_timeout"),
            pin=None if pin is None else _checked_pin(pin),
            transaction_id=transaction_id,
            paths=params.get("paths"),
            excludes=params.get("excludes"),
            outside_changes=params.get("outside_changes"),
            health=Health(**params["health"]) if params.get("health") else None,
            profile=_checked_profile(params["profile"]),
            gateway_service=params["gateway_service"] or None,
            gateway_database=database,
            forward_shape=None if shape == "auto" else shape,
            forward_timeouts=ForwardTimeouts(**timeouts),
            allow_revive=params.get("allow_revive", True),
            allow_acl_loss=params.get("allow_acl_loss", False),
            allow_recreate=params.get("allow_recreate", True) and not is_relaunch_disabled,
            allow_rebuild=params.get("allow_rebuild", False),
            backoff=None if params.get("backoff") is None else Backoff(**params["backoff"]),
            check_gpu=params["check_gpu"],
            restic=_checked_restic(params.get("restic")),
            only_declared=params.get("scope") == "declared",
            max_pause=_checked_pause(params.get("max_pause")),
            before_backup=params.get("before_backup") or None,
            after_backup=params.get("after_backup") or None,
            container_labels=tuple(params.get("container_labels") or ()),
        )
