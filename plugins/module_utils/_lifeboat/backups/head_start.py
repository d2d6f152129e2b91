"""Copy the bulk of a state while its container still runs, so that the backup after the stop has only the rest."""

from __future__ import annotations

from ..core.errors import Code, Failure
from ..engine.container import STOPPED
from ..sandbox.sandbox import Sandbox
from ..state.capture.estimate import estimate_size
from ..state.capture.one_moment import Patience
from ..state.capture.plan import plan_capture
from ..state.format.manifest import SAFETY
from ..state.format.reader import Backup
from ..state.format.scope import Scope
from ..state.store.store import BackupContext, Store

# Less than this is copied in about the time that a second copy adds.
WORTHWHILE_BYTES = 16 << 20
# The backup that follows reports these itself, if they last.
_LEFT_TO_THE_BACKUP = (Code.BACKUP_INCOMPLETE, Code.BACKUP_CORRUPT, Code.STATE_PATH_INVALID, Code.NO_SPACE)


def take(sandbox: Sandbox, store: Store, container_id: str, scope: Scope) -> Backup | None:
    """Stage a copy of a running container for the next backup to share, and return it.

    Return None if the state is small, or no view shows it, so that the backup would have to read it all again.
    """
    files = sandbox.files(container_id)
    if files.container.run_state == STOPPED:
        return None
    try:
        plan = plan_capture(files, scope, lenient=True)
        if not all(files.view_of(part.top) for part in plan.parts):
            return None
        if estimate_size(plan, store.earlier_segments()).total < WORTHWHILE_BYTES:
            return None
        with sandbox.showing("save"):
            store.seal(store.draft(plan, BackupContext(SAFETY), Patience(None)), files.container, {})
        return store.keep_as_head_start()
    except Failure as failure:
        with sandbox.warn_on_failure("tidy the store"):
            store.remove_leftovers()
        if failure.code not in _LEFT_TO_THE_BACKUP:
            raise
        return None
