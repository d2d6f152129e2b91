"""Have NemoClaw rebuild a sandbox that it has tied to its ID, and check the state that it carried over.

NemoClaw reads the policy from the gateway's record and the state from the stopped container, so neither is deleted
here. The journal keeps the policy and names a backup, in case it fails after its own deletion.
"""

from __future__ import annotations

import shlex
from dataclasses import replace

from ..backups import saving, space
from ..core.errors import RECOVER, Code, Failure
from ..core.text import some_of
from ..engine.container import RUNNING, Container
from ..lifecycle import forwarding, host_gpus
from ..nemoclaw import rebuild as upstream
from ..nemoclaw.registry import Registry, RegistryEntry
from ..openshell import recipe as recipes
from ..sandbox import locking
from ..sandbox.journal import JOURNAL_FILE, PriorState, Rebuild
from ..sandbox.sandbox import Sandbox
from ..state.capture.plan import plan_capture
from ..state.files.reading import read
from ..state.format.manifest import TRANSACTION
from ..state.format.reader import Backup
from ..state.tar.item import FILE
from . import rebuild
from .rebuild_preflight import gateway_of, owner_of

_LOG = "nemoclaw-rebuild.log"
_CARRIED_PREFIX = "/sandbox/"


def obstacle(sandbox: Sandbox, entry: RegistryEntry, container: Container) -> str | None:
    """Return why NemoClaw would refuse the rebuild or would lose the state, or None."""
    for mount in container.mounts:
        is_state = mount.get("Type") == "volume" and str(mount["Destination"]).startswith(_CARRIED_PREFIX)
        if is_state and sandbox.engine.volume_users(mount["Name"]).keys() - {container.id}:
            return f"another container uses the state volume {mount['Name']}"
    return upstream.refusal(entry, sandbox.nemoclaw.package, sandbox.identity.sandbox_id)


def commands(sandbox: Sandbox, entry: RegistryEntry, container: Container) -> list[str]:
    """Return the commands with which a person can do the rebuild by hand."""
    return [shlex.join(sandbox.engine.client_command("stop", container.id)), shlex.join(upstream.command(entry))]


def run(sandbox: Sandbox, entry: RegistryEntry, old: Container, forwards: dict[str, str]) -> None:
    """Stop the sandbox, back it up, run `nemoclaw rebuild`, and compare the new sandbox with the backup."""
    gateway = gateway_of(sandbox)
    scope = rebuild.scope_to_save(sandbox)
    store = sandbox.store()
    host_gpus.check_available(sandbox, old)
    space.check(sandbox, store, plan_capture(sandbox.files(old.id), scope), for_recreate=True)
    recipe = recipes.read_recipe(gateway, sandbox.name).without_credentials()
    sandbox.report.diff(sandbox.name, {"sandbox": sandbox.identity.sandbox_id}, {"sandbox": "a new one"})
    if not sandbox.record_action("rebuild", "stop it, back it up, run `nemoclaw rebuild`, and compare its files"):
        return
    after = PriorState(RUNNING, old.restart_policy, rebuild.all_forwards(sandbox, forwards))
    job = rebuild.begin(sandbox, old, recipe, after, by_nemoclaw=True)
    try:
        sandbox.owner.stop(old.id)
        job.backup_id = saving.save(sandbox, store, old.id, scope, TRANSACTION).id
        sandbox.save_journal()
    except Failure:
        with sandbox.warn_on_failure("give up the rebuild"):
            rebuild.end(sandbox)
        raise
    log = sandbox.directory / _LOG
    variables = {"DOCKER_HOST": sandbox.engine.connection.endpoint, "NEMOCLAW_OPENSHELL_BIN": gateway.cli.executable}
    locking.unlock_nemoclaw(sandbox)
    status = upstream.run(entry, variables, log)
    locking.lock_nemoclaw(sandbox)
    # Its output is never quoted, since it can hold the dashboard's token.
    ended = f"`nemoclaw {sandbox.name} rebuild` exited with status {status}"
    if rebuild.old_sandbox_exists(sandbox, job):
        rebuild.end(sandbox)
        raise Failure(Code.REBUILD_REFUSED, f"{ended}, and the sandbox is as it was", hint=f"Read {log}.")
    _finish(sandbox, job)
    if status:
        raise Failure(Code.REBUILD_FAILED, f"{ended}, though the new sandbox has the files", hint=f"Read {log}.")


def resume(sandbox: Sandbox, job: Rebuild) -> None:
    """Check what NemoClaw did after an earlier run was interrupted. The caller has waited for its lock."""
    if rebuild.old_sandbox_exists(sandbox, job):
        rebuild.end(sandbox)
    else:
        _finish(sandbox, job)


def _finish(sandbox: Sandbox, job: Rebuild) -> None:
    """Switch to the sandbox that NemoClaw has created, and raise if it lacks any of the backup's files."""
    store = sandbox.store(job.store)
    backup = store.get(str(job.backup_id))
    saving.hold(sandbox, store, backup, "the sandbox that it came from was deleted for NemoClaw's rebuild")
    successor = _successor(sandbox, job, backup)
    missing, changed = _compare(successor, backup)
    rebuild.transfer_to_successor(sandbox, successor)
    forwarding.restore_other_forwards(sandbox, sandbox.container().id, job.after.forwards)
    if changed:
        sandbox.warn(f"the rebuild, or the agent since then, has changed {some_of(changed)}")
    if missing:
        hint = f"Run `sandbox_restore` with `backup_id: {backup.id}`."
        raise Failure(Code.REBUILD_FAILED, f"NemoClaw's rebuild did not carry over {some_of(missing)}", hint=hint)


def _successor(sandbox: Sandbox, job: Rebuild, backup: Backup) -> Sandbox:
    """Return the sandbox that NemoClaw has made. While there is none, the journal stays open."""
    record = gateway_of(sandbox).records().get(job.name)
    entry = Registry.read(sandbox.options.nemoclaw_dir).find(job.name, job.gateway)
    if record and record.id != job.old_sandbox_id:
        owner = owner_of(sandbox, job.name)
        if owner.containers():
            if not (entry and upstream.matches_fingerprint(entry, record.id)):
                sandbox.warn("NemoClaw's registry does not have the fingerprint of the new sandbox")
            return locking.lock_successor(sandbox, replace(sandbox.identity, sandbox_id=record.id), owner)
    hint = (
        f"Its state is safe in {backup.directory}, and its policy in {sandbox.directory / JOURNAL_FILE}. Read "
        f"{sandbox.directory / _LOG}. `error.commands` has NemoClaw go on; then run the recover playbook."
    )
    retry_commands = [shlex.join(upstream.command(entry))] if entry else []
    message = f"NemoClaw deleted {job.name} for its rebuild, and has not created it again"
    raise Failure(Code.REBUILD_FAILED, message, hint=hint, next_run=RECOVER, commands=retry_commands)


def _compare(successor: Sandbox, backup: Backup) -> tuple[list[str], list[str]]:
    """Return the saved files that the new sandbox lacks, and those that it has with other content."""
    saved = {
        item.path: item.sha256
        for part in backup.manifest.parts
        for item in backup.index(part).values()
        if item.type == FILE and item.path.startswith(_CARRIED_PREFIX) and upstream.should_carry(item.path)
    }
    files = successor.files(successor.container().id)
    changed = []
    for member in read(files, [(_CARRIED_PREFIX.rstrip("/"), True)], saved.__contains__):
        item = member.item()
        if saved.pop(item.path) != item.sha256 and item.type == FILE:
            changed.append(item.path)
    return sorted(saved), sorted(changed)
