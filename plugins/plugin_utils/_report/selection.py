"""Choose among sandboxes with JMESPath."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .shape import Entry, ReportError


def select(sandboxes: list[Entry], expression: Any) -> Any:
    try:
        import jmespath  # type: ignore[import-untyped,unused-ignore]
    except ImportError:
        raise ReportError("it needs jmespath on the controller: install it into the Python that runs Ansible") from None
    if not isinstance(expression, str) or not expression.strip():
        raise ReportError("the expression must be text, such as \"outcome == 'planned'\"")
    try:
        # By itself first, so that an error points into what the user wrote.
        parsed = jmespath.compile(expression)
        _check_quoting(parsed.parsed, sandboxes)
        is_whole = expression.lstrip().startswith("[")
        return (parsed if is_whole else jmespath.compile(f"[?{expression}]")).search(sandboxes)
    except (jmespath.exceptions.JMESPathError, TypeError) as error:
        cause = str(error).partition("\n")[0].removesuffix(", for expression:").rstrip(":")
        raise ReportError(f"cannot evaluate {expression!r}: {cause}") from None


def _check_quoting(tree: Entry, sandboxes: list[Entry]) -> None:
    """In `healthy == false` and `outcome == "planned"`, JMESPath sees two fields, and quietly matches nothing."""
    keys = set(_keys(sandboxes))
    for node in _nodes(tree):
        if node["type"] == "comparator" and sandboxes:
            left, right = node["children"]
            if right["type"] == "field" and left["type"] != "literal" and (word := right["value"]) not in keys:
                literal = f"`{word}`" if word in ("true", "false", "null") else f"'{word}'"
                raise ReportError(f"no sandbox has the field {word}; to compare with that value, write {literal}")


def _nodes(node: Any) -> Iterator[Entry]:
    if isinstance(node, dict):
        yield node
        for child in node["children"]:
            yield from _nodes(child)


def _keys(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _keys(child)
