"""Copy the user settings that a manifest allows into the file that a new image generated. No I/O."""

from __future__ import annotations

import datetime
import importlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

_TYPES = {"boolean": (bool,), "string": (str,), "integer": (int,), "number": (int, float)}


def merged(saved: bytes, fresh: bytes, rules: Mapping[str, Any], *, is_json: bool) -> bytes:
    """Return `fresh` with the allowed keys of `saved`. Raise ValueError if they cannot be merged."""
    parse = json.loads if is_json else _parse_toml
    saved_settings, result = parse(saved.decode("utf-8-sig")), parse(fresh.decode("utf-8-sig"))
    if not (isinstance(saved_settings, dict) and isinstance(result, dict)):
        raise ValueError("it is not a table of settings")
    headers = list(itertools.takewhile(lambda line: line.startswith("#"), fresh.decode("utf-8-sig").splitlines()))
    _check_generated(result, headers, rules)
    unchanged = repr(result)
    for rule in rules.get("user_keys") or ():
        *tables, key = rule["key"].split(".")
        source = saved_settings
        for name in tables:
            source = source[name] if isinstance(source.get(name), dict) else {}
        if key in source and _is_allowed(source[key], rule):
            target = result
            for name in tables:
                if not isinstance(target := target.setdefault(name, {}), dict):
                    raise ValueError(f"in the image's file, {name} is not a table")
            target[key] = source[key]
    if repr(result) == unchanged:
        return fresh
    text = json.dumps(result, indent=2, ensure_ascii=False) if is_json else "\n".join([*headers, *_toml_lines(result)])
    if parse(text) != result:
        raise ValueError("it holds a value that cannot be written back")
    return text.encode() + b"\n"


def _check_generated(fresh: dict[str, Any], headers: list[str], rules: Mapping[str, Any]) -> None:
    """Raise ValueError unless the image's file has the tables and header lines that the rules require."""
    for table in rules.get("require_fresh_tables") or ():
        if not isinstance(fresh.get(table), dict):
            raise ValueError(f"the image's file lacks the table {table}")
    for line, wanted in zip([*headers, *[""] * 100], rules.get("require_fresh_headers") or ()):
        rule = {"value": wanted} if isinstance(wanted, str) else wanted
        if not (line.startswith(rule["value"]) if rule.get("match") == "prefix" else line == rule["value"]):
            raise ValueError("the image's file does not begin as a generated one does")


def _is_allowed(value: Any, rule: Mapping[str, Any]) -> bool:
    if rule["type"] == "enum":
        # PyYAML reads a manifest's bare `off` and `on` as booleans.
        return value in [("off", "on")[each] if isinstance(each, bool) else each for each in rule["values"]]
    if type(value) not in _TYPES.get(rule["type"], ()):
        return False
    if isinstance(value, str):
        return bool(len(value) <= rule.get("max_length", len(value)))
    return bool(rule.get("min", value) <= value <= rule.get("max", value))


def _parse_toml(text: str) -> Any:
    for name in ("tomllib", "tomli"):
        with suppress(ImportError):
            return importlib.import_module(name).loads(text)
    raise ValueError("reading TOML needs Python 3.11, or the package tomli")


def _toml_lines(table: dict[str, Any], prefix: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield a table as lines of TOML. Python has no TOML writer, and targets have no package for it."""
    if prefix:
        yield f"\n[{'.'.join(map(_toml_key, prefix))}]"
    for key, value in table.items():
        if not isinstance(value, dict):
            yield f"{_toml_key(key)} = {_toml_value(value)}"
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _toml_lines(value, (*prefix, key))


def _toml_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _toml_value(key)


def _toml_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml_key(key)} = {_toml_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml_value, value)) + "]"
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
