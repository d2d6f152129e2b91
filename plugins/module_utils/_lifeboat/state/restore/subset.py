"""Derive from a backup another that holds only what is to be restored. That one is then restored like any other."""

from __future__ import annotations

import copy
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from ...core import paths
from ...core.errors import Code, Failure, host_io
from ...core.io.durable import make_private_directory
from ...engine.files.filesystem import Filesystem
from ..files.reading import outside_of, read
from ..format.manifest import Manifest, Part
from ..format.reader import MANIFEST_FILE, SETTINGS_FILE, Backup
from ..format.scope import Scope
from ..format.segments import SegmentWriter, split
from ..format.sink import ChecksummedDirectory
from ..format.writer import Totals, write_parts
from ..sqlite import databases
from ..tar.tarstream import Entry
from . import mount_checks

MAX_EDITED_BYTES = 16 << 20


def write(directory: Path, manifest: Manifest, contents: list[Iterable[Entry]], settings: object) -> Backup:
    """Write a backup into `directory` and return it. `contents` has the entries of each of the manifest's parts."""
    with host_io(f"write {directory}"):
        make_private_directory(directory)
        files = ChecksummedDirectory(directory)
        writer, totals, written = SegmentWriter(directory), Totals(manifest.scope), {}
        for part, entries in zip(manifest.parts, contents):
            groups = split(entries, lambda entry: (entry.path, entry.info.size))
            written[part.name] = list(map(writer.write, groups)) or [writer.write(())]
            totals.add(part, written[part.name])
        try:
            write_parts(files, manifest, written)
        except ValueError as error:
            raise Failure(Code.RESTORE_CONFLICT, f"what was chosen cannot be restored: {error}") from error
        files.add(SETTINGS_FILE, [json.dumps(settings).encode()])
        files.add(MANIFEST_FILE, [replace(manifest, digest=totals.digest, attached={}).to_json()])
        files.seal()
    return Backup(directory)


def found_in(fs: Filesystem, path: str) -> Entry | None:
    """Return the container's current entry at `path`, or None. Its content is in memory unless too large to edit."""
    entries = read(fs, [(path, False)], lambda _path: True)
    if entry := next(entries, None):
        entry.blocks = list(entry.blocks) if entry.info.size <= MAX_EDITED_BYTES else []
    return entry


def content_of(entry: Entry | None) -> bytes | None:
    """Return a file's content and keep it readable, or None if it is no regular file or too large to edit."""
    if entry is None or not entry.info.isreg() or entry.info.size > MAX_EDITED_BYTES:
        return None
    content = b"".join(entry.blocks)
    entry.blocks = [content]
    return content


def with_content(model: Entry, path: str, content: bytes) -> Entry:
    """Return a file entry at `path` with this content, and the other metadata of `model`."""
    info = copy.copy(model.info)
    info.size = len(content)
    return replace(model, path=path, info=info, blocks=[content], sha256="", linked_to="")


def saved_entry(backup: Backup, path: str) -> Entry | None:
    """Return the backup's entry at `path`, or None. Its content is in memory unless too large to edit."""
    for part in backup.manifest.parts:
        for entry in backup.entries(part, {path}):
            content_of(entry)
            return entry
    return None


def holds(backup: Backup, path: str) -> bool:
    """Return whether any part of the backup has an entry at `path`."""
    return any(path in backup.index(part) for part in backup.manifest.parts)


def of_paths(backup: Backup, chosen: list[str], fs: Filesystem, parent: Path) -> Backup:
    """Write, in `parent`, a backup of only the chosen paths.

    They may include what was saved but is not state, such as a change outside the state paths.
    """
    scope = backup.manifest.scope
    parts = backup.manifest.parts
    for path in chosen:
        if not (holds(backup, path) or any(paths.is_below(part.top, path) for part in parts)):
            hint = "Check the path. `tar -tf` lists each of the backup's tar files."
            raise Failure(Code.STATE_PATH_INVALID, f"backup {backup.id} holds nothing at {path}", hint=hint)
    # A database beside a log from another time would be damaged at its next use.
    chosen_databases = [path for path in chosen if _is_database(backup, path)]
    scope = scope.narrowed_to([*chosen, *databases.with_side_files(chosen_databases)])
    is_beside = outside_of(chosen)
    asked = [part for part in parts if not part.restored and not all(map(is_beside, backup.index(part)))]
    scope = replace(scope, paths=tuple(sorted({*scope.paths, *(part.root for part in asked if part.root)})))
    if any(not part.root for part in asked):
        scope = replace(scope, outside_changes="carry")
    return narrowed(backup, scope, fs, parent, also=asked)


