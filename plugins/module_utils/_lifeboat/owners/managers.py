"""Refuse to stop or start a container that swarm, Kubernetes or a service unit looks after.

A manager answers a stop by starting another container on the same volumes, or by removing this one.
"""

from __future__ import annotations

import os

from ..core.errors import Code, Failure
from ..engine.container import Container
from ..host import processes

_MANAGER_BY_LABEL = {
    "com.docker.swarm.service.name": "the swarm service",
    "io.kubernetes.pod.name": "Kubernetes, in the pod",
    "com.hashicorp.nomad.alloc_id": "Nomad, in the allocation",
    "com.amazonaws.ecs.task-arn": "ECS, in the task",
    "PODMAN_SYSTEMD_UNIT": "the systemd unit",
}
_CLIENTS = ("docker", "podman")
# These return when the container stops, which ends the service that runs them.
_WAITING_VERBS = frozenset({"run", "start", "attach", "wait"})


def check_unmanaged(container: Container) -> None:
    """Raise if an orchestrator or a systemd unit manages the container."""
    if manager := _manager_by_label(container) or _waiting_unit(container):
        raise Failure(Code.CONTAINER_MANAGED, f"{container.name} is managed by {manager}, so it is left as it is")


def _manager_by_label(container: Container) -> str | None:
    # Compose for Podman names a unit on every container, whether or not one exists.
    labels = {key: value for key, value in container.labels.items() if not value.startswith("podman-compose@")}
    return next((f"{manager} {labels[label]}" for label, manager in _MANAGER_BY_LABEL.items() if label in labels), None)


def _waiting_unit(container: Container) -> str | None:
    """Find a service whose own process is a client that is attached to the container."""
    names = {container.name, f"--name={container.name}", container.id, container.id[:12]}
    if container.status != "running":
        return None
    for pid in processes.all_pids():
        if processes.program_name(pid) in _CLIENTS:
            program, *words = processes.arguments(pid) or [""]
            is_waiting = os.path.basename(program) in _CLIENTS and _waits_for(words, names)
            # A CI runner, or a terminal's server, is a service too, and does not mind its children.
            if is_waiting and (unit := processes.service_of(pid)) and unit != processes.service_of(os.getpid()):
                return f"the systemd unit {unit}"
    return None


def _waits_for(words: list[str], names: set[str]) -> bool:
    """Return whether a client with these arguments stays attached to a container with one of `names`."""
    verb = next((word for word in words if word in _WAITING_VERBS or word == "exec"), None)
    if verb == "run":
        # Any other word of a `run` may be an image, or another container's name.
        named = {following for word, following in zip(words, words[1:]) if word == "--name"}
        return not names.isdisjoint(named | {word for word in words if word.startswith("--name=")})
    return verb in _WAITING_VERBS and not names.isdisjoint(words)
