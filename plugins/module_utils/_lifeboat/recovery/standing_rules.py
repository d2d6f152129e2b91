"""The retention rules of a call. One that gives none must not thin out what a timer's rules have kept."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ..core import times, typed
from ..core.durable import replace_file
from ..core.errors import host_io
from ..state.retention import Rules
from ..state.store import Store
from .options import at_least
from .sandbox import Sandbox

_FILE = "retention.json"
_LEAST = {"keep": 1, "keep_daily": 0, "keep_weekly": 0}


@dataclass(frozen=True)
class Standing:
    store: Rules = field(default_factory=Rules)
    restic: Rules = field(default_factory=Rules)


@dataclass(frozen=True)
class Given:
    store: dict[str, Any]
    restic: dict[str, Any] | None

    @classmethod
    def checked(cls, params: Mapping[str, Any]) -> Given:
        return cls(_rules_in(params), _rules_in(params["restic"]) if params["restic"] else None)


def _rules_in(options: Mapping[str, Any]) -> dict[str, Any]:
    rules = {
        name: at_least(least, dict(options), name) for name, least in _LEAST.items() if options.get(name) is not None
    }
    within = options.get("keep_within")
    return {**rules, **({} if within is None else {"keep_within": times.span(within, "keep_within")})}


def _read(sandbox: Sandbox) -> dict[str, Standing]:
    """By store."""
    try:
        with host_io(f"read {sandbox.folder / _FILE}"):
            text = (sandbox.folder / _FILE).read_bytes() if (sandbox.folder / _FILE).exists() else b"{}"
        return {store: typed.load(Standing, rules, "rules") for store, rules in typed.parse(text).items()}
    except (ValueError, AttributeError):
        sandbox.warn(f"{sandbox.folder / _FILE} is malformed, so the retention rules given earlier are not known")
        return {}


def standing(sandbox: Sandbox, store: Store) -> Standing:
    return _read(sandbox).get(str(store.root), Standing())


def settle(sandbox: Sandbox, store: Store, given: Given) -> Standing:
    """The rules for this call, which needs the sandbox's lock. What is remembered never keeps less than the default."""
    known = _read(sandbox)
    earlier = known.get(str(store.root), Standing())
    here = Rules(**given.store) if given.store else earlier.store
    there = earlier.restic
    if given.restic is not None:
        there = replace(here, **given.restic) if given.restic or given.store else there | here
    if (later := Standing(here | Rules(), there | Rules())) != earlier and not sandbox.report.check_mode:
        text = json.dumps({root: asdict(rules) for root, rules in {**known, str(store.root): later}.items()})
        with sandbox.attempting("remember the retention rules"), host_io(f"write {sandbox.folder / _FILE}"):
            replace_file(sandbox.folder / _FILE, text.encode())
    return Standing(here, there)
