"""After a commit: reach the intended run state, end the transaction, then bring forwards back."""

from __future__ import annotations

from ..backups import stop_guard
from ..core.errors import Failure
from ..engine.container import RUNNING, STOPPED
from ..health import probes
from ..lifecycle import dependents, forwarding, run_state
from ..sandbox.journal import COMMITTED, Transaction
from ..sandbox.sandbox import Sandbox
from . import ending


def close(sandbox: Sandbox, tx: Transaction, check_inference: bool) -> None:
    new_id = tx.new_id or tx.old_id
    if not sandbox.report.check_mode:
        try:
            _reach_final_state(sandbox, tx, new_id)
        except Failure as failure:
            if not run_state.start_is_still_owed(sandbox, new_id, failure):
                ending.end(sandbox, tx, COMMITTED, hold_because="the replacement failed its last proof")
            raise
        if tx.run_state_after == RUNNING:
            # Only the open transaction knows of these.
            forwarding.put_back_others(sandbox, new_id, tx.before.forwards)
            dependents.restart_dependents(sandbox, new_id)
        stop_guard.release(sandbox, tx.old_id)
        ending.end(sandbox, tx, COMMITTED)
    if tx.run_state_after == RUNNING:
        forwarding.finish_startup(
            sandbox, new_id, tx.before.forwards, all_down=sandbox.report.check_mode, check_inference=check_inference
        )


def _reach_final_state(sandbox: Sandbox, tx: Transaction, new_id: str) -> None:
    if tx.run_state_after != RUNNING:
        run_state.reach(sandbox, new_id, tx.run_state_after)
    elif sandbox.owner.is_up(sandbox.engine.get(new_id)):
        probes.confirm(sandbox, new_id, tx.health)
    else:
        sandbox.owner.wait_for_gateway_poll()
        run_state.start(sandbox, new_id)
        probes.prove(sandbox, new_id, tx.health)
    stop = sandbox.journal.stop
    if stop and stop.container_id == tx.old_id and tx.run_state_after == STOPPED:
        run_state.record_stop(sandbox, sandbox.engine.get(new_id), stop.forwards)
