"""Which files are a sandbox's state."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable
from dataclasses import dataclass

from ..core import limits
from ..core.errors import Code, Failure
from ..core.memo import cached
from ..core.paths import is_tidy, tidy


def _matcher(patterns: Iterable[str]) -> re.Pattern[str]:
    """Match each shell pattern and all below it. One that is not absolute matches at any depth."""
    rooted = [tidy(pattern) if pattern.startswith("/") else "*" + tidy(pattern) for pattern in patterns]
    globs = [fnmatch.translate(glob) for pattern in rooted for glob in (pattern, f"{pattern}/*")]
    try:
        return re.compile("|".join(globs) or r"(?!)")
    except re.error as error:
        raise Failure(Code.INVALID_INPUT, f"excludes holds a malformed pattern: {error.msg}") from None


@dataclass(frozen=True)
class Scope:
    # Empty means all that the container wrote, and its volumes.
    paths: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    outside_changes: str = "save"
    # Changes outside `paths` that are saved but are no news, because every start makes them again.
    scratch: tuple[str, ...] = ()
    # Whether writable volumes outside `paths` are saved too, though not as state.
    other_volumes: bool = False

    @classmethod
    def checked(cls, paths: Iterable[str], excludes: Iterable[str], outside: str, scratch: Iterable[str]) -> Scope:
        for path in paths:
            limits.check_path(path)
            if not path.startswith("/") or not is_tidy(tidy(path)) or tidy(path) == "/":
                message = f"paths must be absolute, below / and free of '..', not {path!r}"
                raise Failure(Code.INVALID_INPUT, message, hint="Correct it, or omit `paths` to take the default.")
        if any(tidy(pattern) == "/" for pattern in excludes):
            raise Failure(Code.INVALID_INPUT, "excludes holds an empty pattern, or /")
        scope = cls(tuple(sorted({tidy(path) for path in paths})), tuple(excludes), outside, tuple(scratch))
        if sum(len(pattern) + 1 for pattern in (*scope.excludes, *scope.scratch)) > limits.PATTERN_BYTES:
            raise limits.exceeded("excludes", limits.PATTERN_BYTES, "characters")
        if len(scope.paths) > limits.PARTS:
            raise limits.exceeded("paths", limits.PARTS, "paths")
        _matcher(scope.excludes)
        for path in filter(scope.is_excluded, scope.paths):
            raise Failure(Code.INVALID_INPUT, f"{path} is in paths, and excludes leaves all of it out")
        return scope

    @cached
    def _excluded(self) -> re.Pattern[str]:
        return _matcher(self.excludes)

    @cached
    def _scratch(self) -> re.Pattern[str]:
        return _matcher(self.scratch)

    def is_excluded(self, path: str) -> bool:
        return bool(self._excluded.match(path))

    def is_scratch(self, path: str) -> bool:
        return bool(self._scratch.match(path))
