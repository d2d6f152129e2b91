"""Define which files are a sandbox's state."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ...core import limits
from ...core.errors import Code, Failure
from ...core.memo import cached_property
from ...core.paths import ancestors, ancestors_of_all, is_canonical, tidy


def _matcher(patterns: Iterable[str]) -> re.Pattern[str]:
    """Compile shell patterns to match each path and all below it. A relative pattern matches at any depth."""
    rooted = [tidy(pattern) if pattern.startswith("/") else "*" + tidy(pattern) for pattern in patterns]
    globs = [fnmatch.translate(glob) for pattern in rooted for glob in (pattern, f"{pattern}/*")]
    try:
        return re.compile("|".join(globs) or r"(?!)")
    except re.error as error:
        raise Failure(Code.INVALID_INPUT, f"excludes holds a malformed pattern: {error.msg}") from None


@dataclass(frozen=True)
class Scope:
    """The files that a backup covers. The fields are stored under these names in manifests and journals."""

    # Empty means everything that the container wrote, and its volumes.
    paths: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    outside_changes: str = "save"
    # Changes outside `paths` that are saved but not reported, because every start makes them again.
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
        """Validate and normalize the user's options, and return their scope."""
        for path in paths:
            limits.check_path(path)
            if not path.startswith("/") or not is_canonical(tidy(path)) or tidy(path) == "/":
                message = f"paths must be absolute, below / and free of '..', not {path!r}"
                raise Failure(Code.INVALID_INPUT, message, hint="Correct it, or omit `paths` to take the default.")
        if any(tidy(pattern) == "/" for pattern in excludes):
            raise Failure(Code.INVALID_INPUT, "excludes holds an empty pattern, or /")
        scope = cls(tuple(sorted({tidy(path) for path in paths})), tuple(excludes), outside, tuple(scratch))
        if sum(len(pattern) + 1 for pattern in (*scope.excludes, *scope.scratch)) > limits.PATTERN_BYTES:
            raise limits.exceeded("excludes", limits.PATTERN_BYTES, "characters")
        if len(scope.paths) > limits.PARTS:
            raise limits.exceeded("paths", limits.PARTS, "paths")
        _matcher(scope.excludes)  # Raises for a malformed pattern.
        if excluded := next(filter(scope.is_excluded, scope.paths), None):
            raise Failure(Code.INVALID_INPUT, f"{excluded} is in paths, and excludes leaves all of it out")
        return scope

    @cached_property
    def _excluded(self) -> re.Pattern[str]:
        return _matcher(self.excludes)

    @cached_property
    def _scratch(self) -> re.Pattern[str]:
        return _matcher(self.scratch)

    @property
    def selection(self) -> tuple[tuple[str, ...], ...]:
        """Return the fields that decide which files are saved, for comparing two scopes."""
        return self.paths, self.excludes, self.only, self.only_prefixes, self.spared

    @cached_property
    def is_narrowed(self) -> bool:
        return bool(self.only or self.only_prefixes)

    @property
    def has_exclusions(self) -> bool:
        """Return whether any file within `paths` can be excluded."""
        return any(self.selection[1:])

    @cached_property
    def _only(self) -> frozenset[str]:
        return frozenset(self.only)

    @cached_property
    def _above_chosen(self) -> frozenset[str]:
        return frozenset(ancestors_of_all([*self.only, *self.only_prefixes]))

    @cached_property
    def _spared(self) -> frozenset[str]:
        return frozenset(self.spared)

    def is_excluded(self, path: str) -> bool:
        """Return whether `path` is excluded, spared, or neither chosen nor above a chosen path."""
        if self.is_narrowed or self.spared:
            path_and_ancestors = (path, *ancestors(path))
            if not self._spared.isdisjoint(path_and_ancestors):
                return True
            if not (path in self._above_chosen or self._is_chosen(path, path_and_ancestors)):
                return True
        return bool(self.excludes and self._excluded.match(path))

    def _is_chosen(self, path: str, path_and_ancestors: tuple[str, ...]) -> bool:
        if not self.is_narrowed:
            return True
        return not self._only.isdisjoint(path_and_ancestors) or path.startswith(self.only_prefixes)

    def narrowed_to(self, chosen: Iterable[str], spared: Iterable[str] = ()) -> Scope:
        """Return the intersection of this scope and `chosen`, without `spared`. Raise if it is empty."""
        chosen = {path for path in chosen if not self.is_excluded(path)}
        fully_in_scope = {path for path in chosen if self._is_chosen(path, (path, *ancestors(path)))}
        partly_in_scope = chosen - fully_in_scope

        def below_partial_choice(own: tuple[str, ...]) -> set[str]:
            return {path for path in own if not partly_in_scope.isdisjoint(ancestors(path))}

        only = tuple(sorted(fully_in_scope | below_partial_choice(self.only)))
        prefixes = tuple(sorted(below_partial_choice(self.only_prefixes)))
        if not (only or prefixes):
            raise Failure(Code.STATE_PATH_INVALID, "the backup holds none of what is to be restored")
        return replace(self, only=only, only_prefixes=prefixes, spared=tuple(sorted({*self.spared, *spared})))

    def widened_by(self, more: Iterable[str]) -> Scope:
        """Return a scope that also chooses the paths in `more`. Only a narrowed scope changes."""
        more = filter(self.is_excluded, more) if self.is_narrowed else ()
        return replace(self, only=tuple(sorted({*self.only, *more})))

    def is_scratch(self, path: str) -> bool:
        return bool(self._scratch.match(path))
