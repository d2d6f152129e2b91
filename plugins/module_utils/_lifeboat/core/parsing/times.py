"""Parse times: the one format in which they are stored and shown, and the formats in which users give them."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone

from ..errors import Code, Failure

FORM = "%Y-%m-%dT%H:%M:%SZ"
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_DURATION = re.compile(r"([0-9]{1,4})([smhdw])")
_DATE_AND_TIME = re.compile(r"(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d)?)(?:\.\d+)? ?(Z|[+-]\d\d:\d\d)?)?", re.ASCII)


def is_time(text: str) -> bool:
    """Tell whether a text is exactly in the stored format."""
    try:
        # strptime alone also takes fields that are not padded.
        return datetime.strptime(text, FORM).replace(tzinfo=timezone.utc).isoformat() == text.replace("Z", "+00:00")
    except ValueError:
        return False


def parsed(text: str) -> datetime:
    """Parse a time in the stored format."""
    return datetime.strptime(text, FORM).replace(tzinfo=timezone.utc)


def span(text: str, option: str) -> int:
    """Parse a duration such as `14d` into seconds. `option` is named in the error."""
    if not (found := _DURATION.fullmatch(text.strip())):
        raise Failure(
            Code.INVALID_INPUT, f"{option} must be a number and one of s, m, h, d, w, as in 14d, not {text!r}"
        )
    return int(found[1]) * _UNITS[found[2]]


def moment(text: str, option: str) -> datetime:
    """Parse a user's time. One with no zone is in UTC, and a duration counts back from now."""
    if _DURATION.fullmatch(text := text.strip()):
        return datetime.now(timezone.utc) - timedelta(seconds=span(text, option))
    with suppress(ValueError, OverflowError):
        if found := _DATE_AND_TIME.fullmatch(text):
            day = found[1]
            time = found[2] or "00:00"
            zone = (found[3] or "Z").replace("Z", "+00:00")
            return datetime.fromisoformat(f"{day}T{time}{zone}").astimezone(timezone.utc)
    message = f"{option} must be like 2026-12-22, 2026-12-22T18:00+01:00 or 3d, not {text!r}"
    raise Failure(Code.INVALID_INPUT, message)