def _is_database(backup: Backup, path: str) -> bool:
    for part in backup.manifest.parts:
        for entry in backup.entries(part, {path}):
            return databases.is_database(databases.head_of(entry))
    return False


def narrowed(
    backup: Backup,
    scope: Scope,
    fs: Filesystem,
    parent: Path,
    *,
    edits: Mapping[str, Entry] | None = None,
    also: Iterable[Part] = (),
) -> Backup:
    """Write, in `parent`, a backup of what is within `scope`.

    `edits` replace the backup's entries or are added to them. `also` names parts to include that are not normally
    restored.
    """
    names = {part.name for part in also}
    parts = [part for part in backup.manifest.parts if part.restored or part.name in names]
    parts = [part for part in parts if not (part.root and scope.is_excluded(part.root))]
    edits = dict(edits or {})
    for directory in sorted({paths.parent(path) for path in scope.only}):
        mount_checks.check_ancestors(fs, f"{directory}/_")
    # The directories above the chosen paths stay as the container has them.
    for directory in sorted(filter(outside_of(scope.only), paths.ancestors_of_all(scope.only))):
        is_written = holds(backup, directory) or any(paths.is_below(path, directory) for path in edits)
        if is_written and (now := found_in(fs, directory)):
            edits[directory] = now
    chosen = [(part, _entries(backup, part, scope, _edits_of(part, parts, backup, edits))) for part in parts]
    chosen = [
        (part, entries) for part, entries in chosen if part.root or not all(map(scope.is_excluded, backup.index(part)))
    ]
    manifest = replace(backup.manifest, scope=scope, parts=[_narrowed_part(part, scope) for part, _entries in chosen])
    return write(parent / backup.id, manifest, [entries for _part, entries in chosen], backup.container.raw)


def _edits_of(part: Part, parts: list[Part], backup: Backup, edits: dict[str, Entry]) -> dict[str, Entry]:
    """Return the edits that belong in this part."""

    def belongs(path: str) -> bool:
        holders = [other for other in parts if other.root and paths.is_within(path, other.root)]
        return path in backup.index(part) or max(holders, key=lambda other: len(other.top), default=None) is part

    return {path: entry for path, entry in edits.items() if belongs(path)}


def _narrowed_part(part: Part, scope: Scope) -> Part:
    return replace(
        part,
        restored=True,
        reads=[(path, deep) for path, deep in part.reads if not scope.is_excluded(path)],
        deleted=[path for path in part.deleted if not scope.is_excluded(path)],
        odd_folders=[path for path in part.odd_folders if not scope.is_excluded(path)],
    )


def _entries(backup: Backup, part: Part, scope: Scope, edits: dict[str, Entry]) -> Iterator[Entry]:
    """Yield a part's entries within the scope, with the edits applied and hard links kept valid."""
    index = backup.index(part)
    # The other names of files that are themselves left out or edited.
    orphans: dict[str, list[str]] = {}

    def stays(path: str) -> bool:
        return not scope.is_excluded(path) and path not in edits

    for entry in _with_index_metadata(backup, part, {path for path in index if stays(path) or path in edits}):
        if entry.path in edits:
            yield edits[entry.path]
        elif entry.info.islnk() and not stays(entry.info.linkname):
            orphans.setdefault(entry.info.linkname, []).append(entry.path)
        else:
            yield entry if not entry.linked_to or stays(entry.linked_to) else replace(entry, linked_to="")
    yield from (edits[path] for path in sorted(edits.keys() - index.keys()))
    if orphans:
        yield from _relinked(backup, part, orphans)


def _relinked(backup: Backup, part: Part, orphans: dict[str, list[str]]) -> Iterator[Entry]:
    """Yield each orphaned file's content under the first name that stays, and its other names as links to that."""
    for entry in _with_index_metadata(backup, part, orphans):
        first, *others = orphans[entry.path]
        yield replace(entry, path=first, linked_to="")
        for other in others:
            link = replace(entry, path=other, linked_to="", seen_xattrs=None)
            link.become_link_to(first)
            yield link


def _with_index_metadata(backup: Backup, part: Part, chosen: Collection[str]) -> Iterator[Entry]:
    """Yield the chosen entries of a part, completed with the metadata that only the index has."""
    for entry in backup.entries(part, chosen):
        item = backup.index(part)[entry.path]
        entry.is_sparse = bool(item.holes)
        entry.xattrs = item.xattrs
        entry.seen = item.seen
        entry.seen_xattrs = item.seen_xattrs
        entry.linked_to = item.linked_to
        yield entry
