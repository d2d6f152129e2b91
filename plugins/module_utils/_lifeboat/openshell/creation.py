"""Create a sandbox like an earlier one, compare the two, and delete one."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.errors import Code, Failure, host_io
from ..core.io.durable import replace_file
from ..core.known_secrets import conceal
from ..core.paths import is_within
from ..core.retry import wait_until
from ..engine.container import Container
from .containers import PODMAN_LABEL, ROLE_LABEL, Launch, main_process
from .gateway import Gateway
from .recipe import REBUILD_LABEL, UNNAMED_SERVICE, Recipe
from .two_containers.gate import behind_gate
from .two_containers.layout import is_drivers_mount
from .versions import Generation

_DELETION_SECONDS = 30
# The gateway adds these to every sandbox, from its current configuration.
_GATEWAY_MOUNTS = ("/etc/openshell", "/opt/openshell")
_WORKLOAD_VARIABLES = (
    "OPENSHELL_SANDBOX_COMMAND",
    "OPENSHELL_MAIN_PROCESS_SPEC",
    "OPENSHELL_USER_ENVIRONMENT",
    "OPENSHELL_OCI_IMAGE_USER",
)
_GATEWAY_SETTINGS = ("RestartPolicy", "NetworkMode", "ExtraHosts")
_SELINUX_LABELS = {"z": "shared", "Z": "private"}
# No gateway asks for these, and they change with the engine's version and the host's cgroups.
_ENGINE_DEFAULTS = ("MaskedPaths", "ReadonlyPaths", "CgroupnsMode")
# All that a user decides of a workload's HostConfig on 0.1, but for mounts.
_USER_LIMITS = ("NanoCpus", "Memory", "DeviceRequests", "Devices")
_DRIVER_CONFIG_LABEL = "openshell.ai/caller-driver-config-used"


@dataclass(frozen=True, repr=False)
class Order:
    """The arguments of `sandbox create` that a recipe lacks, and the variables that some of them name."""

    arguments: list[str]
    variables: dict[str, str] = field(default_factory=dict)


def order_for(gateway: Gateway, old: Container, launch: Launch | None, job_id: str) -> Order:
    """Return how to create a sandbox like `old`'s that does nothing yet, and is known to be this job's.

    OpenShell cannot create a sandbox without starting it, and no agent may run on empty state. The old command and
    variables are never arguments, because they may hold secrets.
    """
    generation = gateway.version.generation
    flags, label = _settings(old), f"--label={REBUILD_LABEL}={job_id}"
    if generation is Generation.LATER and launch and launch.variables is not None:
        gated = behind_gate(launch)
        given = list((gated.variables or {}).items())
        conceal(value for _name, value in given)
        flags += [f"--env-from={name}=LIFEBOAT_{number}" for number, (name, _value) in enumerate(given)]
        ending = ["--tty" if gated.tty else "--no-tty", "--detach", *(["--", *gated.command] if gated.command else [])]
        return Order([*flags, label, *ending], {f"LIFEBOAT_{number}": each[1] for number, each in enumerate(given)})
    can_be_cloned = old.labels.keys().isdisjoint((ROLE_LABEL, PODMAN_LABEL))
    if generation is Generation.ERROR_IS_FINAL and can_be_cloned and main_process(old):
        return Order([*flags, "--no-tty", "--detach", "--", *_idle_command(job_id)])
    if generation is Generation.ERROR_RECOVERS and can_be_cloned and not main_process(old):
        return Order([*flags, label, "--no-tty", "--", "true"])
    version = gateway.version.text
    message = f"the command of container {old.id} cannot be read, or not be given to a sandbox of OpenShell {version}"
    raise Failure(Code.REBUILD_REFUSED, message)


def _idle_command(job_id: str) -> list[str]:
    return ["env", f"LIFEBOAT_REBUILD={job_id}", "sleep", "infinity"]


def was_made_for(gateway: Gateway, name: str, containers: list[Container], job_id: str) -> bool:
    """Return whether the sandbox of this name was created by an order of this job."""
    if _idle_command(job_id) in map(main_process, containers):
        return True
    record = gateway.cli.json("read the labels", "sandbox", "get", name)
    labels = record.get("labels") if isinstance(record, dict) else None
    return isinstance(labels, dict) and labels.get(REBUILD_LABEL) == job_id


def _settings(container: Container) -> list[str]:
    """Return the arguments of `sandbox create` that give a container's image, limits, GPUs and mounts."""
    host = container.host_config
    flags = [f"--from={container.image_id}"]
    if host.get("NanoCpus"):
        flags.append(f"--cpu={host['NanoCpus'] // 10**6}m")
    if host.get("Memory"):
        flags.append(f"--memory={host['Memory']}")
    requests = (request for request in host.get("DeviceRequests") or () if request.get("Driver") == "cdi")
    gpus = [device for request in requests for device in request["DeviceIDs"]]
    if gpus:
        flags.append(f"--gpu={len(gpus)}")
    # OpenShell 0.1 refuses any driver configuration unless its gateway allows that, and a count needs none.
    named = gpus if container.labels.get(_DRIVER_CONFIG_LABEL) != "false" else []
    driver = {key: value for key, value in {"mounts": _mounts(container), "cdi_devices": named}.items() if value}
    if driver:
        name = "podman" if PODMAN_LABEL in container.labels else "docker"
        flags.append(f"--driver-config-json={json.dumps({name: driver})}")
    return flags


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


