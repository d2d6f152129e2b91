"""Create an OpenShell sandbox that is gone, from the definition in its backup. It is a rebuild with no deletion."""

from __future__ import annotations

import secrets

from ..backups import attachments, space
from ..core.errors import Code, Failure
from ..core.text import some_of
from ..engine.container import RUNNING
from ..nemoclaw.v1.deployment import is_deployed
from ..openshell import creation
from ..openshell.containers import ID_LABEL
from ..openshell.definition import Definition
from ..sandbox.discovery.finder import SandboxFinder
from ..sandbox.journal import PriorState
from ..sandbox.options import Options
from ..sandbox.sandbox import Sandbox
from ..state.format.manifest import Identity
from ..state.format.reader import Backup
from . import rebuild, rebuild_preflight


def gone_identities(placeholder: Sandbox, asked: Options) -> list[Identity]:
    """Return the OpenShell sandboxes of this name and engine that the store could bring back.

    Raise if they were in different places, and the options choose none.
    """
    store = placeholder.store()
    found: dict[Identity, tuple[str, str]] = {}
    for backup in () if store.own() else store.all():
        identity = backup.manifest.identity if backup.is_readable else None
        if identity is None or identity in found or identity.engine != placeholder.identity.engine:
            continue
        if placeholder.engine.summaries(label=[f"{ID_LABEL}={identity.sandbox_id}"]):
            continue
        saved = attachments.definition_in(backup)
        if saved is None or (asked.is_workspace_chosen and asked.workspace != saved.workspace):
            continue
        if asked.gateway in (None, saved.gateway):
            found[identity] = saved.gateway, saved.workspace
    if len(places := set(found.values())) > 1:
        listed = some_of(sorted(f"workspace {workspace} of {gateway}" for gateway, workspace in places))
        message = f"there are backups of a sandbox {placeholder.name} from each of {listed}"
        raise Failure(Code.BACKUP_AMBIGUOUS, message, hint="Set `gateway` and `workspace`.")
    return list(found)


def gone_sandbox(finder: SandboxFinder, asked: Options, name: str, backup: Backup) -> Sandbox:
    """Return the sandbox that a backup is of, on the gateway that is to have it again. Raise if we may not make it."""
    saved = _definition(backup)
    workspace = asked.workspace if asked.is_workspace_chosen else saved.workspace
    if is_deployed(saved.workspace) or is_deployed(workspace):
        hint = "Run `nemoclaw apply`, which creates it empty. Then restore into it with `allow_other_identity`."
        raise Failure(Code.INVALID_INPUT, f"NemoClaw v1 accepts {name} only if it has created it itself", hint=hint)
    sandbox_id = backup.manifest.identity.sandbox_id
    # A copy of another sandbox must not be taken for it.
    if backup.manifest.identity.name != name or finder.engine.summaries(label=[f"{ID_LABEL}={sandbox_id}"]):
        sandbox_id = f"copy-{secrets.token_hex(6)}"
    finder.options = finder.options.in_workspace(workspace)
    return finder.openshell_sandbox(name, asked.gateway or saved.gateway, sandbox_id)


def _definition(backup: Backup) -> Definition:
    if saved := attachments.definition_in(backup):
        return saved
    hint = "Create it with `nemoclaw onboard` or `openshell sandbox create`, then restore into it."
    raise Failure(Code.INVALID_INPUT, f"backup {backup.id} does not say how to create its sandbox", hint=hint)


def create(sandbox: Sandbox, backup: Backup, restore_key: str) -> None:
    """Create the sandbox, restore the backup into it, and start it. Afterwards `sandbox` stands for the new one."""
    saved, old = _definition(backup), backup.container
    gateway = rebuild_preflight.gateway_of(sandbox)
    _check_name_is_free(sandbox)
    if sandbox.engine.image(old.image_id) is None:
        raise Failure(Code.IMAGE_MISSING, f"the engine does not have the image {old.image_id}")
    creation.order_for(gateway, old, saved.launch, "check")
    new_volumes = _missing_volumes(sandbox, backup, saved)
    space.check_engine(sandbox.engine, backup)
    recipe = saved.recipe.without_credentials(sandbox.warn)
    if not sandbox.record_action("create", f"a sandbox on {gateway.name}, with the definition in backup {backup.id}"):
        sandbox.record_action("restore", f"put backup {backup.id} in")
        return
    backup = sandbox.store().take_in(backup)
    from_backup = {"backup_id": backup.id, "restore_key": restore_key, "new_volumes": new_volumes}
    job = rebuild.begin(sandbox, old, recipe, PriorState(RUNNING, old.restart_policy, {}), **from_backup)
    try:
        rebuild.create_volumes(sandbox, job, saved)
        rebuild_preflight.rehearse(sandbox, old, recipe, saved.launch)
    except Failure:
        with sandbox.warn_on_failure("remove the empty volumes"):
            for volume in new_volumes:
                sandbox.engine.remove_volume(volume)
        rebuild.end(sandbox)
        raise
    sandbox.record_action("restore", f"put backup {backup.id} in")
    rebuild.resume(sandbox, job)


def _check_name_is_free(sandbox: Sandbox) -> None:
    gateway = rebuild_preflight.gateway_of(sandbox)
    if record := gateway.records().get(sandbox.name):
        message = f"gateway {gateway.name} still lists {sandbox.name}, in phase {record.phase}, with no container here"
        hint = "If nothing of it is left to save, run `openshell sandbox delete NAME`, and then this again."
        raise Failure(Code.RESTORE_CONFLICT, message, hint=hint)
    if sandbox.nemoclaw.entry and sandbox.nemoclaw.entry.fingerprint:
        hint = "Create it with `nemoclaw onboard`, then restore into it with `allow_other_identity`."
        raise Failure(Code.INVALID_INPUT, f"NemoClaw has tied {sandbox.name} to the ID that it had", hint=hint)


def _missing_volumes(sandbox: Sandbox, backup: Backup, saved: Definition) -> list[str]:
    """Return the user's volumes that are to be created. Raise if one cannot be filled, or another container uses it."""
    missing = []
    held = {part.volume for part in backup.manifest.parts if part.restored}
    for name in filter(None, (mount.get("Name") for mount in creation.user_mounts(backup.container))):
        if sandbox.engine.volume(name) is None:
            if name not in held or name not in saved.volumes:
                raise Failure(
                    Code.DEPENDENCY_MISSING, f"the volume {name} is gone, and the backup cannot make it again"
                )
            missing.append(name)
        elif name in held and (users := sandbox.engine.volume_users(name)):
            message = f"the volume {name} would be overwritten, and belongs to {some_of(list(users))}"
            raise Failure(Code.RESTORE_CONFLICT, message, hint="Create the sandbox yourself, then restore into it.")
    return missing
