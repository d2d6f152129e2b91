"""Start the existing service of a gateway that is down. No gateway is ever created, stopped or restarted."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ..core.errors import UNKNOWN_ANSWER, Code, Failure
from ..core.retry import Policy, retry
from ..host import sockets, systemd
from ..openshell.service import find_service
from ..sandbox.sandbox import Sandbox

START_GATEWAY = "start-gateway"
_UNTIL_REACHABLE = Policy(0.2, 2.0, codes=frozenset({Code.GATEWAY_UNREACHABLE}))


class GatewayService(NamedTuple):
    """The systemd user unit or the container that runs a gateway."""

    kind: str
    name: str
    is_running: bool
    start: Callable[[], None]
    log_command: str


def service_of(sandbox: Sandbox) -> GatewayService | None:
    """Return what runs the sandbox's gateway, or None if there is nothing to start.

    That includes a stopped unit whose port something else holds, since it could not start.
    """
    with suppress(Failure):
        deployment, engine = sandbox.nemoclaw.deployment, sandbox.engine
        if deployment and (found := deployment.gateway_container(engine)):
            start = partial(engine.start, found.id)
            return GatewayService(
                "container", found.name, found.status == "running", start, f"docker logs {found.name}"
            )
        gateway = sandbox.owner.gateway()
        registration = gateway.registration if gateway else None
        if registration and registration.is_local and registration.port:
            service = find_service(registration.port, sandbox.options.gateway_service)
            if service and (service.is_running or not sockets.listeners(registration.port)):
                unit = service.unit
                start = partial(systemd.start_unit, unit, sandbox.options.timeout, Code.GATEWAY_UNREACHABLE)
                return GatewayService(
                    "systemd user unit", unit, service.is_running, start, f"journalctl --user -u {unit}"
                )
    return None


def with_no_service_hint(sandbox: Sandbox, fault: Failure) -> Failure:
    """Add a hint to the fault of a gateway that has no service to start."""
    if sandbox.options.gateway_service:
        fault.hint = f"Check that `systemctl --user status {sandbox.options.gateway_service}` finds that unit."
    elif sandbox.nemoclaw.entry:
        doctor = " ".join(sandbox.nemoclaw.entry.command("doctor", "--fix"))
        fault.hint = f"It has no systemd user unit to start. Run `{doctor}`."
    return fault


def ensure(sandbox: Sandbox) -> bool:
    """Start the gateway if it is down, wait until it answers, and return whether the caller may continue.

    In check mode the caller may not continue after a start, since it cannot see what follows.
    """
    gateway = sandbox.owner.gateway()
    try:
        return gateway is None or bool(gateway.version)
    except Failure as fault:
        if fault.reason == UNKNOWN_ANSWER:
            # The diagnosis finds this again, and the state is then saved.
            return True
        if gateway is None or fault.code is not Code.GATEWAY_UNREACHABLE:
            raise
        service = service_of(sandbox)
        if service is None:
            raise with_no_service_hint(sandbox, fault) from None
        if service.is_running and sandbox.report.check_mode:
            raise
    # A service that already runs may only be slow, as after a boot.
    if not service.is_running:
        sandbox.report.diff(sandbox.name, {"gateway": "down"}, {"gateway": "running"})
        if not sandbox.record_action(START_GATEWAY, f"{service.kind} {service.name}"):
            sandbox.warn("what follows the start of the gateway cannot be checked")
            return False
        service.start()
    try:
        retry(lambda: gateway.version, _UNTIL_REACHABLE, seconds=sandbox.options.timeout)
    except Failure as fault:
        fault.hint = f"Read `{service.log_command}`."
        raise
    return True
