"""Select from a backup what goes into another version of its agent: the declared state and a merged configuration."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import NamedTuple

from ...core import paths
from ...core.errors import Code, Failure
from ...core.memo import cached_property
from ...core.parsing import typed
from ...engine.files.filesystem import Filesystem
from ...state.files.reading import outside_of
from ...state.format.reader import Backup
from ...state.format.scope import Scope
from ...state.restore import subset
from ...state.sqlite.databases import with_side_files
from ...state.tar.tarstream import Entry
from ..agents import HOME
from ..declared import KEY_ALLOWLIST, OPENCLAW_CONFIG, DeclaredState, StateFile
from . import key_allowlist, openclaw_config

NOTHING_DECLARED = "nothing-declared"
_MERGE_HINT = "Fix that file, or choose the paths with `only`. `scope: all` puts back everything as it was saved."


class _Selection(NamedTuple):
    scope: Scope
    # Entries that replace the saved ones, or are added to them.
    edits: dict[str, Entry]
    merged: list[str]


class CarryOver:
    """The part of a backup that another version of its agent takes over. Only `write` writes anything."""

    def __init__(self, backup: Backup, declared: DeclaredState, fs: Filesystem) -> None:
        self._backup, self._declared, self._fs = backup, declared, fs

    @property
    def merged(self) -> list[str]:
        """List the files whose merged content differs from what the container has now."""
        return self._selection.merged

    @property
    def left_out(self) -> list[dict[str, str]]:
        """List the saved paths that are not carried over, each with the reason."""
        is_undeclared = outside_of(self._declared.image_owned)
        tops = paths.topmost(filter(self._selection.scope.is_excluded, self._saved))
        return [{"path": path, "reason": "undeclared" if is_undeclared(path) else "image-owned"} for path in tops]

    def write(self, parent: Path) -> Backup:
        """Write the selection as a new backup in the directory `parent`."""
        return subset.narrowed(self._backup, self._selection.scope, self._fs, parent, edits=self._selection.edits)

    @cached_property
    def _saved(self) -> set[str]:
        return {path for part in self._backup.manifest.parts if part.restored for path in self._backup.index(part)}

    @cached_property
    def _selection(self) -> _Selection:
        """Choose the paths and merge the configuration. Raise if the backup has none of the declared state."""
        backup, declared = self._backup, self._declared
        chosen = self._saved_directories()
        edits: dict[str, Entry] = {}
        merged = []
        for file in declared.files:
            if file.path not in self._saved:
                continue
            if file.rules.get("merge"):
                entries, is_changed = self._merge(file)
                edits.update(entries)
                chosen.append(file.path)
                if is_changed:
                    merged.append(file.path)
            else:
                chosen += with_side_files([file.path]) if file.is_database else [file.path]
        if not chosen:
            message = f"backup {backup.id} holds none of the state that this agent declares in {declared.config_dir}"
            hint = "Check that it is of this agent, or set `scope: all`."
            raise Failure(Code.RESTORE_CONFLICT, message, hint=hint, reason=NOTHING_DECLARED)
        emptied = self._directories_to_empty()
        edits.update(emptied)
        # The companions of a merged file are written even if the backup does not have them.
        scope = backup.manifest.scope.narrowed_to([*chosen, *emptied], declared.image_owned).widened_by(edits)
        return _Selection(scope, {path: entry for path, entry in edits.items() if not scope.is_excluded(path)}, merged)

    def _saved_directories(self) -> list[str]:
        """List the declared directories that the backup has."""
        declared = self._declared
        prefixed = (path for path in self._saved for prefix in declared.prefixes if _matches_prefix(path, prefix))
        found = [*self._saved.intersection(declared.directories), *prefixed]
        if declared.is_whole_home:
            # The backup may cover only a part of the home.
            found += [path for path in self._backup.manifest.scope.paths if path in self._saved and _is_in_home(path)]
        return found

    def _directories_to_empty(self) -> dict[str, Entry]:
        """Return the declared directories that exist now and did not at the backup. They are emptied, and kept."""
        scope = self._backup.manifest.scope
        found = {}
        for directory in sorted({*self._declared.directories} - self._saved):
            was_in_scope = not (outside_of(scope.paths)(directory) or scope.is_excluded(directory))
            if was_in_scope and (current := subset.found_in(self._fs, directory)) and current.info.isdir():
                found[directory] = current
        return found

    def _merge(self, file: StateFile) -> tuple[dict[str, Entry], bool]:
        """Return the entries of the merged file and its companions, and whether it differs from the container's."""
        current = subset.found_in(self._fs, file.path)
        fresh = subset.content_of(current)
        saved = subset.content_of(subset.saved_entry(self._backup, file.path))
        try:
            if current is None or fresh is None or saved is None:
                raise ValueError(f"the {'backup' if saved is None else 'container'} has no plain file there to read")
            contents = _merged_files(file, saved, fresh)
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            why = "one side is not strict JSON" if isinstance(error, json.JSONDecodeError) else error
            raise Failure(Code.RESTORE_CONFLICT, f"{file.path} cannot be merged: {why}", hint=_MERGE_HINT) from error
        entries = {}
        for path, content in contents.items():
            model = current if path == file.path else subset.found_in(self._fs, path)
            entries[path] = subset.with_content(model if model and model.info.isreg() else current, path, content)
        return entries, contents[file.path] != fresh


