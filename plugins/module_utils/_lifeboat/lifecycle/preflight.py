"""Refuse, before anything is stopped, whatever can be foreseen to fail. Nothing in this file writes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..core.errors import Code, Failure
from ..core.text import some_of
from ..engine import mac_addresses, replacement
from ..engine.clone import Edits
from ..engine.container import Container
from ..engine.dependencies import references_in
from ..engine.files.filesystem import Filesystem
from ..nemoclaw.start_command import environment_edits, ownership_edits
from ..sandbox.sandbox import Sandbox
from ..state.format.scope import Scope
from . import revive, shield_access

_INSPECT_SECONDS = 10.0


def check_stoppable(container: Container) -> None:
    """Raise if a stop would destroy the container."""
    if container.host_config.get("AutoRemove"):
        raise Failure(Code.CONTAINER_AUTO_REMOVE, f"{container.name} was run with --rm, so a stop would destroy it")


def check_startable(sandbox: Sandbox, container: Container) -> Filesystem:
    """Raise if the container could not be started. Otherwise return its files."""
    sandbox.owner.check_can_start(container)
    for network in container.networks:
        if not sandbox.engine.has_network(network):
            raise Failure(Code.DEPENDENCY_MISSING, f"the network {network} of {container.name} no longer exists")
    return sandbox.files(container)


def check_restartable(sandbox: Sandbox, container: Container) -> Filesystem:
    """Raise if the container could not be stopped and started again. Otherwise return its files."""
    check_stoppable(container)
    if dead_end := revive.start_blocker(sandbox, container):
        raise dead_end
    if revive.is_needed(sandbox):
        revive.check_database_is_free(sandbox)
    return check_startable(sandbox, container)


def check_replaceable(sandbox: Sandbox, container: Container) -> None:
    """Raise if the container's settings cannot be copied, or if other containers depend on it."""
    replacement.check_settings_can_be_copied(sandbox.engine, container)
    for reference in references_in(container.host_config):
        if sandbox.engine.inspect(reference) is None:
            raise Failure(Code.DEPENDENCY_MISSING, f"{container.name} uses container {reference}, which is gone")

    def refers_to_container(reference: str) -> bool:
        may_be_id = container.id.startswith(reference) and sandbox.engine.named(reference) is None
        return reference == container.name or may_be_id

    linked = {name for name, other in _all_host_configs(sandbox) if any(map(refers_to_container, references_in(other)))}
    if dependents := sorted(linked | sandbox.engine.containers_requiring(container.id)):
        message = (
            f"replacing {container.name} would break the containers that share its namespaces or volumes or link to it"
        )
        raise Failure(Code.CONTAINER_HAS_DEPENDENTS, f"{message}: {some_of(dependents)}")


def _all_host_configs(sandbox: Sandbox) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and HostConfig of every container on the engine.

    The engine locks a container while its files are copied, and an unrelated busy one must not delay a recovery.
    """
    for summary in sandbox.engine.summaries():
        name = min(summary["Names"] or [summary["Id"]], key=len).lstrip("/")
        other = None
        with sandbox.warn_on_failure(f"fully check whether {name} depends on it"):
            other = sandbox.engine.inspect(summary["Id"], _INSPECT_SECONDS)
        if other:
            yield other.name, other.host_config
        else:
            yield name, summary.get("HostConfig") or {}


def plan_edits(sandbox: Sandbox, container: Container, image: str | None) -> Edits:
    """Return how the replacement is to differ from the container: in image, environment and MAC addresses."""
    found = sandbox.engine.image(image or container.image_id)
    if found is None:
        raise Failure(Code.IMAGE_MISSING, f"the engine does not have the image {image or container.image_id}")
    replacement.check_defaults_are_known(sandbox.engine, container, found["Id"])
    env = {}
    if sandbox.nemoclaw.profile and sandbox.nemoclaw.needs_start_command(container):
        env = environment_edits(sandbox.name, sandbox.nemoclaw.profile, container)
    elif shield_access.is_locked(sandbox):
        env = ownership_edits(sandbox.name, container)
    name = image or container.config["Image"]
    addresses = _chosen_mac_addresses(sandbox, container)
    return Edits(found["Id"], name, env, sandbox.owner.traits.chosen_settings, mac_addresses=addresses)


def _chosen_mac_addresses(sandbox: Sandbox, container: Container) -> dict[str, str]:
    addresses = mac_addresses.chosen(sandbox.engine, container)
    if unseen := sorted(network for network, address in addresses.items() if address is None):
        # A refusal would hit every stopped container with two networks, and few of them chose one.
        sandbox.warn(
            f"the engine does not show whether it has a chosen MacAddress on {some_of(unseen)}, so none is kept there; "
            "to keep one, start the container first, or run as root"
        )
    return {network: address for network, address in addresses.items() if address}


def scope_for_replacing(sandbox: Sandbox, *, is_repair: bool = False) -> Scope:
    """Return the scope of a recreate, which takes every mount that a rollback may have to put back.

    A repair keeps the image, and nobody asked for it, so it also carries what was changed outside the state paths.
    """
    scope = sandbox.scope
    if is_repair and scope.paths and scope.outside_changes == "save" and not sandbox.options.only_declared:
        scope = replace(scope, outside_changes="carry")
    return replace(scope, other_volumes=scope.outside_changes != "ignore")
