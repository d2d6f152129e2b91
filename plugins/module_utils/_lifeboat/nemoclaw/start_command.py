"""Build the command that starts the agent in a keepalive container, from the registry and the container alone."""

from __future__ import annotations

import re

from ..core.errors import Code, Failure
from ..core.text import may_hold_credential, redact
from ..engine.container import Container
from ..openshell.containers import command_variable
from .agents import Startup
from .profiles import Profile

_IMAGE_USER = "OPENSHELL_OCI_IMAGE_USER"
_SUPERVISOR = ["/opt/openshell/bin/openshell-sandbox"]
# The supervisor splits the command on whitespace and does not support quoting.
_PLAIN_VALUE = re.compile(r"[A-Za-z0-9_./:=,%+\[\]-]+")
_NEVER_PROXIED = (
    *("localhost", "127.0.0.1", "host.docker.internal", "host.containers.internal"),
    *("::1", "0.0.0.0", "inference.local"),
)


def environment_edits(name: str, profile: Profile, container: Container) -> dict[str, str | None]:
    """Return the variables to set in the container's replacement. A value of None removes the variable."""
    config = container.config
    if config.get("Entrypoint") != _SUPERVISOR or (config.get("Cmd") or []) not in ([], ["--workdir", "/sandbox"]):
        # The supervisor's own arguments would win over the variable.
        raise Failure(Code.START_COMMAND_UNSAFE, f"{name} does not run OpenShell's supervisor in the standard way")
    if not profile.ports:
        raise Failure(Code.INVALID_INPUT, f"the profile of {name} has no forward_ports, so its agent has no port")
    startup = profile.startup or Startup({})
    variables = {
        "CHAT_UI_URL": f"http://127.0.0.1:{profile.ports[0]}",
        "NEMOCLAW_DASHBOARD_PORT": str(profile.ports[0]),
        **({"NEMOCLAW_DASHBOARD_BIND": "0.0.0.0"} if _binds_all_interfaces(container) else {}),
        **startup.variables,
        **_inherited(container, *startup.tunables, "NEMOCLAW_MINIMAL_BOOTSTRAP"),
        **_proxies(container),
        **_inherited(container, "NEMOCLAW_PROXY_HOST", "NEMOCLAW_PROXY_PORT"),
        "NEMOCLAW_SANDBOX_NAME": name,
    }
    command = ["env", *(f"{key}={value}" for key, value in variables.items()), "nemoclaw-start"]
    return {**command_variable(container, command), **ownership_edits(name, container)}


def _binds_all_interfaces(container: Container) -> bool:
    return container.env_values("NEMOCLAW_DASHBOARD_BIND") == ["0.0.0.0"]


def _inherited(container: Container, *names: str) -> dict[str, str]:
    """Return those of the container's variables that are safe to put in the command.

    The command shows in process lists, so a value that may hold a credential stays only in the environment.
    """
    values = {name: value.strip() for name in names for value in container.env_values(name)}
    plain = {name: value for name, value in values.items() if _PLAIN_VALUE.fullmatch(value)}
    return {name: value for name, value in plain.items() if not _may_be_secret(name, value)}


def _may_be_secret(name: str, value: str) -> bool:
    """Return whether a value may hold a credential. Of these variables, only a host name may look random."""
    return may_hold_credential(value if name.upper().endswith(("_PROXY", "_HOST")) else f"/{value}")


def _proxies(container: Container) -> dict[str, str]:
    upper = _inherited(container, "HTTP_PROXY", "HTTPS_PROXY")
    lower = _inherited(container, "http_proxy", "https_proxy")
    if not upper and not lower:
        return {}
    listed = ",".join([*container.env_values("NO_PROXY"), *container.env_values("no_proxy"), *_NEVER_PROXIED])
    # "*.example.com" is not a plain value, and ".example.com" means the same.
    hosts = (host.strip().removeprefix("*") for host in listed.split(","))
    no_proxy = ",".join(dict.fromkeys(host for host in hosts if _PLAIN_VALUE.fullmatch(host) and redact(host) == host))
    return {**upper, "NO_PROXY": no_proxy, **lower, "no_proxy": no_proxy}


def ownership_edits(name: str, container: Container) -> dict[str, str | None]:
    """Return the edit that removes OPENSHELL_OCI_IMAGE_USER, if the container needs it.

    While that variable is set, every start changes the owner of /sandbox, which undoes a Shields lock.
    """
    if (container.config.get("User"), container.config.get("WorkingDir")) != ("0", "/"):
        return {}
    users, uids, gids = map(container.env_values, (_IMAGE_USER, "OPENSHELL_SANDBOX_UID", "OPENSHELL_SANDBOX_GID"))
    if not (users or uids or gids):
        return {}
    if uids != [""] or gids != [""] or len(users) > 1 or users == [""]:
        message = f"{name} has an unexpected mix of {_IMAGE_USER}, OPENSHELL_SANDBOX_UID and OPENSHELL_SANDBOX_GID"
        raise Failure(Code.START_COMMAND_UNSAFE, message)
    return {_IMAGE_USER: None} if users else {}
