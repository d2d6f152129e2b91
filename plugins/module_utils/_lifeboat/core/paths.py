"""Arithmetic on absolute paths inside a container."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

_UNTIDY = re.compile(r"/\.{0,2}(?:/|\Z)|\0")


def parent(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def ancestors(path: str) -> Iterator[str]:
    """The folders above a path, nearest first, without the root."""
    while (path := parent(path)) != "/":
        yield path


def ancestors_of_all(paths: Iterable[str]) -> set[str]:
    return {folder for path in paths for folder in ancestors(path)}


def is_below(path: str, folder: str) -> bool:
    return path != folder and path.startswith(folder.rstrip("/") + "/")


def is_within(path: str, folder: str) -> bool:
    return path == folder or is_below(path, folder)


def topmost(paths: Iterable[str]) -> list[str]:
    unique = set(paths)
    return sorted(path for path in unique if unique.isdisjoint(ancestors(path)))


def tidy(path: str) -> str:
    return "/" + "/".join(name for name in path.split("/") if name not in ("", "."))


def is_tidy(path: str) -> bool:
    """Whether this is the one spelling of its place, so that comparing strings compares places."""
    if path == "/":
        return True
    if not path.startswith("/") or _UNTIDY.search(path):
        return False
    try:
        return path.isascii() or as_text(as_bytes(path)) == path
    except UnicodeError:
        return False


def as_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def as_text(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")
