"""Which files are a sandbox's state."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ...core import limits
from ...core.errors import Code, Failure
from ...core.memo import cached_property
from ...core.paths import ancestors, ancestors_of_all, is_tidy, tidy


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
    # If either is given, the state is only what is at or below these paths, or begins with one of these prefixes.
    only: tuple[str, ...] = ()
    only_prefixes: tuple[str, ...] = ()
    # Like `excludes`, but plain paths.
    spared: tuple[str, ...] = ()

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

    @cached_property
    def _excluded(self) -> re.Pattern[str]:
        return _matcher(self.excludes)

    @cached_property
    def _scratch(self) -> re.Pattern[str]:
        return _matcher(self.scratch)

    @property
    def selection(self) -> tuple[tuple[str, ...], ...]:
        return self.paths, self.excludes, self.only, self.only_prefixes, self.spared

    @cached_property
    def is_narrowed(self) -> bool:
        return bool(self.only or self.only_prefixes)

    @property
    def leaves_out_some(self) -> bool:
        return any(self.selection[1:])

    @cached_property
    def _places(self) -> tuple[frozenset[str], ...]:
        ways = ancestors_of_all([*self.only, *self.only_prefixes])
        return frozenset(self.only), frozenset(ways), frozenset(self.spared)

    def is_excluded(self, path: str) -> bool:
        if self.is_narrowed or self.spared:
            (only, ways, spared), lineage = self._places, (path, *ancestors(path))
            if not spared.isdisjoint(lineage) or not (path in ways or self._is_chosen(path, only, lineage)):
                return True
        return bool(self.excludes and self._excluded.match(path))

    def _is_chosen(self, path: str, only: frozenset[str], lineage: tuple[str, ...]) -> bool:
        return not self.is_narrowed or not only.isdisjoint(lineage) or path.startswith(self.only_prefixes)

    def narrowed_to(self, chosen: Iterable[str], spared: Iterable[str] = ()) -> Scope:
        """What both this and `chosen` take. Some of `chosen` must be in it."""
        chosen = {path for path in chosen if not self.is_excluded(path)}
        whole = {path for path in chosen if self._is_chosen(path, self._places[0], (path, *ancestors(path)))}

        def below_the_rest(own: tuple[str, ...]) -> set[str]:
            return {path for path in own if not (chosen - whole).isdisjoint(ancestors(path))}

        only, prefixes = (
            tuple(sorted(whole | below_the_rest(self.only))),
            tuple(sorted(below_the_rest(self.only_prefixes))),
        )
        if not (only or prefixes):
            raise Failure(Code.STATE_PATH_INVALID, "the backup holds none of what is to be restored")
        return replace(self, only=only, only_prefixes=prefixes, spared=tuple(sorted({*self.spared, *spared})))

    def widened_by(self, more: Iterable[str]) -> Scope:
        more = filter(self.is_excluded, more) if self.is_narrowed else ()
        return replace(self, only=tuple(sorted({*self.only, *more})))

    def is_scratch(self, path: str) -> bool:
        return bool(self._scratch.match(path))
