"""A sandbox that no start can bring back: save it, and then rebuild it or say how."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..core.errors import Code, Failure
from ..engine.container import RUNNING, Container
from ..openshell.containers import NAME_LABEL
from . import rebuild, rehearsal, saving, space
from .journal import Transaction
from .owner import IN_ONE_CALL
from .sandbox import Sandbox


def _nemoclaw_objects(sandbox: Sandbox) -> str | None:
    if sandbox.row and sandbox.row.fields.get("lifecycleLiveIdentityFingerprint"):
        return "NemoClaw's registry is tied to its sandbox ID, which a rebuild changes"
    return None


def may_rebuild(sandbox: Sandbox, dead_end: Failure) -> bool:
    is_possible = dead_end.code is Code.REBUILD_REQUIRED and sandbox.owner.recreation() == IN_ONE_CALL
    return is_possible and sandbox.options.allow_rebuild and not _nemoclaw_objects(sandbox)


def save_or_rebuild(sandbox: Sandbox, container: Container, dead_end: Failure, forwards: dict[str, str]) -> None:
    """The state is saved whatever else happens."""
    with sandbox.attempting("save the state"):
        saving.save_before_risk(sandbox, container.id, sandbox.scope, "the sandbox cannot be started", announce=True)
    if not may_rebuild(sandbox, dead_end):
        raise with_commands(sandbox, container, dead_end)
    with space.ONE_COPY_AT_A_TIME:
        rebuild.run(sandbox, container, forwards, RUNNING)


def with_commands(sandbox: Sandbox, container: Container, fault: Failure) -> Failure:
    """Where only NemoClaw can make a sandbox that it accepts, the commands with which a person has it do so."""
    objection = _nemoclaw_objects(sandbox) if fault.code is Code.REBUILD_REQUIRED else None
    if not (objection and sandbox.row):
        return fault
    owner, cli, folder = sandbox.owner, rehearsal.gateway_of(sandbox).cli, sandbox.store().folder
    gateways_own = (f"{key}={value}" for key, value in container.labels.items() if key.endswith("sandbox-namespace"))
    filters = [f"--filter=label={label}" for label in (f"{NAME_LABEL}={sandbox.name}", *gateways_own)]
    newest = shlex.join(owner.docker_command("ps", "--all", "--quiet", "--latest", *filters))
    copy = shlex.quote(str(owner.copied_by_hand(container.id, folder)))
    commands = [
        *map(shlex.join, [owner.docker_command("stop", container.id), owner.copy_by_hand(container.id, folder)]),
        *map(shlex.join, [cli.command("sandbox", "delete", sandbox.name), sandbox.row.command("rebuild", "--yes")]),
        shlex.join(cli.command("sandbox", "stop", sandbox.name)),
        f'{shlex.join(owner.docker_command("cp", "-"))} "$({newest}):/" < {copy}',
        *map(shlex.join, [cli.command("sandbox", "start", sandbox.name), sandbox.row.command("recover")]),
    ]
    hint = "Only NemoClaw can make a sandbox that it accepts. Run `error.commands` in order, and stop if one fails."
    return Failure(fault.code, f"{fault.message}; {objection}", hint=hint, commands=commands, cause=fault.cause)


def _final_error(sandbox: Sandbox) -> Failure | None:
    """It is asked after another failure, which a failure to find out must not hide."""
    with suppress(Failure):
        dead_end = None if sandbox.journal.is_unsettled else sandbox.owner.dead_end()
        return dead_end if dead_end and dead_end.code is Code.REBUILD_REQUIRED else None
    return None


@contextmanager
def watching(sandbox: Sandbox) -> Iterator[None]:
    """A repair that fails can leave the sandbox in Error for good. That is then the thing to know."""
    try:
        yield
    except Failure as failure:
        dead_end = _final_error(sandbox)
        if dead_end is None or failure.code is Code.REBUILD_REFUSED:
            raise
        container = sandbox.container()
        with sandbox.attempting("save the state"):
            saving.save_before_risk(sandbox, container.id, sandbox.scope, "the sandbox is in Error", announce=True)
        if failure.code is not dead_end.code:
            dead_end = Failure(dead_end.code, f"{failure.message}; now {dead_end.message}", cause=failure)
        raise with_commands(sandbox, container, dead_end) from failure


def check_way_back(sandbox: Sandbox, container: Container) -> None:
    """Before a recreate whose failure only a rebuild could undo."""
    if objection := _nemoclaw_objects(sandbox):
        message = f"if the replacement failed, {sandbox.name} could not be rebuilt: {objection}"
        raise Failure(Code.REBUILD_REFUSED, message, hint="Have NemoClaw do it: `nemoclaw NAME rebuild`.")
    rehearsal.check_prerequisites(sandbox, container)


@contextmanager
def as_way_back(sandbox: Sandbox, tx: Transaction) -> Iterator[None]:
    """Finish a rollback that got the original container back, but not the phase."""
    try:
        yield
    except Failure as failure:
        if failure.undone and (dead_end := _final_error(sandbox)) and may_rebuild(sandbox, dead_end):
            try:
                rebuild.run(sandbox, sandbox.container(tx.old_id), tx.before.forwards, tx.before.run_state)
            except Failure as obstacle:
                message = f"{failure.message}; that left the sandbox in Error, and then: {obstacle.message}"
                raise Failure(obstacle.code, message, hint=obstacle.hint, cause=failure) from obstacle
            sandbox.warn("the failed replacement left it in Error, so it was rebuilt as it was before")
        raise
