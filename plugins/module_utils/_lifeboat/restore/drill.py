"""Test a backup by restoring it into a temporary container and, on request, starting its workload there."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..backups import attachments
from ..core.call_result import CallResult
from ..core.errors import Code, Failure
from ..engine.client import Engine
from ..engine.container import Container
from ..engine.files.opening import open_filesystem
from ..health import agent, probes
from ..host.watchdog import watchdog
from ..nemoclaw.registry import Registry
from ..nemoclaw.v1.deployment import is_deployed
from ..openshell import containers
from ..openshell.two_containers import layout
from ..owners.drilled import DrilledOwner
from ..sandbox.options import Options
from ..sandbox.sandbox import Sandbox
from ..state.format.manifest import Identity
from ..state.format.reader import Backup
from ..state.restore.restore import Restoration

_LABEL = "lifeboat.drill"
# A backup may come from anywhere, so these are only settings that give a container nothing of the host's.
_CONFIG = ("Hostname", "User", "Env", "Entrypoint", "Cmd", "WorkingDir", "Healthcheck", "Shell", "Tty", "OpenStdin")
_HOST_CONFIG = ("ShmSize", "Memory", "NanoCpus", "PidsLimit", "CapDrop", "GroupAdd", "Init", "Tmpfs")


def remove_leftovers(engine: Engine, key: str) -> None:
    """Remove the drill containers that carry this key. Their files are only copies, so they are not asked to stop."""
    for summary in engine.summaries(label=[f"{_LABEL}={key}"]):
        engine.kill(summary["Id"])
        engine.remove(summary["Id"], anonymous_volumes=True)


@contextmanager
def restored(engine: Engine, backup: Backup, image_id: str, key: str, workload: dict[str, Any]) -> Iterator[Container]:
    """Restore a backup into a new container with no network, yield that, and remove it.

    `workload` has the settings to start it with, if any. What was saved from a mount goes into its writable layer.
    """
    body = {
        "Entrypoint": ["/"],
        "NetworkDisabled": not workload,
        **workload,
        "Image": image_id,
        "Labels": {_LABEL: key},
    }
    body["HostConfig"] = {**workload.get("HostConfig", {}), "NetworkMode": "none"}
    try:
        with watchdog(lambda: remove_leftovers(engine.on_another_connection(), key)):
            container = engine.get(engine.create(f"lifeboat-drill-{key}", body))
            with engine.views.keeping():
                files = open_filesystem(engine, container)
                for part in backup.manifest.parts:
                    if part.restored:
                        Restoration.of(files, backup, part).apply()
            yield container
    except BaseException:
        with suppress(Failure):
            remove_leftovers(engine, key)
        raise
    remove_leftovers(engine, key)


def as_sandbox(engine: Engine, backup: Backup, key: str, options: Options, report: CallResult) -> Sandbox:
    """Return the drill's container as a sandbox, with the agent of the one that was saved."""
    name = f"lifeboat-drill-{key}"
    saved = backup.manifest.identity
    find_entry = (
        (lambda: Registry.read(options.nemoclaw_dir).find(saved.name, options.gateway)) if saved.sandbox_id else None
    )
    return Sandbox(
        Identity(saved.name, engine.root), DrilledOwner(engine, name, options.timeout), options, report, find_entry
    )


def workload_of(sandbox: Sandbox, backup: Backup) -> dict[str, Any]:
    """Return the settings that run the saved container's workload with nothing shared."""
    try:
        saved = backup.container
        config = {key: saved.config.get(key) for key in _CONFIG}
        host_config = {key: saved.host_config.get(key) for key in _HOST_CONFIG}
        if containers.ROLE_LABEL in saved.labels:
            config.update(_without_its_pair(sandbox, backup))
        elif containers.is_managed(saved.labels):
            config.update(_without_supervisor(sandbox, saved))
            host_config["Init"] = None
    except (LookupError, TypeError, AttributeError) as error:
        raise Failure(Code.BACKUP_CORRUPT, f"backup {backup.id} lacks the container's settings") from error
    # Without a network, the engine gives the host name no address.
    host_config["ExtraHosts"] = [f"{config['Hostname']}:127.0.0.1"] if config["Hostname"] else None
    return {**config, "Entrypoint": config["Entrypoint"] or [""], "HostConfig": host_config}


def _without_its_pair(sandbox: Sandbox, backup: Backup) -> dict[str, Any]:
    """Return the settings that run the main process of a sandbox of OpenShell 0.1 directly."""
    saved = attachments.definition_in(backup)
    launch = saved.launch if saved and not is_deployed(saved.workspace) else None
    if launch is None or not launch.command:
        message = f"{sandbox.name} has no command that runs its agent without a gateway"
        raise Failure(Code.INVALID_INPUT, message, hint="Omit `start`.")
    root = layout.workspace_root(sandbox.engine, backup.container)
    variables = [f"{name}={value}" for name, value in {"HOME": root, **(launch.variables or {})}.items()]
    return {"Entrypoint": launch.command, "Cmd": None, "WorkingDir": root, "Env": variables}


def _without_supervisor(sandbox: Sandbox, saved: Container) -> dict[str, Any]:
    """Return the settings that run a sandbox's main process directly, since the supervisor needs its gateway."""
    command = ["nemoclaw-start"] if sandbox.nemoclaw.needs_start_command(saved) else containers.command_of(saved)
    if not command:
        raise Failure(Code.INVALID_INPUT, f"the backup does not say what {sandbox.name} runs", hint="Omit `start`.")
    users = [*saved.env_values("OPENSHELL_SANDBOX_UID"), *saved.env_values("OPENSHELL_OCI_IMAGE_USER"), "sandbox"]
    env = [entry for entry in saved.config.get("Env") or () if not entry.startswith(("OPENSHELL_", "HOME="))]
    user = next(filter(None, users))
    return {"Entrypoint": command, "Cmd": None, "User": user, "WorkingDir": "/sandbox", "Env": [*env, "HOME=/sandbox"]}


def prove(sandbox: Sandbox, container: Container) -> str:
    """Start the workload, raise unless it becomes healthy, and return the name of the check that it passed."""
    # NemoClaw's helper answers only below OpenShell's supervisor.
    sandbox.nemoclaw.containers_without_helper.add(container.id)
    sandbox.owner.start(container.id)
    limits = {"seconds": probes.boot_seconds(sandbox), "settle": probes.settle_seconds(sandbox, sandbox.health)}
    if fault := probes.wait_until_healthy(sandbox, container.id, sandbox.health, **limits):
        hint = "It has no network and none of the host's files there. If it needs neither, drill an earlier backup."
        raise Failure(fault.code, f"the restored copy does not work: {fault.message}", hint=hint)
    return agent.health_check_name(sandbox, sandbox.engine.get(container.id))
