"""Secrets that have no shape. They are known by where they were found, and are kept out of what others say."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain

from .text import REDACTED, head, secret_spans

# Hiding a shorter value would also hide ordinary words.
_SHORTEST = 8
# More than a message has room for.
_MOST_LINES = 16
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


def quoted(*lines: str) -> str:
    """What another program said, fit to be shown. Several `lines` are those of one text that it wrapped."""
    lines = lines[:_MOST_LINES]
    text = head(" ".join(lines))
    wraps = [end - 1 for end in accumulate(len(line) + 1 for line in lines[:-1])]
    hidden = bytearray(len(text))
    for first, last in chain(_known_in(text), _shapes_in(text, wraps)):
        hidden[first : last + 1] = b"\1" * (last + 1 - first)
    runs = re.finditer(b"(\0+)|\1+", bytes(hidden))
    return "".join(text[run.start() : run.end()] if run[1] else REDACTED for run in runs)


def _known_in(text: str) -> Iterator[tuple[int, int]]:
    places = [kept.start() for kept in _KEPT.finditer(text)]
    squashed = "".join(text[place] for place in places)
    for secret in tuple(_known):
        start = squashed.find(secret)
        while start >= 0:
            yield places[start], places[start + len(secret) - 1]
            start = squashed.find(secret, start + len(secret))


def _shapes_in(text: str, wraps: list[int]) -> Iterator[tuple[int, int]]:
    """Nothing tells a wrap between words from one inside a word, so a broken word may begin on any line."""
    for count in range(len(wraps) + 1):
        closed = set(wraps[count:])
        places = [place for place in range(len(text)) if place not in closed]
        for start, end in secret_spans("".join(text[place] for place in places)):
            yield places[start], places[end - 1]
