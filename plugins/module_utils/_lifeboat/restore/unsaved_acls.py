"""Refuse a restore that could widen access, because its backup was made with no view of ACLs."""

from __future__ import annotations

from collections.abc import Collection

from ..core.errors import Code, Failure
from ..core.text import some_of
from ..sandbox.sandbox import Sandbox
from ..state.format.gaps import XATTRS
from ..state.format.manifest import FIRST_RELEASED_FORMAT
from ..state.format.reader import Backup
from ..state.tar.item import may_hide_an_acl


def doubtful_paths(backup: Backup) -> list[str]:
    """Return the saved paths whose mode may stand for an ACL that the backup could not see.

    Release 1.0.0 never saw ACLs unless it ran as root, and most agents have group-writable files. Its backups must
    still restore as they did, so they have no such paths.
    """
    if XATTRS not in backup.manifest.gaps.not_checked or backup.format == FIRST_RELEASED_FORMAT:
        return []
    items = (item for part in backup.manifest.parts if part.restored for item in backup.index(part).values())
    return [item.path for item in items if not item.seen and may_hide_an_acl(item.mode)]


def check(sandbox: Sandbox, paths: Collection[str]) -> None:
    """Raise if there are such paths to write, unless the user has accepted the loss of ACLs."""
    if paths and not sandbox.options.allow_acl_loss:
        named = some_of(sorted(paths))
        message = f"the backup was made with no view of ACLs, so restoring it could widen access to {named}"
        raise Failure(Code.ACL_UNKNOWN, message)
