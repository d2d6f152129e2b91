"""The owner of the container in which a drill starts a workload."""

from __future__ import annotations

from ..core.errors import Code, Failure
from ..core.text import may_hold_credential
from ..engine.container import Container
from . import http_inside
from .base import PROBE_SECONDS
from .plain import PlainOwner


class DrilledOwner(PlainOwner):
    """Acts on a plain container that has no network, and that nothing else knows of."""

    traits = PlainOwner.traits._replace(is_shared_with_others=False)

    def http_status(self, container: Container, port: int, path: str, seconds: float = PROBE_SECONDS) -> int | None:
        if may_hold_credential(path):
            message = "its health path may hold a credential, which a drill would have to put on a command line"
            raise Failure(Code.INVALID_INPUT, message, hint="Use `health.command`, which can read it inside.")
        command = http_inside.command(f"http://127.0.0.1:{port}{path}")
        return http_inside.status_in(self.run(container.id, command, seconds))
