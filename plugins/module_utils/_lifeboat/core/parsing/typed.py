"""Build dataclasses from JSON, and validate it against the types that they declare."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Optional, TypeVar, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")
_OR_NONE = re.compile(r"(\w+(?:\[.*\])?) \| None")


def parse(text: bytes) -> Any:
    """Parse JSON. Every kind of invalid input raises ValueError."""
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def is_int(value: Any) -> bool:
    """Tell whether a value is an integer. JSON's true and false are not."""
    return isinstance(value, int) and not isinstance(value, bool)


def load(cls: type[T], data: Any, where: str) -> T:
    """Validate parsed JSON, and return it as a `cls`. A ValueError names the field at fault, and never its value."""
    return cast(T, _validated(cls, data, where))


@cache
def _hints(cls: Any) -> dict[str, Any]:
    # Python 3.9 cannot evaluate `X | None`.
    annotations = {name: _OR_NONE.sub(r"Optional[\1]", text) for name, text in cls.__annotations__.items()}
    rewritten = type(cls.__name__, (), {"__annotations__": annotations, "__module__": cls.__module__})
    return get_type_hints(rewritten, localns={"Optional": Optional})


def _validated(hint: Any, value: Any, where: str) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any or (value is None and type(None) in arguments):
        return value
    if type(None) in arguments:
        return _validated(arguments[0], value, where)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return _instance(hint, _of_type(dict, value, where), where)
    if origin in (dict, Mapping):
        return {key: _validated(arguments[1], item, where) for key, item in _of_type(dict, value, where).items()}
    if origin is tuple and arguments[-1] is not Ellipsis:
        if len(_of_type(list, value, where)) != len(arguments):
            raise ValueError(f"{where} is not a list of {len(arguments)}")
        return tuple(_validated(argument, item, where) for argument, item in zip(arguments, value))
    if origin in (list, tuple, Sequence):
        items = [_validated(arguments[0], item, where) for item in _of_type(list, value, where)]
        return tuple(items) if origin is tuple else items
    return _of_type(hint, value, where)


def _of_type(kind: type, value: Any, where: str) -> Any:
    if type(value) not in ((float, int) if kind is float else (kind,)):
        raise ValueError(f"{where} is not of type {kind.__name__}")
    return value


def _instance(cls: type, data: dict[str, Any], where: str) -> Any:
    hints = _hints(cls)
    if unknown := data.keys() - hints.keys():
        raise ValueError(f"{where} has the unknown key {min(unknown)[:40]!r}")
    for field in dataclasses.fields(cls):
        is_required = field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
        if is_required and field.name not in data:
            raise ValueError(f"{where} lacks {field.name}")
    return cls(**{key: _validated(hints[key], value, f"{where}.{key}") for key, value in data.items()})
