"""Stop sandboxes through OpenShell before the engine stops, and start them again at the next boot."""

from __future__ import annotations

from dataclasses import replace

from ...core.errors import Code, Failure
from ...core.retry import Policy, attempts, retry
from ...engine.connection import Connection, find_endpoint, require_sdk
from ...engine.container import STOPPED
from ...lifecycle import run_state
from ...repair import interrupted, runner
from ...sandbox import locking
from ...sandbox.sandbox import Sandbox
from ..settings import WatchSettings
from .each_sandbox import each_sandbox

_WHILE_BUSY = Policy(0.5, 2.0, codes=frozenset({Code.SANDBOX_BUSY}))
_JOURNAL_UNUSABLE = (
    Code.NO_SPACE,
    Code.HOST_IO_FAILED,
    Code.PERMISSION_DENIED,
    Code.JOURNAL_CORRUPT,
    Code.FORMAT_UNSUPPORTED,
)
_WHILE_THE_HOST_STARTS = Policy(1.0, 5.0, seconds=120)
_PING_SECONDS = 5


def stop_all(settings: WatchSettings) -> list[Failure]:
    """Stop every watched sandbox, and return the failures. A busy one is retried for half of the stop timeout."""
    require_sdk()
    seconds = settings.seconds("stop_timeout") / 2
    silent = {host: failure for host in settings.docker_hosts if (failure := _ping(host))}
    answering = replace(settings, targets=[each for each in settings.targets if each["docker_host"] not in silent])
    failures = each_sandbox(answering, lambda sandbox: retry(lambda: _stop(sandbox), _WHILE_BUSY, seconds=seconds))
    return [*silent.values(), *failures]


def _ping(docker_host: str | None) -> Failure | None:
    """Return why an engine does not answer at once, if so.

    systemd holds the socket of an engine that has crashed or hangs, and restarts that engine only after this unit.
    """
    try:
        Connection(find_endpoint(docker_host), _PING_SECONDS).server_pid()
    except Failure as failure:
        return failure
    return None


def _stop(sandbox: Sandbox) -> None:
    """Stop a sandbox, even if its journal is unusable.

    No other stop goes without the journal. Here the alternative is worse: Stopped can be fixed by hand, and Error
    cannot.
    """
    # The next `nemoclaw apply` would replace a stopped sandbox, and delete its files.
    if sandbox.nemoclaw.deployment:
        return
    try:
        _stop_with_record(sandbox)
    except Failure as failure:
        if failure.code not in _JOURNAL_UNUSABLE or (container := sandbox.container()).run_state == STOPPED:
            raise
        sandbox.record_action("stop", f"container {container.id}, with no record")
        sandbox.owner.stop(container.id)
        message = f"it is stopped, and stays so until you run the playbook `start`, because {failure.message}"
        raise Failure(failure.code, message) from failure


def _stop_with_record(sandbox: Sandbox) -> None:
    """Stop a sandbox, and record that it is to be started at the next boot.

    The checks of the module `sandbox` are skipped, because the engine is about to end the container anyway.
    """
    with locking.locked(sandbox, with_nemoclaw=False):
        if sandbox.journal.has_open_work:
            locking.lock_nemoclaw(sandbox)
            interrupted.resume(sandbox)
        if sandbox.container().run_state == STOPPED:
            return
        with sandbox.warn_on_failure("take NemoClaw's lock"):
            locking.lock_nemoclaw(sandbox)
        container = sandbox.container()
        if container.run_state == STOPPED or sandbox.owner.start_blocker() or run_state.has_completed(sandbox):
            return
        sandbox.record_action("stop", f"container {container.id}, until the next boot")
        try:
            run_state.stop_and_record(sandbox, container, resume=True)
        except Failure:
            # The record would make a later, deliberate stop of this same run look like ours.
            if sandbox.engine.get(container.id).run_state != STOPPED and sandbox.owner.phase() == "Ready":
                sandbox.journal.stop = None
                sandbox.save_journal()
            raise


def resume_all(settings: WatchSettings) -> list[Failure]:
    """Start the sandboxes that `stop_all` stopped, and return the failures.

    Retry while the engine is still starting, or NVIDIA's service has yet to write the CDI file of this boot.
    """
    for _attempt in attempts(_WHILE_THE_HOST_STARTS):
        failures = each_sandbox(settings, _resume)
        if not any(failure.code is Code.ENGINE_UNREACHABLE or failure.reason == "cdi-absent" for failure in failures):
            break
    return failures


def _resume(sandbox: Sandbox) -> None:
    with locking.locked(sandbox, with_nemoclaw=False):
        if not sandbox.journal.has_open_work and run_state.awaits_resume(sandbox, sandbox.container()):
            runner.repair(sandbox, wake=False)