def user_mounts(container: Container) -> list[dict[str, Any]]:
    """Return the mounts that OpenShell did not add by itself."""
    others = (m for m in container.mounts if not any(is_within(m["Destination"], top) for top in _GATEWAY_MOUNTS))
    own = (mount for mount in others if not is_drivers_mount(container, mount))
    return sorted(own, key=lambda mount: mount["Destination"])


def _mounts(container: Container) -> list[dict[str, Any]]:
    """Return the user's mounts in the format of the driver's configuration.

    An anonymous volume is named too, or the new sandbox would get an empty one.
    """
    declared = {mount["Target"]: mount for mount in container.host_config.get("Mounts") or ()}
    mounts = []
    for mount in user_mounts(container):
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


def create(gateway: Gateway, name: str, recipe: Recipe, order: Order, directory: Path, seconds: float) -> None:
    """Create a sandbox from a recipe. A failure can leave a record in Error behind."""
    policy = directory / "policy.json"
    with host_io("write the policy"):
        replace_file(policy, json.dumps(recipe.policy).encode())
    flags = [f"--name={name}", f"--policy={policy}", "--no-auto-providers"]
    flags += [f"--provider={provider}" for provider in recipe.providers]
    flags += [f"--label={key}={value}" for key, value in recipe.labels.items()]
    flags += [f"--annotation={key}={value}" for key, value in recipe.annotations.items()]
    flags += [f"--restart-policy={recipe.restarts}"] if recipe.restarts != "never" else []
    try:
        env = {**order.variables, "OPENSHELL_PROVISION_TIMEOUT": f"{seconds:.0f}"}
        gateway.cli.run_checked(
            f"create sandbox {name}", "sandbox", "create", *flags, *order.arguments, seconds=seconds + 30, env=env
        )
    finally:
        policy.unlink(missing_ok=True)


def apply_settings_and_services(gateway: Gateway, name: str, recipe: Recipe) -> None:
    """Apply the settings and expose the services, for which `sandbox create` has no flags."""
    for key, value in recipe.settings.items():
        gateway.cli.run_checked(f"set {key}", "settings", "set", name, f"--key={key}", f"--value={value}")
    for service, port in recipe.services.items():
        words = [] if service == UNNAMED_SERVICE else [service]
        if mode := recipe.authorization_modes.get(service):
            words.append(f"--authorization-mode={mode.replace('_', '-')}")
        gateway.cli.run_checked(f"expose port {port}", "service", "expose", name, port, *words)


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
        if ROLE_LABEL in new.labels:
            found = {key: host.get(key) for key in _USER_LIMITS}
            found["User"] = config.get("User") if ROLE_LABEL in old.labels else None
        else:
            found = {key: host[key] for key in host.keys() - {"Binds", "Mounts", *_GATEWAY_SETTINGS, *_ENGINE_DEFAULTS}}
            found.update({key: config.get(key) for key in ("Entrypoint", "Cmd", "User")})
        found["Image"] = container.image_id
        found.update({f"mount {mount['target']}": mount for mount in _mounts(container)})
        return {key: value for key, value in found.items() if value}

    before, after = user_settings(old), user_settings(new)
    return sorted(key for key in {*before, *after} if before.get(key) != after.get(key))
