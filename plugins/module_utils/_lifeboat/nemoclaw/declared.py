"""Work out which paths an agent's manifest declares as its state, and which its image owns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..core import paths
from ..core.errors import Code, Failure
from ..state.format.scope import Scope
from ..state.sqlite.databases import with_side_files
from . import agents
from .agents import HOME
from .profiles import Profile
from .registry import RegistryEntry

OPENCLAW_CONFIG, KEY_ALLOWLIST = "openclaw-config", "key-allowlist"
# NemoClaw excludes these from a backup of the home: the image regenerates them, or they name one container's process.
EXCLUDED_FROM_HOME = (
    *(f"{HOME}/.nemoclaw/{name}" for name in ("config.json", "blueprints")),
    f"{HOME}/.openclaw/.nemoclaw-post-upgrade-doctor",
    *(f"{HOME}/.hermes/{name}" for name in ("gateway.pid", "runtime/gateway.pid", "runtime/gateway.lock")),
)


class StateFile(NamedTuple):
    """One file of an agent's declared state."""

    path: str
    is_database: bool
    # The manifest's `restore`: how the file is merged, if it is not simply copied.
    rules: Mapping[str, Any]


@dataclass
class DeclaredState:
    """An agent's declared state, as absolute paths in the sandbox."""

    config_dir: str
    directories: list[str] = field(default_factory=list)
    prefixes: list[str] = field(default_factory=list)
    files: list[StateFile] = field(default_factory=list)
    # Directories that the manifest marks `backup: false`, and the image's own extensions.
    image_owned: list[str] = field(default_factory=list)
    # OpenClaw's configuration, which its companion files must match.
    configs: list[str] = field(default_factory=list)

    @property
    def is_whole_home(self) -> bool:
        return HOME in self.directories

    def for_backup(self, scope: Scope) -> Scope:
        """Return `scope` narrowed to the declared state."""
        files = [file.path for file in self.files]
        only = {*self.directories, *files, *with_side_files(file.path for file in self.files if file.is_database)}
        roots = {HOME, *({*scope.paths} & {*self.directories})} if self.is_whole_home else {self.config_dir}
        return replace(
            scope,
            paths=tuple(sorted(roots)),
            outside_changes="ignore",
            spared=tuple(self.image_owned),
            only=tuple(sorted(only)),
            only_prefixes=tuple(self.prefixes),
        )


def declared_state_of(
    profile: Profile, entry: RegistryEntry | None, saved: Scope | None = None
) -> DeclaredState | None:
    """Return the agent's declared state, or None if it declares none.

    `saved` is the scope of a backup. One that was made by the rules of another release is read by those rules.
    """
    listed = _from_lists(profile, entry)
    is_whole_home = profile.manifest.keeps_whole_home
    if saved and saved.is_narrowed:
        is_whole_home = HOME in saved.only or (is_whole_home and listed is None)
    if not is_whole_home:
        return listed
    directories = [HOME, *profile.manifest.extra_paths]
    configs = listed.configs if listed else []
    return DeclaredState(
        profile.manifest.config_dir, directories, image_owned=list(EXCLUDED_FROM_HOME), configs=configs
    )


def _from_lists(profile: Profile, entry: RegistryEntry | None) -> DeclaredState | None:
    """Return the state that `state_dirs` and `state_files` list, or None if they list nothing."""
    manifest = profile.manifest
    found = DeclaredState(manifest.config_dir)
    try:
        for directory in map(_as_mapping, manifest.state_dirs):
            path = _path_below(found, directory.get("path") or directory["prefix"])
            if directory.get("backup") is False:
                found.image_owned.append(path)
            elif "prefix" in directory:
                found.prefixes.append(path)
            else:
                found.directories.append(path)
        for file in map(_as_mapping, manifest.state_files):
            rules = dict(file.get("restore") or {})
            # A custom image generates no configuration to merge with.
            is_copied = rules.get("merge") == KEY_ALLOWLIST and entry is not None and entry.fields.get("fromDockerfile")
            is_database = file.get("strategy") == "sqlite_backup"
            found.files.append(StateFile(_path_below(found, file["path"]), is_database, {} if is_copied else rules))
    except (LookupError, TypeError, ValueError) as error:
        message = f"{manifest.source}: each of state_dirs and state_files must be, or have, a path below config.dir"
        raise Failure(Code.INVALID_INPUT, message) from error
    found.configs = [file.path for file in found.files if file.rules.get("merge") == OPENCLAW_CONFIG]
    if image_directories := agents.get_agent(profile.agent).image_directories:
        found.image_owned += [f"{found.config_dir}/{directory}" for directory in image_directories(entry)]
    return found if found.directories or found.prefixes or found.files else None


def _as_mapping(entry: Any) -> dict[str, Any]:
    return {"path": entry} if isinstance(entry, str) else dict(entry)


def _path_below(declared: DeclaredState, relative: str) -> str:
    if not paths.is_canonical(path := declared.config_dir + "/" + relative):
        raise ValueError(relative)
    return path
