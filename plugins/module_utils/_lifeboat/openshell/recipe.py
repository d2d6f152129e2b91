"""All that it takes to create a sandbox again on 0.0.111 and later, read from its gateway and its container."""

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

_RECORD_LINGERS_SECONDS = 30
# `service list` gives a page of this size unasked, and does not say that there are more.
_SERVICES_A_PAGE, _MOST_SERVICES = 100, 10_000
# What the gateway gives every sandbox, as it is set up today.
_GATEWAYS_MOUNTS = ("/etc/openshell", "/opt/openshell")
_WORKLOADS_OWN = ("OPENSHELL_MAIN_PROCESS_SPEC", "OPENSHELL_USER_ENVIRONMENT", "OPENSHELL_OCI_IMAGE_USER")
_GATEWAYS_SETTINGS = ("RestartPolicy", "NetworkMode", "ExtraHosts")


@dataclass
class Recipe:
    """The gateway's share. The container's share, with the values of its variables, stays in the backup."""

    policy: dict[str, Any]
    providers: list[str]
    labels: dict[str, str]
    settings: dict[str, str]
    # Name, or "-" for the one that has none, to port.
    services: dict[str, str]


def _refused(message: str) -> Failure:
    return Failure(Code.REBUILD_REFUSED, message)


def _table(text: str, first_column: str) -> list[list[str]]:
    """An empty table is one sentence. Anything else that has no header could hide rows."""
    header, *rows = [line.split() for line in text.splitlines() if line.strip()]
    if header[0] != first_column and (header[0] != "No" or rows):
        raise ValueError(f"no table with the column {first_column}")
    return rows


def _services(cli: Cli, name: str) -> list[list[str]]:
    rows: list[list[str]] = []
    while len(rows) < _MOST_SERVICES:
        offset = ["--offset", str(len(rows))] if rows else []
        rows += (page := _table(cli.must("list services", "service", "list", name, *offset), "SANDBOX"))
        if len(page) < _SERVICES_A_PAGE:
            return rows
    raise _refused(f"{name} exposes {_MOST_SERVICES:,} services or more")


def read_recipe(gateway: Gateway, name: str, warn: Callable[[str], None] = lambda _message: None) -> Recipe:
    recipe = _as_described(gateway, name)
    for kind, table in (("label", recipe.labels), ("setting", recipe.settings)):
        # OpenShell takes these only on its command line.
        for key in [key for key, value in table.items() if redact(value) != value]:
            warn(f"a rebuild leaves out the {kind} {key}, whose value looks like a credential")
            del table[key]
    return recipe


def _as_described(gateway: Gateway, name: str) -> Recipe:
    cli = gateway.cli
    try:
        # The effective policy also holds the providers' rules, which `sandbox create` does not take.
        policy = cli.json("read the policy", "policy", "get", name, "--base")
        if policy.get("policy_source") == "global" or not isinstance(policy["policy"], dict):
            raise _refused(f"the own policy of {name} cannot be read, as happens while a global one is set")
        settings = typed.parse(cli.must("read the settings", "settings", "get", name, "--json").encode())["settings"]
        services = _services(cli, name)
        providers = _table(cli.must("list providers", "sandbox", "provider", "list", name), "NAME")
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
        raise _refused(f"OpenShell describes {name} in an unknown shape ({error!r})") from error


def arguments_of(container: Container, command: list[str]) -> list[str]:
    """For `sandbox create`. The container's own command and variables may hold secrets, so they are not among them."""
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
    """What to set, or with None to remove, for a clone of `new` to run as `old` did."""

    def of(container: Container) -> dict[str, str]:
        entries = (entry.partition("=") for entry in container.config.get("Env") or ())
        return {
            name: value
            for name, _separator, value in entries
            if name in _WORKLOADS_OWN or not name.startswith("OPENSHELL_")
        }

    return {**dict.fromkeys(of(new)), **of(old)}


