"""Decide whether a sandbox's container can be replaced, and how a failed replacement would be undone."""

from __future__ import annotations

from ..backups import saving
from ..core.errors import Code, Failure
from ..engine.container import Container
from ..lifecycle import revive
from ..sandbox.sandbox import Sandbox

# The values of `recreate` in `sandbox_info`.
IN_STEPS, IN_ONE_CALL, NEVER = "in-steps", "in-one-call", "never"


def mode(sandbox: Sandbox) -> str:
    """Return how the container can be replaced. It takes one call if only a rebuild could undo a failure."""
    capabilities = sandbox.owner.capabilities
    if not capabilities.can_recreate:
        return NEVER
    return IN_ONE_CALL if capabilities.error_is_final and revive.obstacle(sandbox) else IN_STEPS


def needs_rebuild_to_undo(sandbox: Sandbox) -> bool:
    return mode(sandbox) == IN_ONE_CALL


def is_supported(sandbox: Sandbox) -> bool:
    """Return whether the owner and this call's options allow a recreate."""
    return mode(sandbox) in ((IN_STEPS, IN_ONE_CALL) if sandbox.options.allow_rebuild else (IN_STEPS,))


def check_supported(sandbox: Sandbox, old: Container, owner_description: str | None) -> None:
    """Save the state and raise, unless a recreate is supported."""
    if is_supported(sandbox):
        return
    if sandbox.owner.capabilities.can_recreate:
        message = f"only a rebuild could undo a failed replacement, since {revive.obstacle(sandbox)}"
        refusal = Failure(Code.REBUILD_REQUIRED, message, hint="Set `lifeboat_allow_rebuild: true`, and run again.")
    else:
        message = (
            f"{sandbox.name} needs a new container, "
            f"and no way to replace one is known to be safe on {owner_description}"
        )
        refusal = Failure(Code.OPENSHELL_VERSION_UNSUPPORTED, message)
    with sandbox.warn_on_failure("save the state"):
        saving.save_before_risk(sandbox, old.id, sandbox.scope, "its container cannot be replaced", announce=True)
    raise refusal
