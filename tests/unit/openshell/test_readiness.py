"""Which errors of `sandbox exec` are retried. The texts are OpenShell's own."""

import textwrap
from types import SimpleNamespace

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.errors import Code, Failure, Transient
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine.client import Output
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.openshell.readiness import await_exec
from hypothesis import given, settings
from hypothesis import strategies as st
from support.clock import StillClock

BY_DESCRIPTION = {
    "Unavailable": "code: 'The service is currently unavailable'",
    "DeadlineExceeded": "code: 'Deadline expired before operation could complete'",
    "FailedPrecondition": "code: 'The system is not in a state required for the operation's execution'",
    "end": "",
}
BY_NAME = {name: f"status: {name}" for name in BY_DESCRIPTION}
BY_NAME["end"] = ', details: [], metadata: MetadataMap { headers: {"content-type": "application/grpc"} }'
TRANSIENT = [
    "sandbox 'help-desk' is not ready (phase: Error); wait for it to reach Ready state",
    "sandbox 'help-desk' is not ready (phase: Error); wait for it to reach Ready state.",
    '{FailedPrecondition}, message: "sandbox is not ready"{end}',
    '{Unavailable}, message: "supervisor relay failed: {Unavailable}, message: \\"supervisor session not connected\\""',
    '{Unavailable}, message: "supervisor relay failed: {Unavailable}, message: \\"supervisor session disconnected\\""',
    '{Unavailable}, message: "supervisor relay failed: {DeadlineExceeded}, message: \\"relay channel timed out\\""',
    '{Unavailable}, message: "relay channel dropped"{end}',
    '{Unavailable}, message: "No such file or directory (os error 2)"{end}',
    '{Unavailable}, message: "Connection refused (os error 111)"{end}',
    '{DeadlineExceeded}, message: "relay open timed out"{end}',
]
FINAL = [
    "sandbox 'help-desk' is not ready (phase: Deleting); wait for it to reach Ready state",
    "sandbox 'other' is not ready (phase: Error); wait for it to reach Ready state",
    '{FailedPrecondition}, message: "sandbox is not ready, and never will be"',
    '{FailedPrecondition}, message: "relay channel dropped"',
    '{Unavailable}, message: "Relay Channel Dropped"',
    '{Unavailable}, message: "supervisor relay failed: permission denied"',
    '{Unavailable}, message: "gateway relay capacity reached"',
    '{Unavailable}, message: "tcp connect error"',
    "exec relay closed before the command reported an exit status",
]
READY, SILENT = Output(0, "", ""), Output(1, "", "")
NO_ANSWER = Failure(Code.GATEWAY_UNREACHABLE, "no answer", transient=Transient.NO_ANSWER)


def cli_error(text, status_format=BY_DESCRIPTION, width=70, colour=""):
    plain = colour and "\x1b[0m"
    lines = textwrap.wrap(text.format(**status_format), width)
    return Output(1, "", f"Error:   {colour}\u00d7{plain} " + f"\n  {colour}\u2502{plain} ".join(lines) + "\n\n")


DROPPED = cli_error(TRANSIENT[6])


def next_of(items):
    """Return or raise the next item. The last one repeats forever."""
    item = items.pop(0) if len(items) > 1 else items[0]
    if isinstance(item, Failure):
        raise item
    return item


def run_wait(*answers, verdicts=(None,)):
    """Run `await_exec` on these answers of the probe and verdicts of the guard, and return what happened."""
    answers, verdicts = list(answers), list(verdicts)
    wait = SimpleNamespace(probes=0, clock=StillClock(), failure=None)

    def probe():
        wait.probes += 1
        return next_of(answers)

    try:
        await_exec("help-desk", probe, lambda: next_of(verdicts), seconds=120, clock=wait.clock)
    except Failure as failure:
        wait.failure = failure
    return wait


@pytest.mark.parametrize("text", TRANSIENT)
@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(st.sampled_from([BY_DESCRIPTION, BY_NAME]), st.integers(3, 200), st.sampled_from(["", "\x1b[31m"]))
def test_a_transient_error_is_retried_in_any_format_width_and_colour(text, status_format, width, colour):
    wait = run_wait(cli_error(text, status_format, width, colour), READY)
    assert wait.probes == 2
    assert wait.failure is None


@pytest.mark.parametrize("text", TRANSIENT)
def test_a_transient_error_is_reported_at_the_timeout(text):
    wait = run_wait(cli_error(text))
    assert wait.failure.code is Code.SANDBOX_NOT_READY
    assert wait.clock.now() == pytest.approx(120)
    assert text.format(**BY_DESCRIPTION)[-20:] in wait.failure.message


@pytest.mark.parametrize(
    "answer",
    [*map(cli_error, FINAL), SILENT, Output(2, "", DROPPED.stderr), Output(1, "some output", DROPPED.stderr)],
)
def test_any_other_error_is_not_retried(answer):
    wait = run_wait(answer, READY)
    assert wait.probes == 1
    assert wait.failure is not None


def test_an_empty_error_is_retried_after_a_transient_one():
    assert run_wait(DROPPED, SILENT, SILENT, READY).failure is None


def test_a_call_that_times_out_is_retried():
    assert run_wait(NO_ANSWER, READY).failure is None
    assert run_wait(NO_ANSWER).failure.code is Code.SANDBOX_NOT_READY


@pytest.mark.parametrize("last", [SILENT, NO_ANSWER, Output(7, "", "")])
def test_the_last_error_with_a_message_is_reported(last):
    assert "relay channel dropped" in run_wait(cli_error(TRANSIENT[2]), DROPPED, last).failure.message


def test_a_transient_guard_failure_skips_the_probe():
    busy = Failure(Code.AGENT_HEALTH_UNKNOWN, "busy", transient=Transient.BUSY)
    wait = run_wait(READY, verdicts=[busy, busy, None])
    assert wait.probes == 1
    assert len(wait.clock.pauses) == 2
    assert wait.failure is None
    wait = run_wait(READY, verdicts=[busy])
    assert wait.probes == 0
    assert wait.failure is busy


def test_any_other_guard_failure_ends_the_wait():
    unhealthy = Failure(Code.AGENT_UNHEALTHY, "unhealthy", transient=Transient.STARTING)
    wait = run_wait(DROPPED, READY, verdicts=[None, unhealthy])
    assert wait.probes == 1
    assert wait.failure is unhealthy
