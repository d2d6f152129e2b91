"""Convert a version 1 NemoClaw snapshot into a backup for one container, undoing what its sanitizer removed."""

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
    """Return the ID of the backup that a snapshot is converted into."""
    return f"{re.sub('[-Z]', '', snapshot.directory.name)}000Z-{REGULAR}"


def manifest_for(
    snapshot: Snapshot, container: Container, identity: Identity, scope: Scope, parts: list[Part]
) -> Manifest:
    """Return the manifest of the backup that a snapshot is converted into."""
    return Manifest(
        label=None,
        transaction_id=None,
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


class SnapshotImport:
    """The conversion of one snapshot. Its lists of paths are filled by `write`."""

    def __init__(self, snapshot: Snapshot, fs: Filesystem, identity: Identity) -> None:
        self._snapshot, self._fs, self._identity = snapshot, fs, identity
        self._top = snapshot.top
        # Files that still hold a marker, because the container has no value to replace it with.
        self.stripped: list[str] = []
        # Files that keep more of the container's settings than the values that were stripped.
        self.unmatched: list[str] = []
        self._saved: dict[str, os.stat_result] = {}
        self._current: dict[str, tarfile.TarInfo] = {}
        self._current_content: dict[str, bytes | None] = {}

    def _scan(self) -> Scope:
        """Read the snapshot's listing and the container's files, and return the scope that the snapshot covers."""
        snapshot, top = self._snapshot, self._top
        with host_io(f"read {snapshot.directory}"):
            self._saved = dict(self._walk(snapshot.directory, top))
        chosen = [*snapshot.directories, *with_side_files(filter(self._is_saved, snapshot.files))]
        scope = Scope((top,), outside_changes="ignore").narrowed_to(f"{top}/{name}" for name in chosen)
        for entry in read(self._fs, [(top, True)], lambda path: not scope.is_excluded(path)):
            self._current[entry.path] = entry.info
            if stripped_secrets.is_scanned(entry.path) and entry.path in self._saved:
                self._current_content[entry.path] = subset.content_of(entry)
        if top not in self._current or not self._current[top].isdir():
            raise Failure(Code.RESTORE_CONFLICT, f"this container has no directory {top} to restore a snapshot into")
        return scope

    def _is_saved(self, name: str) -> bool:
        return f"{self._top}/{name}" in self._saved

    def _walk(self, location: Path, path: str) -> Iterator[tuple[str, os.stat_result]]:
        """Yield the path in the sandbox and the status of each file, directory and symlink in the snapshot."""
        pending = [(location, path)]
        while pending:
            location, path = pending.pop()
            limits.check_path(path)
            status = location.lstat()
            if stat.S_IFMT(status.st_mode) in _TYPES and path != f"{self._top}/{MANIFEST_FILE}":
                yield path, status
            if stat.S_ISDIR(status.st_mode):
                pending += [(location / name, f"{path}/{name}") for name in sorted(os.listdir(location), reverse=True)]

    @property
    def kept(self) -> list[str]:
        """List the container's files that the snapshot may lack only because NemoClaw deleted them from it."""
        files = (path for path, info in self._current.items() if not info.isdir())
        scanned = filter(stripped_secrets.is_scanned, files)
        # No secret can be taken from a file that cannot be read.
        unreadable = {path for path, content in self._current_content.items() if content is None}
        return sorted(path for path in scanned if path not in self._saved or path in unreadable)

    def write(self, parent: Path) -> Backup:
        """Write the snapshot as a backup in the directory `parent`. The container is only read."""
        covered = self._scan()
        scope = covered.narrowed_to(covered.only, self.kept)
        parts = [Part("tree-1", self._top, self._fs.holder(self._top).kind)]
        manifest = manifest_for(self._snapshot, self._fs.container, self._identity, scope, parts)
        entries = (self._entry(path, status) for path, status in self._saved.items() if not scope.is_excluded(path))
        return subset.write(parent / manifest.id, manifest, [entries], {})

    def _entry(self, path: str, status: os.stat_result) -> Entry:
        """Build the entry for a path. A snapshot keeps no owners and few modes, so they come from the container."""
        location = self._snapshot.directory / path[len(self._top) + 1 :]
        info = tarfile.TarInfo(path)
        info.type = _TYPES[stat.S_IFMT(status.st_mode)]
        info.mtime = int(status.st_mtime)
        nearest = next(self._current[each] for each in (path, *paths.ancestors(path)) if each in self._current)
        info.uid, info.gid = nearest.uid, nearest.gid
        if path in self._current and nearest.type == info.type:
            info.mode = nearest.mode
        else:
            # The agent and its gateway share files through their group.
            group_bits = ((status.st_mode & 0o700) >> 3) & nearest.mode
            setgid_bit = (nearest.mode & stat.S_ISGID) if info.isdir() else 0
            info.mode = (status.st_mode & 0o777) | group_bits | setgid_bit
        entry = Entry(path, info, (), 0, NO_XATTRS)
        if info.issym():
            info.linkname = os.readlink(location)
            info.mode = 0o777
        elif info.isreg():
            info.size = status.st_size
            entry.blocks = _blocks_of(location, status.st_size)
        if stripped_secrets.is_scanned(path) and info.isreg():
            return self._with_secrets(entry)
        return entry

    def _with_secrets(self, entry: Entry) -> Entry:
        """Return the entry with the secrets that NemoClaw stripped, taken from the container's file."""
        if (content := subset.content_of(entry)) is None:
            return entry
        if (current_content := self._current_content.get(entry.path)) is not None:
            content, is_matched = stripped_secrets.restore_secrets(entry.path, content, current_content)
            if not is_matched:
                self.unmatched.append(entry.path)
        if stripped_secrets.MARKER.encode() in content:
            self.stripped.append(entry.path)
        return subset.with_content(entry, entry.path, content)


def _blocks_of(location: Path, size: int) -> Iterator[bytes]:
    with open(location, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
        while size and (block := file.read(min(size, BLOCK_SIZE))):
            size -= len(block)
            yield block
    if size:
        raise Failure(Code.BACKUP_CORRUPT, f"{location} changed while it was read")
