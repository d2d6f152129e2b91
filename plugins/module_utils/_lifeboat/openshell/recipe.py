"""Read what a gateway knows of a sandbox: its policy, providers, labels, settings and services."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ..core.errors import Code, Failure
from ..core.parsing import typed
from ..core.text import redact
from .cli import Cli
from .gateway import Gateway

# `service list` returns one page of this size by default, and does not say that there are more.
_SERVICES_PER_PAGE, _MAX_SERVICES = 100, 10_000
# It marks a sandbox that a rebuild has made.
REBUILD_LABEL = "lifeboat.rebuild"
UNNAMED_SERVICE = "-"
_GATEWAYS_ANNOTATIONS = "internal.openshell.ai/"


@dataclass
class Recipe:
    """What the gateway knows of a sandbox. The container's settings, with its variables' values, stay in the backup."""

    policy: dict[str, Any]
    providers: list[str]
    labels: dict[str, str]
    settings: dict[str, str]
    # The port of each service by its name.
    services: dict[str, str]
    # The rest exists from 0.1 on. The services are those whose mode is not the default.
    authorization_modes: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    restarts: str = "never"

    def without_credentials(self, warn: Callable[[str], None] = lambda _message: None) -> Recipe:
        """Return a copy without the values that look like credentials. OpenShell takes these only as arguments."""

        def harmless(kind: str, table: dict[str, str]) -> dict[str, str]:
            secret = [key for key, value in table.items() if redact(value) != value]
            for key in secret:
                warn(f"a rebuild leaves out the {kind} {key}, whose value looks like a credential")
            return {key: value for key, value in table.items() if key not in secret}

        return replace(
            self,
            labels=harmless("label", self.labels),
            settings=harmless("setting", self.settings),
            annotations=harmless("annotation", self.annotations),
        )


def _refused(message: str) -> Failure:
    return Failure(Code.REBUILD_REFUSED, message)


def _parse_table(text: str, first_column: str) -> list[list[str]]:
    """Return a table's rows.

    An empty table is one sentence; other text with no header could hide rows, so it raises.
    """
    header, *rows = [line.split() for line in text.splitlines() if line.strip()]
    if header[0] != first_column and (header[0] != "No" or rows):
        raise ValueError(f"no table with the column {first_column}")
    return rows


def _services(cli: Cli, name: str) -> list[list[str]]:
    rows: list[list[str]] = []
    while len(rows) < _MAX_SERVICES:
        offset = ["--offset", str(len(rows))] if rows else []
        rows += (page := _parse_table(cli.run_checked("list services", "service", "list", name, *offset), "SANDBOX"))
        if len(page) < _SERVICES_PER_PAGE:
            return rows
    raise _refused(f"{name} exposes {_MAX_SERVICES:,} services or more")


def _pages(cli: Cli, key: str, *arguments: str) -> list[Any]:
    """Return every item of a list that OpenShell 0.1 pages by token."""
    items: list[Any] = []
    token: list[str] = []
    for _page in range(_MAX_SERVICES // _SERVICES_PER_PAGE):
        page = cli.json(f"list {key}", *arguments, *token)
        items += typed.load(list[dict[str, Any]], page[key], key)
        if not page.get("next_page_token"):
            return items
        token = [f"--page-token={page['next_page_token']}"]
    raise _refused(f"the list of {key} has too many pages")


def _lists_from_tables(cli: Cli, name: str) -> dict[str, Any]:
    providers = _parse_table(cli.run_checked("list providers", "sandbox", "provider", "list", name), "NAME")
    services = {row[1]: row[2].rpartition(":")[2] for row in _services(cli, name)}
    return {"providers": [row[0] for row in providers], "services": services}


def _lists_from_json(cli: Cli, name: str, record: dict[str, Any]) -> dict[str, Any]:
    services = {each["service"] or UNNAMED_SERVICE: each for each in _pages(cli, "services", "service", "list", name)}
    modes = {service: each.get("authorization_mode") or "strip" for service, each in services.items()}
    annotations = (record.get("annotations") or {}).items()
    return {
        "providers": [each["name"] for each in _pages(cli, "providers", "sandbox", "provider", "list", name)],
        "services": {service: str(each["target_port"]) for service, each in services.items()},
        "authorization_modes": {service: mode for service, mode in modes.items() if mode != "strip"},
        "annotations": {key: value for key, value in annotations if not key.startswith(_GATEWAYS_ANNOTATIONS)},
        "restarts": record.get("restart_policy") or "never",
    }


def read_recipe(gateway: Gateway, name: str) -> Recipe:
    """Read a sandbox's recipe from the gateway."""
    cli = gateway.cli
    try:
        # The effective policy also holds the providers' rules, which `sandbox create` does not take.
        policy = cli.json("read the policy", "policy", "get", name, "--base")
        if policy.get("policy_source") == "global" or not isinstance(policy["policy"], dict):
            raise _refused(f"the policy of {name} itself cannot be read, as happens while a global one is set")
        settings = typed.parse(cli.run_checked("read the settings", "settings", "get", name, "--json").encode())[
            "settings"
        ]
        record = cli.json("read the labels", "sandbox", "get", name)
        labels = {} if record["labels"] is None else record["labels"]
        is_json = gateway.installation.version.may_be_0_1
        recipe = Recipe(
            policy=policy["policy"],
            labels={key: value for key, value in labels.items() if key != REBUILD_LABEL},
            settings={key: str(given["value"]) for key, given in settings.items() if given["scope"] == "sandbox"},
            **_lists_from_json(cli, name, record) if is_json else _lists_from_tables(cli, name),
        )
        # It goes into the journal, which must be able to read it back.
        return typed.load(Recipe, asdict(recipe), "it")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise _refused(f"OpenShell describes {name} in an unknown format ({error!r})") from error
