"""Count repairs, and delay those of a sandbox that breaks again after each one. docs/watch.md has the rules."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from ..core.errors import Code, Failure
from ..host import processes
from ..lifecycle import run_state
from ..lifecycle.forwarding import START_FORWARD
from ..sandbox import audit, repair_counts
from ..sandbox.options import Backoff
from ..sandbox.repair_counts import RepairCounts
from ..sandbox.sandbox import Sandbox
from .diagnosis import Diagnosis

_MAX_DELAY_SECONDS = 86400
_MAX_DOUBLINGS = 17


def _due_time(policy: Backoff, before: RepairCounts) -> float:
    """Return the time at which the next repair is due."""
    doubled: int = policy.delay * 2 ** min(before.in_a_row - 1, _MAX_DOUBLINGS)
    return before.time + min(doubled, max(policy.delay, _MAX_DELAY_SECONDS))


def _in_a_row(policy: Backoff | None, before: RepairCounts) -> int:
    """Return how many consecutive repairs still count.

    Below the limit, the count lapses if nobody asked for a repair long after it was due, since none was needed.
    """
    if policy is None or not before.in_a_row:
        return 0
    has_lapsed = before.in_a_row < policy.limit and time.time() >= _due_time(policy, before) + policy.reset_after
    return 0 if has_lapsed else before.in_a_row


def _awaits_resume(sandbox: Sandbox) -> bool:
    if (stop := sandbox.journal.stop) and stop.resume:
        with suppress(Failure):
            return run_state.awaits_resume(sandbox, sandbox.container())
    return False


class RepairBackoff:
    """Decide whether a repair is due, from the counts as they were when the call began, and update those counts."""

    def __init__(self, sandbox: Sandbox, before: RepairCounts, boot_id: str, *, is_excused: bool) -> None:
        self._sandbox = sandbox
        self._policy = sandbox.options.backoff
        self._before = before
        self._boot_id = boot_id
        # Something other than the sandbox explains this outage.
        self._is_excused = is_excused
        self._in_a_row = _in_a_row(self._policy, before)
        self._has_begun = False
        self.is_active = bool(self._in_a_row) and not is_excused and (self._is_at_limit or self._is_early)

    @classmethod
    def load(cls, sandbox: Sandbox) -> RepairBackoff:
        """Read the sandbox's repair counts, and return its backoff."""
        before = repair_counts.read(sandbox.directory)
        boot_id = processes.boot_id()
        is_new_boot = before.boot_id not in ("", boot_id)
        is_excused = is_new_boot or (before.error is None and _awaits_resume(sandbox))
        return cls(sandbox, before, boot_id, is_excused=is_excused)

    @property
    def _is_at_limit(self) -> bool:
        return self._policy is not None and self._in_a_row >= self._policy.limit

    @property
    def _is_early(self) -> bool:
        """Return whether the next repair is not due yet. A clock that was set back must not lengthen the wait."""
        return self._policy is not None and self._before.time <= time.time() < _due_time(self._policy, self._before)

    def refusal(self, diagnosis: Diagnosis) -> Failure | None:
        """Return why the repair that a diagnosis calls for must not be made now, or None."""
        fault = diagnosis.fault
        error = self._before.error
        policy = self._policy
        if not (self.is_active and policy and fault):
            return None
        if not (diagnosis.plan or diagnosis.is_worth_waiting):
            return None
        is_routine = diagnosis.plan == [START_FORWARD] and error is None
        if is_routine or diagnosis.stopped_on_purpose or self._sandbox.journal.has_open_work:
            return None
        repairs = "a repair" if self._in_a_row == 1 else f"{self._in_a_row} repairs in a row"
        after = f"it is broken after {repairs}" + (f", and the last failed with {error}" if error else "")
        if self._is_at_limit:
            return Failure(Code.REPAIR_LIMIT_REACHED, f"{after}, so no more are tried: {fault.message}", cause=fault)
        due = audit.timestamp(_due_time(policy, self._before))
        return Failure(Code.BACKING_OFF, f"{after}, so the next is not due before {due}: {fault.message}", cause=fault)

    def check(self, diagnosis: Diagnosis) -> None:
        """Raise if the repair that a diagnosis calls for must not be made now."""
        if refusal := self.refusal(diagnosis):
            raise refusal

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Count the enclosed work as a repair from its first action on.

        That way a run that is killed counts, and a refusal does not.
        """
        if self._sandbox.activity_log:
            self._sandbox.activity_log.before_act = self._begin
        try:
            yield
        except Exception as error:
            self._end(Failure.of(error))
            raise
        self._end(None)

    def _incremented(self, error: str | None) -> RepairCounts:
        """Return the counts with one more consecutive repair. An earlier one that never ended counts as failed."""
        before = self._before
        return replace(
            before,
            failed=before.failed + before.under_way,
            in_a_row=self._in_a_row + 1 if self._policy else 0,
            time=time.time(),
            boot_id=self._boot_id,
            error=error,
            under_way=False,
        )

    def _begin(self) -> None:
        """Record the repair as under way, so that it counts as failed if this run is killed."""
        if not self._has_begun:
            self._has_begun = True
            _write(self._sandbox, replace(self._incremented(Code.TRANSACTION_ABANDONED.public_name), under_way=True))

    def _end(self, failure: Failure | None) -> None:
        """Record the outcome. Starting only forwards, or an excused outage, does not count as a consecutive repair."""
        before = self._before
        if not self._has_begun:
            if failure is None or self._policy is None:
                reset_if_stable(self._sandbox)
            return
        after = self._incremented(failure.code.public_name if failure else None)
        if failure and failure.code in (Code.BACKING_OFF, Code.REPAIR_LIMIT_REACHED):
            # It only finished interrupted work, and the repair itself was refused.
            after = replace(before, failed=after.failed, under_way=False)
        elif failure:
            after = replace(after, failed=after.failed + 1)
        else:
            after = replace(after, succeeded=after.succeeded + 1)
            if all(action["action"] == START_FORWARD for action in self._sandbox.report.actions):
                after = replace(after, in_a_row=self._in_a_row, time=before.time)
            elif self._is_excused:
                after = replace(after, in_a_row=self._in_a_row)
        _write(self._sandbox, after)


def reset_if_stable(sandbox: Sandbox) -> None:
    """Reset the count of a sandbox that needs no repair, if enough time has passed. The caller holds the lock."""
    before = repair_counts.read(sandbox.directory)
    policy = sandbox.options.backoff
    if before.in_a_row and (policy is None or time.time() >= before.time + policy.reset_after):
        _write(sandbox, replace(before, in_a_row=0))


def _write(sandbox: Sandbox, counts: RepairCounts) -> None:
    if sandbox.activity_log:
        with sandbox.activity_log.warn_on_failure("count the repair"):
            repair_counts.write(sandbox.directory, counts)
