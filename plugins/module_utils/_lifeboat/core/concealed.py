"""Secrets that have no shape. They are known by where they were found, and are kept out of what others say."""

from __future__ import annotations

import re
from collections.abc import Iterable

from .text import REDACTED, head, redact

# Hiding a shorter value would also hide ordinary words.
_SHORTEST = 8
_PART = re.compile(r"[A-Za-z0-9_+%-]{16,}")
_CREDENTIALS_OF_URL = re.compile(r"://([^/\s:@]*)(?::([^/\s@]*))?@")
# Whoever quotes a value may escape it, or wrap it at any point.
_KEPT = re.compile(r"[^\s\\]")
# For the life of the process, which is one module call. Errors surface far from the container that they quote.
_known: set[str] = set()


def conceal(values: Iterable[str], public: str = "") -> None:
    """Whatever is also a piece of `public` is no secret."""
    for value in values:
        credentials = (part for pair in _CREDENTIALS_OF_URL.findall(value) for part in pair)
        for piece in (value, *_PART.findall(value), *credentials):
            if piece not in public and len(squashed := "".join(_KEPT.findall(piece))) >= _SHORTEST:
                _known.add(squashed)


def quoted(said: str) -> str:
    """What another program said, fit to be shown."""
    text = head(said)
    places = [kept.start() for kept in _KEPT.finditer(text)]
    squashed, hidden = "".join(text[place] for place in places), bytearray(len(text))
    for secret in tuple(_known):
        start = squashed.find(secret)
        while start >= 0:
            first, last = places[start], places[start + len(secret) - 1] + 1
            hidden[first:last] = b"\1" * (last - first)
            start = squashed.find(secret, start + len(secret))
    shown = (text[run.start() : run.end()] if run[1] else REDACTED for run in re.finditer(b"(\0+)|\1+", bytes(hidden)))
    return redact("".join(shown))
