"""Put back the keys of one machine, which NemoClaw takes out of a home's archive and leaves no marker for. No I/O."""

from __future__ import annotations

import json
import re
from contextlib import suppress

from ...core.parsing import typed

_OPENCLAW_CONFIG = re.compile(r"/sandbox/\.openclaw/openclaw\.json(?:\.last-good)?")
_DEVICE_IDENTITY = re.compile(r"/sandbox/\.openclaw(?:-data)?/identity/device\.json")
_HERMES_VARIABLES = "/sandbox/.hermes/.env"
_HERMES_KEY = re.compile(rb"(?m)^[\t ]*(?:export[\t ]+)?API_SERVER_KEY[\t ]*=[^\r\n]*")


def is_edited(path: str) -> bool:
    return path == _HERMES_VARIABLES or bool(_OPENCLAW_CONFIG.fullmatch(path) or _DEVICE_IDENTITY.fullmatch(path))


def put_back(path: str, saved: bytes, working: bytes) -> bytes:
    """Return `saved` with the key that `working` has. Where that has none, the agent's next start makes one."""
    if _DEVICE_IDENTITY.fullmatch(path) and b'"nemoclawSanitizedDeviceIdentity"' in saved:
        return working
    if path == _HERMES_VARIABLES and not _HERMES_KEY.search(saved) and (key := _HERMES_KEY.search(working)):
        return saved.rstrip() + b"\n" + key[0] + b"\n"
    if _OPENCLAW_CONFIG.fullmatch(path):
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            config = typed.parse(saved)
            config["gateway"].setdefault("auth", typed.parse(working)["gateway"]["auth"])
            return json.dumps(config, indent=2).encode() + b"\n"
    return saved
