"""Decide which hosts of a rollout go next, and when it halts."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .entries import Host

_AMOUNT = re.compile(r"(\d{1,9})(%?)")
_DEFAULTS = {
    "lifeboat_canaries": 1,
    "lifeboat_batches": [2, 4, 8, 16, 32],
    "lifeboat_failure_budget": 0,
    "lifeboat_station_batch": 1,
}
# For work that stops nothing.
_ALL_AT_ONCE = {**dict.fromkeys(_DEFAULTS, "100%"), "lifeboat_canaries": 0}
_STARTS = ("start", "start-forward", "start-gateway")
VARIABLES = tuple(_DEFAULTS)


def _amount(value: Any, variable: str, *, least: int, of: int) -> int:
    """Parse a count, or a percentage of `of`. Raise ValueError if it is invalid."""
    match = _AMOUNT.fullmatch(str(value).strip())
    if not match or int(match[1]) < least:
        raise ValueError(f"{variable} takes a whole number of at least {least}, or a percentage, and not {value!r}")
    return max(least, int(match[1]) * of // 100) if match[2] else int(match[1])


@dataclass(frozen=True)
class RolloutRules:
    """The sizes of a rollout's stages, and its failure budget, as numbers of hosts."""

    canaries: int
    batches: list[int]
    budget: int
    station_batch: int

    @classmethod
    def of(cls, variables: Mapping[str, Any], due: int, *, is_harmless: bool = False) -> RolloutRules:
        """Return the rules that the variables give. A percentage is of the `due` hosts that have work to do."""
        defaults = _ALL_AT_ONCE if is_harmless else _DEFAULTS
        given = {
            name: default if variables.get(name) is None else variables[name] for name, default in defaults.items()
        }
        sizes = given["lifeboat_batches"]
        if isinstance(sizes, str):
            sizes = sizes.split(",")
        elif not isinstance(sizes, Sequence):
            sizes = [sizes]

        def one(name: str, least: int) -> int:
            return _amount(given[name], name, least=least, of=due)

        batches = [_amount(size, "lifeboat_batches", least=1, of=due) for size in sizes or [None]]
        return cls(
            one("lifeboat_canaries", 0), batches, one("lifeboat_failure_budget", 0), one("lifeboat_station_batch", 1)
        )


def order_hosts(hosts: Sequence[Host]) -> list[Host]:
    """Return the hosts that have work due, the best canary first and Stations last.

    A host whose last repair failed, or that has only a wait or a save due, makes a poor canary.
    """

    def rank(host: Host) -> tuple[bool, bool, bool]:
        is_promising = any(set(host.sandboxes[key]["plan"]) - {"save", "wait"} for key in host.due)
        return host.platform == "station", host.failed_before, not is_promising

    return sorted((host for host in hosts if host.due), key=rank)


def reason_to_halt(rules: RolloutRules, failed: Sequence[str], *, last_was_canary: bool) -> str | None:
    """Return why the rollout must halt, or None if it may continue."""
    if failed and last_was_canary:
        return f"the canary {failed[-1]} failed"
    if len(failed) > rules.budget:
        named = ", ".join(failed[:5]) + (" and others" if len(failed) > 5 else "")
        return f"the work failed on {named}, which is over lifeboat_failure_budget ({rules.budget})"
    return None


def continues_after_halt(host: Host, goal: str, failed: Sequence[Host]) -> bool:
    """Return whether a host only needs to be started, which cannot repeat what went wrong elsewhere."""
    done = {action["action"] for each in failed for sandbox in each.sandboxes.values() for action in sandbox["actions"]}
    harmless = {*_STARTS, *({"revive"} - done)}
    return goal in ("recover", "start") and all(set(host.sandboxes[key]["plan"]) <= harmless for key in host.due)


def stages(rules: RolloutRules, passed: int, waiting: Sequence[str], stations: Sequence[str]) -> dict[str, list[str]]:
    """Return the hosts that each stage would take, if it began now."""
    if passed < rules.canaries:
        return {"canary": list(waiting)}
    station_names = set(stations)
    return {
        "batch": [name for name in waiting if name not in station_names],
        "station": [name for name in waiting if name in station_names],
    }
