"""Where NemoClaw has stripped a credential from a snapshot's file, put in the one that works now. No I/O."""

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
    """NemoClaw edits or deletes only files with these endings."""
    return path.lower().endswith((".json", ".yaml", ".yml", ".env"))


def healed(path: str, saved: bytes, working: bytes) -> tuple[bytes, bool]:
    """What holds a marker and cannot be matched up stays as it is now. Also returns whether all of it was matched."""
    try:
        if path.lower().endswith(".env"):
            return _healed_variables(saved.decode(), working.decode()).encode(), True
        is_json = path.lower().endswith(".json")
        old, now = (json.loads(text) if is_json else yaml_text.parse(text, path) for text in (saved, working))
        result = _healed(old, now)
        if isinstance(result, dict) and isinstance(now, dict) and "gateway" in now:
            # NemoClaw drops this section from every file.
            result.setdefault("gateway", now["gateway"])
        if result in (now, old):
            text = working if result == now else saved
        else:
            text = json.dumps(result, indent=2).encode() + b"\n" if is_json else yaml_text.dump(result)
        return text, _is_all_in(old, result)
    except (ValueError, RecursionError, Failure):
        return (working, False) if MARKER.encode() in saved else (saved, True)


def _is_all_in(old: Any, result: Any) -> bool:
    if isinstance(old, dict) and isinstance(result, dict):
        return all(key in result and _is_all_in(value, result[key]) for key, value in old.items())
    if isinstance(old, list) and isinstance(result, list):
        return len(old) == len(result) and all(map(_is_all_in, old, result))
    return old == result or (isinstance(old, str) and MARKER in old)


def _healed_variables(saved: str, working: str) -> str:
    now = {found[1]: line for line in working.split("\n") if (found := _ASSIGNMENT.match(line))}
    lines = ((line, MARKER in line and _ASSIGNMENT.match(line)) for line in saved.split("\n"))
    return "\n".join(now.get(found[1], line) if found else line for line, found in lines)


def _has_marker(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return MARKER in value if isinstance(value, str) else any(map(_has_marker, items))


def _healed(old: Any, now: Any) -> Any:
    if now is _ABSENT or not _has_marker(old):
        return old
    if isinstance(old, dict) and isinstance(now, dict):
        return {key: _healed(value, now.get(key, _ABSENT)) for key, value in old.items()}
    if isinstance(old, list) and isinstance(now, list):
        # By position, one server's key could go to another. So members are matched by name, or not at all.
        for key in ("id", "name"):
            if (by_name := _named(now, key)) is not None and _named(old, key) is not None:
                return [_healed(item, by_name.get(item[key], _ABSENT)) for item in old]
    return now


def _named(items: list[Any], key: str) -> dict[str, Any] | None:
    named = {item[key]: item for item in items if isinstance(item, dict) and isinstance(item.get(key), str)}
    return named if len(named) == len(items) and MARKER not in named else None
