"""Start one forward, and retry the errors that are transient."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from ...core.errors import Code, Failure, Transient
from ...core.io.durable import private_opener
from ...core.retry import Policy, retry, wait_until
from ...engine.client import Output
from ..cli import CALL_SECONDS, Cli
from ..errors import CliError, error_of
from .forwarder import LOOPBACK, SERVICE_WITH_ENDPOINT, SSH, Forward, Forwarder

# The CLI can exit with an error this long before its listener opens.
_LATE_LISTENER_SECONDS = 2.0
_MAX_OUTPUT_BYTES = 1 << 16
_LISTENER_FAILURES = (
    *("before local forward listener opened", "local forward listener did not open"),
    "local forward listener was not reachable",
    # These are retried too, because the port has just been found to be free.
    *("already in use", "is already forwarded to sandbox", "failed to bind local forward"),
)


class ForwardTimeouts(NamedTuple):
    """How long, and how often, the start of a forward is retried."""

    handoff_timeout: float = 60
    listener_retries: int = 3
    list_timeout: float = 15


@dataclass
class ForwardLaunch:
    """The start of one forward."""

    forwarder: Forwarder
    wanted: Forward
    timeouts: ForwardTimeouts
    log: Path
    # Returns the command prefix that moves the process out of the caller's systemd service.
    prefix: Callable[[], Sequence[str]]

    def run(self, guard: Callable[[], None]) -> Forward:
        """Start the forward, and return it once a process of this sandbox holds the port.

        `guard` runs before each attempt.
        """
        policies = [
            Policy(0.5, 5.0, seconds=self.timeouts.handoff_timeout, kinds=frozenset({Transient.HANDOFF})),
            Policy(0.2, 1.0, retries=self.timeouts.listener_retries, kinds=frozenset({Transient.LISTENER})),
        ]
        retry(lambda: self._attempt(guard), *policies)
        return self._wait_until_listed()

    def _is_up(self) -> bool:
        return self.forwarder.check_port(self.wanted.port) is not None

    def _attempt(self, guard: Callable[[], None]) -> None:
        if self._is_up():
            return
        guard()
        if leftover := self.forwarder.tracked().get(self.wanted.port):
            if leftover.listening:
                return
            self.forwarder.stop(leftover)
        with self._output_file() as file:
            status = self._wait_for_exit(self._cli().spawn(*self._arguments(), output=file, prefix=self.prefix()))
            text = os.pread(file.fileno(), _MAX_OUTPUT_BYTES, 0).decode(errors="replace") if file else ""
        error = CliError(text)
        if wait_until(self._is_up, 0 if error.is_handoff else _LATE_LISTENER_SECONDS):
            return
        failure = error_of(Output(status, "", text), f"forward port {self.wanted.port}")
        if error.is_handoff:
            raise Failure(Code.SANDBOX_NOT_READY, failure.message, transient=Transient.HANDOFF)
        if error.has(*_LISTENER_FAILURES):
            raise Failure(Code.FORWARD_FAILED, failure.message, transient=Transient.LISTENER)
        lost = "" if file else f"; its output is lost, because {self.log} cannot be written"
        raise Failure(Code.FORWARD_FAILED, failure.message + lost)

    @contextmanager
    def _output_file(self) -> Iterator[IO[bytes] | None]:
        """Open the log for the CLI's output, or yield None if it cannot be written."""
        file = None
        with suppress(OSError):
            # A new file, since an earlier forwarder may still write to the old one.
            self.log.unlink(missing_ok=True)
            file = open(self.log, "a+b", opener=private_opener)  # noqa: SIM115
        try:
            yield file
        finally:
            if file:
                file.close()

    def _cli(self) -> Cli:
        gateway = self.forwarder.gateway
        if self.wanted.shape == SERVICE_WITH_ENDPOINT and gateway.registration:
            return gateway.cli._replace(endpoint=gateway.registration.endpoint)
        return gateway.cli

    def _arguments(self) -> list[str]:
        name, port, bind = self.forwarder.name, str(self.wanted.port), self.wanted.bind
        if self.wanted.shape == SSH:
            return ["forward", "start", "--background", port if bind == LOOPBACK else f"{bind}:{port}", name]
        target = ["--target-port", port, "--target-host", LOOPBACK]
        return ["forward", "service", name, *target, "--local", f"{bind}:{port}"]

    def _wait_for_exit(self, process: subprocess.Popen[bytes]) -> int:
        """Return the CLI's exit status, or 0 once a `forward service`, which keeps running, listens."""
        keeps_running = self.wanted.shape != SSH
        try:
            if wait_until(lambda: process.poll() is not None or (keeps_running and self._is_up()), CALL_SECONDS):
                return process.returncode or 0
        except Failure:
            process.kill()
            raise
        process.kill()
        return process.wait()

    def _wait_until_listed(self) -> Forward:
        """Return the forward once OpenShell lists it or the timeout passes. Raise if it stops listening."""
        found = self.wanted

        def is_listed() -> bool:
            nonlocal found
            found = self.forwarder.tracked().get(self.wanted.port) or found._replace(listening=False)
            return found.listed or not found.listening or found.shape != SSH

        wait_until(is_listed, self.timeouts.list_timeout)
        if not found.listening:
            self.forwarder.check_port(found.port)
            raise Failure(Code.FORWARD_FAILED, f"the forward of port {found.port} exited right after it started")
        return found
