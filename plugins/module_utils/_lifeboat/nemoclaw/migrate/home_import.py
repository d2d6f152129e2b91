"""Convert NemoClaw's archive of a home directory into a backup for one container."""

from __future__ import annotations

import stat
import tarfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ...core import paths
from ...core.errors import Code, Failure
from ...engine.files.filesystem import Filesystem
from ...state.files.reading import outside_of, read
from ...state.format.manifest import Identity, Part
from ...state.format.reader import Backup
from ...state.format.scope import Scope
from ...state.restore import subset
from ...state.tar.item import NO_XATTRS
from ...state.tar.tarstream import Entry
from ..agents import HOME
from ..declared import EXCLUDED_FROM_HOME
from . import machine_keys, stripped_secrets
from .home_archive import HomeArchive
from .snapshot_import import manifest_for
from .snapshots import Snapshot


class HomeImport:
    """The conversion of one archive. Its lists of paths are filled by `write`."""

    def __init__(self, archive: HomeArchive, fs: Filesystem) -> None:
        self._archive, self._fs = archive, fs
        # Files that still hold a marker, because the container has no value to replace it with.
        self.stripped: list[str] = []
        # Files that keep more of the container's settings than the values that were stripped.
        self.unmatched: list[str] = []
        self._saved: set[str] = set()
        # The container's content of each file that NemoClaw removed a key from.
        self._current_content: dict[str, bytes | None] = {}
        self._current: dict[str, tarfile.TarInfo] = {}
        self._roots: list[str] = []
        self._spared: list[str] = []
        # The header whose uid and gid a path gets if no ancestor of it belongs to the agent.
        self._agent_file = tarfile.TarInfo()

    def _scan(self) -> None:
        """Read the archive and the container's home, and decide which paths to leave as they are."""
        fs = self._fs
        for entry in self._archive.entries():
            self._saved.add(entry.path)
            if _lacks_keys(entry):
                self._current_content[entry.path] = None
        volumes = [mount.path for mount in fs.mounts_below(HOME) if fs.can_write(mount.path)]
        self._roots = [HOME, *sorted(self._saved.intersection(volumes))]
        other_mounts = [mount.path for mount in fs.mounts_below(HOME) if mount.path not in self._roots]
        for entry in read(fs, [(HOME, True)], outside_of(other_mounts)):
            self._current[entry.path] = entry.info
            if entry.path in self._current_content:
                self._current_content[entry.path] = subset.content_of(entry)
        if HOME not in self._current or not self._current[HOME].isdir():
            raise Failure(Code.RESTORE_CONFLICT, f"this container has no directory {HOME} to restore a snapshot into")
        self._spared = paths.topmost([*EXCLUDED_FROM_HOME, *other_mounts, *self._root_owned_paths()])
        self._agent_file = next((info for info in self._current.values() if info.uid), self._current[HOME])

    def _root_owned_paths(self) -> Iterator[str]:
        """Yield the paths that the image protects from the agent. The agent's content must not be restored as root."""
        agent_paths = {path for path, info in self._current.items() if info.uid}
        if not agent_paths:
            return
        ancestors = {*self._roots, *paths.ancestors_of_all([*agent_paths, *self._roots])}
        for path, info in self._current.items():
            is_shared = info.isdir() and info.mode & 0o022
            if not (info.uid or is_shared or path in ancestors):
                yield path

    @property
    def image_owned(self) -> list[str]:
        """List the paths that are in the archive, but stay as the container has them."""
        return [path for path in self._spared if path in self._saved]

    def write(self, snapshot: Snapshot, identity: Identity, parent: Path) -> Backup:
        """Write the archive as a backup in the directory `parent`. The container is only read."""
        self._scan()
        scope = Scope((HOME,), outside_changes="ignore").narrowed_to([HOME], self._spared)
        roots = [root for root in self._roots if not scope.is_excluded(root)]
        parts = [Part(f"tree-{number}", root, self._fs.holder(root).kind) for number, root in enumerate(roots, 1)]
        manifest = manifest_for(snapshot, self._fs.container, identity, scope, parts)
        return subset.write(parent / manifest.id, manifest, [self._entries(root, scope) for root in roots], {})

    def _entries(self, root: str, scope: Scope) -> Iterator[Entry]:
        is_outside_nested_roots = outside_of(other for other in self._roots if paths.is_below(other, root))
        for entry in self._archive.entries():
            if (
                paths.is_within(entry.path, root)
                and is_outside_nested_roots(entry.path)
                and not scope.is_excluded(entry.path)
            ):
                owned = self._with_container_owner(entry)
                yield self._with_secrets(owned) if entry.path in self._current_content else owned

    def _with_container_owner(self, entry: Entry) -> Entry:
        """Return the entry with the container's uid and gid, and no privileges. The archive's can be the host's."""
        info = entry.info
        current = self._current.get(entry.path)
        if current and current.isdir() and info.isdir():
            info.uid, info.gid, info.mode = current.uid, current.gid, current.mode
        else:
            lineage = (self._current.get(path) for path in (entry.path, *paths.ancestors(entry.path)))
            owner = next((each for each in lineage if each and each.uid), self._agent_file)
            info.uid, info.gid = owner.uid, owner.gid
            info.mode = 0o777 if info.issym() else info.mode & (~stat.S_ISUID if info.isdir() else 0o777)
        return replace(entry, xattrs=NO_XATTRS)

    def _with_secrets(self, entry: Entry) -> Entry:
        """Return the entry with the keys and secrets that NemoClaw removed, taken from the container's file."""
        if (content := subset.content_of(entry)) is None:
            return entry
        if (current_content := self._current_content[entry.path]) is not None:
            content = machine_keys.restore_keys(entry.path, content, current_content)
            if stripped_secrets.MARKER.encode() in content:
                content, is_matched = stripped_secrets.restore_secrets(entry.path, content, current_content)
                if not is_matched:
                    self.unmatched.append(entry.path)
        if stripped_secrets.MARKER.encode() in content:
            self.stripped.append(entry.path)
        return subset.with_content(entry, entry.path, content)


def _lacks_keys(entry: Entry) -> bool:
    """Return whether NemoClaw may have removed a key or a secret from this file."""
    if machine_keys.may_hold_key(entry.path):
        return True
    if not stripped_secrets.is_scanned(entry.path):
        return False
    return stripped_secrets.MARKER.encode() in (subset.content_of(entry) or b"")
