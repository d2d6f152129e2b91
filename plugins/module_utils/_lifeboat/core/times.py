"""The one form in which times are stored and shown."""

from __future__ import annotations

from datetime import datetime, timezone

FORM = "%Y-%m-%dT%H:%M:%SZ"


def is_time(text: str) -> bool:
    try:
        # strptime alone also takes fields that are not padded.
        return datetime.strptime(text, FORM).replace(tzinfo=timezone.utc).isoformat() == text.replace("Z", "+00:00")
    except ValueError:
        return False
