"""The short-lived cache that threads share."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.memo import Recent


def test_threads_compute_each_key_once():
    recent, asked = Recent(600), []

    def ask(question):
        return recent.get(question, lambda: (asked.append(question), time.sleep(0.01), question.upper())[-1])

    with ThreadPoolExecutor(8) as pool:
        assert "".join(pool.map(ask, "abababab")) == "ABABABAB"
    assert sorted(asked) == ["a", "b"]


def test_values_expire_and_failures_are_not_cached():
    recent = Recent(0.01)
    assert recent.get("phase", lambda: "Ready") == "Ready"
    time.sleep(0.02)
    with pytest.raises(ZeroDivisionError):
        recent.get("phase", lambda: 1 / 0)
    assert recent.get("phase", lambda: "Error") == "Error"


def test_a_stuck_thread_does_not_block_the_others():
    recent, is_asking, is_over = Recent(0.01), threading.Event(), threading.Event()
    with ThreadPoolExecutor() as pool:
        stuck = pool.submit(recent.get, "phase", lambda: (is_asking.set(), is_over.wait(60))[-1])
        is_asking.wait()
        assert recent.get("phase", lambda: "Ready") == "Ready"
        is_over.set()
        assert stuck.result() is True
