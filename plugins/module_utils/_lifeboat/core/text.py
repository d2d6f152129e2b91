"""Make text from outside safe to show: no secrets, no control characters, valid UTF-8."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

REDACTED = "<redacted>"
_MAX_LINE = 700
_MAX_INPUT = 1 << 16
_ANSI = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")
_SURROGATE = re.compile("[\ud800-\udfff]")
_LABEL = r"(?:token|secret|passw(?:or)?d|passphrase|credential|signature|(?:api|access|private).?key|_key)s?"
_WORD_START = r"(?<![A-Za-z0-9])"
# Group 1 of each pattern stays; the rest of the match is the secret. No pattern may scan text, fail, and
# scan it again from a later start, or a long input takes quadratic time.
_SECRETS = tuple(
    re.compile(pattern)
    for pattern in (
        r"(?s)()-----BEGIN [A-Z ]{0,40}PRIVATE KEY[A-Z ]{0,9}-----.*?(?:-----END [A-Z ]{0,60}-----|\Z)",
        r"(://)[^/\s]+(?=@)",
        r"(://[^\s/?#]*(?:/[^\s/?#]+){0,30}/?[?#])[^\s\"']+",
        r"(?i)(\b(?:bearer|basic)\s+)[\w.+/=-]{8,}",
        r"(?i)(\bauthorization[\"']?[:=] ?[\"']?(?:[a-z]{1,12} )?)[\w.+/=-]{12,}",
        r"(?i)(\bcookie[\"']?: ?[\"']?[\w.-]{1,64}=)[^\r\n\"']+",
        rf"(?i)(--(?:[a-z]{{1,20}}-)?(?:{_LABEL}|pass|auth)[ =])\S+",
        rf"(?i)({_LABEL}[\"']?(?:=|[\"']: ?)[\"']?)[^\s\"'&]+",
        rf"(?i)({_WORD_START}(?:pass|auth|sig|key)=[\"']?)[^\s\"'&]+",
        # After a colon or a blank, it could also be a path or a word of the sentence.
        rf"(?i)((?:{_LABEL}|{_WORD_START}pass)(?::\s*|\s+)[\"']?)(?![/~])(?=[^\s\"'0-9]{{0,64}}[0-9])[^\s\"']{{10,}}",
        rf"(){_WORD_START}(?:nvapi-|nvcf-|gh[pousr]_|github_pat_|sk-ant-|sk-proj-|glpat-|tvly-|gsk_)[\w-]{{10,}}",
        rf"(){_WORD_START}(?:lsv2_\w{{10,}}|x(?:ox[abps]|app)-[\w-]{{10,}}|A[KS]IA[A-Z0-9]{{16}})",
        r"()(?<![\w-])(?:sk-[\w-]{20,}|pypi-AgE[\w-]{10,}|hf_[A-Za-z0-9]{20,}|AIza[\w-]{30,}|[rs]k_live_\w{16,})",
        rf"(){_WORD_START}eyJ[\w.-]{{19,}}",
        r"()\d{8,10}:[\w-]{35}(?![\w-])",
        rf"(){_WORD_START}[A-Za-z0-9]{{24,28}}\.[\w-]{{6}}\.[\w-]{{27,}}",
    )
)
_LONG_RUN = re.compile(r"[A-Za-z0-9]{20,}")
_UP_TO_PATH = re.compile(r"(?:[A-Za-z][\w+.-]*://)?[^/?#]*")


def head(text: str) -> str:
    """Truncate a very long text. The word at the cut is dropped too, since half of a secret matches no pattern."""
    if len(text) <= _MAX_INPUT:
        return text
    words = text[:_MAX_INPUT].rsplit(None, 1)
    return f"{words[0]} ..." if len(words) == 2 else "..."


def without_colour(text: str) -> str:
    return _ANSI.sub("", text)


def redact(text: str) -> str:
    """Replace all that matches the pattern of a secret."""
    for secret in _SECRETS:
        text = secret.sub(rf"\1{REDACTED}", text)
    return text


def secret_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each match of a secret's pattern."""
    return ((found.end(1), found.end()) for secret in _SECRETS for found in secret.finditer(text))


def may_hold_credential(url: str) -> bool:
    """Tell whether a URL, or only its path, may contain a credential. Some services put a bare key in the path."""
    runs = _LONG_RUN.findall(_UP_TO_PATH.sub("", url, count=1))
    return redact(url) != url or any(not run.isdigit() and not (run.isalpha() and run.islower()) for run in runs)


def printable(text: str) -> str:
    """Escape the bytes of a name that is not UTF-8, so that it survives JSON."""
    return _SURROGATE.sub(lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", text)


def one_line(text: str) -> str:
    """Return a text as one short, redacted, printable line."""
    line = printable(_BLANKS.sub(" ", redact(without_colour(head(text)))).strip())
    return line if len(line) <= _MAX_LINE else line[: _MAX_LINE - 3] + "..."


def some_of(names: Sequence[str], most: int = 5) -> str:
    """Join the first few names for a message, and count the rest."""
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
