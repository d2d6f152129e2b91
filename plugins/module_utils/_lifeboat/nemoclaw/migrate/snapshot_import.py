"""Turn a version 1 snapshot of NemoClaw's into a backup for one container, mending what its sanitiser did."""

from __future__ import annotations

import os
import re
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path

from ...core import limits, paths
from ...core.errors import Code, Failure, host_io
from ...engine.container import Container
from ...engine.files.filesystem import Filesystem
from ...state.files.reading import read
from ...state.format.manifest import LIVE, REGULAR, Identity, Manifest, Part
from ...state.format.reader import Backup
from ...state.format.scope import Scope
from ...state.restore import subset
from ...state.sqlite.databases import with_side_files
from ...state.tar.item import NO_XATTRS
from ...state.tar.tarstream import BLOCK_SIZE, Entry
from . import stripped_secrets
from .snapshots import MANIFEST_FILE, Snapshot

_TYPES = {stat.S_IFREG: tarfile.REGTYPE, stat.S_IFDIR: tarfile.DIRTYPE, stat.S_IFLNK: tarfile.SYMTYPE}


def backup_id_of(snapshot: Snapshot) -> str:
    return f"{re.sub('[-Z]', '', snapshot.folder.name)}000Z-{REGULAR}"


def manifest_for(
    snapshot: Snapshot, container: Container, identity: Identity, scope: Scope, parts: list[Part]
) -> Manifest:
    return Manifest(
        **dict.fromkeys(("label", "transaction_id")),  # type: ignore[arg-type]
        id=backup_id_of(snapshot),
        kind=REGULAR,
        created=snapshot.created,
        identity=identity,
        host="",
        container_id=container.id,
        image_id=container.image_id,
        consistency=LIVE,
        scope=scope,
        parts=parts,
        digest="",
        outside=[],
        skipped=[],
    )


class Import:
    def __init__(self, snapshot: Snapshot, fs: Filesystem, identity: Identity) -> None:
        self._snapshot, self._fs, self._identity, self._top = snapshot, fs, identity, snapshot.top
        # Files in which a marker had no working value to give way to.
        self.stripped: list[str] = []
        # Files that keep more of the container's settings than the values that were stripped.
        self.unmatched: list[str] = []
        with host_io(f"read {snapshot.folder}"):
            self._saved = dict(self._walk(snapshot.folder, self._top))
        chosen = [*snapshot.folders, *with_side_files(name for name in snapshot.files if self._has(name))]
        self._scope = Scope((self._top,), outside_changes="ignore").narrowed_to(
            f"{self._top}/{name}" for name in chosen
        )
        self._now: dict[str, tarfile.TarInfo] = {}
        self._working: dict[str, bytes | None] = {}
        for entry in read(fs, [(self._top, True)], lambda path: not self._scope.is_excluded(path)):
            self._now[entry.path] = entry.info
            if stripped_secrets.is_scanned(entry.path) and entry.path in self._saved:
                self._working[entry.path] = subset.content_of(entry)
        if self._top not in self._now or not self._now[self._top].isdir():
            raise Failure(Code.RESTORE_CONFLICT, f"this container has no folder {self._top} to restore a snapshot into")

    def _has(self, name: str) -> bool:
        return f"{self._top}/{name}" in self._saved

    def _walk(self, place: Path, path: str) -> Iterator[tuple[str, os.stat_result]]:
        pending = [(place, path)]
        while pending:
            place, path = pending.pop()
            limits.check_path(path)
            if stat.S_IFMT((status := place.lstat()).st_mode) in _TYPES and path != f"{self._top}/{MANIFEST_FILE}":
                yield path, status
            if stat.S_ISDIR(status.st_mode):
                pending += [(place / name, f"{path}/{name}") for name in sorted(os.listdir(place), reverse=True)]

    @property
    def kept(self) -> list[str]:
        """The container's files that the snapshot may lack only because NemoClaw deleted them from it."""
        scanned = [path for path, info in self._now.items() if stripped_secrets.is_scanned(path) and not info.isdir()]
        # One that cannot be read here cannot be healed from.
        unread = {path for path, content in self._working.items() if content is None}
        return sorted(path for path in scanned if path not in self._saved or path in unread)

    def write(self, parent: Path) -> Backup:
        scope = self._scope.narrowed_to(self._scope.only, self.kept)
        parts = [Part("tree-1", self._top, self._fs.holder(self._top).kind)]
        manifest = manifest_for(self._snapshot, self._fs.container, self._identity, scope, parts)
        entries = (self._entry(path, status) for path, status in self._saved.items() if not scope.is_excluded(path))
        return subset.write(parent / manifest.id, manifest, [entries], {})

    def _entry(self, path: str, status: os.stat_result) -> Entry:
        """A snapshot keeps neither owners nor, for many files, modes. So they come from the container."""
        place, info = self._snapshot.folder / path[len(self._top) + 1 :], tarfile.TarInfo(path)
        info.type, info.mtime = _TYPES[stat.S_IFMT(status.st_mode)], int(status.st_mtime)
        nearest = next(self._now[each] for each in (path, *paths.ancestors(path)) if each in self._now)
        info.uid, info.gid = nearest.uid, nearest.gid
        if path in self._now and nearest.type == info.type:
            info.mode = nearest.mode
        else:
            # The agent and its gateway share files through their group.
            own = status.st_mode & 0o700
            info.mode = status.st_mode & 0o777 | own >> 3 & nearest.mode | nearest.mode & stat.S_ISGID * info.isdir()
        entry = Entry(path, info, (), 0, NO_XATTRS)
        if info.issym():
            info.linkname, info.mode = os.readlink(place), 0o777
        elif info.isreg():
            info.size, entry.blocks = status.st_size, _blocks_of(place, status.st_size)
        if stripped_secrets.is_scanned(path) and info.isreg():
            return self._healed(entry)
        return entry

    def _healed(self, entry: Entry) -> Entry:
        if (content := subset.content_of(entry)) is None:
            return entry
        if (working := self._working.get(entry.path)) is not None:
            content, is_matched = stripped_secrets.healed(entry.path, content, working)
            self.unmatched += [] if is_matched else [entry.path]
        if stripped_secrets.MARKER.encode() in content:
            self.stripped.append(entry.path)
        return subset.with_content(entry, entry.path, content)


def _blocks_of(place: Path, size: int) -> Iterator[bytes]:
    with open(place, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
        while size and (block := file.read(min(size, BLOCK_SIZE))):
            size -= len(block)
            yield block
    if size:
        raise Failure(Code.BACKUP_CORRUPT, f"{place} changed while it was read")
