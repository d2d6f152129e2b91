"""Read and verify one stored backup. Nothing in it is trusted."""

from __future__ import annotations

import hashlib
import json
import os
import re
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from ...core import limits
from ...core.errors import Code, Failure, host_io
from ...core.io.background import Background
from ...core.memo import cached_property
from ...core.parsing import typed
from ...engine.container import Container
from ..tar.index import Index
from ..tar.item import FILE, Item
from ..tar.tarstream import BLOCK_SIZE, Entry, read_entries
from .backup_summary import BackupSummary
from .manifest import FORMAT, GOOD_DIGEST, READABLE_FORMATS, Identity, Manifest, Part, check_size
from .sink import SUMS_FILE
from .validation import PartValidator, check_manifest

MANIFEST_FILE, SETTINGS_FILE, HOLD_FILE = "manifest.json", "container.json", "HOLD"
ID_PATTERN = re.compile(r"([0-9]{8}T[0-9]{12})Z-(regular|transaction|safety)")
_MAX_SUMS_BYTES = 128 * limits.TARS
_MAX_HOLD_BYTES = 4096
_HEAD_BYTES = 16 << 10
_CACHED_FROM_BYTES = 256 << 10
# The checksums of large files, by inode, size and time. Backups share tars, so the ctime changes with each new link.
_checksum_cache: dict[tuple[int, ...], str] = {}


@dataclass(frozen=True)
class ManifestHeader:
    """The first few keys of a manifest, which can be read without the rest."""

    identity: Identity
    created: str
    # None if only the full manifest can tell whether it is good.
    good_digest: str | None


def mark_as_damaged(file: Path) -> None:
    """Change a file's time, which is what keeps later backups from linking to it unread."""
    with suppress(OSError):
        os.utime(file, follow_symlinks=False)


