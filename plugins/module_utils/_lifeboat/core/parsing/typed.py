"""Build dataclasses from JSON, and refuse all that is not of the types that they declare."""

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
    """Raises ValueError for all that is not JSON."""
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def is_int(value: Any) -> bool:
    """JSON's true and false are not."""
    return isinstance(value, int) and not isinstance(value, bool)


def load(cls: type[T], data: Any, where: str) -> T:
    """Raises ValueError, which names the field at fault and never its value."""
    return cast(T, _checked(cls, data, where))


@cache
def _hints(cls: Any) -> dict[str, Any]:
    # Python 3.9 cannot evaluate `X | None`.
    spelt = {name: _OR_NONE.sub(r"Optional[\1]", text) for name, text in cls.__annotations__.items()}
    respelt = type(cls.__name__, (), {"__annotations__": spelt, "__module__": cls.__module__})
    return get_type_hints(respelt, localns={"Optional": Optional})


def _checked(hint: Any, value: Any, where: str) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any or (value is None and type(None) in arguments):
        return value
    if type(None) in arguments:
        return _checked(arguments[0], value, where)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return _instance(hint, _of_type(dict, value, where), where)
    if origin in (dict, Mapping):
        return {key: _checked(arguments[1], item, where) for key, item in _of_type(dict, value, where).items()}
    if origin is tuple and arguments[-1] is not Ellipsis:
        if len(_of_type(list, value, where)) != len(arguments):
            raise ValueError(f"{where} is not a list of {len(arguments)}")
        return tuple(_checked(argument, item, where) for argument, item in zip(arguments, value))
    if origin in (list, tuple, Sequence):
        items = [_checked(arguments[0], item, where) for item in _of_type(list, value, where)]
        return tuple(items) if origin is tuple else items
    return _of_type(hint, value, where)


def _of_type(kind: type, value: Any, where: str) -> Any:
    if type(value) not in ((float, int) if kind is float else (kind,)):
        raise ValueError(f"{where} is not of type {kind.__name__}")
    return value


def _instance(cls: type, data: dict[str, Any], where: str) -> Any:
    hints = _hints(cls)
    for key in data.keys() - hints.keys():
        raise ValueError(f"{where} has the unknown key {key[:40]!r}")
    for field in dataclasses.fields(cls):
        if field.name not in data and field.default is field.default_factory is dataclasses.MISSING:
            raise ValueError(f"{where} lacks {field.name}")
    return cls(**{key: _checked(hints[key], value, f"{where}.{key}") for key, value in data.items()})
