"""NemoClaw's own snapshots. They are only ever read."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...core.errors import Code, Failure, host_io
from ...core.io import bounded
from ...core.parsing import typed

PREFIX = "nemoclaw-"
MANIFEST_FILE = "rebuild-manifest.json"
_ARCHIVE_FILE = "native-home.tar"
_STAMP = re.compile(r"(\d{4}-\d\d-\d\d)T(\d\d)-(\d\d)-(\d\d)-(\d{3})Z", re.ASCII)


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    agent: str
    agent_version: str | None
    label: str | None
    # The folder of the sandbox that it was taken from.
    top: str
    # Version 2 is one archive of all that, with this checksum.
    sha256: str | None = None
    # Version 1 has copies of the declared files and folders. It answers for these folders, even by lacking them.
    folders: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    # The folders that NemoClaw could not read.
    failed: list[str] = field(default_factory=list)

    @property
    def archive(self) -> Path:
        return self.folder / _ARCHIVE_FILE

    @property
    def id(self) -> str:
        return PREFIX + self.folder.name

    @property
    def created(self) -> str:
        return _STAMP.sub(r"\1T\2:\3:\4Z", self.folder.name)

    def describe(self) -> dict[str, Any]:
        shown = {name: getattr(self, name) for name in ("id", "label", "created", "agent", "agent_version", "failed")}
        return {**shown, "path": str(self.folder), "error": None}


def is_id(reference: str) -> bool:
    return reference.startswith(PREFIX) and bool(_STAMP.fullmatch(reference.removeprefix(PREFIX)))


def _folders(nemoclaw_dir: Path, name: str) -> list[Path]:
    """Newest first, under every gateway."""
    with host_io("list NemoClaw's snapshots"):
        roots = [nemoclaw_dir, *nemoclaw_dir.glob("gateways/[0-9]*")]
        found = [folder for root in roots for folder in root.glob(f"rebuild-backups/{name}/*Z")]
        real = (each for each in found if not each.is_symlink() and os.path.lexists(each / MANIFEST_FILE))
        return sorted((each for each in real if _STAMP.fullmatch(each.name)), key=lambda each: each.name, reverse=True)


def listed(nemoclaw_dir: Path, name: str) -> Iterator[dict[str, Any]]:
    with suppress(Failure):
        for folder in _folders(nemoclaw_dir, name):
            try:
                yield _read(folder).describe()
            except Failure as failure:
                yield {"id": PREFIX + folder.name, "path": str(folder), "error": failure.describe()}


def get(nemoclaw_dir: Path, name: str, snapshot_id: str) -> Snapshot:
    for folder in _folders(nemoclaw_dir, name):
        if PREFIX + folder.name == snapshot_id:
            return _read(folder)
    raise Failure(Code.BACKUP_NOT_FOUND, f"{nemoclaw_dir} holds no snapshot {snapshot_id} of {name}")


def _read(folder: Path) -> Snapshot:
    file = folder / MANIFEST_FILE
    with host_io(f"read {file}"):
        text = bounded.read_file(file, bounded.REGISTRY_BYTES)
    try:
        data = typed.load(dict[str, Any], typed.parse(text), "it")
        if (version := typed.load(int, data.get("version"), "version")) not in (1, 2):
            raise Failure(Code.FORMAT_UNSUPPORTED, f"{file} has version {version}, and this release reads 1 and 2")
        if data.get("backupComplete") is False:
            hint = "Choose another of `nemoclaw_snapshots`."
            raise Failure(Code.BACKUP_INCOMPLETE, f"NemoClaw did not finish the backup in {folder}", hint=hint)
        agent = typed.load(str, data.get("agentType"), "agentType")
        agent_version, label = (data.get(key) and typed.load(str, data[key], key) for key in ("agentVersion", "name"))
        content = _copies(data, folder) if version == 1 else _archive(data)
        return Snapshot(folder, agent, agent_version or None, label or None, **content)
    except ValueError as error:
        raise Failure(Code.BACKUP_CORRUPT, f"{file} is malformed: {error}") from error


def _archive(data: dict[str, Any]) -> dict[str, Any]:
    state = typed.load(dict[str, Any], data.get("nativeState"), "nativeState")
    if state.get("archive") != _ARCHIVE_FILE:
        raise ValueError(f"nativeState.archive is not {_ARCHIVE_FILE}")
    if not re.fullmatch("[0-9a-f]{64}", sha256 := typed.load(str, state.get("sha256"), "nativeState.sha256")):
        raise ValueError("nativeState.sha256 is not a checksum")
    return {"top": typed.load(str, state.get("root"), "nativeState.root"), "sha256": sha256}


def _copies(data: dict[str, Any], folder: Path) -> dict[str, Any]:
    declared = typed.load(list[str], data.get("stateDirs"), "stateDirs")
    failed = typed.load(list[str], data.get("failedBackupDirs") or [], "failedBackupDirs")
    files = typed.load(list[dict[str, Any]], data.get("stateFiles") or [], "stateFiles")
    # An older one does not say which failed, so a missing folder proves nothing.
    is_told = data.get("failedBackupDirs") is not None
    return {
        "top": typed.load(str, data.get("dir") or data.get("writableDir"), "dir"),
        "folders": [name for name in declared if name not in failed and (is_told or os.path.isdir(folder / name))],
        "files": [typed.load(str, each.get("path"), "stateFiles") for each in files],
        "failed": failed,
    }
