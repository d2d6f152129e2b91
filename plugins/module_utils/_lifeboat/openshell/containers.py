"""Read what OpenShell puts on a sandbox's containers: labels, a command, a token, a log and its gateway's port."""

from __future__ import annotations

import base64
import json
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from ..core.errors import Code, Failure
from ..core.io import bounded
from ..core.parsing import typed
from ..engine.container import Container

ID_LABEL, NAME_LABEL = "openshell.ai/sandbox-id", "openshell.ai/sandbox-name"
WORKSPACE_LABEL, NAMESPACE_LABEL = "openshell.ai/sandbox-workspace", "openshell.ai/sandbox-namespace"
PODMAN_LABEL = "openshell.managed"
ROLE_LABEL = "openshell.ai/isolation-role"
HOME = "/sandbox"

_COMMAND, _MAIN_PROCESS = "OPENSHELL_SANDBOX_COMMAND", "OPENSHELL_MAIN_PROCESS_SPEC"
_USER_VARIABLES = "OPENSHELL_USER_ENVIRONMENT"
_TOKEN_MOUNT = "/etc/openshell/auth/sandbox.jwt"
# A token must outlast the work, because the last start logs in with it too.
_TOKEN_MARGIN_SECONDS = 600


@dataclass(frozen=True, repr=False)
class Launch:
    """What a sandbox runs. It has no repr, because any of it may be a secret."""

    # Empty for the default shell.
    command: list[str]
    tty: bool
    # The user's own. None if they cannot be read.
    variables: dict[str, str] | None

    @property
    def only_idles(self) -> bool:
        return self.command in ([], ["sleep", "infinity"], ["/bin/bash", "-l"])


def workspace_of(labels: dict[str, str]) -> str:
    return labels.get(WORKSPACE_LABEL) or "default"


def is_managed(labels: dict[str, str]) -> bool:
    """Return whether a container with these labels belongs to OpenShell."""
    return ID_LABEL in labels or PODMAN_LABEL in labels


def holds_workload(labels: dict[str, str]) -> bool:
    """Return whether a container with these labels runs the sandbox's workload.

    From 0.1.0 on, the supervisor and short-lived helpers have containers of their own, with the same labels.
    """
    return labels.get(ROLE_LABEL, "sandbox") == "sandbox"


def port_of(endpoint: str) -> int | None:
    with suppress(ValueError):
        return urlsplit(endpoint).port
    return None


def gateway_port(container: Container) -> int | None:
    """Return the port of the gateway that the container's supervisor connects to, or None."""
    return next(map(port_of, container.env_values("OPENSHELL_ENDPOINT")), None)


def launch_of(container: Container) -> Launch | None:
    """Return what the supervisor in this container is told to run, which is recorded from 0.0.111 on, or None."""
    # In a container of its own, only Podman's supervisor is given the variables.
    has_variables = ROLE_LABEL not in container.labels or PODMAN_LABEL in container.labels
    for text in container.env_values(_MAIN_PROCESS):
        with suppress(ValueError, KeyError, TypeError):
            encoded = text.removeprefix("base64url:")
            spec = typed.parse(text.encode() if encoded == text else base64.urlsafe_b64decode(encoded + "=="))
            given = next(iter(container.env_values(_USER_VARIABLES)), "{}")
            variables = typed.parse(given.encode()) if has_variables else None
            return typed.load(
                Launch, {"command": spec["command"], "tty": bool(spec.get("tty")), "variables": variables}, "it"
            )
    return None


def main_process(container: Container) -> list[str] | None:
    """Return the command of the sandbox's main process, where that is recorded, or None."""
    return launch.command if (launch := launch_of(container)) else None


def command_of(container: Container) -> list[str]:
    """Return the command that the supervisor runs, or [] if the container does not say."""
    return main_process(container) or " ".join(container.env_values(_COMMAND)).split()


def is_keepalive(container: Container) -> bool:
    """Return whether the container's command only idles, so that anything else in it was started afterwards."""
    if launch := launch_of(container):
        return launch.only_idles
    return container.env_values(_COMMAND) == ["sleep infinity"]


def command_variable(container: Container, command: list[str]) -> dict[str, str]:
    """Return the variable that makes a clone run `command`.

    Before 0.0.111 its value is split on whitespace, and there is no quoting.
    """
    if main_process(container):
        return {_MAIN_PROCESS: json.dumps({"version": 1, "command": command, "tty": False}, separators=(",", ":"))}
    return {_COMMAND: " ".join(command)}


def was_stopped_by_signal(log: bytes) -> bool:
    """Return whether the end of the supervisor's log shows that a signal to the container ended its main process."""
    return b"after supervisor shutdown signal" in log.rpartition(b"Starting sandbox")[2]


def token_file(container: Container) -> Path | None:
    """Return the host's file that is mounted as the sandbox's token, or None."""
    return next((Path(mount["Source"]) for mount in container.mounts if mount["Destination"] == _TOKEN_MOUNT), None)


def check_token(container: Container) -> None:
    """Raise if the token is damaged or about to expire.

    A supervisor logs in with it at every start, and nothing renews it.
    """
    if (file := token_file(container)) and _expiry(file) < time.time() + _TOKEN_MARGIN_SECONDS:
        message = f"the sandbox's token {file} has expired or is about to, so it could not log in again"
        raise Failure(Code.TOKEN_EXPIRED, message)


def _expiry(file: Path) -> float:
    """Return the token's expiry time, which is infinite if it has none or cannot be opened."""
    try:
        _header, claims, _signature = bounded.read_file(file, bounded.SMALL_FILE_BYTES).split(b".")
        expiry = typed.parse(base64.urlsafe_b64decode(claims + b"==")).get("exp", 0)
        if (seconds := float(typed.load(float, 0 if expiry is None else expiry, "exp"))) >= 0:
            return seconds or math.inf
    except OSError:
        # Only the engine may be able to read it. A missing file is reported with the other bind sources.
        return math.inf
    except (ValueError, AttributeError, OverflowError):
        pass
    raise Failure(Code.TOKEN_EXPIRED, f"the sandbox's token {file} is damaged, so it could not log in again")
