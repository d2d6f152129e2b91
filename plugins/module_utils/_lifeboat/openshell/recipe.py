"""Read what is needed to create a sandbox again on 0.0.111 and later, and create or delete one."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..core.errors import Code, Failure, host_io
from ..core.io.durable import replace_file
from ..core.parsing import typed
from ..core.paths import is_within
from ..core.retry import wait_until
from ..core.text import redact
from ..engine.container import Container
from .cli import Cli
from .containers import main_process
from .gateway import Gateway

_DELETION_SECONDS = 30
# `service list` returns one page of this size by default, and does not say that there are more.
_SERVICES_PER_PAGE, _MAX_SERVICES = 100, 10_000
# The gateway adds these to every sandbox, from its current configuration.
_GATEWAY_MOUNTS = ("/etc/openshell", "/opt/openshell")
_WORKLOAD_VARIABLES = ("OPENSHELL_MAIN_PROCESS_SPEC", "OPENSHELL_USER_ENVIRONMENT", "OPENSHELL_OCI_IMAGE_USER")
_GATEWAY_SETTINGS = ("RestartPolicy", "NetworkMode", "ExtraHosts")
_SELINUX_LABELS = {"z": "shared", "Z": "private"}


@dataclass
class Recipe:
    """What the gateway knows of a sandbox. The container's settings, with its variables' values, stay in the backup."""

    policy: dict[str, Any]
    providers: list[str]
    labels: dict[str, str]
    settings: dict[str, str]
    # The port of each service by its name, which is "-" for the unnamed one.
    services: dict[str, str]


def _refused(message: str) -> Failure:
    return Failure(Code.REBUILD_REFUSED, message)


def _parse_table(text: str, first_column: str) -> list[list[str]]:
    """Return a table's rows.

    An empty table is one sentence; other text with no header could hide rows, so it raises.
    """
    header, *rows = [line.split() for line in text.splitlines() if line.strip()]
    if header[0] != first_column and (header[0] != "No" or rows):
        raise ValueError(f"no table with the column {first_column}")
    return rows


def _services(cli: Cli, name: str) -> list[list[str]]:
    rows: list[list[str]] = []
    while len(rows) < _MAX_SERVICES:
        offset = ["--offset", str(len(rows))] if rows else []
        rows += (page := _parse_table(cli.run_checked("list services", "service", "list", name, *offset), "SANDBOX"))
        if len(page) < _SERVICES_PER_PAGE:
            return rows
    raise _refused(f"{name} exposes {_MAX_SERVICES:,} services or more")


def read_recipe(gateway: Gateway, name: str, warn: Callable[[str], None] = lambda _message: None) -> Recipe:
    """Read a sandbox's recipe from the gateway, without the labels and settings that look like credentials."""
    recipe = _query_recipe(gateway, name)
    for kind, table in (("label", recipe.labels), ("setting", recipe.settings)):
        # OpenShell takes these only on its command line.
        for key in [key for key, value in table.items() if redact(value) != value]:
            warn(f"a rebuild leaves out the {kind} {key}, whose value looks like a credential")
            del table[key]
    return recipe


def _query_recipe(gateway: Gateway, name: str) -> Recipe:
    cli = gateway.cli
    try:
        # The effective policy also holds the providers' rules, which `sandbox create` does not take.
        policy = cli.json("read the policy", "policy", "get", name, "--base")
        if policy.get("policy_source") == "global" or not isinstance(policy["policy"], dict):
            raise _refused(f"the policy of {name} itself cannot be read, as happens while a global one is set")
        settings = typed.parse(cli.run_checked("read the settings", "settings", "get", name, "--json").encode())[
            "settings"
        ]
        services = _services(cli, name)
        providers = _parse_table(cli.run_checked("list providers", "sandbox", "provider", "list", name), "NAME")
        labels = cli.json("read the labels", "sandbox", "get", name)["labels"]
        recipe = Recipe(
            policy=policy["policy"],
            providers=[row[0] for row in providers],
            labels={} if labels is None else labels,
            settings={key: str(given["value"]) for key, given in settings.items() if given["scope"] == "sandbox"},
            services={row[1]: row[2].rpartition(":")[2] for row in services},
        )
        # It goes into the journal, which must be able to read it back.
        return typed.load(Recipe, asdict(recipe), "it")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise _refused(f"OpenShell describes {name} in an unknown format ({error!r})") from error


def arguments_of(container: Container, command: list[str]) -> list[str]:
    """Return the arguments of `sandbox create` that reproduce a container.

    Its own command and variables are left out, because they may hold secrets.
    """
    host = container.host_config
    if main_process(container) is None:
        raise _refused(f"the command of container {container.id} cannot be read")
    flags = [f"--from={container.image_id}"]
    if host.get("NanoCpus"):
        flags.append(f"--cpu={host['NanoCpus'] // 10**6}m")
    if host.get("Memory"):
        flags.append(f"--memory={host['Memory']}")
    requests = (request for request in host.get("DeviceRequests") or () if request.get("Driver") == "cdi")
    gpus = [device for request in requests for device in request["DeviceIDs"]]
    if gpus:
        flags.append(f"--gpu={len(gpus)}")
    driver = {key: value for key, value in {"mounts": _mounts(container), "cdi_devices": gpus}.items() if value}
    if driver:
        flags.append(f"--driver-config-json={json.dumps({'docker': driver})}")
    return [*flags, "--no-tty", "--detach", "--", *command]


