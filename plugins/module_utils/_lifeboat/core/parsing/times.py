"""The one form in which times are stored and shown, and the forms in which people give them."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone

from ..errors import Code, Failure

FORM = "%Y-%m-%dT%H:%M:%SZ"
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_SPAN = re.compile(r"([0-9]{1,4})([smhdw])")
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d)?)(?:\.\d+)? ?(Z|[+-]\d\d:\d\d)?)?", re.ASCII)


def is_time(text: str) -> bool:
    try:
        # strptime alone also takes fields that are not padded.
        return datetime.strptime(text, FORM).replace(tzinfo=timezone.utc).isoformat() == text.replace("Z", "+00:00")
    except ValueError:
        return False


def parsed(text: str) -> datetime:
    return datetime.strptime(text, FORM).replace(tzinfo=timezone.utc)


def span(text: str, option: str) -> int:
    """In seconds."""
    if not (found := _SPAN.fullmatch(text.strip())):
        raise Failure(
            Code.INVALID_INPUT, f"{option} must be a number and one of s, m, h, d, w, as in 14d, not {text!r}"
        )
    return int(found[1]) * _UNITS[found[2]]


def moment(text: str, option: str) -> datetime:
    """A time with no zone is in UTC, and a span counts back from now."""
    if _SPAN.fullmatch(text := text.strip()):
        return datetime.now(timezone.utc) - timedelta(seconds=span(text, option))
    with suppress(ValueError, OverflowError):
        if found := _MOMENT.fullmatch(text):
            day, time, zone = found[1], found[2] or "00:00", (found[3] or "Z").replace("Z", "+00:00")
            return datetime.fromisoformat(f"{day}T{time}{zone}").astimezone(timezone.utc)
    message = f"{option} must be like 2026-12-22, 2026-12-22T18:00+01:00 or 3d, not {text!r}"
    raise Failure(Code.INVALID_INPUT, message)
