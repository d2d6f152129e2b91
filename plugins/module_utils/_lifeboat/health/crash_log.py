"""Return the end of a crashed container's log, redacted, for a result or a report."""

from __future__ import annotations

from contextlib import suppress

from ..core.errors import Failure
from ..core.known_secrets import quoted
from ..core.text import one_line
from ..engine.client import Engine
from ..engine.container import Container

_LINES = 10
_MAX_LINE = 200
# Redaction needs to see a secret of several lines, such as a private key, from its beginning.
_LINES_TO_READ = 100
_BYTES_TO_READ = 1 << 15


def has_crashed(container: Container) -> bool:
    has_failed = container.status == "exited" and not container.has_exited_successfully
    return has_failed or container.status == "restarting"


def end_of(engine: Engine, container: Container) -> list[str]:
    """Return the last lines, or none if the engine cannot give them."""
    with suppress(Failure):
        output = engine.log(container, _LINES_TO_READ)
        if len(output) > _BYTES_TO_READ:
            # Half a line could hold half a secret, which matches no pattern.
            output = output[-_BYTES_TO_READ:].partition(b"\n")[2]
        lines = filter(None, map(one_line, quoted(output.decode(errors="replace")).splitlines()))
        return [line[:_MAX_LINE] for line in lines][-_LINES:]
    return []