class Backup:
    """A backup's directory. Its files are read on demand, and damage raises a Failure.

    `unwritten` is the manifest of a draft that has no manifest file yet.
    """

    def __init__(self, directory: Path, *, unwritten: Manifest | None = None) -> None:
        self.directory = directory
        if unwritten:
            self.manifest = unwritten
        self.id = directory.name
        self.kind = self.id.rpartition("-")[2]
        self._indexes: dict[str, Index] = {}

    def _corrupt(self, name: str, why: str) -> Failure:
        return Failure(Code.BACKUP_CORRUPT, f"{self.directory / name} {why}")

    @contextmanager
    def _open(self, name: str) -> Iterator[BinaryIO]:
        """Open one of the backup's files, which must be a regular file.

        A link could lead to any file on the host, and a pipe or a device might never end.
        """

        def opener(path: str, flags: int) -> int:
            return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)

        with host_io(f"read backup {self.id}"):
            try:
                mode = os.lstat(self.directory / name).st_mode
            except FileNotFoundError:
                raise self._corrupt(name, "is missing") from None
            if not stat.S_ISREG(mode):
                raise self._corrupt(name, "is not a regular file")
            with open(self.directory / name, "rb", 1 << 16, opener=opener) as file:
                yield file

    def _small_file(self, name: str, max_bytes: int) -> bytes:
        with self._open(name) as file:
            if (size := os.fstat(file.fileno()).st_size) > max_bytes:
                raise limits.exceeded(str(self.directory / name), max_bytes, "bytes")
            return file.read(size)

    @cached_property
    def sums(self) -> dict[str, str]:
        """Return the checksum that each file should have."""
        text = self._small_file(SUMS_FILE, _MAX_SUMS_BYTES).decode(errors="replace")
        rows = (row.partition("  ") for row in text.splitlines())
        return {name: checksum for checksum, _separator, name in rows}

    def check_sum(self, name: str, content: bytes | None = None) -> None:
        """Raise unless a file, or the `content` that was read from it, matches its checksum."""
        if name not in self.sums:
            raise self._corrupt(SUMS_FILE, f"has no line for {name}")
        found = self._sum_of_file(name) if content is None else hashlib.sha256(content).hexdigest()
        if found != self.sums[name]:
            mark_as_damaged(self.directory / name)
            raise self._corrupt(name, f"does not match its checksum in {SUMS_FILE}")

    def _sum_of_file(self, name: str) -> str:
        with self._open(name) as file:
            status = os.fstat(file.fileno())
            checksum = hashlib.sha256()
            key = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
            if key in _checksum_cache:
                return _checksum_cache[key]
            while block := file.read(BLOCK_SIZE):
                checksum.update(block)
        if status.st_size > _CACHED_FROM_BYTES:
            _checksum_cache[key] = checksum.hexdigest()
        return checksum.hexdigest()

    @contextmanager
    def _parsing(self, name: str) -> Iterator[None]:
        """Report errors inside the block as faults of the named file."""
        try:
            yield
        except ValueError as error:
            raise self._corrupt(name, f"is malformed: {error}") from error
        except Failure as failure:
            if failure.code is Code.LIMIT_EXCEEDED and str(self.directory) not in failure.message:
                raise failure.about(str(self.directory / name)) from failure
            raise

    def _json_object(self, name: str) -> dict[str, Any]:
        text = self._small_file(name, limits.MANIFEST_BYTES)
        self.check_sum(name, text)
        check_size(text, str(self.directory / name))
        if not isinstance(data := typed.parse(text), dict):
            raise ValueError("it is not an object")
        return data

    @cached_property
    def manifest(self) -> Manifest:
        """Read, verify and validate the manifest."""
        with self._parsing(MANIFEST_FILE):
            data = self._json_object(MANIFEST_FILE)
            if data.get("redacted"):
                raise Failure(
                    Code.BACKUP_REDACTED, f"{self.directory} is an export, from which credentials were removed"
                )
            if not typed.is_int(data.get("format")):
                raise ValueError("it has no format number")
            if data["format"] not in READABLE_FORMATS:
                message = f"backup {self.id} has format {data['format']}, and this release reads 2 to {FORMAT}"
                raise Failure(Code.FORMAT_UNSUPPORTED, message)
            manifest = Manifest.from_json(data)
            check_manifest(manifest)
        return manifest

    @property
    def format(self) -> int:
        """Return the number of the format in which it was written."""
        with self._parsing(MANIFEST_FILE):
            return int(self._json_object(MANIFEST_FILE)["format"])

    @property
    def facts(self) -> BackupSummary:
        return BackupSummary.of(self.id, self.manifest)

    def manifest_header(self) -> ManifestHeader:
        """Return the first keys of the manifest, unverified. This avoids reading a large manifest."""
        with self._open(MANIFEST_FILE) as file:
            head = file.read(_HEAD_BYTES).partition(b',\n "host": ')[0]
        with suppress(ValueError, KeyError, RecursionError):
            top = json.loads(head + b"}")
            known = {"identity": top["identity"], "created": top["created"], GOOD_DIGEST: top.get(GOOD_DIGEST)}
            return typed.load(ManifestHeader, known, "manifest")
        return ManifestHeader(self.manifest.identity, self.manifest.created, None)

    @property
    def container(self) -> Container:
        """Return the container's settings at the time of the backup."""
        with self._parsing(SETTINGS_FILE):
            return Container(self._json_object(SETTINGS_FILE))

    def attachment(self, name: str) -> bytes | None:
        """Return the verified content of a small attachment, or None if the backup does not have it."""
        if name not in self.manifest.attached:
            return None
        self.check_sum(name, content := self._small_file(name, limits.MANIFEST_BYTES))
        return content

    @property
    def empty_volumes(self) -> list[str]:
        """Return the names of the volumes that were empty when they were saved."""
        return [part.volume for part in self.manifest.parts if part.volume and part.entries == 1]

    @property
    def file_sizes(self) -> dict[str, int]:
        """Return the size of each file that a restore writes, by path."""
        items = (item for part in self.manifest.parts if part.restored for item in self.index(part).values())
        return {item.path: item.size for item in items if item.type == FILE}

    @property
    def is_readable(self) -> bool:
        """Return whether the manifest can be read and is valid."""
        try:
            return bool(self.manifest)
        except Failure:
            return False

    @property
    def is_intact(self) -> bool:
        """Return whether every file matches its checksum."""
        try:
            self.verify()
        except Failure:
            return False
        return True

    @property
    def held_because(self) -> str | None:
        """Return why retention must keep this backup, or None if it is not held."""
        if not os.path.lexists(self.directory / HOLD_FILE):
            return None
        try:
            with self._open(HOLD_FILE) as file:
                return file.read(_MAX_HOLD_BYTES).decode(errors="replace").strip() or "held by hand"
        except Failure:
            return "held by hand"

    def verify(self, *, with_tars: bool = True) -> None:
        """Raise unless every file matches its checksum. A large file is hashed once a process, unless it changes."""
        for part in self.manifest.parts:
            self.verify_part(part, with_tar=with_tars)
        for name in self.manifest.attached:
            self.check_sum(name)
        self.check_sum(SETTINGS_FILE, self._small_file(SETTINGS_FILE, limits.MANIFEST_BYTES))

    def verify_part(self, part: Part, *, with_tar: bool = True) -> None:
        """Raise unless the part's index and, with `with_tar`, its tars match their checksums."""
        self._check_index_size()
        for name in part.tar_files if with_tar else ():
            self.check_sum(name)
        self.check_sum(part.index_file)

    def verify_deep(self) -> None:
        """Verify the checksums, and that every tar holds exactly what its index says.

        The second check finds a forgery, whose checksums are valid.
        """
        with Background() as background:
            background.do(self.verify)
            try:
                for part in self.manifest.parts:
                    for _entry in self.entries(part, check_content=True):
                        pass
            finally:
                # If both fail, the damage is reported, since it is the likely cause of the other failure.
                background.catch_up()

    def _check_index_size(self) -> None:
        if self._index_bytes > limits.INDEX_BYTES:
            raise limits.exceeded(f"the index of {self.directory}", limits.INDEX_BYTES, "bytes")

    @cached_property
    def _index_bytes(self) -> int:
        with host_io(f"read backup {self.id}"):
            files = (self.directory / part.index_file for part in self.manifest.parts)
            return sum(os.lstat(file).st_size for file in files if os.path.lexists(file))

    def index(self, part: Part) -> Index:
        """Return a part's validated index, which is cached."""
        if part.name not in self._indexes:
            index = Index()
            self.validate_index(part, index.add)
            self._indexes[part.name] = index
        return self._indexes[part.name]

    def validate_index(self, part: Part, take: Callable[[Item], object] = id) -> None:
        """Raise unless a part's index is valid. `take` gets each item, none of which is kept here."""
        self._check_index_size()
        with self._parsing(part.index_file), self._open(part.index_file) as file:
            validator = PartValidator(part, self.manifest.scope, self.manifest.parts)
            entries = size = 0
            while entries <= part.entries and (line := file.readline(limits.HEADER_BYTES + 1)):
                if len(line) > limits.HEADER_BYTES:
                    raise limits.exceeded("a line", limits.HEADER_BYTES, "bytes")
                item = Item.from_line(line)
                validator.add(item)
                take(item)
                entries += 1
                size += item.size
            if (entries, size) != (part.entries, part.bytes):
                raise ValueError("its entries are not as many, or as large, as the manifest says")
            validator.close()

    def entries(
        self, part: Part, chosen: Collection[str] | None = None, *, check_content: bool = False
    ) -> Iterator[Entry]:
        """Yield a part's entries, or the chosen ones, each checked against the index.

        `check_content` consumes their content. A tar that holds none of the chosen files is not opened.
        """
        index = self.index(part)
        remaining = iter(index)
        for name, count in zip(part.tar_files, part.split or [part.entries]):
            held = list(islice(remaining, count))
            if chosen is None:
                yield from self._tar_entries(name, map(index.__getitem__, held), check_content)
                continue
            items = [index[path] for path in held if path in chosen]
            if any(item.type == FILE for item in items):
                in_tar = self._tar_entries(name, map(index.__getitem__, held), check_content)
                yield from (entry for entry in in_tar if entry.path in chosen)
            else:
                yield from map(Entry.of, items)

    def _tar_entries(self, name: str, items: Iterator[Item], check_content: bool) -> Iterator[Entry]:
        with self._parsing(name), self._open(name) as file:
            for entry in read_entries(file, "/", str(self.directory / name), Code.BACKUP_CORRUPT):
                item = next(items, None)
                if item is None or not _describes(item, entry, check_content):
                    raise self._corrupt(name, f"holds {entry.path}, which its index does not describe")
                yield entry
        if missing := next(items, None):
            raise self._corrupt(name, f"lacks {missing.path}")

    def describe(self) -> dict[str, Any]:
        """Return the backup as a module reports it. An unreadable one has only its ID, kind, path and hold."""
        basics = {"id": self.id, "kind": self.kind, "path": str(self.directory), "held": self.held_because}
        return {**basics, **summary(self.manifest)} if self.is_readable else basics


