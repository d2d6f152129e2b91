"""Compare and normalize absolute paths inside a container. No I/O."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

MANGLED = "\ufffd"
_UNDECODABLE = re.compile("[\udc80-\udcff]")
_UNTIDY = re.compile(r"/\.{0,2}(?:/|\Z)|\0")


def parent(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def ancestors(path: str) -> Iterator[str]:
    """Yield the directories above a path, nearest first, without the root."""
    while (path := parent(path)) != "/":
        yield path


def ancestors_of_all(paths: Iterable[str]) -> set[str]:
    return {directory for path in paths for directory in ancestors(path)}


def is_below(path: str, directory: str) -> bool:
    """Tell whether a path lies in a directory, and is not the directory itself."""
    return path != directory and path.startswith(directory.rstrip("/") + "/")


def is_within(path: str, directory: str) -> bool:
    """Tell whether a path is a directory or lies in it."""
    return path == directory or is_below(path, directory)


def topmost(paths: Iterable[str]) -> list[str]:
    """Return, sorted, the paths that are not below another one of them."""
    unique = set(paths)
    return sorted(path for path in unique if unique.isdisjoint(ancestors(path)))


def tidy(path: str) -> str:
    """Normalize a path: make it absolute, and drop `.` and extra slashes. `..` is kept."""
    return "/" + "/".join(name for name in path.split("/") if name not in ("", "."))


def is_canonical(path: str) -> bool:
    """Tell whether a path is in canonical form, so that equal locations are equal strings."""
    if path == "/":
        return True
    if not path.startswith("/") or _UNTIDY.search(path):
        return False
    try:
        return path.isascii() or as_text(as_bytes(path)) == path
    except UnicodeError:
        return False


def as_bytes(text: str) -> bytes:
    """Encode a path as UTF-8, whatever the locale. This reverses `as_text`."""
    return text.encode("utf-8", "surrogateescape")


def as_listed(path: str) -> str:
    """Return a path as the engine's list of changes spells it: with bytes that are not UTF-8 mangled."""
    return path if path.isascii() else _UNDECODABLE.sub(MANGLED, path)


def as_text(raw: bytes) -> str:
    """Decode a path as UTF-8, whatever the locale, and keep invalid bytes as surrogates."""
    return raw.decode("utf-8", "surrogateescape")
