"""Keep a Shields-locked sandbox locked, and able to start."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..core.errors import RECREATE, Code, Failure
from ..engine.container import STOPPED, Container
from ..nemoclaw import agents, seal
from ..nemoclaw.start_command import ownership_edits
from ..openshell.containers import is_keepalive
from ..sandbox.sandbox import Sandbox

RESTORE_ACCESS = "restore-shields-access"


def is_locked(sandbox: Sandbox) -> bool:
    return sandbox.nemoclaw.shields is not None and sandbox.nemoclaw.shields.is_locked


def _sealed_directory(sandbox: Sandbox) -> str | None:
    """Return the configuration directory whose seal the agent checks at boot, if the sandbox is locked."""
    profile = sandbox.nemoclaw.profile
    is_needed = profile and agents.get_agent(profile.agent).boot_needs_seal and is_locked(sandbox)
    return profile.manifest.config_dir if profile and is_needed else None


@contextmanager
def with_retired_shields_hint(sandbox: Sandbox) -> Iterator[None]:
    """Replace the advice to raise or lower the Shields, where NemoClaw no longer has those commands."""
    try:
        yield
    except Failure as failure:
        if failure.code is not Code.SHIELDS_ACCESS_FAILED:
            raise
        if sandbox.nemoclaw.shields and sandbox.nemoclaw.shields.are_retired:
            failure.advise(
                "NemoClaw has retired Shields. Take a backup, then run `nemoclaw NAME rebuild` to unlock it."
            )
        raise


def drifted_directories(sandbox: Sandbox, container_id: str) -> list[str]:
    """Return the directories whose owner or mode differs from what the Shields require."""
    directory = _sealed_directory(sandbox)
    with with_retired_shields_hint(sandbox):
        return list(seal.needed_fixes(sandbox.files(container_id), directory)) if directory else []


def restore_access(sandbox: Sandbox, container_id: str) -> None:
    """Reset the owner and mode of the directories that have drifted."""
    if directories := drifted_directories(sandbox, container_id):
        sandbox.report.diff(
            sandbox.name, dict.fromkeys(directories, "drifted"), dict.fromkeys(directories, "as Shields want")
        )
        if sandbox.record_action(RESTORE_ACCESS, f"set the owner and mode of {' and '.join(directories)}"):
            with with_retired_shields_hint(sandbox):
                seal.fix_permissions(sandbox.files(container_id), str(_sealed_directory(sandbox)))


def start_would_break_seal(sandbox: Sandbox, container: Container) -> bool:
    """Return whether a start would change the owner of /sandbox just before the agent checks it.

    A keepalive starts no agent.
    """
    return bool(_sealed_directory(sandbox) and not is_keepalive(container) and ownership_edits(sandbox.name, container))


def check_start_keeps_seal(sandbox: Sandbox, container: Container) -> None:
    """Raise if the agent of a locked sandbox would not boot after a start."""
    if start_would_break_seal(sandbox, container):
        message = f"{sandbox.name} is locked, and its agent would not boot, since a start takes /sandbox from root"
        hint = (
            "Run `ansible-playbook lifeboat.recovery.recreate` for it or, while it runs, `nemoclaw NAME shields down`."
        )
        with with_retired_shields_hint(sandbox):
            raise Failure(Code.SHIELDS_ACCESS_FAILED, message, hint=hint, next_run=RECREATE)


def check_stop_can_be_undone(sandbox: Sandbox, container: Container) -> None:
    """Raise if the container runs now, and its agent would not boot after a stop and a start."""
    if container.run_state != STOPPED:
        check_start_keeps_seal(sandbox, container)


def check_no_timer(sandbox: Sandbox) -> None:
    if sandbox.nemoclaw.shields:
        sandbox.nemoclaw.shields.check_no_timer()
