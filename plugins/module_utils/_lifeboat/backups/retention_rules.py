"""Resolve and remember retention rules. A call that gives none must not remove what a timer's rules have kept."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import host_io
from ..core.io import bounded
from ..core.io.durable import make_private_directory, replace_file
from ..core.parsing import times, typed
from ..sandbox.options import at_least
from ..sandbox.sandbox import Sandbox
from ..state.store.retention import Rules
from ..state.store.store import Store

_FILE = "retention.json"
_MINIMUM = {"keep": 1, "keep_daily": 0, "keep_weekly": 0}


@dataclass(frozen=True)
class EffectiveRetention:
    """The rules that apply in the store and in restic. `|` gives rules that keep what either keeps."""

    store: Rules = field(default_factory=Rules)
    restic: Rules = field(default_factory=Rules)

    def __or__(self, other: EffectiveRetention) -> EffectiveRetention:
        return EffectiveRetention(self.store | other.store, self.restic | other.restic)


class RequestedRetention(NamedTuple):
    """The retention options that a call gave. `restic` is None if the call does not use restic."""

    store: dict[str, Any]
    restic: dict[str, Any] | None

    @classmethod
    def checked(cls, params: Mapping[str, Any]) -> RequestedRetention:
        return cls(_rules_in(params), _rules_in(params["restic"]) if params["restic"] else None)


def _rules_in(options: Mapping[str, Any]) -> dict[str, Any]:
    rules = {
        name: at_least(least, dict(options), name) for name, least in _MINIMUM.items() if options.get(name) is not None
    }
    if (within := options.get("keep_within")) is not None:
        rules["keep_within"] = times.span(within, "keep_within")
    return rules


def _read(sandbox: Sandbox, file: Path) -> dict[str, EffectiveRetention]:
    try:
        with host_io(f"read {file}"):
            text = bounded.read_file(file, bounded.SMALL_FILE_BYTES) if file.exists() else b"{}"
        return {key: typed.load(EffectiveRetention, rules, "rules") for key, rules in typed.parse(text).items()}
    except (ValueError, AttributeError):
        sandbox.warn(f"{file} is malformed, so the retention rules in it are not known")
        return {}


def _rule_files(sandbox: Sandbox, store: Store) -> list[tuple[Path, str]]:
    """Return each file that has the rules, and their key in it. Either may be lost while there are backups to keep."""
    beside_backups = store.directory / f".retention-{store.lineage[-1].key}.json"
    return [(sandbox.directory / _FILE, str(store.root)), (beside_backups, "rules")]


def remembered_rules(sandbox: Sandbox, store: Store) -> EffectiveRetention:
    """Return the rules that earlier calls left for this store."""
    beside_journal, beside_backups = (
        _read(sandbox, file).get(key, EffectiveRetention()) for file, key in _rule_files(sandbox, store)
    )
    return beside_journal | beside_backups


def resolve(sandbox: Sandbox, store: Store, given: RequestedRetention) -> EffectiveRetention:
    """Return the rules for this call, which has the lock. What is remembered never keeps less than the default."""
    earlier = remembered_rules(sandbox, store)
    in_store = Rules(**given.store) if given.store else earlier.store
    in_restic = earlier.restic
    if given.restic is not None:
        in_restic = replace(in_store, **given.restic) if (given.restic or given.store) else (in_restic | in_store)
    if not sandbox.report.check_mode:
        _remember(sandbox, store, EffectiveRetention(in_store, in_restic) | EffectiveRetention())
    return EffectiveRetention(in_store, in_restic)


def _remember(sandbox: Sandbox, store: Store, latest: EffectiveRetention) -> None:
    for file, key in _rule_files(sandbox, store):
        if (known := _read(sandbox, file)).get(key, EffectiveRetention()) != latest:
            text = json.dumps({each: asdict(rules) for each, rules in {**known, key: latest}.items()})
            with sandbox.warn_on_failure("remember the retention rules"), host_io(f"write {file}"):
                make_private_directory(file.parent)
                replace_file(file, text.encode())
