"""Bring a workload to rest for a backup, by a pause or by the user's commands, and undo that whatever happens."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..core.errors import Code, Failure
from ..host.watchdog import watchdog
from .journal import Quiesced
from .sandbox import Sandbox

BEFORE, AFTER = "before_backup", "after_backup"


@contextmanager
def _journalled(sandbox: Sandbox, quiesced: Quiesced) -> Iterator[None]:
    """Record what is to be undone. If the block raises, the record stays for the next run."""
    earlier, sandbox.journal.quiesced = sandbox.journal.quiesced, quiesced
    try:
        sandbox.save_journal()
    except Failure:
        sandbox.journal.quiesced = earlier
        raise
    yield
    sandbox.journal.quiesced = earlier
    with sandbox.warn_on_failure("journal that the workload continues"):
        sandbox.save_journal()


def while_paused(sandbox: Sandbox, container_id: str, work: Callable[[], None]) -> tuple[float, bool]:
    """Run `work` with the container paused, which ends after `max_pause` seconds even if the work has not.

    Return how long the pause was, and whether it covered all of the work.
    """
    engine, limit = sandbox.engine, sandbox.options.max_pause
    if engine.get(container_id).status != "running":
        return 0, False
    command = sandbox.journal.quiesced.command if sandbox.journal.quiesced else None
    error: BaseException | None = None
    has_lasted = False

    def unpause_anew() -> None:
        engine.on_another_connection().unpause(container_id)

    with _journalled(sandbox, Quiesced(container_id, is_paused=True, command=command)):
        began = time.monotonic()
        with watchdog(unpause_anew, limit):
            try:
                if _pause(sandbox, container_id):
                    work()
                    has_lasted = engine.get(container_id).status == "paused" and time.monotonic() - began < limit
            except BaseException as raised:
                error = raised
            try:
                engine.unpause(container_id)
            except Failure:
                unpause_anew()
            seconds = min(time.monotonic() - began, limit)
    if error:
        raise error
    return seconds, has_lasted


def _pause(sandbox: Sandbox, container_id: str) -> bool:
    """Pause a container. Return False if the engine cannot, as a rootless one cannot on cgroup v1."""
    try:
        sandbox.engine.pause(container_id)
    except Failure as refusal:
        if refusal.code is Code.ENGINE_UNREACHABLE:
            raise
        sandbox.warn(refusal.message)
        return False
    return True


@contextmanager
def between_commands(sandbox: Sandbox, container_id: str) -> Iterator[None]:
    """Run `before_backup`, the block if that succeeds, and `after_backup` in any case."""
    before, after = sandbox.options.before_backup, sandbox.options.after_backup
    if not (before or after) or sandbox.report.check_mode:
        yield
        return
    if (container := sandbox.engine.get(container_id)).status != "running":
        # Such a sandbox is the one that most needs a backup, and nothing in it is left to flush.
        sandbox.warn(f"{BEFORE} and {AFTER} were not run, since {container.describe_run()}")
        yield
        return
    error: BaseException | None = None
    with _journalled(sandbox, Quiesced(container_id, command=after)):
        try:
            _run(sandbox, container_id, BEFORE, before)
            yield
        except BaseException as raised:
            error = raised
        try:
            _run(sandbox, container_id, AFTER, after)
        except Failure as failure:
            if error:
                sandbox.warn(failure.message)
            error = error or failure
    if error:
        raise error


def _run(sandbox: Sandbox, container_id: str, option: str, command: list[str] | None) -> None:
    """Run one of the two commands, if it is given. Its output is never quoted, since it can hold anything."""
    try:
        status = sandbox.owner.run(container_id, command, sandbox.options.timeout, once=True).status if command else 0
    except Failure as failure:
        message = f"{option} did not finish: {failure.message}"
        raise Failure(Code.BACKUP_COMMAND_FAILED, message, cause=failure, reason=option) from failure
    if status:
        raise Failure(Code.BACKUP_COMMAND_FAILED, f"{option} exited with status {status}", reason=option)


def finish_interrupted(sandbox: Sandbox) -> None:
    """Undo what a killed backup did to its workload. The caller holds the lock."""
    quiesced = sandbox.journal.quiesced
    if quiesced is None or not sandbox.record_action("settle", "let the workload continue after a killed backup"):
        return
    if quiesced.is_paused:
        sandbox.engine.unpause(quiesced.container_id)
    container = sandbox.engine.inspect(quiesced.container_id)
    if container and container.status == "running":
        with sandbox.warn_on_failure("finish the killed backup"):
            _run(sandbox, container.id, AFTER, quiesced.command)
    sandbox.journal.quiesced = None
    sandbox.save_journal()
