"""Choose among sandboxes with JMESPath."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .schema import Entry, ReportError


def select(sandboxes: list[Entry], expression: Any) -> Any:
    """Return the sandboxes that meet a condition, or the result of an expression that begins with `[`."""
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
        applies_to_list = expression.lstrip().startswith("[")
        return (parsed if applies_to_list else jmespath.compile(f"[?{expression}]")).search(sandboxes)
    except (jmespath.exceptions.JMESPathError, TypeError) as error:
        cause = str(error).partition("\n")[0].removesuffix(", for expression:").rstrip(":")
        raise ReportError(f"cannot evaluate {expression!r}: {cause}") from None


def _check_quoting(tree: Entry, sandboxes: list[Entry]) -> None:
    """Raise ReportError if a value in a comparison is not quoted as a literal.

    In `healthy == false` and `outcome == "planned"`, JMESPath sees two fields, and silently matches nothing.
    """
    keys = set(_keys(sandboxes))
    for node in _nodes(tree):
        if node["type"] == "comparator" and sandboxes:
            left, right = node["children"]
            if right["type"] == "field" and left["type"] != "literal" and (word := right["value"]) not in keys:
                literal = f"`{word}`" if word in ("true", "false", "null") else f"'{word}'"
                raise ReportError(f"no sandbox has the field {word}; to compare with that value, write {literal}")


def _nodes(node: Any) -> Iterator[Entry]:
    """Yield every node of a parsed expression."""
    if isinstance(node, dict):
        yield node
        for child in node["children"]:
            yield from _nodes(child)


def _keys(value: Any) -> Iterator[str]:
    """Yield the dictionary keys at every depth."""
    if isinstance(value, dict):
        yield from value
        yield from _keys(list(value.values()))
    elif isinstance(value, list):
        for child in value:
            yield from _keys(child)
