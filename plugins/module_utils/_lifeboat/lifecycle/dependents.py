"""The containers that a plain container needs, and those that need it, as the engine and Compose record them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..engine.client import Engine
from ..engine.container import RUNNING, Container
from ..owners import managers
from ..sandbox.sandbox import Sandbox

_PROJECT, _SERVICE, _DEPENDS_ON, _ONE_OFF = (
    f"com.docker.compose.{key}" for key in ("project", "service", "depends_on", "oneoff")
)
_NAMESPACES = ("NetworkMode", "PidMode", "IpcMode")
# The engine locks a container while its files are copied, and a busy stranger must not hold up a repair.
_STRANGER_SECONDS = 10.0
# The end of a PID namespace kills all in it, and the engine notes each end by itself.
_SAME_MOMENT_SECONDS = 5.0


def dependencies(engine: Engine, container: Container) -> list[Container]:
    """Return the containers that must run before this one. A job that it only awaits is none of them."""
    links = (link.partition(":")[0].lstrip("/") for link in container.host_config.get("Links") or ())
    # On a network of the user's own, a link is `container:alias` in the container's place on that network.
    aliases = (link.partition(":")[0] for place in container.networks.values() for link in place.get("Links") or ())
    references = [
        *_joined(container.host_config).values(),
        *links,
        *aliases,
        *(container.raw.get("Dependencies") or ()),
    ]
    for service, (condition, _restart) in _depends_on(container.labels).items():
        if condition != "service_completed_successfully":
            wanted = [f"{_PROJECT}={container.labels.get(_PROJECT)}", f"{_SERVICE}={service}"]
            listed = engine.summaries(label=wanted)
            references += [each["Id"] for each in listed if each["Labels"].get(_ONE_OFF) != "True"]
    found = {each.id: each for each in map(engine.inspect, references) if each}
    return [each for each in found.values() if each.id != container.id]


def is_cut_off(engine: Engine, container: Container) -> Container | None:
    """Return the container whose namespace this one joined, if that has started anew since and left it behind."""
    owners = filter(None, map(engine.inspect, _joined(container.host_config).values()))
    return next((owner for owner in owners if owner.run_state != RUNNING or _began_before(container, owner)), None)


def check_dependents_can_follow(sandbox: Sandbox, container: Container) -> None:
    """Refuse a stop after which a dependent would need a restart that is not ours to make."""
    for dependent in _tied_to(sandbox, container):
        if dependent.run_state == RUNNING:
            managers.check_unmanaged(dependent)


def restart_dependents(sandbox: Sandbox, container_id: str) -> None:
    """Restart those that a new run of this container has cut off or killed, and those that Compose would restart."""
    if sandbox.owner.gateway() or sandbox.report.check_mode:
        return
    container = sandbox.engine.get(container_id)
    for dependent in _tied_to(sandbox, container) if container.run_state == RUNNING else ():
        died_with_it = (
            dependent.was_killed
            and "PidMode" in _joined(dependent.host_config)
            and abs(dependent.finished_at - container.finished_at) < _SAME_MOMENT_SECONDS
        )
        if (dependent.status == "running" or died_with_it) and _began_before(dependent, container):
            managers.check_unmanaged(dependent)
            sandbox.record_action("restart", f"container {dependent.name}, which depends on {container.name}")
            # One request, which the engine finishes even if we are killed.
            sandbox.engine.restart(dependent.id, sandbox.options.timeout)
            restart_dependents(sandbox, dependent.id)


def _tied_to(sandbox: Sandbox, container: Container) -> Iterator[Container]:
    """Yield the containers that do not outlast a run of this one."""
    summaries, labels = sandbox.engine.summaries(), container.labels
    created = next((summary["Created"] for summary in summaries if summary["Id"] == container.id), 0)
    for summary in summaries:
        own = summary.get("Labels") or {}
        is_follower = _PROJECT in labels and own.get(_PROJECT) == labels[_PROJECT]
        is_follower = is_follower and _depends_on(own).get(labels.get(_SERVICE, ""), ("", False))[1]
        # Only a later container can have joined its namespaces.
        may_have_joined = summary["Created"] >= created and summary["State"] in ("running", "exited")
        if summary["Id"] != container.id and (is_follower or may_have_joined):
            with sandbox.warn_on_failure(f"check whether container {summary['Id'][:12]} depends on it"):
                other = sandbox.engine.inspect(summary["Id"], _STRANGER_SECONDS)
                joined = _joined(other.host_config).values() if other else ()
                if other and (is_follower or any(each == container.name or each == container.id for each in joined)):
                    yield other


def _joined(host_config: dict[str, Any]) -> dict[str, str]:
    modes = {key: str(host_config.get(key)) for key in _NAMESPACES}
    return {key: mode.removeprefix("container:") for key, mode in modes.items() if mode.startswith("container:")}


def _depends_on(labels: dict[str, str]) -> dict[str, tuple[str, bool]]:
    """Read Compose's `service:condition:restart` entries. Older releases leave out the later parts."""
    entries = ([*entry.split(":"), "", ""] for entry in labels.get(_DEPENDS_ON, "").split(",") if entry)
    return {service: (condition, restart == "true") for service, condition, restart, *_rest in entries}


def _began_before(one: Container, other: Container) -> bool:
    return one.started_time < other.started_time
