"""One stored backup: read it and verify it."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core import paths
from ..core.errors import Code, Failure, host_io
from ..core.memo import cached
from ..engine.container import Container
from .manifest import FORMAT, Manifest, Part, fingerprint
from .tarstream import BLOCK_SIZE, FOLDER, Entry, read_entries

MANIFEST_FILE, SETTINGS_FILE, SUMS_FILE, HOLD_FILE = "manifest.json", "container.json", "SHA256SUMS", "HOLD"
ID_PATTERN = re.compile(r"(\d{8}T\d{12})Z-(regular|transaction|safety)")


@dataclass
class Index:
    fingerprints: dict[str, bytes]
    folders: set[str]


class Backup:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.id = folder.name
        self.kind = self.id.rpartition("-")[2]

    def _corrupt(self, name: str, why: str) -> Failure:
        return Failure(Code.BACKUP_CORRUPT, f"{self.folder / name} {why}")

    def _blocks(self, name: str) -> Iterator[bytes]:
        with host_io(f"read backup {self.id}"):
            if not (self.folder / name).is_file():
                raise self._corrupt(name, "is missing")
            with open(self.folder / name, "rb") as file:
                while block := file.read(BLOCK_SIZE):
                    yield block

    @cached
    def _sums(self) -> dict[str, str]:
        rows = (row.partition("  ") for row in b"".join(self._blocks(SUMS_FILE)).decode(errors="replace").splitlines())
        return {name: checksum for checksum, _, name in rows}

    def _check_sum(self, name: str) -> None:
        if name not in self._sums:
            raise self._corrupt(SUMS_FILE, f"has no line for {name}")
        checksum = hashlib.sha256()
        for block in self._blocks(name):
            checksum.update(block)
        if checksum.hexdigest() != self._sums[name]:
            raise self._corrupt(name, f"does not match its checksum in {SUMS_FILE}")

    @cached
    def manifest(self) -> Manifest:
        self._check_sum(MANIFEST_FILE)
        try:
            data = json.loads(b"".join(self._blocks(MANIFEST_FILE)))
            if data["format"] != FORMAT:
                message = f"backup {self.id} has format {data['format']}, and this release reads format {FORMAT}"
                raise Failure(Code.FORMAT_UNSUPPORTED, message)
            manifest = Manifest.from_json(data)
            named = [path for part in manifest.parts for path in (part.root or "/", *part.deleted)]
            if not all(map(paths.is_tidy, named)) or not all(re.fullmatch(r"[\w-]+", p.name) for p in manifest.parts):
                raise ValueError("it names a path outside the backup")
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise self._corrupt(MANIFEST_FILE, f"is malformed: {error}") from error
        return manifest

    @property
    def container(self) -> Container:
        """The container as it was."""
        self._check_sum(SETTINGS_FILE)
        return Container(json.loads(b"".join(self._blocks(SETTINGS_FILE))))

    @property
    def empty_volumes(self) -> list[str]:
        return [part.volume for part in self.manifest.parts if part.volume and part.entries == 1]

    @property
    def is_readable(self) -> bool:
        try:
            return bool(self.manifest)
        except Failure:
            return False

    @property
    def held_because(self) -> str | None:
        with host_io(f"read backup {self.id}"):
            hold = self.folder / HOLD_FILE
            return hold.read_text(errors="replace").strip() or "held by hand" if hold.exists() else None

    def verify(self) -> None:
        for part in self.manifest.parts:
            self.verify_part(part)
        self._check_sum(SETTINGS_FILE)

    def verify_part(self, part: Part) -> None:
        self._check_sum(part.tar_file)
        self._check_sum(part.index_file)

    def index(self, part: Part) -> Index:
        """Every entry must hang from a folder that the part itself makes, so none is written through a link."""
        index, top = Index({}, set()), part.root or "/"
        with host_io(f"read backup {self.id}"), open(self.folder / part.index_file, "rb") as lines:
            for line in lines:
                record = json.loads(line)
                path, folder = record["path"], paths.parent(record["path"])
                anchored = path == part.root or folder in index.folders or folder == top == "/"
                if not anchored or not paths.is_tidy(path) or path in index.fingerprints:
                    raise self._corrupt(part.index_file, f"lists {path}, which is not properly inside {top}")
                index.fingerprints[path] = fingerprint(record)
                if record["type"] == FOLDER:
                    index.folders.add(path)
        return index

    def entries(self, part: Part, index: Index) -> Iterator[Entry]:
        with host_io(f"read backup {self.id}"), open(self.folder / part.tar_file, "rb", BLOCK_SIZE) as file:
            for entry in read_entries(file, "/", str(self.folder / part.tar_file)):
                named = [entry.path, entry.info.linkname] if entry.info.islnk() else [entry.path]
                is_listed = all(path in index.fingerprints for path in named)
                if not is_listed or entry.info.isdir() != (entry.path in index.folders):
                    raise self._corrupt(part.tar_file, f"holds {entry.path}, which its index does not describe")
                yield entry

    def describe(self) -> dict[str, Any]:
        place = {"id": self.id, "kind": self.kind, "path": str(self.folder), "held": self.held_because}
        return {**place, **summary(self.manifest)} if self.is_readable else place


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
        "paths": list(manifest.scope.paths),
        "outside_changes": manifest.outside,
        "skipped": manifest.skipped,
    }
