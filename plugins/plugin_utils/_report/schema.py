"""Validate the parts of a report, and give every field a value. docs/report.schema.json describes the result."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

from ...module_utils._lifeboat.core.text import one_line

OUTCOMES = ("needs_operator", "rolled_back", "deferred", "planned", "offline", "repaired", "stopped", "healthy")

Entry = dict[str, Any]
Check = Callable[[Any, str], Any]


class ReportError(ValueError):
    """A report, or the input of a filter, is invalid. The message is for the user."""


def parse_time(time: str) -> datetime:
    """Parse an ISO 8601 time into UTC. A time with no zone is in UTC."""
    parsed = datetime.fromisoformat(time.replace("Z", "+00:00"))
    return parsed.astimezone(timezone.utc) if parsed.tzinfo else parsed.replace(tzinfo=timezone.utc)


def is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, (str, bytes))


def _wrong(value: Any, where: str, wanted: str) -> ReportError:
    return ReportError(f"{where} must be {wanted}, and is {'missing' if value is None else reprlib.repr(value)}")


def _text(value: Any, where: str) -> str:
    # A container may be called 123, which YAML reads as a number.
    if isinstance(value, bool) or not isinstance(value, (str, int)):
        raise _wrong(value, where, "text")
    return str(value)


def _number(value: Any, where: str) -> Any:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 <= value < 2**63:
        raise _wrong(value, where, "a number that is not negative")
    return value


def _flag(value: Any, where: str) -> bool:
    if not isinstance(value, bool):
        raise _wrong(value, where, "true or false")
    return value


def _flag_or_false(value: Any, where: str) -> bool:
    return value is not None and _flag(value, where)


def check_time(value: Any, where: str) -> str:
    """Return a time as ISO 8601 text, or raise ReportError."""
    text = value.isoformat() if isinstance(value, datetime) else value
    try:
        parse_time(text)
    except (ValueError, TypeError, AttributeError, OverflowError):
        raise _wrong(value, where, "a time in ISO 8601") from None
    return str(text)


def _outcome(value: Any, where: str) -> str:
    if value not in OUTCOMES:
        raise _wrong(value, where, f"one of {', '.join(OUTCOMES)}")
    return str(value)


def _maybe(check: Check) -> Check:
    """Return a check that also accepts None."""
    return lambda value, where: None if value is None else check(value, where)


def _list(check: Check) -> Check:
    """Return a check of a list's items. None counts as an empty list."""

    def checked(value: Any, where: str) -> list[Any]:
        if value is not None and not is_list(value):
            raise _wrong(value, where, "a list")
        return [check(item, f"{where}[{index}]") for index, item in enumerate(value or ())]

    return checked


def _record(extras: Mapping[str, Check] | None = None, /, **fields: Check) -> Callable[[Any, str], Entry]:
    """Return a check of a dictionary. `extras` may be absent. Unknown keys are kept: a later release may add some."""

    def checked(value: Any, where: str) -> Entry:
        if not isinstance(value, Mapping):
            raise _wrong(value, where, "a dictionary")
        present = {key: check for key, check in (extras or {}).items() if value.get(key) is not None}
        known = {key: check(value.get(key), f"{where}.{key}") for key, check in {**fields, **present}.items()}
        return {**known, **{key: value[key] for key in value if key not in known and key not in (extras or ())}}

    return checked


_TEXT, _TEXTS, _NUMBER, _TIME = _maybe(_text), _list(_text), _maybe(_number), _maybe(check_time)
_error = _record(
    {"commands": _TEXTS, "log": _TEXTS, "reason": _text, "cause": _text, "user": _text, "run": _text},
    code=_text,
    layer=_TEXT,
    msg=_text,
    hint=_TEXT,
)
# What a host reads from its files and drivers, and a report can do without.
_OPTIONAL_FIELDS = {
    "progress": _maybe(_record(step=_TEXT, since=_TIME, bytes=_NUMBER)),
    "history": _list(_record(time=check_time, action=_text, detail=_TEXT)),
    "repairs": _maybe(_record(succeeded=_number, failed=_number)),
    "last_backup": _maybe(_record(id=_text, created=check_time)),
}
# The same, for keys that release 1.0.0 does not write.
_OPTIONAL_EXTRAS = {
    "backups": _maybe(_record(checked=_TIME, saved=_TIME, sent=_TIME, drilled=_TIME, faults=_list(_error))),
    "log": _maybe(_TEXTS),
    "incidents": _maybe(
        _list(
            _record(
                began=check_time,
                ended=_TIME,
                code=_TEXT,
                msg=_TEXT,
                down_seconds=_NUMBER,
                down_bound=_TEXT,
                actions=_TEXTS,
                failure=_TEXT,
            )
        )
    ),
}
_images = _record(old_image=_TEXT, old_image_id=_text, new_image=_TEXT, new_image_id=_text, rewound_to=_TEXT)
_gpu = _maybe(_record(devices=_list(_record(name=_TEXT)), driver=_TEXT, cdi=_maybe(_record(state=_TEXT))))
_sandbox = _record(
    {**_OPTIONAL_EXTRAS, "images": _images},
    name=_text,
    user=_TEXT,
    gateway=_TEXT,
    workspace=_TEXT,
    kind=_TEXT,
    agent=_TEXT,
    container_id=_TEXT,
    run=_TEXT,
    outcome=_outcome,
    healthy=_maybe(_flag),
    plan=_TEXTS,
    actions=_list(_record(action=_text, detail=_TEXT)),
    seconds=_NUMBER,
    error=_maybe(_error),
    layers=_list(_record(name=_text, status=_text, detail=_TEXT)),
    notes=_TEXTS,
    **_OPTIONAL_FIELDS,
)
check_host = _record(
    {"containers": _list(_record(name=_text, project=_TEXT))},
    name=_text,
    hostname=_TEXT,
    run=_TEXT,
    outcome=_maybe(_outcome),
    platform=_TEXT,
    gpu=_gpu,
    batch=_NUMBER,
    users=_TEXTS,
    partial=_flag_or_false,
    self_named=_flag_or_false,
    problems=_list(_error),
    notes=_TEXTS,
    sandboxes=_list(_sandbox),
)
check_hosts = _list(check_host)
check_runs = _list(
    _record(
        {"since": check_time},
        id=_text,
        playbook=_TEXT,
        check_mode=_maybe(_flag),
        started=check_time,
        finished=_TIME,
        halted=_TEXT,
    )
)


def salvage_optional_fields(
    found: Mapping[str, Any], keys: Sequence[str] = (*_OPTIONAL_FIELDS, *_OPTIONAL_EXTRAS)
) -> tuple[Entry, list[str]]:
    """Return the optional fields, each emptied if it is invalid, and a note for each that was."""
    checks = {**_OPTIONAL_FIELDS, **_OPTIONAL_EXTRAS, "gpu": _gpu}
    fields = {}
    notes = []
    for key in keys:
        try:
            fields[key] = checks[key](found.get(key), key)
        except ReportError as error:
            fields[key] = checks[key](None, key)
            notes.append(one_line(f"its {key} is left out: {error}"))
    return fields, notes
