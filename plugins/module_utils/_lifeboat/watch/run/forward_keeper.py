"""Start a forward again soon after it dies. All that is heavier, and any doubt, is left to the healing."""

from __future__ import annotations

import time
from typing import NoReturn

from ...core.errors import Code, Failure
from ...health import probes
from ...host import sockets
from ...lifecycle import forwarding
from ...sandbox import locking
from ...sandbox.sandbox import Sandbox
from ..settings import Settings
from .each_sandbox import each_sandbox
from .log import say

_GLANCE_SECONDS = 2.0
_ROUND_SECONDS = 60.0
_LONGEST_REST_SECONDS = 900.0


class Keeper:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._open_ports: set[int] = set()
        # By sandbox: when it may next be worked on, and how long that rest is.
        self._rests: dict[str, tuple[float, float]] = {}
        self._complaints: set[str] = set()

    def run(self) -> NoReturn:
        while True:
            self._open_ports = set()
            failures = each_sandbox(self._settings, self._keep)
            complaints = {failure.message for failure in failures}
            for complaint in sorted(complaints - self._complaints):
                say(complaint)
            self._complaints = complaints
            self._await_next_round()

    def _await_next_round(self) -> None:
        """A round asks the engine and the gateway. A glance only reads the kernel's list of sockets."""
        now = time.monotonic()
        due = min([now + _ROUND_SECONDS, *(until for until, _length in self._rests.values() if until > now)])
        while time.monotonic() < due and all(map(sockets.listeners, self._open_ports)):
            time.sleep(_GLANCE_SECONDS)
        # Whoever ended a forward gets the time to start another, or to stop its sandbox.
        time.sleep(_GLANCE_SECONDS)

    def _keep(self, sandbox: Sandbox) -> None:
        sandbox.load_journal()
        ports = {*forwarding.agent_ports(sandbox), *map(int, sandbox.journal.binds)}
        try:
            if not all(map(sockets.listeners, ports)) and not locking.is_locked(sandbox):
                self._restart(sandbox)
        finally:
            self._open_ports.update(filter(sockets.listeners, ports))

    def _restart(self, sandbox: Sandbox) -> None:
        until, length = self._rests.get(sandbox.identity.key, (0.0, 0.0))
        # The first look takes no lock, so that it never stands in the way of a repair or of `nemoclaw`.
        if time.monotonic() < until or not _lost(sandbox):
            return
        # One that keeps dying, or cannot start, is tried ever less often.
        is_relapse = time.monotonic() < until + 2 * _ROUND_SECONDS and length
        length = min(2 * length, _LONGEST_REST_SECONDS) if is_relapse else _GLANCE_SECONDS
        try:
            with locking.locked(sandbox):
                lost = _lost(sandbox)
                forwarding.Forwarding(sandbox, sandbox.container().id).ensure(dict.fromkeys(lost), prove=False)
        except Failure as failure:
            if failure.code is not Code.SANDBOX_BUSY:
                raise
        finally:
            self._rests[sandbox.identity.key] = time.monotonic() + length, length


def _lost(sandbox: Sandbox) -> list[int]:
    """The ports whose forward is wanted and has died, while all else is well."""
    journal, forwarder = sandbox.journal, sandbox.owner.forwarder()
    if journal.has_open_work or forwarder is None:
        return []
    container = sandbox.container(sandbox.options.pin)
    if not sandbox.owner.is_up(container):
        return []
    # `openshell forward stop` takes a forward off the list, where a crash leaves it.
    ended = set(journal.listed_forwards) - forwarder.tracked().keys()
    others = set(map(int, journal.binds)) - ended - set(journal.stopped_forwards)
    lost = [port for port in sorted({*forwarding.agent_ports(sandbox), *others}) if not sockets.listeners(port)]
    return lost if lost and probes.probe(sandbox, container, sandbox.health) is None else []
