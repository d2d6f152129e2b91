"""Turn NemoClaw's archive of a whole home into a backup for one container."""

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
from ..declared import NEMOCLAWS_OWN
from . import machine_keys, stripped_secrets
from .home_archive import HomeArchive
from .snapshot_import import manifest_for
from .snapshots import Snapshot


class HomeImport:
    """Building one only reads."""

    def __init__(self, archive: HomeArchive, fs: Filesystem) -> None:
        self._archive, self._fs = archive, fs
        # Files in which a marker had no working value to give way to.
        self.stripped: list[str] = []
        # Files that keep more of the container's settings than the values that were stripped.
        self.unmatched: list[str] = []
        self._saved: set[str] = set()
        # For each file that NemoClaw took a key out of, what the container has there.
        self._working: dict[str, bytes | None] = {}
        for entry in archive.entries():
            self._saved.add(entry.path)
            if _lacks_keys(entry):
                self._working[entry.path] = None
        self._now: dict[str, tarfile.TarInfo] = {}
        volumes = [mount.path for mount in fs.mounts_below(HOME) if fs.can_write(mount.path)]
        self._roots = [HOME, *sorted(self._saved.intersection(volumes))]
        foreign = [mount.path for mount in fs.mounts_below(HOME) if mount.path not in self._roots]
        for entry in read(fs, [(HOME, True)], outside_of(foreign)):
            self._now[entry.path] = entry.info
            if entry.path in self._working:
                self._working[entry.path] = subset.content_of(entry)
        if HOME not in self._now or not self._now[HOME].isdir():
            raise Failure(Code.RESTORE_CONFLICT, f"this container has no folder {HOME} to restore a snapshot into")
        self._spared = paths.topmost([*NEMOCLAWS_OWN, *foreign, *self._roots_own()])
        self._agents = next((info for info in self._now.values() if info.uid), self._now[HOME])

    def _roots_own(self) -> Iterator[str]:
        """Yield what the image keeps from the agent. Content that the agent chose must not come back as root's."""
        if agents := {path for path, info in self._now.items() if info.uid}:
            ways = {*self._roots, *paths.ancestors_of_all([*agents, *self._roots])}
            for path, info in self._now.items():
                is_shared = info.isdir() and info.mode & 0o022
                if not (info.uid or is_shared or path in ways):
                    yield path

    @property
    def image_owned(self) -> list[str]:
        """List what the archive has, and stays as the container has it all the same."""
        return [path for path in self._spared if path in self._saved]

    def write(self, snapshot: Snapshot, identity: Identity, parent: Path) -> Backup:
        scope = Scope((HOME,), outside_changes="ignore").narrowed_to([HOME], self._spared)
        roots = [root for root in self._roots if not scope.is_excluded(root)]
        parts = [Part(f"tree-{number}", root, self._fs.holder(root).kind) for number, root in enumerate(roots, 1)]
        manifest = manifest_for(snapshot, self._fs.container, identity, scope, parts)
        return subset.write(parent / manifest.id, manifest, [self._entries(root, scope) for root in roots], {})

    def _entries(self, root: str, scope: Scope) -> Iterator[Entry]:
        is_beside = outside_of(other for other in self._roots if paths.is_below(other, root))
        for entry in self._archive.entries():
            if paths.is_within(entry.path, root) and is_beside(entry.path) and not scope.is_excluded(entry.path):
                owned = self._owned(entry)
                yield self._healed(owned) if entry.path in self._working else owned

    def _owned(self, entry: Entry) -> Entry:
        """Give it the container's owners, and no privilege. The archive's owners can be those of the host."""
        info, now = entry.info, self._now.get(entry.path)
        if now and now.isdir() and info.isdir():
            info.uid, info.gid, info.mode = now.uid, now.gid, now.mode
        else:
            lineage = (self._now.get(path) for path in (entry.path, *paths.ancestors(entry.path)))
            owner = next((each for each in lineage if each and each.uid), self._agents)
            info.uid, info.gid = owner.uid, owner.gid
            info.mode = 0o777 if info.issym() else info.mode & (~stat.S_ISUID if info.isdir() else 0o777)
        return replace(entry, xattrs=NO_XATTRS)

    def _healed(self, entry: Entry) -> Entry:
        if (content := subset.content_of(entry)) is None:
            return entry
        if (working := self._working[entry.path]) is not None:
            content = machine_keys.put_back(entry.path, content, working)
            if stripped_secrets.MARKER.encode() in content:
                content, is_matched = stripped_secrets.healed(entry.path, content, working)
                self.unmatched += [] if is_matched else [entry.path]
        if stripped_secrets.MARKER.encode() in content:
            self.stripped.append(entry.path)
        return subset.with_content(entry, entry.path, content)


def _lacks_keys(entry: Entry) -> bool:
    if machine_keys.is_edited(entry.path):
        return True
    return stripped_secrets.is_scanned(entry.path) and stripped_secrets.MARKER.encode() in (
        subset.content_of(entry) or b""
    )
