"""Keep backups in a restic repository, each as one snapshot of its directory. docs/formats.md describes the tags."""

from __future__ import annotations

import base64
import hashlib
import json
import re
import socket
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from ...core import limits
from ...core.errors import Code, Failure, host_io
from ...core.io.durable import make_private_directory, sync_directory, synced_file
from ...core.parsing import times, typed
from ...core.text import some_of
from ...host import account
from ..format.backup_summary import BackupSummary
from ..format.manifest import DEFINITION_FILE, RESOURCES_FILE
from ..format.reader import ID_PATTERN, MANIFEST_FILE, SETTINGS_FILE, Backup
from ..format.reuse import REUSE_FILE
from ..format.sink import SUMS_FILE
from ..store.shrink import HELD_FOR_SHRINK
from ..tar.holes import write_with_holes
from ..tar.tarstream import read_entries
from . import initialization
from .restic_cli import NO_REPOSITORY, WRONG_PASSWORD, ResticCli

_OURS = "lifeboat"
_HELD = "held"
_FOR_SHRINK = "shrink"
_FILE_NAME = re.compile(r"/[A-Za-z0-9][\w.-]{0,99}", re.ASCII)


def this_keeper() -> str:
    """Return the `keeper` tag of this host and user.

    Plain containers with the same name have the same identity on every host, so this tells whose a snapshot is.
    """
    machine = b""
    with suppress(OSError):
        machine = Path("/etc/machine-id").read_bytes()
    return hashlib.sha256(f"{_OURS} {socket.gethostname()} {account.user_name()} ".encode() + machine).hexdigest()[:16]


@dataclass
class RemoteBackup:
    """One backup in restic, as its snapshots' tags describe it."""

    name: str
    facts: BackupSummary
    keeper: str
    is_held: bool
    # More than one if a run was interrupted and repeated. Newest first.
    snapshots: list[str]
    # Such a hold ends when later ones take its place.
    is_held_for_shrink: bool = False

    def describe(self) -> dict[str, Any]:
        """Return the backup as a module reports it. What only the manifest holds is None."""
        hidden = ("identity", "is_good", "selection", "accepted", "has_damaged_database", "image_name")
        shown = {name: value for name, value in vars(self.facts).items() if name not in hidden}
        unknown = dict.fromkeys(
            ("path", "paths", "paused_seconds", "outside_changes", "skipped", "databases", "not_carried", "not_checked")
        )
        shown.update(self.facts.reliability())
        return {**shown, **unknown, "kind": self.facts.kind, "held": "held in restic" if self.is_held else None}


