"""Choose from a backup what goes into another version of its agent: the declared state, and a merged configuration."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

from ...core import paths
from ...core.errors import Code, Failure
from ...core.parsing import typed
from ...engine.files.filesystem import Filesystem
from ...state.files.reading import outside_of
from ...state.format.reader import Backup
from ...state.format.scope import Scope
from ...state.restore import subset
from ...state.sqlite.databases import with_side_files
from ...state.tar.tarstream import Entry
from ..agents import HOME
from ..declared import KEY_ALLOWLIST, OPENCLAW_CONFIG, Declared, StateFile
from . import key_allowlist, openclaw_config

NOTHING_DECLARED = "nothing-declared"
_WAY_ROUND = "Mend that file, or choose the paths with `only`. `scope: all` puts back everything as it was saved."


class CarryOver:
    """Building one only reads."""

    def __init__(self, backup: Backup, declared: Declared, fs: Filesystem) -> None:
        self._backup, self._declared, self._fs = backup, declared, fs
        self._saved = {path for part in backup.manifest.parts if part.restored for path in backup.index(part)}
        self._edits: dict[str, Entry] = {}
        # The files whose content comes from both sides, and is not what the container has now.
        self.merged: list[str] = []
        prefixed = (path for path in self._saved for prefix in declared.prefixes if _is_named(path, prefix))
        chosen = [*self._saved.intersection(declared.folders), *prefixed]
        if declared.is_whole_home:
            # The backup may have been of a part of it.
            chosen += [path for path in backup.manifest.scope.paths if path in self._saved and _is_at_home(path)]
        for file in (file for file in declared.files if file.path in self._saved):
            chosen += self._merge(file) if file.rules.get("merge") else self._copy(file)
        if not chosen:
            message = f"backup {backup.id} holds none of the state that this agent declares in {declared.config_dir}"
            hint = "Check that it is of this agent, or set `scope: all`."
            raise Failure(Code.RESTORE_CONFLICT, message, hint=hint, reason=NOTHING_DECLARED)
        self._scope = self._scope_of([*chosen, *self._emptied()])

    @property
    def left_out(self) -> list[dict[str, str]]:
        is_undeclared = outside_of(self._declared.image_owned)
        tops = paths.topmost(filter(self._scope.is_excluded, self._saved))
        return [{"path": path, "reason": "undeclared" if is_undeclared(path) else "image-owned"} for path in tops]

    def write(self, parent: Path) -> Backup:
        return subset.narrowed(self._backup, self._scope, self._fs, parent, edits=self._edits)

    def _scope_of(self, chosen: list[str]) -> Scope:
        scope = self._backup.manifest.scope
        # The companions of a merged file are written whether or not the backup took them.
        scope = scope.narrowed_to(chosen, self._declared.image_owned).widened_by(self._edits)
        self._edits = {path: entry for path, entry in self._edits.items() if not scope.is_excluded(path)}
        return scope

    def _copy(self, file: StateFile) -> list[str]:
        return with_side_files([file.path]) if file.is_database else [file.path]

    def _emptied(self) -> list[str]:
        """A declared folder that did not exist then is emptied, and kept."""
        scope, found = self._backup.manifest.scope, []
        for folder in sorted({*self._declared.folders} - self._saved):
            was_looked_for = not (outside_of(scope.paths)(folder) or scope.is_excluded(folder))
            if was_looked_for and (now := subset.found_in(self._fs, folder)) and now.info.isdir():
                self._edits[folder] = now
                found.append(folder)
        return found

    def _merge(self, file: StateFile) -> list[str]:
        now = subset.found_in(self._fs, file.path)
        fresh, saved = subset.content_of(now), subset.content_of(subset.saved_entry(self._backup, file.path))
        try:
            if now is None or fresh is None or saved is None:
                raise ValueError(f"the {'backup' if saved is None else 'container'} has no plain file there to read")
            contents = _merged_files(file, saved, fresh)
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            why = "one side is not strict JSON" if isinstance(error, json.JSONDecodeError) else error
            raise Failure(Code.RESTORE_CONFLICT, f"{file.path} cannot be merged: {why}", hint=_WAY_ROUND) from error
        for path, content in contents.items():
            model = now if path == file.path else subset.found_in(self._fs, path)
            self._edits[path] = subset.with_content(model if model and model.info.isreg() else now, path, content)
        self.merged += [file.path] if contents[file.path] != fresh else []
        return [file.path]


def _is_at_home(path: str) -> bool:
    return paths.is_within(path, HOME)


def _is_named(path: str, prefix: str) -> bool:
    return path.startswith(prefix) and "/" not in path[len(prefix) :]


def _merged_files(file: StateFile, saved: bytes, fresh: bytes) -> dict[str, bytes]:
    if file.rules["merge"] == KEY_ALLOWLIST:
        return {file.path: key_allowlist.merged(saved, fresh, file.rules, is_json=file.path.endswith(".json"))}
    if file.rules["merge"] != OPENCLAW_CONFIG:
        raise ValueError(f"this release does not know the merge {file.rules['merge']!r}")
    if not (isinstance(theirs := typed.parse(saved), dict) and isinstance(ours := typed.parse(fresh), dict)):
        raise ValueError("one side is not a JSON object")
    if (result := openclaw_config.merged(theirs, ours)) == ours:
        return {file.path: fresh}
    text = json.dumps(result, indent=2, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
    return {file.path: text, **_companions(file.path, text)}


def _companions(path: str, config: bytes) -> dict[str, bytes]:
    """OpenClaw goes back to the last good file, and NemoClaw refuses to start it, unless these agree."""
    folder, _separator, name = path.rpartition("/")
    seal = f"{hashlib.sha256(config).hexdigest()}  {name}\n".encode()
    return {f"{path}.last-good": config, f"{folder}/.config-hash": seal}


def with_companions(backup: Backup, declared: Declared, fs: Filesystem, parent: Path) -> Backup:
    """For a backup that puts back OpenClaw's configuration, and not the files that must agree with it."""
    scope, edits = backup.manifest.scope, {}
    for path in declared.configs if scope.is_narrowed and not outside_of(scope.paths)(declared.config_dir) else ():
        saved = subset.content_of(subset.saved_entry(backup, path))
        if saved is None or saved == subset.content_of(subset.found_in(fs, path)):
            continue
        for other, content in _companions(path, saved).items():
            if scope.is_excluded(other) and (now := subset.found_in(fs, other)) and now.info.isreg():
                edits[other] = subset.with_content(now, other, content)
    scope = scope.widened_by(edits)
    edits = {path: entry for path, entry in edits.items() if not scope.is_excluded(path)}
    return subset.narrowed(backup, scope, fs, parent, edits=edits) if edits else backup
