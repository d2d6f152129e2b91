"""The retention rules of a call. One that gives none must not thin out what a timer's rules have kept."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ..core.errors import host_io
from ..core.io import bounded
from ..core.io.durable import make_private_folder, replace_file
from ..core.parsing import times, typed
from ..sandbox.options import at_least
from ..sandbox.sandbox import Sandbox
from ..state.store.retention import Rules
from ..state.store.store import Store

_FILE = "retention.json"
_LEAST = {"keep": 1, "keep_daily": 0, "keep_weekly": 0}


@dataclass(frozen=True)
class EffectiveRetention:
    store: Rules = field(default_factory=Rules)
    restic: Rules = field(default_factory=Rules)

    def __or__(self, other: EffectiveRetention) -> EffectiveRetention:
        return EffectiveRetention(self.store | other.store, self.restic | other.restic)


@dataclass(frozen=True)
class RequestedRetention:
    store: dict[str, Any]
    restic: dict[str, Any] | None

    @classmethod
    def checked(cls, params: Mapping[str, Any]) -> RequestedRetention:
        return cls(_rules_in(params), _rules_in(params["restic"]) if params["restic"] else None)


def _rules_in(options: Mapping[str, Any]) -> dict[str, Any]:
    rules = {
        name: at_least(least, dict(options), name) for name, least in _LEAST.items() if options.get(name) is not None
    }
    within = options.get("keep_within")
    return {**rules, **({} if within is None else {"keep_within": times.span(within, "keep_within")})}


def _read(sandbox: Sandbox, file: Path) -> dict[str, EffectiveRetention]:
    try:
        with host_io(f"read {file}"):
            text = bounded.read_file(file, bounded.SMALL_FILE_BYTES) if file.exists() else b"{}"
        return {key: typed.load(EffectiveRetention, rules, "rules") for key, rules in typed.parse(text).items()}
    except (ValueError, AttributeError):
        sandbox.warn(f"{file} is malformed, so the retention rules in it are not known")
        return {}


def _places(sandbox: Sandbox, store: Store) -> list[tuple[Path, str]]:
    """Return each file that has the rules, and their key in it. Either may be lost while there are backups to keep."""
    beside_backups = store.folder / f".retention-{store.lineage[-1].key}.json"
    return [(sandbox.folder / _FILE, str(store.root)), (beside_backups, "rules")]


def standing(sandbox: Sandbox, store: Store) -> EffectiveRetention:
    beside_journal, beside_backups = (
        _read(sandbox, file).get(key, EffectiveRetention()) for file, key in _places(sandbox, store)
    )
    return beside_journal | beside_backups


def resolve(sandbox: Sandbox, store: Store, given: RequestedRetention) -> EffectiveRetention:
    """Return the rules for this call, which has the lock. What is remembered never keeps less than the default."""
    earlier = standing(sandbox, store)
    here = Rules(**given.store) if given.store else earlier.store
    there = earlier.restic
    if given.restic is not None:
        there = replace(here, **given.restic) if given.restic or given.store else there | here
    later = EffectiveRetention(here, there) | EffectiveRetention()
    for file, key in () if sandbox.report.check_mode else _places(sandbox, store):
        if (known := _read(sandbox, file)).get(key, EffectiveRetention()) != later:
            text = json.dumps({each: asdict(rules) for each, rules in {**known, key: later}.items()})
            with sandbox.warn_on_failure("remember the retention rules"), host_io(f"write {file}"):
                make_private_folder(file.parent)
                replace_file(file, text.encode())
    return EffectiveRetention(here, there)