class ResticBackups:
    """The backups of one sandbox name in a restic repository or, for listing, those of every name."""

    def __init__(self, restic: ResticCli, name: str | None) -> None:
        self._restic = restic
        self._tags = (_OURS, f"name={name}") if name else (_OURS,)

    def all(self) -> list[RemoteBackup]:
        """Return the backups, newest first. Snapshots with malformed tags are ignored."""
        found: dict[tuple[str, str, str], RemoteBackup] = {}
        for snapshot in reversed(self._restic.snapshots(*self._tags)):
            # Anyone who has the password can write tags.
            with suppress(ValueError, LookupError, TypeError, AttributeError):
                remote = _from_snapshot(snapshot)
                first = found.setdefault((remote.facts.id, remote.keeper, remote.name), remote)
                if first is not remote:
                    first.snapshots += remote.snapshots
                    first.is_held = first.is_held or remote.is_held
        return [found[key] for key in sorted(found, reverse=True)]

    def all_if_repository_exists(self, *, to_create: bool = False) -> list[RemoteBackup] | None:
        """Return the backups, or None if there is no repository and `init` allows creating it.

        With `to_create`, also return None if the password is refused, as it is while another host creates the
        repository.
        """
        try:
            return self.all()
        except Failure as failure:
            may_be_new = (NO_REPOSITORY, WRONG_PASSWORD) if to_create else (NO_REPOSITORY,)
            if failure.reason not in may_be_new or not self._restic.settings.init:
                raise
        return None

    @property
    def listing_warning(self) -> str | None:
        """Return a warning if the last listing may have missed backups, or None."""
        if not (unread := self._restic.unread_snapshots):
            return None
        return f"restic cannot read the snapshots {some_of(unread)}, which may be backups; run `restic check`"

    def create(self) -> bool:
        """Create the repository, and return whether this call did so, as opposed to another host."""
        return initialization.create_repository(self._restic)

    def add(self, backup: Backup, facts: BackupSummary) -> None:
        """Upload a backup as a new snapshot. If restic fails part way, remove the incomplete snapshot."""
        packed = base64.urlsafe_b64encode(json.dumps(asdict(facts)).encode()).decode()
        tags = [*self._tags, f"id={backup.id}", f"keeper={this_keeper()}", f"facts={packed}"]
        if held_because := backup.held_because:
            tags.append(_hold_tag(for_shrink=held_because == HELD_FOR_SHRINK))
        arguments = [f"--tag={tag}" for tag in tags]
        if times.is_time(facts.created):
            arguments.append(f"--time={facts.time:%Y-%m-%d %H:%M:%S}")
        try:
            # --force skips the search for a parent snapshot, which fails if any snapshot is damaged.
            # It would find none anyway, since each backup has its own path.
            self._restic.run(
                "backup", "--quiet", "--force", f"--exclude=*{REUSE_FILE}*", *arguments, ".", cwd=backup.directory
            )
            if not backup.directory.exists():
                raise Failure(Code.BACKUP_NOT_FOUND, f"backup {backup.id} was removed while it was being sent")
        except Failure as failure:
            # Restic keeps a snapshot that lacks the files which it could not read.
            with suppress(Failure):
                if not failure.reason:
                    self.remove(self._sent_by(this_keeper(), backup.id))
            raise

    def hold(self, remote: RemoteBackup, *, for_shrink: bool = False) -> None:
        """Tag a backup so that retention keeps it."""
        self._retag(remote, f"--add={_hold_tag(for_shrink=for_shrink)}")

    def release(self, remote: RemoteBackup) -> None:
        """End a hold that was placed for a shrink."""
        self._retag(remote, f"--remove={_hold_tag(for_shrink=True)}")

    def _retag(self, remote: RemoteBackup, change: str) -> None:
        self._restic.run("tag", change, *remote.snapshots)
        # A snapshot with other tags has another ID.
        for tagged in self._sent_by(remote.keeper, remote.facts.id):
            vars(remote).update(vars(tagged))

    def _sent_by(self, keeper: str, backup_id: str) -> list[RemoteBackup]:
        return [each for each in self.all() if (each.keeper, each.facts.id) == (keeper, backup_id)]

    def remove(self, remotes: list[RemoteBackup]) -> None:
        """Forget the backups' snapshots, and prune their data."""
        if remotes:
            self._restic.run("forget", "--quiet", "--prune", *(each for remote in remotes for each in remote.snapshots))

    def fetch(self, remote: RemoteBackup, parent: Path) -> Backup:
        """Download a backup into a new directory in `parent`.

        Only regular files are accepted, and the result is as untrusted as any other backup.
        """
        directory = parent / remote.facts.id
        subject = f"snapshot {remote.snapshots[0][:8]}"
        with host_io(f"fetch backup {remote.facts.id}"):
            make_private_directory(directory)
            with self._restic.output("dump", "--no-lock", remote.snapshots[0], "/") as tar:
                for count, entry in enumerate(read_entries(tar, "/", subject, Code.BACKUP_CORRUPT)):
                    if not (entry.info.isreg() and _FILE_NAME.fullmatch(entry.path)) or count > 2 * limits.TARS:
                        raise Failure(Code.BACKUP_CORRUPT, f"{subject} holds {entry.path}, which no backup does")
                    with synced_file(directory / entry.path[1:]) as file:
                        for block in entry.blocks:
                            write_with_holes(file, block)
                        file.truncate()
            sync_directory(directory)
        backup = Backup(directory)
        if backup.facts.identity != remote.facts.identity:
            raise Failure(Code.BACKUP_CORRUPT, f"{subject} belongs to a different sandbox than its tags say")
        return backup

    def fetch_settings(self, remote: RemoteBackup, parent: Path) -> Backup:
        """Download only what describes a backup, and return it. Its files cannot be read."""
        backup = Backup(parent / remote.facts.id)

        def download(name: str) -> None:
            with self._restic.output("dump", "--no-lock", remote.snapshots[0], f"/{name}") as content:
                # The reader refuses one that is larger.
                (backup.directory / name).write_bytes(content.read(limits.MANIFEST_BYTES + 1))

        with host_io(f"fetch backup {remote.facts.id}"):
            make_private_directory(backup.directory)
            for name in (SUMS_FILE, MANIFEST_FILE, SETTINGS_FILE):
                download(name)
            for name in backup.manifest.attached.keys() & {DEFINITION_FILE, RESOURCES_FILE}:
                download(name)
        return backup


def _hold_tag(*, for_shrink: bool) -> str:
    return f"{_HELD}={_FOR_SHRINK}" if for_shrink else _HELD


def _from_snapshot(snapshot: dict[str, Any]) -> RemoteBackup:
    """Return the backup that a snapshot's tags describe."""
    tags = dict(tag.partition("=")[::2] for tag in snapshot["tags"])
    known = {field.name for field in fields(BackupSummary)}
    data = typed.parse(base64.urlsafe_b64decode(tags["facts"]))
    facts = typed.load(BackupSummary, {key: value for key, value in data.items() if key in known}, "facts")
    if not (ID_PATTERN.fullmatch(facts.id) and re.fullmatch("[0-9a-f]{64}", snapshot["id"])):
        raise ValueError("it is not a backup's")
    is_held = _HELD in tags
    # A hold for a shrink is tagged `held=shrink`, and any other has the bare tag.
    is_held_for_shrink = is_held and _HELD not in snapshot["tags"]
    return RemoteBackup(tags["name"], facts, tags["keeper"], is_held, [snapshot["id"]], is_held_for_shrink)
