"""Count repairs, and hold back those of a sandbox that is broken again after each. docs/watch.md has the rules."""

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

_LONGEST_DELAY = 86400
_MOST_DOUBLINGS = 17


def _due(policy: Backoff, before: RepairCounts) -> float:
    doubled: int = policy.delay * 2 ** min(before.in_a_row - 1, _MOST_DOUBLINGS)
    return before.time + min(doubled, max(policy.delay, _LONGEST_DELAY))


def _in_a_row(policy: Backoff | None, before: RepairCounts) -> int:
    """Below the limit, a repair that nobody asked for long after it was due shows that none was needed."""
    if policy is None or not before.in_a_row:
        return 0
    has_lapsed = before.in_a_row < policy.limit and time.time() >= _due(policy, before) + policy.reset_after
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
        self.is_on = bool(self._in_a_row) and not is_excused and (self._is_at_limit or self._is_early)

    @classmethod
    def load(cls, sandbox: Sandbox) -> RepairBackoff:
        """Read the sandbox's repair counts, and return its backoff."""
        before = repair_counts.read(sandbox.folder)
        boot_id = processes.boot_id()
        is_new_boot = before.boot_id not in ("", boot_id)
        is_excused = is_new_boot or (before.error is None and _awaits_resume(sandbox))
        return cls(sandbox, before, boot_id, is_excused=is_excused)

    @property
    def _is_at_limit(self) -> bool:
        return self._policy is not None and self._in_a_row >= self._policy.limit

    @property
    def _is_early(self) -> bool:
        """A clock that was set back must not lengthen the wait."""
        return self._policy is not None and self._before.time <= time.time() < _due(self._policy, self._before)

    def objection(self, found: Diagnosis) -> Failure | None:
        """Why the repair that a diagnosis calls for is not to be made."""
        fault = found.fault
        error = self._before.error
        policy = self._policy
        if not (self.is_on and policy and fault):
            return None
        if not (found.plan or found.is_worth_waiting):
            return None
        is_routine = found.plan == [START_FORWARD] and error is None
        if is_routine or found.stopped_on_purpose or self._sandbox.journal.has_open_work:
            return None
        repairs = "a repair" if self._in_a_row == 1 else f"{self._in_a_row} repairs in a row"
        after = f"it is broken after {repairs}" + (f", and the last failed with {error}" if error else "")
        if self._is_at_limit:
            return Failure(Code.REPAIR_LIMIT_REACHED, f"{after}, so no more are tried: {fault.message}", cause=fault)
        due = audit.timestamp(_due(policy, self._before))
        return Failure(Code.BACKING_OFF, f"{after}, so the next is not due before {due}: {fault.message}", cause=fault)

    def check(self, found: Diagnosis) -> None:
        if objection := self.objection(found):
            raise objection

    @contextmanager
    def counting(self) -> Iterator[None]:
        """A call is a repair from its first act on, so that one that is killed counts and a refusal does not."""
        if self._sandbox.activity_log:
            self._sandbox.activity_log.before_act = self._begin
        try:
            yield
        except Exception as error:
            self._end(Failure.of(error))
            raise
        self._end(None)

    def _counted(self, error: str | None) -> RepairCounts:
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
        if not self._has_begun:
            self._has_begun = True
            _write(self._sandbox, replace(self._counted(Code.TRANSACTION_ABANDONED.public_name), under_way=True))

    def _end(self, failure: Failure | None) -> None:
        before = self._before
        if not self._has_begun:
            if failure is None or self._policy is None:
                note_sound(self._sandbox)
            return
        after = self._counted(failure.code.public_name if failure else None)
        if failure and failure.code in (Code.BACKING_OFF, Code.REPAIR_LIMIT_REACHED):
            # It only settled the journal.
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


def note_sound(sandbox: Sandbox) -> None:
    """End the count of a sandbox that needs no repair, if it has been long enough. The caller holds the lock."""
    before = repair_counts.read(sandbox.folder)
    policy = sandbox.options.backoff
    if before.in_a_row and (policy is None or time.time() >= before.time + policy.reset_after):
        _write(sandbox, replace(before, in_a_row=0))


def _write(sandbox: Sandbox, counted: RepairCounts) -> None:
    if sandbox.activity_log:
        with sandbox.activity_log.warn_on_failure("count the repair"):
            repair_counts.write(sandbox.folder, counted)
