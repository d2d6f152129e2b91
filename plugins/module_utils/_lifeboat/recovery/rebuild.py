"""Get out of an Error that is final: delete the sandbox, create it again, and put its state back.

This is the one repair that removes a container before its replacement is proven. So it is opt-in, it is rehearsed
under another name, and the backup that it rests on is held.
"""

from __future__ import annotations

import hashlib
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from ..core.errors import Code, Failure
from ..core.text import some_of
from ..engine.container import RUNNING, STOPPED, Container
from ..openshell import recipe as recipes
from ..openshell.containers import NAME_LABEL, main_process
from ..openshell.gateway import Gateway
from ..openshell.recipe import Recipe
from ..state.backup import Backup
from ..state.layout import Layout
from ..state.manifest import SAFETY, TRANSACTION
from . import outage, preflight, saving, shielding
from .journal import Before, Outage, Rebuild, Transaction
from .openshell_owner import OpenShellOwner
from .owner import IN_ONE_CALL
from .sandbox import Sandbox

_REHEARSAL_LABEL = "lifeboat-rehearsal"


def _gateway(sandbox: Sandbox) -> Gateway:
    gateway = sandbox.owner.gateway()
    assert gateway, "only an OpenShell sandbox is rebuilt"
    return gateway


def _nemoclaw_objects(sandbox: Sandbox) -> str | None:
    if sandbox.row and sandbox.row.fields.get("lifecycleLiveIdentityFingerprint"):
        return "NemoClaw's registry is tied to its sandbox ID, which a rebuild changes"
    return "its Shields are up, and a new sandbox starts without them" if shielding.is_locked(sandbox) else None


def is_open_to(sandbox: Sandbox, dead_end: Failure) -> bool:
    is_possible = dead_end.code is Code.REBUILD_REQUIRED and sandbox.owner.recreation() == IN_ONE_CALL
    return is_possible and sandbox.options.allow_rebuild and not _nemoclaw_objects(sandbox)


def save_or_rebuild(sandbox: Sandbox, container: Container, dead_end: Failure, forwards: dict[str, str]) -> None:
    """The state is saved whatever else happens."""
    with sandbox.attempting("save the state"):
        saving.save_before_risk(sandbox, container.id, sandbox.scope, "the sandbox cannot be started", announce=True)
    if not is_open_to(sandbox, dead_end):
        raise _with_commands(sandbox, container, dead_end)
    _run(sandbox, container, forwards)


def _with_commands(sandbox: Sandbox, container: Container, fault: Failure) -> Failure:
    """Where only NemoClaw can make a sandbox that it accepts, the commands with which a person has it do so."""
    objection = _nemoclaw_objects(sandbox) if fault.code is Code.REBUILD_REQUIRED else None
    if not (objection and sandbox.row):
        return fault
    owner, cli, folder = sandbox.owner, _gateway(sandbox).cli, sandbox.store().folder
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
def watching_for_dead_end(sandbox: Sandbox) -> Iterator[None]:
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
        raise _with_commands(sandbox, container, dead_end) from failure


def check_way_back(sandbox: Sandbox, container: Container) -> None:
    """Before a recreate whose failure only a rebuild could undo."""
    if objection := _nemoclaw_objects(sandbox):
        message = f"if the replacement failed, {sandbox.name} could not be rebuilt: {objection}"
        raise Failure(Code.REBUILD_REFUSED, message, hint="Have NemoClaw do it: `nemoclaw NAME rebuild`.")
    _check_prerequisites(sandbox, container)


@contextmanager
def as_way_back(sandbox: Sandbox, tx: Transaction) -> Iterator[None]:
    """Finish a rollback that got the original container back, but not the phase."""
    try:
        yield
    except Failure as failure:
        if failure.undone and (dead_end := _final_error(sandbox)) and is_open_to(sandbox, dead_end):
            try:
                _run(sandbox, sandbox.container(tx.old_id), tx.before.forwards, tx.before.run_state)
            except Failure as obstacle:
                message = f"{failure.message}; that left the sandbox in Error, and then: {obstacle.message}"
                raise Failure(obstacle.code, message, hint=obstacle.hint, cause=failure) from obstacle
            sandbox.warn("the failed replacement left it in Error, so it was rebuilt as it was before")
        raise


