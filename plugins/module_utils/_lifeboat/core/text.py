"""Make text from outside safe to show: no secrets, no control characters, valid UTF-8."""

from __future__ import annotations

import re
from collections.abc import Sequence

_LONGEST_LINE = 700
_ANSI = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")
_SURROGATE = re.compile("[\ud800-\udfff]")
# Group 1 of each pattern stays; the rest of the match is the secret.
_SECRETS = tuple(
    re.compile(pattern)
    for pattern in (
        r"(?s)()-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|$)",
        r"(://)[^/\s]+(?=@)",
        r"(?i)(\b(?:bearer|basic) +)[\w.+/=-]{8,}",
        r"(?i)(--(?:token|password|secret|api-key)[ =])\S+",
        r"(?i)((?:token|secret|passw(?:or)?d|credential|signature|api.?key|_key)s?[\"']?(?:=|\": ?)[\"']?)[^\s\"'&]+",
        r"()(?<![\w-])(?:nvapi-|nvcf-|gh[pousr]_|github_pat_|sk-ant-|sk-proj-|glpat-|pypi-|tvly-|hf_|gsk_)[\w-]{10,}",
        r"()(?<![\w-])(?:sk-[\w-]{20,}|lsv2_\w{10,}|x(?:ox[abps]|app)-[\w-]{10,}|A[KS]IA[A-Z0-9]{16})",
        r"()\beyJ[\w-]{5,}\.[\w-]{2,}\.[\w-]{10,}",
        r"()\d{8,10}:[\w-]{35}\b",
    )
)


def without_colour(text: str) -> str:
    return _ANSI.sub("", text)


def redact(text: str) -> str:
    for secret in _SECRETS:
        text = secret.sub(r"\1<redacted>", text)
    return text


def printable(text: str) -> str:
    """Spell the bytes of a name that is not UTF-8 as escapes, so that it survives JSON."""
    return _SURROGATE.sub(lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", text)


def one_line(text: str) -> str:
    line = printable(_BLANKS.sub(" ", redact(without_colour(text))).strip())
    return line if len(line) <= _LONGEST_LINE else line[: _LONGEST_LINE - 3] + "..."


def some_of(names: Sequence[str], most: int = 5) -> str:
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
