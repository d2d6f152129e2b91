"""Skip a module's waits for the stand-in gateway's next poll, by having the stand-in poll at once.

No time limit is shortened, so load cannot make a wait too short. Against real OpenShell every wait takes its real time.
"""

import os
import sys
import time

from support.standin import wire

PORT_VARIABLE = "LIFEBOAT_TEST_STANDIN_PORT"


def install(clock):
    if PORT_VARIABLE in os.environ:
        clock.sleep = _sleep


def _sleep(seconds):
    # Only the modules that know the poll's interval sleep for it. Pauses between retries come from core/retry.py.
    is_for_the_poll = "ONE_POLL_SECONDS" in sys._getframe(1).f_globals
    if not (seconds and is_for_the_poll and _make_gateway_poll()):
        time.sleep(seconds)


def _make_gateway_poll():
    try:
        wire.ask(int(os.environ[PORT_VARIABLE]), "poll")
    except (wire.Failure, OSError):
        return False
    return True
