"""Retry policies, on a clock that does not really sleep."""

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.errors import Code, Failure
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.retry import Policy, attempts, retry
from support.clock import StillClock

TWICE_MORE = Policy(first_pause=2, longest_pause=2, retries=2, codes=frozenset({Code.ENGINE_UNREACHABLE}))


def failing(*codes):
    failures = [Failure(code, f"attempt {number}") for number, code in enumerate(codes, 1)]

    def action():
        if failures:
            raise failures.pop(0)
        return "done"

    return action


def test_a_failure_that_the_policy_covers_is_retried():
    clock = StillClock()
    assert retry(failing(Code.ENGINE_UNREACHABLE), TWICE_MORE, clock=clock) == "done"
    assert clock.pauses == [2]


@pytest.mark.parametrize(
    ("codes", "last"),
    [([Code.ENGINE_UNREACHABLE] * 9, "attempt 3"), ([Code.ENGINE_UNREACHABLE, Code.NO_SPACE], "attempt 2")],
    ids=["exhausted", "not-listed"],
)
def test_the_last_failure_is_raised(codes, last):
    with pytest.raises(Failure, match=last):
        retry(failing(*codes), TWICE_MORE, clock=StillClock())


def test_pauses_grow_and_the_last_attempt_falls_on_the_deadline():
    clock = StillClock()
    assert [clock.now() for _ in attempts(Policy(2, 4), seconds=10, clock=clock)] == [0, 2, 5, 9, 10]


def test_each_policy_keeps_its_own_count_and_its_own_time():
    for_a_while = Policy(first_pause=5, longest_pause=5, seconds=60, codes=frozenset({Code.SANDBOX_NOT_READY}))
    codes = [*[Code.ENGINE_UNREACHABLE] * 2, *[Code.SANDBOX_NOT_READY] * 12]
    assert retry(failing(*codes), TWICE_MORE, for_a_while, clock=StillClock()) == "done"
    with pytest.raises(Failure, match="attempt 15"):
        retry(failing(*codes, Code.SANDBOX_NOT_READY), TWICE_MORE, for_a_while, clock=StillClock())
