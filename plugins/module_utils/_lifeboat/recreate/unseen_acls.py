"""Refuse a recreate that could widen access, because no direct view shows the files' ACLs.

An ACL that only denies access leaves no trace in the mode, so every file that is not private to its owner counts.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..backups.saving import WHILE_UNREACHABLE
from ..core.errors import Code, Failure
from ..core.paths import is_within
from ..core.retry import retry
from ..core.text import some_of
from ..engine.container import Container
from ..engine.files.filesystem import LAYER
from ..openshell.two_containers.layout import is_drivers_mount
from ..sandbox.sandbox import Sandbox
from ..state.capture.plan import CapturePlan
from ..state.files.archives import is_truncated_by_a_change
from ..state.format.gaps import XATTRS
from ..state.format.manifest import Part
from ..state.format.reader import Backup


def _rewritten(parts: Iterable[Part], container: Container) -> list[Part]:
    """Return the parts that are copied: the writable layer, and the volumes that go with a deleted sandbox."""
    private = [mount["Destination"] for mount in container.mounts if is_drivers_mount(container, mount)]
    return [
        part
        for part in parts
        if part.restored and (part.storage == LAYER or any(is_within(part.top, top) for top in private))
    ]


def check_before_stop(sandbox: Sandbox, plan: CapturePlan) -> None:
    """Raise if a file that the replacement is to get may have an ACL that cannot be seen."""

    def modes() -> Iterator[tuple[str, int]]:
        unseen = (part for part in _rewritten(plan.parts, plan.fs.container) if plan.fs.view_of(part.top) is None)
        return ((entry.path, entry.info.mode) for part in unseen for entry in plan.entries(part))

    try:
        retry(lambda: _check(sandbox, modes()), WHILE_UNREACHABLE)
    except Failure as failure:
        # `check_saved` sees the rest.
        if not is_truncated_by_a_change(failure):
            raise


def check_saved(sandbox: Sandbox, backup: Backup) -> None:
    """Raise likewise for the backup from which the replacement is to be filled."""
    if XATTRS in backup.manifest.gaps.not_checked:
        parts = _rewritten(backup.manifest.parts, backup.container)
        items = (item for part in parts for item in backup.index(part).values())
        _check(sandbox, ((item.path, item.mode) for item in items if not item.seen))


def _check(sandbox: Sandbox, modes: Iterable[tuple[str, int]]) -> None:
    if sandbox.options.allow_acl_loss:
        return
    if doubtful := [path for path, mode in modes if mode & 0o077]:
        why = f" ({refusal})" if (refusal := sandbox.engine.views.refusal) else ""
        message = (
            f"no direct view of the files could be had{why}, so ACLs cannot be seen, "
            f"and a recreate could widen access to {some_of(doubtful)}"
        )
        raise Failure(Code.ACL_UNKNOWN, message)
