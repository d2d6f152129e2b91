"""Manage the directory of one sandbox name's backups: publish, find, hold and remove them."""

from __future__ import annotations

import json
import os
import re
import shutil
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import NamedTuple

from ...core.errors import Code, Failure, host_io
from ...core.io.durable import make_private_directory, sync_directory, synced_file
from ...core.memo import cached_property
from ...core.parsing.times import FORM
from ...core.text import printable
from ...engine.container import Container
from ...host.account import nearest_existing
from ..capture.capture import Capture, capture_state
from ..capture.one_moment import Patience
from ..capture.plan import CapturePlan
from ..format.backup_summary import BackupSummary
from ..format.manifest import COLD, KILLED, LIVE, REGULAR, SAFETY, UNKNOWN, Identity, Manifest
from ..format.reader import HOLD_FILE, ID_PATTERN, MANIFEST_FILE, SETTINGS_FILE, Backup, ManifestHeader
from ..format.reuse import REUSE_FILE, EarlierSegments, record_segments
from ..format.segments import SegmentWriter
from ..format.sink import ChecksummedDirectory, link_or_copy
from ..format.writer import write_parts
from ..sqlite.databases import UNPROVEN
from . import lineage, shrink, verification

LATEST = "latest"
EXPORT_NAME = re.compile(r"[0-9]{8}T[0-9]{12}Z-export")
STAMP = "%Y%m%dT%H%M%S%f"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
# A new backup shares tars with this many of the newest, which may each be of other paths.
_MAX_EARLIER = 10


def check_label(label: str) -> None:
    """Raise unless `label` is a valid label for a backup."""
    if not _NAME.fullmatch(label) or label == LATEST or ID_PATTERN.fullmatch(label):
        message = f"a label is 1 to 63 of A-Z a-z 0-9 . _ -, and is neither 'latest' nor a backup ID: {label!r}"
        raise Failure(Code.INVALID_INPUT, message)


class BackupContext(NamedTuple):
    """Why a backup is taken, and under which conditions."""

    kind: str
    label: str | None = None
    transaction_id: str | None = None
    # Returns the health of the container that the copy began with. It is called when the copy is done.
    health_of: Callable[[Container], str] = lambda _container: UNKNOWN
    by_repair: bool = False
    needs_one_moment: bool = False
    follows_our_stop: bool = False


class Draft(NamedTuple):
    """A copy that has been made, and is not a backup yet."""

    manifest: Manifest
    capture: Capture


class BackupDirectory:
    """All backups under one name, whichever engine or gateway they came from. Reading needs no engine."""

    def __init__(self, root: Path, name: str) -> None:
        self.root = root
        self.directory = root / name
        if os.path.islink(self.directory):
            raise Failure(Code.STORE_UNSAFE, f"{self.directory} is a symlink")

    def all(self) -> list[Backup]:
        """Return every backup, newest first, including damaged ones."""
        with host_io(f"list {self.directory}"):
            children = list(self.directory.iterdir()) if self.directory.exists() else []
            directories = (child for child in children if child.is_dir() and not child.is_symlink())
            return [Backup(child) for child in sorted(directories, reverse=True) if ID_PATTERN.fullmatch(child.name)]

    def check_reference(self, reference: str) -> None:
        """Raise unless `reference` is a valid ID, label or 'latest', and names no symlink."""
        if EXPORT_NAME.search(reference):
            raise Failure(Code.BACKUP_REDACTED, f"{reference} is an export, from which credentials were removed")
        if not _NAME.fullmatch(reference):
            message = f"backup_id must be a backup's ID, a label or 'latest', not {reference!r}"
            raise Failure(Code.INVALID_INPUT, message)
        if os.path.islink(self.directory / reference):
            raise Failure(Code.STORE_UNSAFE, f"{self.directory / reference} is a symlink")

    def newest_of_any(self) -> Backup | None:
        """Return the newest backup of any sandbox with this name, or None.

        A safety copy is returned only if there is nothing else, since it holds state that was not wanted.
        """
        return min(self.all(), key=lambda backup: backup.kind == SAFETY, default=None)


