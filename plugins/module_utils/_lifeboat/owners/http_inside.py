"""Ask for an HTTP status from inside a sandbox, whose network this host cannot reach."""

from __future__ import annotations

import re

from ..core.errors import Code, Failure
from ..engine.client import Output

_SCRIPT = """
if command -v curl >/dev/null; then curl --noproxy '*' -s -o /dev/null -m 5 -w 'HTTP/1.1 %{http_code}' "$1"
elif command -v wget >/dev/null; then http_proxy= wget -S -O /dev/null "$1" 2>&1
else exit 127; fi
"""
# The URL comes on stdin, as a setting of curl's. wget would need it on its command line, which any user can read.
SECRET_URL_SCRIPT = """
command -v curl >/dev/null || exit 127
curl --noproxy '*' -g -s -o /dev/null -m 5 -w 'HTTP/1.1 %{http_code}' -K -
"""


def command(url: str) -> list[str]:
    """Return the command that requests a URL, which is on its command line."""
    return ["sh", "-c", _SCRIPT, "sh", url]


def status_in(output: Output) -> int | None:
    """Return the status that either script got, or None if nothing answered."""
    if output.status == 127:
        raise Failure(Code.AGENT_HEALTH_UNKNOWN, "a health check by HTTP needs curl or wget in the sandbox")
    found = re.search(r"HTTP/[\d.]+ ([1-5]\d\d)", output.stdout)
    return int(found[1]) if found else None
