"""The gateways that a user's CLI knows, and one gateway's version and sandbox records."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any
from urllib.parse import urlsplit

from ..core.errors import Code, Failure
from ..core.memo import cached
from .cli import Cli, find_executable
from .containers import port_of
from .versions import Regime, Version

_PAGE = 100
_THIS_HOST = ("127.0.0.1", "localhost", "::1")


@dataclass(frozen=True)
class Record:
    id: str
    name: str
    phase: str


@dataclass(frozen=True)
class Registration:
    name: str
    endpoint: str
    selected: bool

    @property
    def port(self) -> int | None:
        return port_of(self.endpoint)

    @property
    def is_local(self) -> bool:
        return urlsplit(self.endpoint).hostname in _THIS_HOST


class Installation:
    """The user's `openshell`. Nothing here talks to a gateway."""

    def __init__(self, given: str | None, workspace: str) -> None:
        self._given, self._workspace = given, workspace

    @cached
    def executable(self) -> str:
        return find_executable(self._given)

    @cached
    def version(self) -> Version:
        return Version.parse(Cli(self.executable).must("read the CLI's version", "--version"))

    @cached
    def registrations(self) -> dict[str, Registration]:
        listed = Cli(self.executable).json("list gateways", "gateway", "list")
        try:
            rows = listed["gateways"] if isinstance(listed, dict) else listed
            found = (Registration(row["name"], row["endpoint"].rstrip("/"), bool(row.get("active"))) for row in rows)
            return {registration.name: registration for registration in found}
        except (KeyError, TypeError, AttributeError) as error:
            raise _unknown_shape("list gateways") from error

    def gateway(self, name: str) -> Gateway:
        return Gateway(self, name, Cli(self.executable, name, self._workspace if self.version.has_workspaces else None))


@dataclass
class Gateway:
    installation: Installation
    name: str
    cli: Cli

    @property
    def registration(self) -> Registration | None:
        return self.installation.registrations.get(self.name)

    @cached
    def version(self) -> Version:
        version, own = self._ask_version(), self.installation.version
        # An old CLI cannot stop a sandbox, and a stop by the engine can be the end of one on a newer gateway.
        if own.regime is Regime.ENGINE_DRIVEN and version.regime is not Regime.ENGINE_DRIVEN:
            message = f"the OpenShell CLI is {own.text}, which cannot drive gateway {self.name} at {version.text}"
            raise Failure(Code.OPENSHELL_VERSION_UNSUPPORTED, message, hint="Install the CLI of the gateway's release.")
        return version

    def _ask_version(self) -> Version:
        """Fails unless the gateway answers now."""
        cli, doing = Cli(self.cli.executable, self.name), f"reach gateway {self.name}"
        if self.installation.version.has_json_status:
            status = cli.json(doing, "status")
        else:
            lines = re.findall(r"(?m)^\s*(\w+): +(.*?)\s*$", cli.must(doing, "status"))
            status = {key.lower(): value.lower() for key, value in lines}
        state = status.get("status") if isinstance(status, dict) else None
        if state == "not_configured":
            raise Failure(
                Code.GATEWAY_UNREACHABLE, f"gateway {self.name} is not in this user's `openshell gateway list`"
            )
        if state != "connected":
            raise Failure(Code.GATEWAY_UNREACHABLE, f"gateway {self.name} is {state or 'not answering'}")
        return Version.parse(str(status.get("version")))

    def records(self) -> dict[str, Record]:
        by_token = self.installation.version.may_be_0_1
        try:
            rows = self._pages_by_token() if by_token else self._pages_by_offset()
            return {row["name"]: Record(row["id"], row["name"], row["phase"]) for row in rows}
        except (KeyError, TypeError, AttributeError) as error:
            raise _unknown_shape("list sandboxes") from error

    def _page(self, *arguments: str) -> Any:
        return self.cli.json("list sandboxes", "sandbox", "list", *arguments)

    def _pages_by_offset(self) -> Iterator[Any]:
        for offset in count(0, _PAGE):
            yield from (page := self._page("--limit", str(_PAGE), "--offset", str(offset)))
            if len(page) < _PAGE:
                return

    def _pages_by_token(self) -> Iterator[Any]:
        page = self._page()
        if isinstance(page, list):
            yield from page if len(page) < _PAGE else self._pages_by_offset()
            return
        yield from page["sandboxes"]
        while token := page.get("next_page_token"):
            page = self._page(f"--page-token={token}")
            yield from page["sandboxes"]


def _unknown_shape(doing: str) -> Failure:
    return Failure(Code.OPENSHELL_FAILED, f"cannot {doing}: the answer has an unknown shape")
