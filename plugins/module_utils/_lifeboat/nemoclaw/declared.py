"""What an agent's manifest declares as its state, and what its image owns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..core import paths
from ..core.errors import Code, Failure
from ..state.format.scope import Scope
from ..state.sqlite.databases import with_side_files
from . import agents
from .agents import HOME
from .profiles import Profile
from .registry import RegistryEntry

OPENCLAW_CONFIG, KEY_ALLOWLIST = "openclaw-config", "key-allowlist"
# What NemoClaw leaves out of a whole home: the image makes it anew, or it names a process of one container.
NEMOCLAWS_OWN = (
    *(f"{HOME}/.nemoclaw/{name}" for name in ("config.json", "blueprints")),
    f"{HOME}/.openclaw/.nemoclaw-post-upgrade-doctor",
    *(f"{HOME}/.hermes/{name}" for name in ("gateway.pid", "runtime/gateway.pid", "runtime/gateway.lock")),
)


@dataclass(frozen=True)
class StateFile:
    path: str
    is_database: bool
    # The manifest's `restore`: how it is merged, if it is not put back whole.
    rules: Mapping[str, Any]


@dataclass
class Declared:
    config_dir: str
    folders: list[str] = field(default_factory=list)
    prefixes: list[str] = field(default_factory=list)
    files: list[StateFile] = field(default_factory=list)
    # Folders that the manifest marks `backup: false`, and the image's own extensions.
    image_owned: list[str] = field(default_factory=list)
    # OpenClaw's configuration, with which other files must agree.
    configs: list[str] = field(default_factory=list)

    @property
    def is_whole_home(self) -> bool:
        return HOME in self.folders

    def for_backup(self, scope: Scope) -> Scope:
        files = [file.path for file in self.files]
        only = [*self.folders, *files, *with_side_files(file.path for file in self.files if file.is_database)]
        narrowed = {"only": tuple(sorted({*only})), "only_prefixes": tuple(self.prefixes)}
        tops = {HOME, *({*scope.paths} & {*self.folders})} if self.is_whole_home else {self.config_dir}
        whole = replace(scope, paths=tuple(sorted(tops)), outside_changes="ignore")
        return replace(whole, spared=tuple(self.image_owned), **narrowed)  # type: ignore[arg-type]


def declared_by(profile: Profile, row: RegistryEntry | None, saved: Scope | None = None) -> Declared | None:
    """Work out the agent's state. A backup that was `saved` by the rules of another release is read by those."""
    listed, is_intact = _listed(profile, row), profile.manifest.keeps_whole_home
    if saved and saved.is_narrowed:
        is_intact = HOME in saved.only or (is_intact and listed is None)
    if not is_intact:
        return listed
    folders, configs = [HOME, *profile.manifest.extra_paths], listed.configs if listed else []
    return Declared(profile.manifest.config_dir, folders, image_owned=list(NEMOCLAWS_OWN), configs=configs)


def _listed(profile: Profile, row: RegistryEntry | None) -> Declared | None:
    manifest = profile.manifest
    found = Declared(manifest.config_dir)
    try:
        for folder in map(_as_mapping, manifest.state_dirs):
            place = _below(found, folder.get("path") or folder["prefix"])
            lists = found.prefixes if "prefix" in folder else found.folders
            (found.image_owned if folder.get("backup") is False else lists).append(place)
        for file in map(_as_mapping, manifest.state_files):
            rules = dict(file.get("restore") or {})
            # A custom image generates no configuration to merge with.
            is_copied = rules.get("merge") == KEY_ALLOWLIST and row is not None and row.fields.get("fromDockerfile")
            is_database = file.get("strategy") == "sqlite_backup"
            found.files.append(StateFile(_below(found, file["path"]), is_database, {} if is_copied else rules))
    except (LookupError, TypeError, ValueError) as error:
        message = f"{manifest.source}: each of state_dirs and state_files must be, or have, a path below config.dir"
        raise Failure(Code.INVALID_INPUT, message) from error
    found.configs = [file.path for file in found.files if file.rules.get("merge") == OPENCLAW_CONFIG]
    if image_folders := agents.get_agent(profile.agent).image_folders:
        found.image_owned += [f"{found.config_dir}/{folder}" for folder in image_folders(row)]
    return found if found.folders or found.prefixes or found.files else None


def _as_mapping(entry: Any) -> dict[str, Any]:
    return {"path": entry} if isinstance(entry, str) else dict(entry)


def _below(declared: Declared, relative: str) -> str:
    if not paths.is_tidy(path := declared.config_dir + "/" + relative):
        raise ValueError(relative)
    return path
