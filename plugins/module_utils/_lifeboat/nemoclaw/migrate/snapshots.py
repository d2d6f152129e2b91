"""List and read NemoClaw's own snapshots. They are never modified."""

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
    """One of NemoClaw's snapshots, as its manifest describes it."""

    directory: Path
    agent: str
    agent_version: str | None
    label: str | None
    # The directory in the sandbox that it was taken from.
    top: str
    # Version 2 is one archive of that directory, with this checksum.
    sha256: str | None = None
    # Version 1 has copies of the declared files and directories. It covers these, including any that it lacks.
    directories: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    # The directories that NemoClaw could not read.
    failed: list[str] = field(default_factory=list)

    @property
    def archive(self) -> Path:
        return self.directory / _ARCHIVE_FILE

    @property
    def id(self) -> str:
        return PREFIX + self.directory.name

    @property
    def created(self) -> str:
        return _STAMP.sub(r"\1T\2:\3:\4Z", self.directory.name)

    def describe(self) -> dict[str, Any]:
        """Return the snapshot as an item of `nemoclaw_snapshots`."""
        shown = {name: getattr(self, name) for name in ("id", "label", "created", "agent", "agent_version", "failed")}
        return {**shown, "path": str(self.directory), "error": None}


def is_id(reference: str) -> bool:
    """Return whether a reference to a backup is the ID of a NemoClaw snapshot."""
    return reference.startswith(PREFIX) and bool(_STAMP.fullmatch(reference.removeprefix(PREFIX)))


def _snapshot_directories(nemoclaw_dir: Path, name: str) -> list[Path]:
    """List a sandbox's snapshots under every gateway, newest first."""
    with host_io("list NemoClaw's snapshots"):
        roots = [nemoclaw_dir, *nemoclaw_dir.glob("gateways/[0-9]*")]
        found = [directory for root in roots for directory in root.glob(f"rebuild-backups/{name}/*Z")]
        real = (each for each in found if not each.is_symlink() and os.path.lexists(each / MANIFEST_FILE))
        return sorted((each for each in real if _STAMP.fullmatch(each.name)), key=lambda each: each.name, reverse=True)


def listed(nemoclaw_dir: Path, name: str) -> Iterator[dict[str, Any]]:
    """Yield a description of each snapshot, newest first. An unreadable one is described by its error."""
    with suppress(Failure):
        for directory in _snapshot_directories(nemoclaw_dir, name):
            try:
                yield _read(directory).describe()
            except Failure as failure:
                yield {"id": PREFIX + directory.name, "path": str(directory), "error": failure.describe()}


def get(nemoclaw_dir: Path, name: str, snapshot_id: str) -> Snapshot:
    """Return the snapshot with this ID, or raise if it is missing or unreadable."""
    for directory in _snapshot_directories(nemoclaw_dir, name):
        if PREFIX + directory.name == snapshot_id:
            return _read(directory)
    raise Failure(Code.BACKUP_NOT_FOUND, f"{nemoclaw_dir} holds no snapshot {snapshot_id} of {name}")


def _read(directory: Path) -> Snapshot:
    file = directory / MANIFEST_FILE
    with host_io(f"read {file}"):
        text = bounded.read_file(file, bounded.REGISTRY_BYTES)
    try:
        data = typed.load(dict[str, Any], typed.parse(text), "it")
        if (version := typed.load(int, data.get("version"), "version")) not in (1, 2):
            raise Failure(Code.FORMAT_UNSUPPORTED, f"{file} has version {version}, and this release reads 1 and 2")
        if data.get("backupComplete") is False:
            hint = "Choose another of `nemoclaw_snapshots`."
            raise Failure(Code.BACKUP_INCOMPLETE, f"NemoClaw did not finish the backup in {directory}", hint=hint)
        agent = typed.load(str, data.get("agentType"), "agentType")
        agent_version, label = (data.get(key) and typed.load(str, data[key], key) for key in ("agentVersion", "name"))
        content = _version_1_fields(data, directory) if version == 1 else _version_2_fields(data)
        return Snapshot(directory, agent, agent_version or None, label or None, **content)
    except ValueError as error:
        raise Failure(Code.BACKUP_CORRUPT, f"{file} is malformed: {error}") from error


def _version_2_fields(data: dict[str, Any]) -> dict[str, Any]:
    state = typed.load(dict[str, Any], data.get("nativeState"), "nativeState")
    if state.get("archive") != _ARCHIVE_FILE:
        raise ValueError(f"nativeState.archive is not {_ARCHIVE_FILE}")
    if not re.fullmatch("[0-9a-f]{64}", sha256 := typed.load(str, state.get("sha256"), "nativeState.sha256")):
        raise ValueError("nativeState.sha256 is not a checksum")
    return {"top": typed.load(str, state.get("root"), "nativeState.root"), "sha256": sha256}


def _version_1_fields(data: dict[str, Any], directory: Path) -> dict[str, Any]:
    declared = typed.load(list[str], data.get("stateDirs"), "stateDirs")
    failed = typed.load(list[str], data.get("failedBackupDirs") or [], "failedBackupDirs")
    files = typed.load(list[dict[str, Any]], data.get("stateFiles") or [], "stateFiles")
    # An older manifest does not say which failed, so a missing directory proves nothing.
    lists_failures = data.get("failedBackupDirs") is not None
    saved = [name for name in declared if name not in failed]
    return {
        "top": typed.load(str, data.get("dir") or data.get("writableDir"), "dir"),
        "directories": [name for name in saved if lists_failures or os.path.isdir(directory / name)],
        "files": [typed.load(str, each.get("path"), "stateFiles") for each in files],
        "failed": failed,
    }
