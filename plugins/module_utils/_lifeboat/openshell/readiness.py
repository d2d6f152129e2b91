"""Wait until a command can run in a sandbox. The phase Ready does not prove that."""

from __future__ import annotations

from collections.abc import Callable

from ..core.clock import CLOCK, Clock
from ..core.errors import Code, Failure, Transient
from ..core.retry import Policy, retry
from ..engine.client import Output
from .errors import CliError, error_of, unwrapped

_WHILE_TRANSIENT = Policy(0.1, 3.0, kinds=frozenset({Transient.RELAY, Transient.NO_ANSWER, Transient.BUSY}))
_UNAVAILABLE = "status: Unavailable"
# An answer is transient if it has every phrase of one row.
_TRANSIENT = (
    (_UNAVAILABLE, f"supervisor relay failed: {_UNAVAILABLE}", "supervisor session not connected"),
    (_UNAVAILABLE, f"supervisor relay failed: {_UNAVAILABLE}", "supervisor session disconnected"),
    (_UNAVAILABLE, "supervisor relay failed: status: DeadlineExceeded", "relay channel timed out"),
    (_UNAVAILABLE, 'message: "relay channel dropped"'),
    (_UNAVAILABLE, 'message: "No such file or directory (os error 2)"'),
    (_UNAVAILABLE, 'message: "Connection refused (os error 111)"'),
    ('message: "relay open timed out"',),
)


def is_transient(output: Output, name: str) -> bool:
    complaint = CliError(output.stderr)
    if output.status != 1:
        return False
    if complaint.is_exactly(f"sandbox '{name}' is not ready (phase: Error); wait for it to reach Ready state"):
        return True
    is_relay = any(all(map(complaint.has, row)) for row in _TRANSIENT)
    return (is_relay or complaint.is_handoff) and not output.stdout.strip()


def await_exec(
    name: str, probe: Callable[[], Output], guard: Callable[[], None], *, seconds: float, clock: Clock = CLOCK
) -> None:
    """`guard` runs before each probe. If it fails for a transient reason, that probe is skipped."""
    last_said: Failure | None = None

    def attempt() -> None:
        nonlocal last_said
        guard()
        output = probe()
        if output.status == 0:
            return
        failure = error_of(output, f"run a command in sandbox {name}")
        if is_transient(output, name):
            failure.transient, last_said = Transient.RELAY, failure
        elif last_said and not unwrapped(output.stderr):
            # A relay that is coming up can also fail without a word.
            if (output.status, output.stdout.strip()) == (1, ""):
                raise last_said  # pylint: disable=raising-bad-type
            raise Failure(failure.code, f"{failure.message}; before that, {last_said.message}")
        raise failure

    try:
        retry(attempt, _WHILE_TRANSIENT, seconds=seconds, clock=clock)
    except Failure as failure:
        if failure.transient is Transient.NO_ANSWER and failure.code.layer != "agent":
            raise last_said or Failure(Code.SANDBOX_NOT_READY, failure.message) from failure
        raise
