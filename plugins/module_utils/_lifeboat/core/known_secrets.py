"""Redact secrets that match no pattern. They are known by where they were found, such as a container's variables."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain

from .text import REDACTED, head, secret_spans

# Hiding a shorter value would also hide ordinary words.
_MIN_LENGTH = 8
# More than a message has room for.
_MAX_LINES = 16
_PART = re.compile(r"[A-Za-z0-9_+%-]{16,}")
_CREDENTIALS_OF_URL = re.compile(r"://([^/\s:@]*)(?::([^/\s@]*))?@")
# Blanks and backslashes are ignored, since a program that quotes a value may escape it or wrap it at any point.
_SIGNIFICANT = re.compile(r"[^\s\\]")
# For the life of the process, which is one module call. Errors surface far from the container that they quote.
_known: set[str] = set()


def conceal(values: Iterable[str], public: str = "") -> None:
    """Register values as secrets. Anything that is also a substring of `public` is skipped."""
    for value in values:
        credentials = (part for pair in _CREDENTIALS_OF_URL.findall(value) for part in pair)
        for piece in (value, *_PART.findall(value), *credentials):
            if piece not in public and len(squashed := "".join(_SIGNIFICANT.findall(piece))) >= _MIN_LENGTH:
                _known.add(squashed)


def quoted(*lines: str) -> str:
    """Return another program's output with its secrets redacted. Several `lines` are one text that it wrapped."""
    lines = lines[:_MAX_LINES]
    text = head(" ".join(lines))
    wraps = [end - 1 for end in accumulate(len(line) + 1 for line in lines[:-1])]
    hidden = bytearray(len(text))
    for first, last in chain(_known_in(text), _patterns_in(text, wraps)):
        hidden[first : last + 1] = b"\1" * (last + 1 - first)
    runs = re.finditer(b"(\0+)|\1+", bytes(hidden))
    return "".join(text[run.start() : run.end()] if run[1] else REDACTED for run in runs)


def _known_in(text: str) -> Iterator[tuple[int, int]]:
    """Yield the first and last position of each registered secret in a text."""
    positions = [kept.start() for kept in _SIGNIFICANT.finditer(text)]
    squashed = "".join(text[position] for position in positions)
    for secret in tuple(_known):
        start = squashed.find(secret)
        while start >= 0:
            yield positions[start], positions[start + len(secret) - 1]
            start = squashed.find(secret, start + len(secret))


def _patterns_in(text: str, wraps: list[int]) -> Iterator[tuple[int, int]]:
    """Yield the first and last position of each match of a secret's pattern.

    A wrap between words looks like one inside a word, so a broken word may begin on any line.
    """
    for count in range(len(wraps) + 1):
        closed = set(wraps[count:])
        positions = [position for position in range(len(text)) if position not in closed]
        for start, end in secret_spans("".join(text[position] for position in positions)):
            yield positions[start], positions[end - 1]