def _is_in_home(path: str) -> bool:
    return paths.is_within(path, HOME)


def _matches_prefix(path: str, prefix: str) -> bool:
    return path.startswith(prefix) and "/" not in path[len(prefix) :]


def _merged_files(file: StateFile, saved: bytes, fresh: bytes) -> dict[str, bytes]:
    """Return the content of the merged file and of its companions, by path. Raise ValueError if it cannot be merged."""
    if file.rules["merge"] == KEY_ALLOWLIST:
        return {file.path: key_allowlist.merged(saved, fresh, file.rules, is_json=file.path.endswith(".json"))}
    if file.rules["merge"] != OPENCLAW_CONFIG:
        raise ValueError(f"this release does not know the merge {file.rules['merge']!r}")
    if not (
        isinstance(saved_config := typed.parse(saved), dict) and isinstance(fresh_config := typed.parse(fresh), dict)
    ):
        raise ValueError("one side is not a JSON object")
    if (result := openclaw_config.merged(saved_config, fresh_config)) == fresh_config:
        return {file.path: fresh}
    text = json.dumps(result, indent=2, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
    return {file.path: text, **_companions(file.path, text)}


def _companions(path: str, config: bytes) -> dict[str, bytes]:
    """Return the files that must match OpenClaw's configuration, by path.

    If they do not, OpenClaw reverts to the last good file, and NemoClaw refuses to start it.
    """
    directory, _separator, name = path.rpartition("/")
    seal = f"{hashlib.sha256(config).hexdigest()}  {name}\n".encode()
    return {f"{path}.last-good": config, f"{directory}/.config-hash": seal}


def with_companions(backup: Backup, declared: DeclaredState, fs: Filesystem, parent: Path) -> Backup:
    """Return the backup with the companion files added, if it restores OpenClaw's configuration without them."""
    scope = backup.manifest.scope
    if not scope.is_narrowed or outside_of(scope.paths)(declared.config_dir):
        return backup
    edits = {}
    for path in declared.configs:
        saved = subset.content_of(subset.saved_entry(backup, path))
        if saved is None or saved == subset.content_of(subset.found_in(fs, path)):
            continue
        for other, content in _companions(path, saved).items():
            if scope.is_excluded(other) and (current := subset.found_in(fs, other)) and current.info.isreg():
                edits[other] = subset.with_content(current, other, content)
    scope = scope.widened_by(edits)
    edits = {path: entry for path, entry in edits.items() if not scope.is_excluded(path)}
    return subset.narrowed(backup, scope, fs, parent, edits=edits) if edits else backup
