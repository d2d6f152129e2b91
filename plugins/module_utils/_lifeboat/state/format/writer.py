"""Make the parts of a backup out of their segments: the counts, the digest, and the files in its directory."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping, Sequence

from ...core import limits
from ...core.errors import Code, Failure
from ..sqlite import databases
from ..tar.item import Item, without_times
from .manifest import Manifest, Part
from .reader import Backup
from .scope import Scope
from .segments import Segment
from .sink import ChecksummedDirectory

# The segments of each part, by its name.
Segments = Mapping[str, Sequence[Segment]]
# The lines that may belong to a database without being one.
_SIDE_FILE_OR_LINK = re.compile(rb'-(?:wal|journal|shm)"|"hardlink"|"linked_to"')


class Totals:
    """The digest of a state, and its databases. Add its parts in their order.

    The digest omits times and scratch files, so it changes only with the state.
    """

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._state = hashlib.sha256()
        self._entries = self._index_bytes = 0
        # Each database, and the size of its logs.
        self.logs: dict[str, int] = {}

    @property
    def digest(self) -> str:
        return f"sha256:{self._state.hexdigest()}"

    def add(self, part: Part, segments: Sequence[Segment]) -> None:
        """Fill in a part's counts and add it. Raise if a limit is exceeded."""
        part.entries = sum(segment.entries for segment in segments)
        part.bytes = sum(segment.bytes for segment in segments)
        part.split = [segment.entries for segment in segments] if len(segments) > 1 else []
        self._entries += part.entries
        limits.check_entries(self._entries)
        deletions = [path for path in (*part.deleted, *part.odd_folders) if self._counts(part, path)]
        self._state.update(json.dumps([part.root, part.restored, deletions]).encode())
        logs = {path: 0 for segment in segments for path in segment.databases}
        # The databases come last, which keeps the digest that release 1.0.0 gives to the same state.
        last: dict[str, bytes] = {}
        for segment in segments:
            lines = segment.read_lines()
            self._index_bytes += len(lines)
            if part.restored and not segment.databases and not (logs and _SIDE_FILE_OR_LINK.search(lines)):
                self._state.update(without_times(lines))
                continue
            for line in lines.splitlines(keepends=True):
                self._add_line(part, line, logs, last)
        for path in sorted(last):
            self._state.update(last[path])
        self.logs.update(logs)
        if self._index_bytes > limits.INDEX_BYTES:
            raise limits.exceeded("the list of the state's entries", limits.INDEX_BYTES, "bytes")

    def _counts(self, part: Part, path: str) -> bool:
        return part.restored or not self._scope.is_scratch(path)

    def _add_line(self, part: Part, line: bytes, logs: dict[str, int], last: dict[str, bytes]) -> None:
        try:
            item = Item.from_line(line)
        except ValueError as error:
            raise Failure(Code.BACKUP_INCOMPLETE, f"an entry of {part.top} could not be restored: {error}") from error
        database, suffix = databases.split_side_file(item.path)
        if item.path in logs or item.first_name in logs:
            is_of_database = True
        elif is_of_database := database in logs:
            if suffix == databases.WAL_INDEX:
                # Readers change it too, and SQLite rebuilds it from the log.
                return
            logs[database] += item.size
        if not self._counts(part, item.path):
            return
        if is_of_database:
            last[item.path] = without_times(line)
        else:
            self._state.update(without_times(line))


def write_parts(files: ChecksummedDirectory, manifest: Manifest, segments: Segments) -> Backup:
    """Put each part's tars and index into a directory, and return the backup that they will make.

    Raise ValueError for anything that a restore would refuse.
    """
    for part in manifest.parts:
        for name, segment in zip(part.tar_files, segments[part.name]):
            if segment.file is None:
                raise AssertionError("a dry run makes no backup")
            files.adopt(name, segment.file, segment.checksum)
        files.add(part.index_file, (segment.read_lines() for segment in segments[part.name]))
    draft = Backup(files.directory, unwritten=manifest)
    try:
        for part in manifest.parts:
            draft.validate_index(part)
    except Failure as failure:
        raise failure.__cause__ if isinstance(failure.__cause__, ValueError) else failure from None
    return draft