def _describes(item: Item, entry: Entry, check_content: bool) -> bool:
    """Return whether a line of the index matches an entry of the tar."""
    if entry.info.name.startswith("/") or (entry.path, entry.info.size) != (item.path, item.size):
        return False
    entry.sha256 = "" if check_content else item.sha256
    found = entry.item()
    return found[:9] == item[:9] and found.xattrs == item.all_xattrs


def summary(manifest: Manifest) -> dict[str, Any]:
    """Return the keys of a module's result that come from a manifest."""
    return {
        "label": manifest.label,
        "created": manifest.created,
        "container_id": manifest.container_id,
        "transaction_id": manifest.transaction_id,
        "digest": manifest.digest,
        "files": sum(part.entries for part in manifest.parts),
        "bytes": sum(part.bytes for part in manifest.parts),
        "consistency": manifest.consistency,
        "paused_seconds": manifest.paused_seconds,
        **BackupSummary.of(manifest.id, manifest).reliability(),
        "paths": list(manifest.scope.paths),
        "outside_changes": manifest.outside,
        "skipped": manifest.skipped,
        "databases": manifest.databases and [database.describe() for database in manifest.databases],
        "shrunk_from": manifest.shrunk_from,
        "attached": sorted(manifest.attached),
        "host": manifest.host,
        "image_id": manifest.image_id,
        **vars(manifest.gaps),
    }
