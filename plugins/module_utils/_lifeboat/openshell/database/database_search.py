"""Find the SQLite file of a running gateway, and prove that it is the one that the gateway answers from."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from ...core.errors import Code, Failure
from ...core.retry import Policy, attempts
from ...host import account, processes, sockets
from .. import service
from ..gateway import Gateway
from .sqlite_file import FOREIGN, MISSING, NOT_SQLITE, DatabaseRow, GatewayDatabase, refusal

FILE_NAME = "openshell.db"
# The gateway may write the row between our read of the file and our query of the gateway.
_WHILE_IT_CHANGES = Policy(0.05, 0.4, retries=4)


def candidate_paths(gateway: Gateway, unit: str | None, nemoclaw_directory: Path | None) -> Iterator[Path]:
    """Yield where the database may be, the most certain place first."""
    registration = gateway.registration
    if not (registration and registration.is_local and registration.port):
        raise refusal(MISSING, f"gateway {gateway.name} is not on this host, so its database cannot be reached")
    for pid in sockets.own_holders(registration.port):
        yield _database_path(processes.arguments(pid), processes.variables(pid), processes.working_directory(pid))
    if nemoclaw_directory:
        yield nemoclaw_directory / FILE_NAME
    if command := service.gateway_command(registration.port, unit):
        yield _database_path(command.arguments, command.variables, command.working_directory)
    yield _database_path([], account.environment(), account.home())
    yield _database_path([], {}, account.home())


def _database_path(arguments: Sequence[str], variables: Mapping[str, str], working_directory: Path) -> Path:
    """Return the file that a gateway opens when it is started this way."""
    url = service.option(arguments, "--db-url") or variables.get("OPENSHELL_DB_URL")
    if not url:
        state = variables.get("XDG_STATE_HOME") or Path(variables.get("HOME") or account.home(), ".local/state")
        return working_directory / state / "openshell/gateway" / FILE_NAME
    if not url.startswith("sqlite:") or ":memory:" in url or "mode=memory" in url:
        # The URL of a database server holds its password.
        raise refusal(NOT_SQLITE, "the gateway keeps its records in a database server or in memory, not in a file")
    return working_directory / unquote(url.removeprefix("sqlite:").removeprefix("//").partition("?")[0])


def find(gateway: Gateway, name: str, sandbox_id: str, candidates: Iterable[Path]) -> GatewayDatabase:
    """Return the first candidate that holds the sandbox as the gateway shows it, provided that we may write it."""
    refusals: dict[str, Failure] = {}
    for path in candidates:
        if (real_path := os.path.realpath(path)) not in refusals:
            try:
                verified_row(database := GatewayDatabase(path), gateway, name, sandbox_id)
            except Failure as failure:
                if failure.code is not Code.REVIVE_REFUSED:
                    raise
                refusals[real_path] = failure
            else:
                database.check_writable()
                return database
    not_found = refusal(MISSING, f"the database of gateway {gateway.name} is not at {' or '.join(refusals)}")
    raise next((failure for failure in refusals.values() if failure.reason != MISSING), not_found)


def verified_row(database: GatewayDatabase, gateway: Gateway, name: str, sandbox_id: str) -> DatabaseRow:
    """Return the sandbox's row, if it has the ID, name, phase and version that the gateway shows."""
    for _attempt in attempts(_WHILE_IT_CHANGES):
        row = database.read(sandbox_id)
        if row.record == gateway.records().get(name):
            return row
    raise database.refusal(FOREIGN, f"does not hold {name} as gateway {gateway.name} shows it, so it may be a copy")
