"""One stored backup: read it and verify it. Nothing in it is trusted."""

from __future__ import annotations

import hashlib
import json
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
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
from .manifest import FORMAT, GOOD_DIGEST, Identity, Manifest, Part, check_size
from .sink import SUMS_FILE
from .validation import PartValidator, check_manifest

MANIFEST_FILE, SETTINGS_FILE, HOLD_FILE = "manifest.json", "container.json", "HOLD"
ID_PATTERN = re.compile(r"([0-9]{8}T[0-9]{12})Z-(regular|transaction|safety)")
_MOST_SUMS_BYTES = 1 << 20
_MOST_HOLD_BYTES = 4096
_HEAD_BYTES = 16 << 10
# The large files that this process has read, by all that a change to one would alter.
_summed: dict[tuple[int, ...], str] = {}


@dataclass(frozen=True)
class Headline:
    identity: Identity
    created: str
    # None if only the whole manifest can tell whether it is good.
    good_digest: str | None


class Backup:
    def __init__(self, folder: Path, *, unwritten: Manifest | None = None) -> None:
        self.folder = folder
        if unwritten:
            self.manifest = unwritten
        self.id = folder.name
        self.kind = self.id.rpartition("-")[2]
        self._indexes: dict[str, Index] = {}

    def _corrupt(self, name: str, why: str) -> Failure:
        return Failure(Code.BACKUP_CORRUPT, f"{self.folder / name} {why}")

    @contextmanager
    def _open(self, name: str) -> Iterator[BinaryIO]:
        """A link could lead to any file of the host, and a pipe or a device might never end."""

        def opener(path: str, flags: int) -> int:
            return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)

        with host_io(f"read backup {self.id}"):
            try:
                mode = os.lstat(self.folder / name).st_mode
            except FileNotFoundError:
                raise self._corrupt(name, "is missing") from None
            if not stat.S_ISREG(mode):
                raise self._corrupt(name, "is not a regular file")
            with open(self.folder / name, "rb", 1 << 16, opener=opener) as file:
                yield file

    def _small_file(self, name: str, most: int) -> bytes:
        with self._open(name) as file:
            if (size := os.fstat(file.fileno()).st_size) > most:
                raise limits.exceeded(str(self.folder / name), most, "bytes")
            return file.read(size)

    @cached_property
    def _sums(self) -> dict[str, str]:
        text = self._small_file(SUMS_FILE, _MOST_SUMS_BYTES).decode(errors="replace")
        rows = (row.partition("  ") for row in text.splitlines())
        return {name: checksum for checksum, _separator, name in rows}

    def _check_sum(self, name: str, content: bytes | None = None) -> None:
        if name not in self._sums:
            raise self._corrupt(SUMS_FILE, f"has no line for {name}")
        found = self._sum_of_file(name) if content is None else hashlib.sha256(content).hexdigest()
        if found != self._sums[name]:
            raise self._corrupt(name, f"does not match its checksum in {SUMS_FILE}")

    def _sum_of_file(self, name: str) -> str:
        with self._open(name) as file:
            status, checksum = os.fstat(file.fileno()), hashlib.sha256()
            state = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            if state in _summed:
                return _summed[state]
            while block := file.read(BLOCK_SIZE):
                checksum.update(block)
        if status.st_size > BLOCK_SIZE:
            _summed[state] = checksum.hexdigest()
        return checksum.hexdigest()

    @contextmanager
    def _parsing(self, name: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise self._corrupt(name, f"is malformed: {error}") from error
        except Failure as failure:
            if failure.code is Code.LIMIT_EXCEEDED and str(self.folder) not in failure.message:
                raise failure.about(str(self.folder / name)) from failure
            raise

    def _json_object(self, name: str) -> dict[str, Any]:
        text = self._small_file(name, limits.MANIFEST_BYTES)
        self._check_sum(name, text)
        check_size(text, str(self.folder / name))
        if not isinstance(data := typed.parse(text), dict):
            raise ValueError("it is not an object")
        return data

    @cached_property
    def manifest(self) -> Manifest:
        with self._parsing(MANIFEST_FILE):
            data = self._json_object(MANIFEST_FILE)
            if data.get("redacted"):
                raise Failure(Code.BACKUP_REDACTED, f"{self.folder} is an export, from which credentials were removed")
            if not typed.is_int(data.get("format")):
                raise ValueError("it has no format number")
            if data["format"] != FORMAT:
                message = f"backup {self.id} has format {data['format']}, and this release reads format {FORMAT}"
                raise Failure(Code.FORMAT_UNSUPPORTED, message)
            check_manifest(manifest := Manifest.from_json(data))
        return manifest

    @property
    def facts(self) -> BackupSummary:
        return BackupSummary.of(self.id, self.manifest)

    def headline(self) -> Headline:
        """Return what the top of its manifest says, unverified, since a manifest can be large."""
        with self._open(MANIFEST_FILE) as file:
            head = file.read(_HEAD_BYTES).partition(b',\n "host": ')[0]
        with suppress(ValueError, KeyError, RecursionError):
            top = json.loads(head + b"}")
            known = {"identity": top["identity"], "created": top["created"], GOOD_DIGEST: top.get(GOOD_DIGEST)}
            return typed.load(Headline, known, "manifest")
        return Headline(self.manifest.identity, self.manifest.created, None)

    @property
    def container(self) -> Container:
        """The container as it was."""
        with self._parsing(SETTINGS_FILE):
            return Container(self._json_object(SETTINGS_FILE))

    @property
    def empty_volumes(self) -> list[str]:
        return [part.volume for part in self.manifest.parts if part.volume and part.entries == 1]

    @property
    def file_sizes(self) -> dict[str, int]:
        items = (item for part in self.manifest.parts if part.restored for item in self.index(part).values())
        return {item.path: item.size for item in items if item.type == FILE}

    @property
    def is_readable(self) -> bool:
        try:
            return bool(self.manifest)
        except Failure:
            return False

    @property
    def is_intact(self) -> bool:
        try:
            self.verify()
        except Failure:
            return False
        return True

    @property
    def held_because(self) -> str | None:
        if not os.path.lexists(self.folder / HOLD_FILE):
            return None
        try:
            with self._open(HOLD_FILE) as file:
                return file.read(_MOST_HOLD_BYTES).decode(errors="replace").strip() or "held by hand"
        except Failure:
            return "held by hand"

    def verify(self, *, with_tars: bool = True) -> None:
        """Finds damage. A large file is read once in a call, unless it changes."""
        for part in self.manifest.parts:
            self.verify_part(part, with_tar=with_tars)
        self._check_sum(SETTINGS_FILE, self._small_file(SETTINGS_FILE, limits.MANIFEST_BYTES))

    def verify_part(self, part: Part, *, with_tar: bool = True) -> None:
        self._check_index_size()
        if with_tar:
            self._check_sum(part.tar_file)
        self._check_sum(part.index_file)

    def audit(self) -> None:
        """Finds damage, and forgery, which has valid checksums: every tar must hold exactly what its index says."""
        with self.verified_meanwhile():
            for _entry in (entry for part in self.manifest.parts for entry in self.entries(part, check_content=True)):
                pass

    @contextmanager
    def verified_meanwhile(self) -> Iterator[None]:
        """For work that can be thrown away. Damage is blamed before any failure of the work, as its likely cause."""
        with Background() as background:
            background.do(self.verify)
            try:
                yield
            finally:
                background.catch_up()

    def _check_index_size(self) -> None:
        if self._index_bytes > limits.INDEX_BYTES:
            raise limits.exceeded(f"the index of {self.folder}", limits.INDEX_BYTES, "bytes")

    @cached_property
    def _index_bytes(self) -> int:
        with host_io(f"read backup {self.id}"):
            files = (self.folder / part.index_file for part in self.manifest.parts)
            return sum(os.lstat(file).st_size for file in files if os.path.lexists(file))

    def index(self, part: Part) -> Index:
        if part.name not in self._indexes:
            self._check_index_size()
            with self._parsing(part.index_file), self._open(part.index_file) as file:
                self._indexes[part.name] = self._read_index(part, file)
        return self._indexes[part.name]

    def _read_index(self, part: Part, file: BinaryIO) -> Index:
        index, outline = Index(), PartValidator(part, self.manifest.scope, self.manifest.parts)
        while line := file.readline(limits.HEADER_BYTES + 1):
            if len(line) > limits.HEADER_BYTES:
                raise limits.exceeded("a line", limits.HEADER_BYTES, "bytes")
            outline.add(item := Item.from_line(line))
            index.add(item)
            if len(index) > part.entries:
                break
        if (len(index), index.size) != (part.entries, part.bytes):
            raise ValueError("its entries are not as many, or as large, as the manifest says")
        outline.close()
        return index

    def entries(self, part: Part, *, check_content: bool = False) -> Iterator[Entry]:
        """Each is what the index says at its position. Checking the content uses it up."""
        items = iter(self.index(part).values())
        with self._parsing(part.tar_file), self._open(part.tar_file) as file:
            for entry in read_entries(file, "/", str(self.folder / part.tar_file), Code.BACKUP_CORRUPT):
                item = next(items, None)
                if item is None or not _describes(item, entry, check_content):
                    raise self._corrupt(part.tar_file, f"holds {entry.path}, which its index does not describe")
                yield entry
        for item in items:
            raise self._corrupt(part.tar_file, f"lacks {item.path}")

    def describe(self) -> dict[str, Any]:
        place = {"id": self.id, "kind": self.kind, "path": str(self.folder), "held": self.held_because}
        return {**place, **summary(self.manifest)} if self.is_readable else place


def _describes(item: Item, entry: Entry, check_content: bool) -> bool:
    if entry.info.name.startswith("/") or (entry.path, entry.info.size) != (item.path, item.size):
        return False
    entry.sha256 = "" if check_content else item.sha256
    found = entry.item()
    return found[:9] == item[:9] and found.xattrs == item.all_xattrs


def summary(manifest: Manifest) -> dict[str, Any]:
    return {
        "label": manifest.label,
        "created": manifest.created,
        "container_id": manifest.container_id,
        "transaction_id": manifest.transaction_id,
        "digest": manifest.digest,
        "files": sum(part.entries for part in manifest.parts),
        "bytes": sum(part.bytes for part in manifest.parts),
        "consistency": manifest.consistency,
        **BackupSummary.of(manifest.id, manifest).standing(),
        "paths": list(manifest.scope.paths),
        "outside_changes": manifest.outside,
        "skipped": manifest.skipped,
        "databases": manifest.databases and [database.describe() for database in manifest.databases],
        "shrunk_from": manifest.shrunk_from,
        "host": manifest.host,
        "image_id": manifest.image_id,
        **vars(manifest.gaps),
    }
