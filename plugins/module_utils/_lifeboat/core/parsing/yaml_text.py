"""Wrap PyYAML. A target may lack it, and most calls never need it, so it is imported at its first use."""

from __future__ import annotations

import importlib
from functools import cache
from typing import Any

from .. import private_packages
from ..io import bounded


@cache
def _pyyaml() -> Any:
    try:
        with private_packages.on_path():
            return importlib.import_module("yaml")
    except ImportError:
        return None


def is_available() -> bool:
    return _pyyaml() is not None


def parse(text: bytes, subject: str, *, limited: bool = True) -> Any:
    """Parse YAML. Raises ValueError, which never quotes the text, or a Failure for a document that is too large."""
    if (yaml := _pyyaml()) is None:
        raise ValueError(f"{subject} cannot be read without PyYAML")
    try:
        if limited:
            _check_size(yaml, text, subject)
        return yaml.safe_load(text)
    # PyYAML lets Python's own errors through, for a date such as 2026-13-01 or a tag that does not fit its value.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError, OverflowError) as error:
        line = getattr(getattr(error, "problem_mark", None), "line", None)
        raise ValueError(f"{subject} is not valid YAML{'' if line is None else f' at line {line + 1}'}") from error


def dump(data: Any) -> bytes:
    """Serialize data that `parse` has read, so PyYAML is known to be there."""
    return str(_pyyaml().safe_dump(data, sort_keys=False, allow_unicode=True)).encode()


def _check_size(yaml: Any, text: bytes, subject: str) -> None:
    """Raise if a document is too large or too deep with its aliases expanded. A few lines can stand for billions."""
    count = 0
    sizes: dict[str, int] = {}
    enclosing: list[tuple[str, int]] = []
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            enclosing.append((str(event.anchor), count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = enclosing.pop()
            sizes[anchor] = count - before
        if isinstance(event, yaml.NodeEvent):
            count += sizes.get(str(event.anchor), 1) if isinstance(event, yaml.AliasEvent) else 1
        if count > bounded.PROFILE_VALUES:
            raise bounded.limit_exceeded(f"{subject}, with its aliases written out,", bounded.PROFILE_VALUES, "values")
        if len(enclosing) > bounded.PROFILE_DEPTH:
            raise bounded.limit_exceeded(subject, bounded.PROFILE_DEPTH, "levels of nesting")
