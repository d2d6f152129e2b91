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

# The engine locks a container while its files are copied, and a busy stranger must not hold up a repair.
_STRANGER_SECONDS = 10.0
# The end of a PID namespace kills all in it, and the engine notes each end by itself.
_SAME_MOMENT_SECONDS = 5.0


def check_dependents_can_follow(sandbox: Sandbox, container: Container) -> None:
    """Refuse a stop after which a dependent would need a restart that is not ours to make."""
    for dependent in _tied_to(sandbox, container):
        if dependent.run_state == RUNNING:
            managers.check_unmanaged(dependent)


def restart_dependents(sandbox: Sandbox, container_id: str) -> None:
    """Restart those that a new run of this container has cut off or killed, and those that Compose would restart."""
    if not sandbox.owner.traits.is_shared_with_others or sandbox.report.check_mode:
        return
    container = sandbox.engine.get(container_id)
    for dependent in _tied_to(sandbox, container) if container.run_state == RUNNING else ():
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


def _tied_to(sandbox: Sandbox, container: Container) -> Iterator[Container]:
    """Yield the containers that do not outlast a run of this one."""
    summaries, labels = sandbox.engine.summaries(), container.labels
    created = next((summary["Created"] for summary in summaries if summary["Id"] == container.id), 0)
    for summary in summaries:
        own = summary.get("Labels") or {}
        is_follower = COMPOSE_PROJECT in labels and own.get(COMPOSE_PROJECT) == labels[COMPOSE_PROJECT]
        is_follower = is_follower and compose_dependencies(own).get(labels.get(COMPOSE_SERVICE, ""), ("", False))[1]
        # Only a later container can have joined its namespaces.
        may_have_joined = summary["Created"] >= created and summary["State"] in ("running", "exited")
        if summary["Id"] != container.id and (is_follower or may_have_joined):
            with sandbox.warn_on_failure(f"check whether container {summary['Id'][:12]} depends on it"):
                other = sandbox.engine.inspect(summary["Id"], _STRANGER_SECONDS)
                joined = joined_namespaces(other.host_config).values() if other else ()
                if other and (is_follower or any(each == container.name or each == container.id for each in joined)):
                    yield other
