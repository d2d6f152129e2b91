"""Replace the credentials that NemoClaw stripped from a snapshot's file with the container's current ones. No I/O."""

from __future__ import annotations

import json
import re
from typing import Any

from ...core.errors import Failure
from ...core.parsing import yaml_text

MARKER = "[STRIPPED_BY_MIGRATION]"
_ASSIGNMENT = re.compile(r"\s*(?:export\s+)?([^=\s#]+)\s*=")
_ABSENT = object()


def is_scanned(path: str) -> bool:
    """Return whether NemoClaw's sanitizer may edit or delete this file, which depends on its extension."""
    return path.lower().endswith((".json", ".yaml", ".yml", ".env"))


def restore_secrets(path: str, saved: bytes, current_text: bytes) -> tuple[bytes, bool]:
    """Return `saved` with each marker replaced by the current value, and whether all saved settings were kept.

    A value that holds a marker and cannot be matched stays as the container has it.
    """
    try:
        if path.lower().endswith(".env"):
            return _replace_variables(saved.decode(), current_text.decode()).encode(), True
        is_json = path.lower().endswith(".json")
        old, current = (json.loads(text) if is_json else yaml_text.parse(text, path) for text in (saved, current_text))
        result = _replace_markers(old, current)
        if isinstance(result, dict) and isinstance(current, dict) and "gateway" in current:
            # NemoClaw drops this section from every file.
            result.setdefault("gateway", current["gateway"])
        if result in (current, old):
            text = current_text if result == current else saved
        elif is_json:
            text = json.dumps(result, indent=2).encode() + b"\n"
        else:
            text = yaml_text.dump(result)
        return text, _is_preserved(old, result)
    except (ValueError, RecursionError, Failure):
        return (current_text, False) if MARKER.encode() in saved else (saved, True)


def _is_preserved(old: Any, result: Any) -> bool:
    """Return whether `result` has everything in `old`, apart from the stripped values."""
    if isinstance(old, dict) and isinstance(result, dict):
        return all(key in result and _is_preserved(value, result[key]) for key, value in old.items())
    if isinstance(old, list) and isinstance(result, list):
        return len(old) == len(result) and all(map(_is_preserved, old, result))
    return old == result or (isinstance(old, str) and MARKER in old)


def _replace_variables(saved: str, current_text: str) -> str:
    current = {found[1]: line for line in current_text.split("\n") if (found := _ASSIGNMENT.match(line))}
    lines = ((line, MARKER in line and _ASSIGNMENT.match(line)) for line in saved.split("\n"))
    return "\n".join(current.get(found[1], line) if found else line for line, found in lines)


def _has_marker(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_marker, value.values()))
    if isinstance(value, list):
        return any(map(_has_marker, value))
    return isinstance(value, str) and MARKER in value


def _replace_markers(old: Any, current: Any) -> Any:
    if current is _ABSENT or not _has_marker(old):
        return old
    if isinstance(old, dict) and isinstance(current, dict):
        return {key: _replace_markers(value, current.get(key, _ABSENT)) for key, value in old.items()}
    if isinstance(old, list) and isinstance(current, list):
        # Matching by position could give one server's key to another, so items are matched by name or not at all.
        for key in ("id", "name"):
            if (by_name := _index_by(current, key)) is not None and _index_by(old, key) is not None:
                return [_replace_markers(item, by_name.get(item[key], _ABSENT)) for item in old]
    return current


def _index_by(items: list[Any], key: str) -> dict[str, Any] | None:
    """Return the items by their value of `key`, or None unless each has a unique one that was not stripped."""
    named = {item[key]: item for item in items if isinstance(item, dict) and isinstance(item.get(key), str)}
    return named if len(named) == len(items) and MARKER not in named else None
