"""Find the containers that a container depends on, as the engine and Compose record them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .client import Engine
from .container import RUNNING, Container

COMPOSE_PROJECT, COMPOSE_SERVICE, _DEPENDS_ON, _ONE_OFF = (
    f"com.docker.compose.{key}" for key in ("project", "service", "depends_on", "oneoff")
)
NAMESPACE_KEYS = ("NetworkMode", "PidMode", "IpcMode")


def required_by(engine: Engine, container: Container) -> list[Container]:
    """Return the containers that must run before this one. A job that it only awaits is none of them."""
    links = (link.partition(":")[0].lstrip("/") for link in container.host_config.get("Links") or ())
    # On a network of the user's own, a link is `container:alias` in the container's place on that network.
    aliases = (link.partition(":")[0] for place in container.networks.values() for link in place.get("Links") or ())
    references = [
        *joined_namespaces(container.host_config).values(),
        *links,
        *aliases,
        *(container.raw.get("Dependencies") or ()),
    ]
    for service, (condition, _restart) in compose_dependencies(container.labels).items():
        if condition != "service_completed_successfully":
            wanted = [f"{COMPOSE_PROJECT}={container.labels.get(COMPOSE_PROJECT)}", f"{COMPOSE_SERVICE}={service}"]
            listed = engine.summaries(label=wanted)
            references += [each["Id"] for each in listed if not is_one_off(each["Labels"])]
    found = {each.id: each for each in map(engine.inspect, references) if each}
    return [each for each in found.values() if each.id != container.id]


def references_in(host_config: dict[str, Any]) -> set[str]:
    """Return the names or IDs of the containers whose namespaces, volumes or links these settings use."""
    modes = (str(host_config.get(key)) for key in (*NAMESPACE_KEYS, "UTSMode", "UsernsMode"))
    joined = {mode.removeprefix("container:") for mode in modes if mode.startswith("container:")}
    borrowed = [*(host_config.get("VolumesFrom") or []), *(host_config.get("Links") or [])]
    return joined | {reference.partition(":")[0].lstrip("/") for reference in borrowed}


def required_among(container: Container, others: Mapping[str, Container]) -> list[str]:
    """Return the names of those among `others` that must come before a container. This asks no engine."""
    aliases = (link.partition(":")[0] for place in container.networks.values() for link in place.get("Links") or ())
    references = {*references_in(container.host_config), *aliases}
    services = compose_dependencies(container.labels)

    def is_required(name: str, other: Container) -> bool:
        is_in_project = other.labels.get(COMPOSE_PROJECT) == container.labels.get(COMPOSE_PROJECT)
        return (
            name in references
            or other.id in references
            or (is_in_project and other.labels.get(COMPOSE_SERVICE) in services)
        )

    return [name for name, other in sorted(others.items()) if other is not container and is_required(name, other)]


def is_one_off(labels: Mapping[str, str]) -> bool:
    """Return whether `docker compose run` made the container, which is then none of the project's services."""
    return labels.get(_ONE_OFF) == "True"


def dead_namespace_owner(engine: Engine, container: Container) -> Container | None:
    """Return the container whose namespace this one joined, if that has started anew since and left it behind."""
    owners = filter(None, map(engine.inspect, joined_namespaces(container.host_config).values()))
    return next((owner for owner in owners if owner.run_state != RUNNING or started_before(container, owner)), None)


def joined_namespaces(host_config: dict[str, Any]) -> dict[str, str]:
    modes = {key: str(host_config.get(key)) for key in NAMESPACE_KEYS}
    return {key: mode.removeprefix("container:") for key, mode in modes.items() if mode.startswith("container:")}


def compose_dependencies(labels: dict[str, str]) -> dict[str, tuple[str, bool]]:
    """Read Compose's `service:condition:restart` entries. Older releases leave out the later parts."""
    entries = ([*entry.split(":"), "", ""] for entry in labels.get(_DEPENDS_ON, "").split(",") if entry)
    return {service: (condition, restart == "true") for service, condition, restart, *_rest in entries}


def started_before(one: Container, other: Container) -> bool:
    return one.started_time < other.started_time
