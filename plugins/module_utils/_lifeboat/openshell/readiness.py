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
    """Return whether a failed `sandbox exec` is worth retrying."""
    error = CliError(output.stderr)
    if output.status != 1:
        return False
    if error.is_exactly(f"sandbox '{name}' is not ready (phase: Error); wait for it to reach Ready state"):
        return True
    is_relay = any(all(map(error.has, phrases)) for phrases in _TRANSIENT)
    return (is_relay or error.is_handoff) and not output.stdout.strip()


def await_exec(
    name: str, probe: Callable[[], Output], guard: Callable[[], None], *, seconds: float, clock: Clock = CLOCK
) -> None:
    """Retry `probe` until it succeeds, for up to `seconds`.

    `guard` runs before each probe. If it fails for a transient reason, that probe is skipped.
    """
    last_error: Failure | None = None

    def attempt() -> None:
        nonlocal last_error
        guard()
        output = probe()
        if output.status == 0:
            return
        failure = error_of(output, f"run a command in sandbox {name}")
        if is_transient(output, name):
            failure.transient = Transient.RELAY
            last_error = failure
        elif last_error and not unwrapped(output.stderr):
            # A relay that is starting can also fail with no output.
            if (output.status, output.stdout.strip()) == (1, ""):
                raise last_error  # pylint: disable=raising-bad-type
            raise Failure(failure.code, f"{failure.message}; before that, {last_error.message}")
        raise failure

    try:
        retry(attempt, _WHILE_TRANSIENT, seconds=seconds, clock=clock)
    except Failure as failure:
        if failure.transient is Transient.NO_ANSWER and failure.code.layer != "agent":
            raise last_error or Failure(Code.SANDBOX_NOT_READY, failure.message) from failure
        raise
