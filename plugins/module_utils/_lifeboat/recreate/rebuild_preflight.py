"""Check all that a rebuild needs, before anything is deleted."""

from __future__ import annotations

from ..backups import attachments, space
from ..core.errors import Code, Failure
from ..core.text import some_of
from ..engine.container import Container
from ..lifecycle import host_gpus, preflight, shield_access
from ..openshell import creation
from ..openshell import recipe as recipes
from ..openshell.containers import Launch
from ..openshell.gateway import Gateway
from ..openshell.recipe import Recipe
from ..owners import two_containers
from ..owners.openshell import OpenShellOwner
from ..sandbox.sandbox import Sandbox
from ..state.capture.plan import plan_capture
from . import unseen_acls


def gateway_of(sandbox: Sandbox) -> Gateway:
    gateway = sandbox.owner.gateway()
    if gateway is None:
        raise AssertionError("only an OpenShell sandbox is rebuilt")
    return gateway


def owner_of(sandbox: Sandbox, name: str) -> OpenShellOwner:
    """Return the owner of whichever sandbox has that name now, on the same gateway."""
    gateway = gateway_of(sandbox)
    if (record := gateway.records().get(name)) is None:
        raise Failure(Code.SANDBOX_RECORD_MISSING, f"gateway {gateway.name} does not list the new sandbox {name}")
    return two_containers.owner_of(sandbox.engine, name, sandbox.options.timeout, record.id, lambda: gateway)


def check_prerequisites(sandbox: Sandbox, old: Container) -> Recipe:
    """Raise if a rebuild would fail, and return the recipe for the new sandbox."""
    shield_access.check_no_timer(sandbox)
    shield_access.drifted_directories(sandbox, old.id)
    if sandbox.owner.capabilities.can_recreate:
        preflight.plan_edits(sandbox, old, None)
        preflight.check_replaceable(sandbox, old)
    host_gpus.check_available(sandbox, old)
    plan = plan_capture(sandbox.files(old.id), preflight.scope_for_replacing(sandbox))
    space.check(sandbox, sandbox.store(), plan, for_recreate=True)
    unseen_acls.check_before_stop(sandbox, plan)
    current = attachments.current_definition(sandbox, old.id)
    recipe = current.recipe.without_credentials(sandbox.warn)
    creation.order_for(gateway_of(sandbox), old, current.launch, "check")
    if sandbox.record_action("rehearse", "create an idle sandbox with the same settings, compare it, and delete it"):
        rehearse(sandbox, old, recipe, current.launch)
    return recipe


def rehearse(sandbox: Sandbox, old: Container, recipe: Recipe, launch: Launch | None) -> None:
    """Create an idle sandbox from the recipe, compare it with the old one, and delete it.

    Only the gateway can say whether it would accept the image, policy, providers, mounts and GPU today.
    """
    gateway = gateway_of(sandbox)
    # The name is the same each time, so that what a killed run left is found.
    name = f"lifeboat-{sandbox.identity.key[:10]}"

    def delete_rehearsal() -> None:
        if name in gateway.records():
            creation.delete(gateway, name)

    try:
        delete_rehearsal()
        order = creation.order_for(gateway, old, launch, "rehearsal")
        creation.create(gateway, name, recipe, order, sandbox.directory, sandbox.options.timeout)
        creation.apply_settings_and_services(gateway, name, recipe)
        check_same_settings(owner_of(sandbox, name), old, recipe)
    except Failure as failure:
        raise Failure(Code.REBUILD_REFUSED, f"a rehearsal of the rebuild failed: {failure.message}") from failure
    finally:
        with sandbox.warn_on_failure(f"delete the rehearsal's sandbox {name}"):
            delete_rehearsal()


def check_same_settings(owner: OpenShellOwner, old: Container, recipe: Recipe) -> None:
    """Raise if the owner's sandbox differs from the recipe or from the old container."""
    found = recipes.read_recipe(owner.gateway(), owner.name).without_credentials()
    # A policy is not compared: the gateway adds to it at a first start.
    compared = ("labels", "settings", "services", "authorization_modes", "annotations", "restarts")
    differing = [key for key in compared if getattr(found, key) != getattr(recipe, key)]
    if set(found.providers) != set(recipe.providers):
        differing.append("providers")
    if containers := owner.containers():
        differing += creation.differences(old, containers[0])
    if not (owner.capabilities.can_recreate or owner.capabilities.can_rebuild):
        differing.append("the kind of its containers")
    if differing:
        raise Failure(Code.SETTINGS_DIFFER, f"the new sandbox differs from the old in {some_of(differing, 12)}")
