"""List the gateways that a user's CLI knows, and read a gateway's version and sandbox records."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from ..core.errors import Code, Failure, unknown_answer
from ..core.io import bounded
from ..core.known_secrets import quoted
from ..core.memo import Recent, cached_property
from ..core.parsing import typed
from .cli import Cli, find_executable
from .containers import port_of
from .versions import Generation, Version

T = TypeVar("T")

_PAGE_SIZE = 100
# The gateway itself polls its containers no more often.
_CACHE_SECONDS = 2.0
_LOCAL_HOSTS = ("127.0.0.1", "localhost", "::1")


@dataclass(frozen=True)
class SandboxRecord:
    """A gateway's record of one sandbox."""

    id: str
    name: str
    phase: str
    # The gateway increments it at each write. It is 0 where the CLI does not show it.
    version: int = 0


class Registration(NamedTuple):
    """A gateway in `openshell gateway list`."""

    name: str
    endpoint: str
    selected: bool

    @property
    def port(self) -> int | None:
        return port_of(self.endpoint)

    @property
    def is_local(self) -> bool:
        with suppress(ValueError):
            return urlsplit(self.endpoint).hostname in _LOCAL_HOSTS
        return False


class Installation:
    """The user's `openshell` CLI. Nothing here contacts a gateway."""

    def __init__(self, given: str | None, workspace: str, unregistered: Registration | None = None) -> None:
        """Keep the CLI's path. `unregistered` is a gateway that the CLI does not know, and reaches by its endpoint."""
        self._given, self._workspace, self._unregistered = given, workspace, unregistered
        self.recent = Recent(_CACHE_SECONDS)

    @cached_property
    def executable(self) -> str:
        return find_executable(self._given)

    @cached_property
    def version(self) -> Version:
        return Version.parse(Cli(self.executable).run_checked("read the CLI's version", "--version"))

    @cached_property
    def registrations(self) -> dict[str, Registration]:
        """Return the gateways that the CLI knows, by name."""
        if self._unregistered:
            return {self._unregistered.name: self._unregistered}
        listed = Cli(self.executable).json("list gateways", "gateway", "list")
        try:
            rows = _rows(listed["gateways"] if isinstance(listed, dict) else listed)
            found = (
                Registration(_text(row, "name"), _text(row, "endpoint").rstrip("/"), bool(row.get("active")))
                for row in rows
            )
            return {registration.name: registration for registration in found}
        except (KeyError, ValueError) as error:
            raise _unknown_format("list gateways") from error

    def gateway(self, name: str) -> Gateway:
        workspace = self._workspace if self.version.has_workspaces else None
        if self._unregistered and self._unregistered.name == name:
            return Gateway(self, name, Cli(self.executable, None, workspace, self._unregistered.endpoint))
        return Gateway(self, name, Cli(self.executable, name, workspace))


@dataclass
class Gateway:
    """One gateway, reached through the CLI."""

    installation: Installation
    name: str
    cli: Cli

    @property
    def registration(self) -> Registration | None:
        return self.installation.registrations.get(self.name)

    def cached(self, key: str, fetch: Callable[[], T]) -> T:
        """Return the result of `fetch`, briefly cached for all sandboxes that are inspected in parallel.

        Never use this after a change.
        """
        return self.installation.recent.get((self.name, key), fetch)

    @cached_property
    def version(self) -> Version:
        """Return the gateway's version. Raise if it is unreachable, or if the CLI is too old for it."""
        version = self.cached("version", self._query_version)
        cli_version = self.installation.version
        # An old CLI cannot stop a sandbox, and a stop by the engine can break one for good on a newer gateway.
        if cli_version.generation is Generation.ENGINE_DRIVEN and version.generation is not Generation.ENGINE_DRIVEN:
            message = (
                f"the OpenShell CLI is {cli_version.text}, which cannot drive gateway {self.name} at {version.text}"
            )
            raise Failure(Code.OPENSHELL_VERSION_UNSUPPORTED, message, hint="Install the CLI of the gateway's release.")
        return version

    def _query_version(self) -> Version:
        """Ask the gateway for its version, and raise unless it is connected."""
        cli = self.cli._replace(workspace=None)
        doing = f"reach gateway {self.name}"
        if self.installation.version.has_json_status:
            status = cli.json(doing, "status")
        else:
            lines = (line.lower().partition(": ") for line in cli.run_checked(doing, "status").splitlines())
            status = {key.strip(): value.strip() for key, _separator, value in lines}
        state = status.get("status") if isinstance(status, dict) else None
        if state == "not_configured":
            raise Failure(
                Code.GATEWAY_UNREACHABLE, f"gateway {self.name} is not in this user's `openshell gateway list`"
            )
        if state != "connected":
            raise Failure(Code.GATEWAY_UNREACHABLE, f"gateway {self.name} is {quoted(str(state or 'not answering'))}")
        return Version.parse(str(status.get("version")))

    def records(self) -> dict[str, SandboxRecord]:
        """Return the gateway's current sandbox records, by name."""
        by_token = self.installation.version.may_be_0_1
        try:
            rows = self._pages_by_token() if by_token else self._pages_by_offset()
            return {record.name: record for record in map(_record, rows)}
        except (KeyError, TypeError, ValueError) as error:
            raise _unknown_format("list sandboxes") from error

    def recent_records(self) -> dict[str, SandboxRecord]:
        """Return the records from the cache that `shared` describes."""
        return self.cached("records", self.records)

    def _page(self, *arguments: str) -> Any:
        return self.cli.json("list sandboxes", "sandbox", "list", *arguments)

    def _pages_by_offset(self) -> Iterator[Any]:
        for offset in range(0, bounded.LISTED_SANDBOXES + 1, _PAGE_SIZE):
            yield from (page := _rows(self._page("--limit", str(_PAGE_SIZE), "--offset", str(offset))))
            if len(page) < _PAGE_SIZE:
                return
        raise self._too_many()

    def _pages_by_token(self) -> Iterator[Any]:
        page = self._page()
        if isinstance(page, list):
            yield from _rows(page) if len(page) < _PAGE_SIZE else self._pages_by_offset()
            return
        for _page in range(bounded.LISTED_SANDBOXES // _PAGE_SIZE):
            yield from _rows(page["sandboxes"])
            if not (token := page.get("next_page_token")):
                return
            page = self._page(f"--page-token={token}")
        raise self._too_many()

    def _too_many(self) -> Failure:
        return bounded.limit_exceeded(f"the list of gateway {self.name}", bounded.LISTED_SANDBOXES, "sandboxes")


def _rows(answer: Any) -> list[dict[str, Any]]:
    """Return a reply as a list of objects. An empty object or string is an error, and does not mean "no rows"."""
    return typed.load(list[dict[str, Any]], answer, "it")


def _record(row: dict[str, Any]) -> SandboxRecord:
    version = row["resource_version"] if typed.is_int(row.get("resource_version")) else 0
    return SandboxRecord(_text(row, "id"), _text(row, "name"), _text(row, "phase"), version)


def _text(row: dict[str, Any], key: str) -> str:
    if not (text := typed.load(str, row[key], key)) or not text.isprintable():
        raise ValueError(key)
    return text


def _unknown_format(doing: str) -> Failure:
    return unknown_answer(f"cannot {doing}: the answer has an unknown format")
