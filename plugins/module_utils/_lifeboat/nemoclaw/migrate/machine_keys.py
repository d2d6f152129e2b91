"""Restore the per-machine keys that NemoClaw removes from a home's archive without leaving a marker. No I/O."""

from __future__ import annotations

import json
import re
from contextlib import suppress

from ...core.parsing import typed

_OPENCLAW_CONFIG = re.compile(r"/sandbox/\.openclaw/openclaw\.json(?:\.last-good)?")
_DEVICE_IDENTITY = re.compile(r"/sandbox/\.openclaw(?:-data)?/identity/device\.json")
_HERMES_VARIABLES = "/sandbox/.hermes/.env"
_HERMES_KEY = re.compile(rb"(?m)^[\t ]*(?:export[\t ]+)?API_SERVER_KEY[\t ]*=[^\r\n]*")


def may_hold_key(path: str) -> bool:
    """Return whether NemoClaw removes a machine's key from the file at this path."""
    return path == _HERMES_VARIABLES or bool(_OPENCLAW_CONFIG.fullmatch(path) or _DEVICE_IDENTITY.fullmatch(path))


def restore_keys(path: str, saved: bytes, current: bytes) -> bytes:
    """Return `saved` with the key from `current`. If that has none, the agent generates one at its next start."""
    if _DEVICE_IDENTITY.fullmatch(path) and b'"nemoclawSanitizedDeviceIdentity"' in saved:
        return current
    if path == _HERMES_VARIABLES and not _HERMES_KEY.search(saved) and (key := _HERMES_KEY.search(current)):
        return saved.rstrip() + b"\n" + key[0] + b"\n"
    if _OPENCLAW_CONFIG.fullmatch(path):
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            config = typed.parse(saved)
            config["gateway"].setdefault("auth", typed.parse(current)["gateway"]["auth"])
            return json.dumps(config, indent=2).encode() + b"\n"
    return saved
