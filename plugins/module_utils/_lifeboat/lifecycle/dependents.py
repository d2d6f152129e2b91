"""Keep the containers that depend on a plain container working when it is stopped and started."""

from __future__ import annotations

from collections.abc import Iterator

from ..engine.container import RUNNING, Container
from ..engine.dependencies import (
    COMPOSE_PROJECT,
    COMPOSE_SERVICE,
    compose_dependencies,
    joined_namespaces,
    started_before,
)
from ..owners import managers
from ..sandbox.sandbox import Sandbox

# The engine locks a container while its files are copied, and an unrelated busy one must not delay a repair.
_INSPECT_SECONDS = 10.0
# The end of a PID namespace kills all in it, and the engine notes each end by itself.
_SAME_MOMENT_SECONDS = 5.0


def check_dependents_can_follow(sandbox: Sandbox, container: Container) -> None:
    """Refuse a stop after which a dependent would need a restart that is not ours to make."""
    for dependent in _dependents_of(sandbox, container):
        if dependent.run_state == RUNNING:
            managers.check_unmanaged(dependent)


def restart_dependents(sandbox: Sandbox, container_id: str) -> None:
    """Restart the containers that this one's restart disconnected or killed, or that Compose would restart."""
    if not sandbox.owner.traits.is_shared_with_others or sandbox.report.check_mode:
        return
    container = sandbox.engine.get(container_id)
    if container.run_state != RUNNING:
        return
    for dependent in _dependents_of(sandbox, container):
        died_with_it = (
            dependent.was_killed
            and "PidMode" in joined_namespaces(dependent.host_config)
            and abs(dependent.finished_at - container.finished_at) < _SAME_MOMENT_SECONDS
        )
        if (dependent.status == "running" or died_with_it) and started_before(dependent, container):
            managers.check_unmanaged(dependent)
            sandbox.record_action("restart", f"container {dependent.name}, which depends on {container.name}")
            # One request, which the engine finishes even if we are killed.
            sandbox.engine.restart(dependent.id, sandbox.options.timeout)
            restart_dependents(sandbox, dependent.id)


def _dependents_of(sandbox: Sandbox, container: Container) -> Iterator[Container]:
    """Yield the containers that need a restart whenever this one is restarted."""
    summaries = sandbox.engine.summaries()
    labels = container.labels
    created = next((summary["Created"] for summary in summaries if summary["Id"] == container.id), 0)
    for summary in summaries:
        is_follower = _compose_restarts_with(summary.get("Labels") or {}, labels)
        # Only a later container can have joined its namespaces.
        may_have_joined = summary["Created"] >= created and summary["State"] in ("running", "exited")
        if summary["Id"] != container.id and (is_follower or may_have_joined):
            with sandbox.warn_on_failure(f"check whether container {summary['Id'][:12]} depends on it"):
                other = sandbox.engine.inspect(summary["Id"], _INSPECT_SECONDS)
                joined = joined_namespaces(other.host_config).values() if other else ()
                if other and (is_follower or container.name in joined or container.id in joined):
                    yield other


def _compose_restarts_with(labels: dict[str, str], dependency_labels: dict[str, str]) -> bool:
    """Return whether Compose restarts the container with `labels` when it restarts the dependency."""
    if COMPOSE_PROJECT not in dependency_labels or labels.get(COMPOSE_PROJECT) != dependency_labels[COMPOSE_PROJECT]:
        return False
    _condition, restarts = compose_dependencies(labels).get(dependency_labels.get(COMPOSE_SERVICE, ""), ("", False))
    return restarts