def _check_prerequisites(sandbox: Sandbox, old: Container) -> Recipe:
    shielding.check_no_timer(sandbox)
    preflight.plan_edits(sandbox, old, None)
    preflight.check_replaceable(sandbox, old)
    layout = Layout(sandbox.files(old.id), preflight.scope_for_replacing(sandbox))
    preflight.check_space(sandbox, sandbox.store(), layout, for_recreate=True)
    recipe, arguments = recipes.read_recipe(_gateway(sandbox), sandbox.name), recipes.arguments_of(old)
    if sandbox.act("rehearse", "create an idle sandbox with the same settings, compare it, and delete it"):
        _rehearse(sandbox, old, recipe, [*arguments[: arguments.index("--") + 1], "sleep", "infinity"])
    return recipe


def _rehearse(sandbox: Sandbox, old: Container, recipe: Recipe, arguments: list[str]) -> None:
    """Only the gateway can say whether it would take the image, policy, providers, mounts and GPU today."""
    gateway, key = _gateway(sandbox), hashlib.sha256(sandbox.identity.key.encode()).hexdigest()[:10]
    # The name is the same each time, so that what a killed run left is found.
    name = f"lifeboat-{key}"

    def clear() -> None:
        if name in gateway.records():
            recipes.delete(gateway, name)

    try:
        clear()
        marked = replace(recipe, labels={**recipe.labels, _REHEARSAL_LABEL: key})
        recipes.create(gateway, name, marked, arguments, sandbox.folder, sandbox.options.timeout)
        recipes.apply_rest(gateway, name, recipe)
        _check_like(_owner(sandbox, name), old, marked)
    except Failure as failure:
        raise Failure(Code.REBUILD_REFUSED, f"a rehearsal of the rebuild failed: {failure.message}") from failure
    finally:
        with sandbox.attempting(f"delete the rehearsal's sandbox {name}"):
            clear()


def _owner(sandbox: Sandbox, name: str) -> OpenShellOwner:
    gateway = _gateway(sandbox)
    if (record := gateway.records().get(name)) is None:
        raise Failure(Code.SANDBOX_RECORD_MISSING, f"gateway {gateway.name} does not list the new sandbox {name}")
    return OpenShellOwner(sandbox.engine, name, sandbox.options.timeout, record.id, lambda: gateway)


def _check_like(owner: OpenShellOwner, old: Container, recipe: Recipe) -> None:
    found = recipes.read_recipe(owner.gateway(), owner.name)
    # A policy is not compared: the gateway adds to it at a first start.
    differing = [key for key in ("labels", "settings", "services") if getattr(found, key) != getattr(recipe, key)]
    differing += ["providers"] if set(found.providers) != set(recipe.providers) else []
    differing += [name for new in owner.containers() for name in recipes.differences(old, new)]
    if differing:
        raise Failure(Code.SETTINGS_DIFFER, f"the new sandbox differs from the old in {some_of(differing, 12)}")


def _run(sandbox: Sandbox, old: Container, forwards: dict[str, str], run_state: str = RUNNING) -> None:
    recipe, gateway = _check_prerequisites(sandbox, old), _gateway(sandbox)
    sandbox.report.diff(sandbox.name, {"sandbox": sandbox.identity.sandbox_id}, {"sandbox": "a new one"})
    if not sandbox.act("rebuild", "back it up, delete it, create it again, and restore it"):
        return
    job = sandbox.journal.rebuild = Rebuild(
        name=sandbox.name,
        gateway=gateway.name,
        workspace=sandbox.options.workspace,
        old_sandbox_id=sandbox.identity.sandbox_id,
        old_id=old.id,
        was_running=old.run_state != STOPPED,
        after=Before(run_state, old.restart_policy, forwards),
        recipe=recipe,
        store=str(sandbox.options.store),
    )
    sandbox.record()
    try:
        _save_and_delete(sandbox, job)
    except Failure:
        with sandbox.attempting("give up the rebuild"):
            if _old_one_stands(sandbox, job):
                _give_up(sandbox, job)
        raise
    _finish(sandbox, job, resumed=False)


def settle(sandbox: Sandbox, job: Rebuild) -> None:
    """Up to the deletion, a rebuild that was cut off is given up. After it, the only way is on."""
    if _old_one_stands(sandbox, job):
        _give_up(sandbox, job)
    else:
        _finish(sandbox, job, resumed=True)


def _old_one_stands(sandbox: Sandbox, job: Rebuild) -> bool:
    record = _gateway(sandbox).records().get(job.name)
    return not job.backup_id or (record is not None and record.id == job.old_sandbox_id and record.phase != "Deleting")


def _give_up(sandbox: Sandbox, job: Rebuild) -> None:
    if job.was_running and sandbox.engine.inspect(job.old_id):
        sandbox.engine.start(job.old_id)
    sandbox.journal.rebuild = None
    sandbox.record()


