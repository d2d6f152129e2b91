"""Validate a journal's values. They end up in the engine's URLs and in file names, and they choose the next action."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from ..core.parsing import typed
from ..engine.container import PAUSED, RUNNING, STOPPED
from ..state.format.manifest import HEALTHY, UNHEALTHY, UNKNOWN
from ..state.format.reader import ID_PATTERN

Test = Callable[[Any], object]


def _matches(pattern: str) -> Test:
    return lambda value: isinstance(value, str) and re.fullmatch(pattern, value)


def _one_of(*choices: str) -> Test:
    return lambda value: value in choices


def _or_null(test: Test) -> Test:
    return lambda value: value is None or test(value)


def _each(test: Test) -> Test:
    return lambda values: all(map(test, values))


def _has_keys(**tests: Test) -> Test:
    return lambda value: all(test(value.get(key)) for key, test in tests.items())


def _is_count(value: Any) -> bool:
    return typed.is_int(value) and value >= 0


def _is_port(value: Any) -> bool:
    return typed.is_int(value) and 0 < value < 65536


def _is_seconds(value: Any) -> bool:
    return bool(0 <= value < 1e15)


def _are_binds(binds: dict[str, str]) -> bool:
    ports = (re.fullmatch("[0-9]{1,5}", port) and int(port) for port in binds)
    return all(map(_is_port, ports)) and all(map(_is_bind, binds.values()))


def _is_bind(bind: str) -> bool:
    """Return whether the text can be a bind address.

    A forward that someone else started may be bound to a host name, or to `*`.
    """
    return bool(re.fullmatch(r"[\w*\[:][\w.:%\[\]-]*", bind))


_CONTAINER, _BACKUP = _matches("[0-9a-f]{64}"), _matches(ID_PATTERN.pattern)
_RESTORED = _matches(rf"{ID_PATTERN.pattern}(\+[0-9a-f]+)?")
_NAME, _PATH = _matches("[A-Za-z0-9][A-Za-z0-9_.-]*"), _matches("/[^\0\ud800-\udc7f\udd00-\udfff]*")
_IMAGE = _matches(r"\w[\w.:/@\[\]+-]*")
_RUN_STATE, _ENDING = _one_of(RUNNING, PAUSED, STOPPED), _one_of("committed", "rolled_back")

# By the name of a field, at any depth. Each test is given a value of the declared type, and never null.
_TESTS: dict[str, Test] = {
    **dict.fromkeys(("old_id", "new_id", "container_id", "restored_id"), _CONTAINER),
    **dict.fromkeys(("backup_id", "safety_id", "after_backup", "rewinds_to"), _BACKUP),
    **dict.fromkeys(("id", "name", "container_name", "old_sandbox_id", "new_sandbox_id"), _NAME),
    **dict.fromkeys(("old_image_id", "image_id", "image_name"), _IMAGE),
    **dict.fromkeys(("run_state", "run_state_after"), _RUN_STATE),
    **dict.fromkeys(("lease_seconds", "until", "settle"), _is_seconds),
    **dict.fromkeys(("forwards", "binds"), _are_binds),
    **dict.fromkeys(("stopped_forwards", "listed_forwards"), _each(_is_port)),
    **dict.fromkeys(("gateway", "workspace"), _matches("[^\0\ud800-\udfff]*")),
    "restore_key": _RESTORED,
    "new_volumes": _each(_NAME),
    "ending": _ENDING,
    "old_health": _one_of(HEALTHY, UNHEALTHY, UNKNOWN),
    "variant": _matches("[0-9a-f]*"),
    "store": _PATH,
    **dict.fromkeys(("paths", "host_mounts"), _each(_PATH)),
    "outside_changes": _one_of("save", "carry", "refuse", "ignore"),
    "restart_policy": _has_keys(Name=_matches("[a-z-]+"), MaximumRetryCount=_is_count),
    "endings": _each(_has_keys(id=_NAME, state=_ENDING, old_id=_CONTAINER, new_id=_or_null(_CONTAINER))),
    "restores": _each(lambda pair: len(pair) == 2 and _RESTORED(pair[0]) and _CONTAINER(pair[1])),
}


def check(record: Any, where: str) -> None:
    """Validate a dataclass recursively. Raise ValueError, which names the field at fault and never its value."""
    for name in record.__dataclass_fields__:
        value = getattr(record, name)
        if hasattr(value, "__dataclass_fields__"):
            check(value, f"{where}.{name}")
        elif value is not None and name in _TESTS and not _TESTS[name](value):
            raise ValueError(f"{where}.{name} has a value that no release writes")
