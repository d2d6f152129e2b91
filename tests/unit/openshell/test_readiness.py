"""Which answers of `sandbox exec` are waited out. The texts are OpenShell's own."""

import textwrap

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


def said(text, envelope=BY_DESCRIPTION, width=70, colour=""):
    plain = colour and "\x1b[0m"
    lines = textwrap.wrap(text.format(**envelope), width)
    return Output(1, "", f"Error:   {colour}\u00d7{plain} " + f"\n  {colour}\u2502{plain} ".join(lines) + "\n\n")


DROPPED = said(TRANSIENT[6])


class Wait:
    """The last answer, and the last verdict of the guard, repeat for ever."""

    def __init__(self, *answers, verdicts=(None,)):
        self.probes, self.clock, self.failure = 0, StillClock(), None
        self._answers, self._verdicts = list(answers), list(verdicts)
        try:
            await_exec("help-desk", self._probe, lambda: self._next(self._verdicts), seconds=120, clock=self.clock)
        except Failure as failure:
            self.failure = failure

    def _probe(self):
        self.probes += 1
        return self._next(self._answers)

    @staticmethod
    def _next(items):
        item = items.pop(0) if len(items) > 1 else items[0]
        if isinstance(item, Failure):
            raise item
        return item


@pytest.mark.parametrize("text", TRANSIENT)
@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(st.sampled_from([BY_DESCRIPTION, BY_NAME]), st.integers(3, 200), st.sampled_from(["", "\x1b[31m"]))
def test_a_transient_answer_is_retried_however_it_is_dressed(text, envelope, width, colour):
    wait = Wait(said(text, envelope, width, colour), READY)
    assert (wait.probes, wait.failure) == (2, None)


@pytest.mark.parametrize("text", TRANSIENT)
def test_a_transient_answer_is_reported_when_the_time_is_spent(text):
    wait = Wait(said(text))
    assert (wait.failure.code, wait.clock.now()) == (Code.SANDBOX_NOT_READY, pytest.approx(120))
    assert text.format(**BY_DESCRIPTION)[-20:] in wait.failure.message


@pytest.mark.parametrize(
    "answer",
    [*map(said, FINAL), SILENT, Output(2, "", DROPPED.stderr), Output(1, "some output", DROPPED.stderr)],
)
def test_anything_else_is_final(answer):
    wait = Wait(answer, READY)
    assert (wait.probes, wait.failure is None) == (1, False)


def test_silence_is_retried_only_after_a_transient_answer():
    assert Wait(DROPPED, SILENT, SILENT, READY).failure is None


def test_a_call_that_times_out_is_retried():
    assert Wait(NO_ANSWER, READY).failure is None
    assert Wait(NO_ANSWER).failure.code is Code.SANDBOX_NOT_READY


@pytest.mark.parametrize("last", [SILENT, NO_ANSWER, Output(7, "", "")])
def test_the_last_error_that_said_something_is_reported(last):
    assert "relay channel dropped" in Wait(said(TRANSIENT[2]), DROPPED, last).failure.message


def test_a_guard_that_cannot_tell_skips_the_probe():
    busy = Failure(Code.AGENT_HEALTH_UNKNOWN, "busy", transient=Transient.BUSY)
    wait = Wait(READY, verdicts=[busy, busy, None])
    assert (wait.probes, len(wait.clock.pauses), wait.failure) == (1, 2, None)
    wait = Wait(READY, verdicts=[busy])
    assert (wait.probes, wait.failure) == (0, busy)


def test_a_guard_that_says_no_ends_the_wait():
    sick = Failure(Code.AGENT_UNHEALTHY, "sick", transient=Transient.STARTING)
    wait = Wait(DROPPED, READY, verdicts=[None, sick])
    assert (wait.probes, wait.failure) == (1, sick)
