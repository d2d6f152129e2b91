"""Restart a forward soon after it dies. Any heavier repair, and any unclear case, is left to the healing run."""

from __future__ import annotations

import time
from typing import NoReturn

from ...core.errors import Code, Failure
from ...health import probes
from ...host import sockets
from ...lifecycle import forwarding
from ...sandbox import locking
from ...sandbox.sandbox import Sandbox
from ..settings import WatchSettings
from .each_sandbox import each_sandbox
from .log import log

_POLL_SECONDS = 2.0
_ROUND_SECONDS = 60.0
_MAX_BACKOFF_SECONDS = 900.0


class ForwardKeeper:
    """The loop of the forwards service."""

    def __init__(self, settings: WatchSettings) -> None:
        self._settings = settings
        self._open_ports: set[int] = set()
        # By sandbox: the time of the next allowed restart, and the current delay.
        self._backoffs: dict[str, tuple[float, float]] = {}
        self._logged_errors: set[str] = set()

    def run(self) -> NoReturn:
        """Check every sandbox in rounds, forever. An error is logged only when it first appears."""
        while True:
            self._open_ports = set()
            failures = each_sandbox(self._settings, self._check)
            errors = {failure.message for failure in failures}
            for error in sorted(errors - self._logged_errors):
                log(error)
            self._logged_errors = errors
            self._wait_for_next_round()

    def _wait_for_next_round(self) -> None:
        """Sleep until a round is due or a port closes.

        A round queries the engine and the gateway. The polling here only reads the kernel's list of sockets.
        """
        now = time.monotonic()
        due = min([now + _ROUND_SECONDS, *(until for until, _delay in self._backoffs.values() if until > now)])
        while time.monotonic() < due and all(map(sockets.listeners, self._open_ports)):
            time.sleep(_POLL_SECONDS)
        # Whoever stopped a forward gets time to start another, or to stop its sandbox.
        time.sleep(_POLL_SECONDS)

    def _check(self, sandbox: Sandbox) -> None:
        sandbox.load_journal()
        ports = {*forwarding.agent_ports(sandbox), *map(int, sandbox.journal.binds)}
        try:
            if not all(map(sockets.listeners, ports)) and not locking.is_locked(sandbox):
                self._restart(sandbox)
        finally:
            self._open_ports.update(filter(sockets.listeners, ports))

    def _restart(self, sandbox: Sandbox) -> None:
        """Restart the sandbox's lost forwards, unless it is backing off or busy."""
        until, delay = self._backoffs.get(sandbox.identity.key, (0.0, 0.0))
        # This first check takes no lock, so that it never blocks a repair or `nemoclaw`.
        if time.monotonic() < until or not _lost_ports(sandbox):
            return
        # A forward that keeps dying, or cannot start, is retried with exponential backoff.
        has_died_again = time.monotonic() < until + 2 * _ROUND_SECONDS and delay
        delay = min(2 * delay, _MAX_BACKOFF_SECONDS) if has_died_again else _POLL_SECONDS
        try:
            with locking.locked(sandbox):
                lost = _lost_ports(sandbox)
                forwarding.Forwarding(sandbox, sandbox.container().id).ensure(dict.fromkeys(lost), prove=False)
        except Failure as failure:
            if failure.code is not Code.SANDBOX_BUSY:
                raise
        finally:
            self._backoffs[sandbox.identity.key] = time.monotonic() + delay, delay


def _lost_ports(sandbox: Sandbox) -> list[int]:
    """Return the ports whose forward is wanted and has died, provided that the sandbox is otherwise healthy."""
    journal = sandbox.journal
    forwarder = sandbox.owner.forwarder()
    if journal.has_open_work or forwarder is None:
        return []
    container = sandbox.container(sandbox.options.pin)
    if not sandbox.owner.is_up(container):
        return []
    # `openshell forward stop` takes a forward off the list, while a crash leaves it there.
    stopped = set(journal.listed_forwards) - forwarder.tracked().keys()
    others = set(map(int, journal.binds)) - stopped - set(journal.stopped_forwards)
    lost = [port for port in sorted({*forwarding.agent_ports(sandbox), *others}) if not sockets.listeners(port)]
    return lost if lost and probes.probe(sandbox, container, sandbox.health) is None else []
