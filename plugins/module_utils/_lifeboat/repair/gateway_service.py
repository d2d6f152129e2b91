"""Start the existing service of a gateway that is down. No gateway is ever created, stopped or restarted."""

from __future__ import annotations

from contextlib import suppress

from ..core.errors import Code, Failure
from ..core.retry import Policy, retry
from ..host import sockets, systemd
from ..openshell.service import Service, find_service
from ..sandbox.sandbox import Sandbox

START_GATEWAY = "start-gateway"
_UNTIL_REACHABLE = Policy(0.2, 2.0, codes=frozenset({Code.GATEWAY_UNREACHABLE}))


def service_of(sandbox: Sandbox) -> Service | None:
    """Return the systemd user service of the sandbox's gateway, or None if there is none to start.

    That includes a stopped service whose port something else holds, since it could not start.
    """
    with suppress(Failure):
        gateway = sandbox.owner.gateway()
        registration = gateway.registration if gateway else None
        if registration and registration.is_local and registration.port:
            service = find_service(registration.port, sandbox.options.gateway_service)
            if service and (service.is_running or not sockets.listeners(registration.port)):
                return service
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
        if not sandbox.record_action(START_GATEWAY, f"systemd user unit {service.unit}"):
            sandbox.warn("what follows the start of the gateway cannot be checked")
            return False
        systemd.start_unit(service.unit, sandbox.options.timeout, Code.GATEWAY_UNREACHABLE)
    try:
        retry(lambda: gateway.version, _UNTIL_REACHABLE, seconds=sandbox.options.timeout)
    except Failure as fault:
        fault.hint = f"Read `journalctl --user -u {service.unit}`."
        raise
    return True