def _save_and_delete(sandbox: Sandbox, job: Rebuild) -> None:
    store = sandbox.store(job.store)
    sandbox.owner.stop(job.old_id)
    saved_run = sandbox.container(job.old_id).started_at
    backup = saving.save(sandbox, store, job.old_id, preflight.scope_for_replacing(sandbox), TRANSACTION)
    saving.hold(sandbox, store, backup, "the sandbox that it came from was deleted for a rebuild")
    job.backup_id = backup.id
    sandbox.record()
    # OpenShell deletes by name, so the record and the container must still be the ones that were saved.
    sandbox.owner.phase()
    old = sandbox.container(job.old_id)
    if (old.run_state, old.started_at) != (STOPPED, saved_run):
        message = f"someone started container {old.id}, so the backup may lack its last writes"
        raise Failure(Code.ORIGINAL_RAN_SINCE_SAVE, message)
    recipes.delete(_gateway(sandbox), job.name)


def _finish(sandbox: Sandbox, job: Rebuild, *, resumed: bool) -> None:
    backup = sandbox.store(job.store).get(str(job.backup_id))
    try:
        backup.verify()
        successor = _create(sandbox, job, backup)
        new = successor.container()
        if job.restored_id != new.id:
            _fill(successor, new, job, backup, resumed)
            job.restored_id = new.id
            sandbox.record()
    except Failure as failure:
        message = f"{job.name} was deleted for a rebuild, and then: {failure.message}"
        hint = f"Its state is safe in {backup.folder}. {Code.REBUILD_FAILED.hint}"
        raise Failure(Code.REBUILD_FAILED, message, hint=hint, cause=failure) from failure
    # From here on it is a restart that owes its start, in the journal of the new sandbox.
    owed = Outage(new.id, replace(job.after, restart_policy=new.restart_policy), job.store, written=True)
    successor.journal = replace(sandbox.journal, rebuild=None, stop=None, outage=owed)
    successor.record()
    sandbox.journal.rebuild = None
    sandbox.record()
    sandbox.become(successor)
    outage.finish(sandbox, owed)


def _create(sandbox: Sandbox, job: Rebuild, backup: Backup) -> Sandbox:
    gateway, old = _gateway(sandbox), backup.container
    record = gateway.records().get(job.name)
    if record and record.id != job.old_sandbox_id:
        owner = _owner(sandbox, job.name)
        if any(recipes.differences(old, new) or main_process(new) != main_process(old) for new in owner.containers()):
            message = f"someone has created another sandbox called {job.name}; delete it, or restore into it by hand"
            raise Failure(Code.SANDBOX_AMBIGUOUS, message)
        successor = sandbox.successor(replace(sandbox.identity, sandbox_id=owner.sandbox_id), owner)
        if record.phase != "Error":
            return successor
        for new in owner.containers():
            owner.stop(new.id)
            _keep_what_it_wrote(successor, new, job, backup)
    if record:
        recipes.delete(gateway, job.name)
    recipes.create(gateway, job.name, job.recipe, recipes.arguments_of(old), sandbox.folder, sandbox.options.timeout)
    owner = _owner(sandbox, job.name)
    return sandbox.successor(replace(sandbox.identity, sandbox_id=owner.sandbox_id), owner)


def _fill(successor: Sandbox, new: Container, job: Rebuild, backup: Backup, resumed: bool) -> None:
    # OpenShell cannot create a sandbox without starting it, so it is stopped before anything else.
    successor.owner.stop(new.id)
    if dead_end := successor.owner.dead_end():
        raise Failure(dead_end.code, "its command ended before the state could be put in")
    if resumed:
        _keep_what_it_wrote(successor, new, job, backup)
    stopped = successor.engine.get(new.id)
    recipes.apply_rest(_gateway(successor), job.name, job.recipe)
    _check_like(_owner(successor, job.name), backup.container, job.recipe)
    saving.fill_layer(successor.files(new.id), backup)
    if successor.engine.get(new.id).started_at != stopped.started_at:
        raise Failure(Code.REPLACEMENT_STARTED_EARLY, "someone started the new sandbox in the middle of the restore")


def _keep_what_it_wrote(successor: Sandbox, new: Container, job: Rebuild, backup: Backup) -> None:
    """After a run that was cut off, the new sandbox may have been in use for a long time."""
    store = successor.store(job.store)
    written = saving.save(successor, store, new.id, backup.manifest.scope, SAFETY, unless_same_as=backup)
    if written is not backup:
        saving.hold(successor, store, written, "it is what the new sandbox held before its state was put back")