def _own_mounts(container: Container) -> list[dict[str, Any]]:
    own = (m for m in container.mounts if not any(is_within(m["Destination"], top) for top in _GATEWAYS_MOUNTS))
    return sorted(own, key=lambda mount: mount["Destination"])


def _mounts(container: Container) -> list[dict[str, Any]]:
    """An anonymous volume goes by its name too, or the new sandbox would get an empty one."""
    declared = {mount["Target"]: mount for mount in container.host_config.get("Mounts") or ()}
    mounts = []
    for mount in _own_mounts(container):
        wanted = {"type": mount["Type"], "target": mount["Destination"]}
        asked = declared.get(mount["Destination"], {})
        if mount["Type"] == "tmpfs":
            tmpfs = asked.get("TmpfsOptions") or {}
            options = ["=".join(option) for option in tmpfs.get("Options") or ()]
            extras = {"size_bytes": tmpfs.get("SizeBytes"), "mode": tmpfs.get("Mode"), "options": options}
        else:
            wanted.update(source=mount.get("Name") or mount["Source"], read_only=not mount["RW"])
            modes = mount.get("Mode", "").split(",") if mount["Type"] == "bind" else []
            label = "shared" if "z" in modes else "private" if "Z" in modes else None
            extras = {"subpath": (asked.get("VolumeOptions") or {}).get("Subpath"), "selinux_label": label}
        mounts.append({**wanted, **{key: value for key, value in extras.items() if value}})
    return mounts


def create(gateway: Gateway, name: str, recipe: Recipe, arguments: list[str], folder: Path, seconds: float) -> None:
    """A failure can leave a record in Error behind."""
    policy = folder / "policy.json"
    with host_io("write the policy"):
        replace_file(policy, json.dumps(recipe.policy).encode())
    flags = [f"--name={name}", f"--policy={policy}", "--no-auto-providers"]
    flags += [f"--provider={provider}" for provider in recipe.providers]
    flags += [f"--label={key}={value}" for key, value in recipe.labels.items()]
    try:
        wait = {"OPENSHELL_PROVISION_TIMEOUT": f"{seconds:.0f}"}
        gateway.cli.must(
            f"create sandbox {name}", "sandbox", "create", *flags, *arguments, seconds=seconds + 30, env=wait
        )
    finally:
        policy.unlink(missing_ok=True)


def apply_rest(gateway: Gateway, name: str, recipe: Recipe) -> None:
    """What `sandbox create` has no flag for."""
    for key, value in recipe.settings.items():
        gateway.cli.must(f"set {key}", "settings", "set", name, f"--key={key}", f"--value={value}")
    for service, port in recipe.services.items():
        gateway.cli.must(f"expose port {port}", "service", "expose", name, port, *([] if service == "-" else [service]))


def delete(gateway: Gateway, name: str) -> None:
    """The record outlasts the call by a moment, in which the name is taken and another deletion may find nothing."""

    def phase() -> str | None:
        record = gateway.records().get(name)
        return record.phase if record else None

    try:
        gateway.cli.must(f"delete sandbox {name}", "sandbox", "delete", name, seconds=3600)
    except Failure:
        if phase() is not None:
            raise
    wait_until(lambda: phase() != "Deleting", _RECORD_LINGERS_SECONDS)


def differences(old: Container, new: Container) -> list[str]:
    """The names of the settings, other than the command and variables, that a user chose and that `new` lacks."""

    def chosen(container: Container) -> dict[str, Any]:
        host, config = container.host_config, container.config
        found = {key: host[key] for key in host.keys() - {"Binds", "Mounts", *_GATEWAYS_SETTINGS}}
        found.update({key: config.get(key) for key in ("Entrypoint", "Cmd", "User")}, Image=container.image_id)
        found.update({f"mount {mount['target']}": mount for mount in _mounts(container)})
        return {key: value for key, value in found.items() if value}

    was, now = chosen(old), chosen(new)
    return sorted(key for key in {*was, *now} if was.get(key) != now.get(key))