def workload_variables(old: Container, new: Container) -> dict[str, str | None]:
    """Return the variables to set for a clone of `new` to run as `old` did. A value of None removes one."""

    def variables_of(container: Container) -> dict[str, str]:
        entries = (entry.partition("=") for entry in container.config.get("Env") or ())
        return {
            name: value
            for name, _separator, value in entries
            if name in _WORKLOAD_VARIABLES or not name.startswith("OPENSHELL_")
        }

    return {**dict.fromkeys(variables_of(new)), **variables_of(old)}


def _user_mounts(container: Container) -> list[dict[str, Any]]:
    own = (m for m in container.mounts if not any(is_within(m["Destination"], top) for top in _GATEWAY_MOUNTS))
    return sorted(own, key=lambda mount: mount["Destination"])


def _mounts(container: Container) -> list[dict[str, Any]]:
    """Return the user's mounts in the format of the driver's configuration.

    An anonymous volume is named too, or the new sandbox would get an empty one.
    """
    declared = {mount["Target"]: mount for mount in container.host_config.get("Mounts") or ()}
    mounts = []
    for mount in _user_mounts(container):
        wanted = {"type": mount["Type"], "target": mount["Destination"]}
        requested = declared.get(mount["Destination"], {})
        if mount["Type"] == "tmpfs":
            tmpfs = requested.get("TmpfsOptions") or {}
            options = ["=".join(option) for option in tmpfs.get("Options") or ()]
            extras = {"size_bytes": tmpfs.get("SizeBytes"), "mode": tmpfs.get("Mode"), "options": options}
        else:
            wanted.update(source=mount.get("Name") or mount["Source"], read_only=not mount["RW"])
            modes = mount.get("Mode", "").split(",") if mount["Type"] == "bind" else []
            label = next((name for mode, name in _SELINUX_LABELS.items() if mode in modes), None)
            extras = {"subpath": (requested.get("VolumeOptions") or {}).get("Subpath"), "selinux_label": label}
        mounts.append({**wanted, **{key: value for key, value in extras.items() if value}})
    return mounts


def create(gateway: Gateway, name: str, recipe: Recipe, arguments: list[str], directory: Path, seconds: float) -> None:
    """Create a sandbox from a recipe. A failure can leave a record in Error behind."""
    policy = directory / "policy.json"
    with host_io("write the policy"):
        replace_file(policy, json.dumps(recipe.policy).encode())
    flags = [f"--name={name}", f"--policy={policy}", "--no-auto-providers"]
    flags += [f"--provider={provider}" for provider in recipe.providers]
    flags += [f"--label={key}={value}" for key, value in recipe.labels.items()]
    try:
        wait = {"OPENSHELL_PROVISION_TIMEOUT": f"{seconds:.0f}"}
        gateway.cli.run_checked(
            f"create sandbox {name}", "sandbox", "create", *flags, *arguments, seconds=seconds + 30, env=wait
        )
    finally:
        policy.unlink(missing_ok=True)


def apply_settings_and_services(gateway: Gateway, name: str, recipe: Recipe) -> None:
    """Apply the settings and expose the services, for which `sandbox create` has no flags."""
    for key, value in recipe.settings.items():
        gateway.cli.run_checked(f"set {key}", "settings", "set", name, f"--key={key}", f"--value={value}")
    for service, port in recipe.services.items():
        gateway.cli.run_checked(
            f"expose port {port}", "service", "expose", name, port, *([] if service == "-" else [service])
        )


def delete(gateway: Gateway, name: str) -> None:
    """Delete a sandbox, and wait for its record to go. It succeeds if there is none.

    The record outlasts the call briefly. Until it is gone the name is taken, and another deletion may find nothing.
    """

    def phase() -> str | None:
        record = gateway.records().get(name)
        return record.phase if record else None

    try:
        gateway.cli.run_checked(f"delete sandbox {name}", "sandbox", "delete", name, seconds=3600)
    except Failure:
        if phase() is not None:
            raise
    wait_until(lambda: phase() != "Deleting", _DELETION_SECONDS)


def differences(old: Container, new: Container) -> list[str]:
    """Return the names of the user's settings that differ between two containers, apart from command and variables."""

    def user_settings(container: Container) -> dict[str, Any]:
        host, config = container.host_config, container.config
        found = {key: host[key] for key in host.keys() - {"Binds", "Mounts", *_GATEWAY_SETTINGS}}
        found.update({key: config.get(key) for key in ("Entrypoint", "Cmd", "User")}, Image=container.image_id)
        found.update({f"mount {mount['target']}": mount for mount in _mounts(container)})
        return {key: value for key, value in found.items() if value}

    before, after = user_settings(old), user_settings(new)
    return sorted(key for key in {*before, *after} if before.get(key) != after.get(key))