class Store(BackupDirectory):
    """The backup directory as one sandbox sees it. Changing it needs that sandbox's lock."""

    def __init__(self, root: Path, identity: Identity) -> None:
        super().__init__(root, identity.name)
        self._identity = identity
        self._partial = self.directory / f".partial-{identity.key}"
        # Holds the source of a restore, if that is not one of the store's backups unchanged, and any head start.
        self.staged = self.directory / f".staged-{identity.key}"
        self._head_start = self.staged / "head-start"

    @cached_property
    def lineage(self) -> list[Identity]:
        """Return this sandbox's identity and those that it was rebuilt from."""
        return lineage.of(self._identity)

    def own(self) -> list[Backup]:
        """Return the readable backups of this sandbox and its predecessors, newest first."""
        return [backup for backup in self.all() if backup.is_readable and backup.manifest.identity in self.lineage]

    def manifest_headers(self) -> Iterator[tuple[Backup, ManifestHeader]]:
        """Yield this sandbox's backups with their manifests' first keys, newest first, without safety copies."""
        for backup in self.all():
            with suppress(Failure):
                if backup.kind != SAFETY and (header := backup.manifest_header()).identity in self.lineage:
                    yield backup, header

    def newest_first(self) -> Iterator[Backup]:
        """Yield this sandbox's readable backups, without safety copies.

        A manifest can be large, so each is read only when it is reached.
        """
        return (backup for backup, _header in self.manifest_headers() if backup.is_readable)

    def flaw_of(self, backup: Backup) -> str | None:
        """Return why a backup is not good, or None. A flaw that the user has accepted does not count."""
        facts = backup.facts
        if not any(each.id == facts.shrunk_from and each.held_because for each in self.all()):
            facts = replace(facts, shrunk_from=None)
        if facts.accepted and facts.was_asked_for:
            facts = replace(facts, consistency=LIVE)
        return facts.flaw

    def find(self, reference: str) -> Backup | None:
        """Return the backup with this ID or label, or None."""
        self.check_reference(reference)
        if ID_PATTERN.fullmatch(reference):
            return next((backup for backup in self.all() if backup.id == reference), None)
        return next((backup for backup in self.own() if backup.manifest.label == reference), None)

    def get(self, reference: str) -> Backup:
        """Return the backup with this ID or label, or raise."""
        if (backup := self.find(reference)) is None:
            raise Failure(Code.BACKUP_NOT_FOUND, f"{self.directory} holds no backup {reference!r} of this sandbox")
        return backup

    def check_writable(self) -> None:
        """Raise if the store cannot be created or written."""
        existing = nearest_existing(self.directory)
        if not os.path.isdir(existing):
            raise Failure(Code.STORE_UNSAFE, f"the store cannot be made, because {existing} is not a directory")
        if not os.access(existing, os.W_OK | os.X_OK):
            raise Failure(Code.PERMISSION_DENIED, f"the store cannot be written, because {existing} is not writable")

    def has_leftovers(self) -> bool:
        """Return whether a partial backup is left over."""
        return os.path.lexists(self._partial)

    def remove_leftovers(self) -> None:
        """Remove the partial backup, if there is one."""
        try:
            if self.has_leftovers():
                shutil.rmtree(self._partial)
        except OSError as error:
            message = f"cannot remove the partial backup {self._partial}: {error}"
            raise Failure(Code.BACKUP_CLEANUP_FAILED, message) from error

    def earlier_segments(self) -> EarlierSegments:
        """Return the segments that a new backup can share. They are recognised by content, whoever saved them."""
        return EarlierSegments([Backup(self._head_start), *self.all()[:_MAX_EARLIER]])

    def dry_run(self, plan: CapturePlan) -> Capture:
        """Read what a backup would have to, and write nothing."""
        with host_io(f"read the backups in {self.directory}"):
            return capture_state(plan, SegmentWriter(None), self.earlier_segments(), None)

    def draft(self, plan: CapturePlan, occasion: BackupContext, patience: Patience) -> Draft:
        """Copy the state into a temporary directory. Follow it with `seal` or `remove_leftovers`."""
        self.remove_leftovers()
        with host_io(f"write a backup in {self.directory}"):
            make_private_directory(self._partial)
            self.directory.chmod(0o700)
            capture = capture_state(plan, SegmentWriter(self._partial), self.earlier_segments(), patience)
        return Draft(self.describe(capture, occasion), capture)

    def seal(self, draft: Draft, settings: Container, attachments: Mapping[str, bytes]) -> None:
        """Make a verified backup of a draft. Follow it with `publish` or `keep_as_head_start`."""
        manifest, segments = draft.manifest, draft.capture.segments
        with host_io(f"write a backup in {self.directory}"):
            files = ChecksummedDirectory(self._partial)
            try:
                written = write_parts(files, manifest, segments)
            except ValueError as error:
                raise Failure(Code.BACKUP_INCOMPLETE, f"the copy could not be restored: {error}") from error
            for superseded in self._partial.glob(".*"):
                superseded.unlink()
            # The other kinds are made in the middle of a repair, whose outage a check would lengthen.
            known = self.earlier_segments().verdicts
            verdicts = verification.check_databases(written, known, only_known=manifest.kind != REGULAR)
            with synced_file(self._partial / REUSE_FILE) as file:
                file.write(record_segments(self._partial, manifest, segments, verdicts))
            for name, content in attachments.items():
                files.add(name, [content])
            files.add(SETTINGS_FILE, [json.dumps(settings.raw, indent=1).encode()])
            files.add(MANIFEST_FILE, [manifest.to_json(is_good=not BackupSummary.of(manifest.id, manifest).flaw)])
            files.seal()
        # The tars were read back as they were written.
        Backup(self._partial).verify(with_tars=False)

    def keep_as_head_start(self) -> Backup:
        """Stage the sealed draft for the next backup to share. It is listed nowhere."""
        self.drop_head_start()
        with host_io(f"stage a copy in {self.directory}"):
            make_private_directory(self.staged)
            self._partial.rename(self._head_start)
        return Backup(self._head_start)

    def drop_head_start(self) -> bool:
        """Remove a head start, and return whether there was one."""
        if exists := os.path.lexists(self._head_start):
            with host_io(f"remove {self._head_start}"):
                shutil.rmtree(self._head_start)
        return exists

    def describe(self, capture: Capture, occasion: BackupContext) -> Manifest:
        """Return the manifest for a capture, with a new ID."""
        plan = capture.plan
        now = datetime.now(timezone.utc)
        kind = occasion.kind
        is_rejected = occasion.needs_one_moment and capture.consistency == UNPROVEN
        was_killed = occasion.follows_our_stop and capture.consistency == COLD and plan.fs.container.was_killed
        manifest = Manifest(
            id=f"{self._next_stamp(now)}Z-{kind}",
            kind=kind,
            # A label is given once, and the next run must be able to give it to a better copy.
            label=None if is_rejected else occasion.label,
            created=now.strftime(FORM),
            identity=self._identity,
            host=socket.gethostname(),
            container_id=plan.fs.container.id,
            image_id=plan.fs.container.image_id,
            transaction_id=occasion.transaction_id,
            consistency=KILLED if was_killed else capture.consistency,
            scope=plan.scope,
            parts=plan.parts,
            digest=capture.digest,
            outside=plan.outside,
            skipped=capture.skipped,
            gaps=capture.gaps,
            databases=capture.databases,
            health=occasion.health_of(plan.fs.container),
            by_repair=occasion.by_repair,
            accepted=not is_rejected,
            paused_seconds=round(capture.paused_seconds, 3),
            image_name=str(plan.fs.container.config.get("Image") or ""),
        )
        manifest.shrunk_from = None if kind == SAFETY else self._shrunk_from(manifest)
        return manifest

    def _next_stamp(self, now: datetime) -> str:
        """Return the timestamp for a new ID. IDs sort by creation, even on a host with the wrong date."""
        for newest in self.all():
            # A directory from elsewhere may be named for a day that does not exist.
            with suppress(ValueError, OverflowError):
                made = datetime.strptime(newest.id.partition("Z")[0], STAMP).replace(tzinfo=timezone.utc)
                return max(now, made + timedelta(microseconds=1)).strftime(STAMP)
        return now.strftime(STAMP)

    def publish(self, manifest: Manifest) -> Backup:
        """Atomically rename the draft to its ID, and return the backup."""
        with host_io(f"publish a backup in {self.directory}"):
            self._partial.rename(self.directory / manifest.id)
            sync_directory(self.directory)
        return Backup(self.directory / manifest.id)

    def hold(self, backup: Backup, reason: str) -> None:
        """Exempt a backup from retention."""
        with host_io(f"mark backup {backup.id} as held"):
            # An empty file is a hold too, so a kill cannot leave this half done.
            with synced_file(backup.directory / HOLD_FILE) as file:
                file.write(f"{printable(reason)}\n".encode())
            sync_directory(backup.directory)

    def release(self, backup: Backup) -> None:
        """End a hold, so that retention applies to the backup again."""
        with host_io(f"end the hold on backup {backup.id}"):
            (backup.directory / HOLD_FILE).unlink(missing_ok=True)
            sync_directory(backup.directory)

    def remove(self, backup: Backup) -> None:
        """Delete a backup. It disappears from the listing atomically."""
        self.remove_leftovers()
        with host_io(f"remove backup {backup.id}"):
            # Rename it first, so that a listed backup is always complete.
            backup.directory.rename(self._partial)
            sync_directory(self.directory)
        self.remove_leftovers()

    def stage(self, backup: Backup) -> Backup:
        """Put a backup into the staging directory of a restore, and return it from there.

        One that was fetched is moved. One from another backup directory is hard-linked or copied, so that retention
        there cannot remove it.
        """
        with host_io(f"stage backup {backup.id}"):
            make_private_directory(self.staged)
            if self.staged in backup.directory.parents:
                backup.directory.rename(self.staged / backup.id)
            else:
                shutil.copytree(backup.directory, self.staged / backup.id, symlinks=True, copy_function=link_or_copy)
                sync_directory(self.staged / backup.id)
            sync_directory(self.staged)
        return Backup(self.staged / backup.id)

    def take_in(self, backup: Backup) -> Backup:
        """Make a backup from restic, or from another name's directory, one of this directory's. Return it from here."""
        if backup.directory.parent != self.directory and self.find(backup.id) is None:
            staged = backup if backup.directory.parent == self.staged else self.stage(backup)
            with host_io(f"keep backup {backup.id} in {self.directory}"):
                staged.directory.rename(self.directory / backup.id)
                sync_directory(self.directory)
        return self.get(backup.id)

    def clear_staged(self) -> None:
        """Remove the staging directory, if there is one."""
        with host_io(f"remove {self.staged}"):
            if os.path.lexists(self.staged):
                shutil.rmtree(self.staged)

    def _shrunk_from(self, manifest: Manifest) -> str | None:
        """Return the ID of an earlier backup that holds far more than this one, or None.

        It is reported for as long as the state stays that small and the earlier backup is held.
        """
        alike = (backup for backup in self.newest_first() if shrink.are_comparable(backup.manifest, manifest))
        previous = next(alike, None)
        flagged = previous and previous.manifest.shrunk_from
        first = next((backup for backup in self.all() if backup.id == flagged and backup.held_because), None)
        # A second wipe takes what was written since the first, so the backup just before it comes first.
        larger = (backup for backup in (previous, first) if backup and backup.is_readable)
        return next((backup.id for backup in larger if shrink.shrunk_paths(backup.manifest, manifest)), None)
