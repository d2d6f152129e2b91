"""Read `openshell forward list`, which holds the ssh forwards of all gateways, by sandbox name alone."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...core.errors import Code, Failure
from ...core.parsing import typed
from ..gateway import Gateway

_COLUMNS = {"SANDBOX", "BIND", "PORT", "PID", "STATUS"}
_IS_ALIVE = {"running": True, "dead": False}


@dataclass(frozen=True)
class ListedForward:
    """One row of the list."""

    sandbox: str
    bind: str
    port: int
    pid: int
    alive: bool

    def __post_init__(self) -> None:
        is_address = re.fullmatch(r"[\w*\[:][\w.:%\[\]-]*", self.bind)
        if not (is_address and 0 < self.port < 65536 and isinstance(self.sandbox, str)):
            raise ValueError("not a forward")


def listed_forwards(gateway: Gateway) -> list[ListedForward]:
    """Return the forwards in OpenShell's list, or raise if it cannot be read."""
    try:
        if gateway.installation.version.may_be_0_1:
            # Early releases of 0.1 may have only the table.
            with suppress(Failure):
                return _from_json(gateway)
        return _from_table(gateway)
    except Failure as failure:
        raise Failure(Code.FORWARD_STATE_UNAVAILABLE, failure.message) from failure
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise Failure(Code.FORWARD_STATE_UNAVAILABLE, "cannot list forwards: the answer is unreadable") from error


def _from_table(gateway: Gateway) -> list[ListedForward]:
    text = gateway.cli.run_checked("list forwards", "forward", "list")
    if text.strip() in ("", "No active forwards."):
        return []
    header, *lines = [line.split() for line in text.splitlines() if line.strip()]
    if not _COLUMNS.issubset(header):
        raise ValueError("not the table")
    rows = (dict(zip(header, line)) for line in lines)
    return [
        ListedForward(row["SANDBOX"], row["BIND"], int(row["PORT"]), int(row["PID"]), _IS_ALIVE[row["STATUS"]])
        for row in rows
    ]


def _from_json(gateway: Gateway) -> list[ListedForward]:
    answer = gateway.cli.json("list forwards", "forward", "list")
    rows = typed.load(list[dict[str, Any]], answer["forwards"] if isinstance(answer, dict) else answer, "it")
    return [
        ListedForward(row["sandbox"], row["bind_address"], int(row["port"]), int(row["pid"]), bool(row["alive"]))
        for row in rows
        if row["workspace"] == gateway.cli.workspace
    ]
