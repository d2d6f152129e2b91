"""What a run does to the engine, the gateway and its own files, each held up until the test lets it go on."""

import contextlib
import errno
import os
import re
import select
import signal

from support.standin.display import error_report
from support.waiting import has_ended, wait_until

ENGINE, GATEWAY, STORE = "engine", "gateway", "store"


class Act:
    """One intercepted step, named by `line`. `perform` executes it, and `deliver` passes the result to the run."""

    def proceed(self):
        self.perform()
        self.deliver()

    def kill_caller(self):
        os.kill(self.caller, signal.SIGKILL)
        wait_until(lambda: has_ended(self.caller), "the worker to die")


class EngineAct(Act):
    target = ENGINE

    def __init__(self, call):
        self._call, self.line, self.caller = call, call.line, call.caller
        self.perform, self.deliver, self.await_hang_up = call.perform, call.deliver, call.await_hang_up
        self.peek = call.peek

    def refuse(self, *, for_space=False):
        self._call.answer(500, "write: no space left on device" if for_space else "refused by the test")

    def lose_reply(self):
        """Close the connection without a reply."""

    def abandon_midway(self, _world):
        self._call.begin()
        self.kill_caller()


class _Asked(Act):
    def __init__(self, asker, question):
        self._asker, self.caller, self.succeeded = asker, question["caller"], False

    def _say(self, order):
        with contextlib.suppress(OSError):
            self._asker.sendall(order.encode())

    def perform(self):
        self._say("do")
        self.succeeded = self._asker.recv(64) == b"done"

    def deliver(self):
        self._say("go")


class GatewayAct(_Asked):
    target = GATEWAY

    def __init__(self, asker, question):
        super().__init__(asker, question)
        self.line = re.sub(r"--(gateway|gateway-endpoint|workspace) \S+ ", "", " ".join(question["words"]))

    def refuse(self, *, for_space=False):
        cause = "database or disk is full" if for_space else "refused by the test"
        self._say(error_report(f"code: 'Internal error', message: \"{cause}\""))

    def lose_reply(self):
        self._say(error_report("code: 'Unknown error', message: \"transport error\""))

    def await_hang_up(self, seconds):
        select.select([self._asker], [], [], seconds)

    def abandon_midway(self, world):
        """Kill the caller once the gateway has begun. The command has its own session, and outlives the worker."""
        phase = world.phase()
        self._say("do")
        wait_until(lambda: world.phase() != phase or select.select([self._asker], [], [], 0)[0], "the act to begin")
        self.kill_caller()
        self._asker.recv(64)


class StoreAct(_Asked):
    target = STORE

    def __init__(self, asker, question):
        super().__init__(asker, question)
        self.verb, self.paths = question["verb"], question["paths"]
        self.line = f"{self.verb} {self.paths[-1]}"

    def refuse(self, *, for_space=False):
        self._say(str(errno.ENOSPC if for_space else errno.EIO))

    lose_reply = refuse
