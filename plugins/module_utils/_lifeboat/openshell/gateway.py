"""One OpenShell gateway: its version, its sandbox records, and the labels on their containers."""

from __future__ import annotations

import base64
import json
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from ..core.errors import Code, Failure
from ..core.text import without_colour
from ..engine.container import Container
from .cli import Cli

MANAGED = "openshell.ai/managed-by=openshell"
ID_LABEL, NAME_LABEL, WORKSPACE_LABEL = (f"openshell.ai/sandbox-{key}" for key in ("id", "name", "workspace"))

# Earlier releases have no Stopped phase to shield a swap. In later ones, Error is final.
_OLDEST, _NEWEST = (0, 0, 105), (0, 0, 110)
_PAGE = 100
_TOKEN_MOUNT = "/etc/openshell/auth/sandbox.jwt"
# A token must outlast the work, because the last start logs in with it too.
_TOKEN_MARGIN_SECONDS = 600


@dataclass(frozen=True)
class Record:
    id: str
    name: str
    phase: str


def is_managed(labels: dict[str, str]) -> bool:
    return ID_LABEL in labels or "openshell.managed" in labels


def check_version(part: str, text: str) -> str:
    found = re.search(r"(\d+)\.(\d+)\.(\d+)\S*", without_colour(text))
    if not found or not _OLDEST <= tuple(map(int, found.groups())) <= _NEWEST:
        version = found[0] if found else "of an unknown version"
        supported = " to ".join(".".join(map(str, limit)) for limit in (_OLDEST, _NEWEST))
        message = f"the OpenShell {part} is {version}, and only {supported} on Docker can be handled safely"
        raise Failure(Code.OPENSHELL_VERSION_UNSUPPORTED, message)
    return found[0]


def connect(cli: Cli) -> tuple[Cli, str]:
    """A CLI that names its gateway from now on, and that gateway's version."""
    check_version("CLI", cli.must("read the CLI's version", "--version"))
    status = cli.json("reach the gateway", "status")
    status = status if isinstance(status, dict) else {}
    if status.get("status") != "connected":
        name = status.get("gateway") or cli.gateway or "(none selected)"
        raise Failure(Code.GATEWAY_UNREACHABLE, f"gateway {name} is {status.get('status') or 'not answering'}")
    return cli.on(cli.gateway or status["gateway"]), check_version("gateway", str(status.get("version")))


def records(cli: Cli) -> dict[str, Record]:
    found: dict[str, Record] = {}
    for offset in count(0, _PAGE):
        page = cli.json("list sandboxes", "sandbox", "list", "--limit", str(_PAGE), "--offset", str(offset))
        try:
            found.update({row["name"]: Record(row["id"], row["name"], row["phase"]) for row in page})
        except (KeyError, TypeError) as error:
            raise Failure(Code.OPENSHELL_FAILED, "cannot list sandboxes: the answer has an unknown shape") from error
        if len(page) < _PAGE:
            break
    return found


def check_token(container: Container) -> None:
    """A supervisor logs in with this file at every start, and nothing renews it."""
    for mount in container.mounts:
        if (
            mount["Destination"] == _TOKEN_MOUNT
            and _expiry(Path(mount["Source"])) < time.time() + _TOKEN_MARGIN_SECONDS
        ):
            message = f"the sandbox's token {mount['Source']} has expired or is about to, so it could not log in again"
            raise Failure(Code.TOKEN_EXPIRED, message)


def _expiry(token_file: Path) -> float:
    with suppress(OSError, ValueError, IndexError, AttributeError, TypeError):
        claims = token_file.read_text().strip().split(".")[1]
        return float(json.loads(base64.urlsafe_b64decode(claims + "==")).get("exp") or "inf")
    return float("inf")
