"""The folder of one sandbox name's backups: publish, find, hold and remove them."""

from __future__ import annotations

import json
import os
import re
import shutil
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

from ...core.errors import Code, Failure, host_io
from ...core.io.durable import make_private_folder, sync_folder, synced_file
from ...core.memo import cached_property
from ...core.parsing.times import FORM
from ...core.text import printable
from ...engine.container import Container
from ...host.account import nearest_existing
from ..capture.capture import Capture, capture_state
from ..capture.plan import CapturePlan
from ..format.backup_summary import BackupSummary
from ..format.manifest import COLD, KILLED, LIVE, REGULAR, SAFETY, UNKNOWN, Identity, Manifest
from ..format.reader import HOLD_FILE, ID_PATTERN, MANIFEST_FILE, SETTINGS_FILE, Backup, Headline
from ..format.sink import SummedFolder
from ..sqlite.databases import UNPROVEN
from . import lineage, shrink, verification

LATEST = "latest"
EXPORT_NAME = re.compile(r"[0-9]{8}T[0-9]{12}Z-export")
STAMP = "%Y%m%dT%H%M%S%f"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")


def check_label(label: str) -> None:
    if not _NAME.fullmatch(label) or label == LATEST or ID_PATTERN.fullmatch(label):
        message = f"a label is 1 to 63 of A-Z a-z 0-9 . _ -, and is neither 'latest' nor a backup ID: {label!r}"
        raise Failure(Code.INVALID_INPUT, message)


@dataclass(frozen=True)
class Occasion:
    """What a backup is taken for, and under which conditions."""

    kind: str
    label: str | None = None
    transaction_id: str | None = None
    # Tells the health of the container that the copy began with. It is asked when the copy is done.
    health_of: Callable[[Container], str] = lambda _container: UNKNOWN
    by_repair: bool = False
    needs_one_moment: bool = False
    follows_our_stop: bool = False


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        with open(source, "rb") as original, synced_file(Path(target)) as file:
            shutil.copyfileobj(original, file)


class BackupDirectory:
    """All backups under one name, whichever engine or gateway they came from. Reading needs no engine."""

    def __init__(self, root: Path, name: str) -> None:
        self.root = root
        self.folder = root / name
        if os.path.islink(self.folder):
            raise Failure(Code.STORE_UNSAFE, f"{self.folder} is a symlink")

    def all(self) -> list[Backup]:
        """Newest first."""
        with host_io(f"list {self.folder}"):
            children = list(self.folder.iterdir()) if self.folder.exists() else []
            real = (child for child in children if child.is_dir() and not child.is_symlink())
            return [Backup(child) for child in sorted(real, reverse=True) if ID_PATTERN.fullmatch(child.name)]

    def check_reference(self, reference: str) -> None:
        if EXPORT_NAME.search(reference):
            raise Failure(Code.BACKUP_REDACTED, f"{reference} is an export, from which credentials were removed")
        if not _NAME.fullmatch(reference):
            message = f"backup_id must be a backup's ID, a label or 'latest', not {reference!r}"
            raise Failure(Code.INVALID_INPUT, message)
        if os.path.islink(self.folder / reference):
            raise Failure(Code.STORE_UNSAFE, f"{self.folder / reference} is a symlink")

    def newest_of_any(self) -> Backup | None:
        """Return the newest. That is a safety copy only for want of another, since it holds what was not wanted."""
        return min(self.all(), key=lambda backup: backup.kind == SAFETY, default=None)


class Store(BackupDirectory):
    """The shelf as one sandbox sees it. Changing it needs that sandbox's lock."""

    def __init__(self, root: Path, identity: Identity) -> None:
        super().__init__(root, identity.name)
        self._identity = identity
        self._partial = self.folder / f".partial-{identity.key}"
        # For what a restore puts in, if that is not one of the store's backups as it stands.
        self.staged = self.folder / f".staged-{identity.key}"

    @cached_property
    def lineage(self) -> list[Identity]:
        return lineage.of(self._identity)

    def own(self) -> list[Backup]:
        return [backup for backup in self.all() if backup.is_readable and backup.manifest.identity in self.lineage]

    def headlines(self) -> Iterator[tuple[Backup, Headline]]:
        """Yield its own, newest first and less the safety copies, by the tops of their manifests."""
        for backup in self.all():
            with suppress(Failure):
                if backup.kind != SAFETY and (headline := backup.headline()).identity in self.lineage:
                    yield backup, headline

    def newest_first(self) -> Iterator[Backup]:
        """Yield those of them that are readable. A manifest can be large, so each is read only when it is reached."""
        return (backup for backup, _headline in self.headlines() if backup.is_readable)

    def flaw_of(self, backup: Backup) -> str | None:
        """Return why a backup is not good, unless the user has put up with that."""
        facts = backup.facts
        if not any(each.id == facts.shrunk_from and each.held_because for each in self.all()):
            facts = replace(facts, shrunk_from=None)
        if facts.accepted and facts.was_asked_for:
            facts = replace(facts, consistency=LIVE)
        return facts.flaw

    def find(self, reference: str) -> Backup | None:
        """By ID or by label."""
        self.check_reference(reference)
        if ID_PATTERN.fullmatch(reference):
            return next((backup for backup in self.all() if backup.id == reference), None)
        return next((backup for backup in self.own() if backup.manifest.label == reference), None)

    def get(self, reference: str) -> Backup:
        if (backup := self.find(reference)) is None:
            raise Failure(Code.BACKUP_NOT_FOUND, f"{self.folder} holds no backup {reference!r} of this sandbox")
        return backup

    def check_writable(self) -> None:
        place = nearest_existing(self.folder)
        if not os.path.isdir(place):
            raise Failure(Code.STORE_UNSAFE, f"the store cannot be made, because {place} is not a folder")
        if not os.access(place, os.W_OK | os.X_OK):
            raise Failure(Code.PERMISSION_DENIED, f"the store cannot be written, because {place} is not writable")

    def has_remains(self) -> bool:
        return os.path.lexists(self._partial)

    def remove_leftovers(self) -> None:
        try:
            if self.has_remains():
                shutil.rmtree(self._partial)
        except OSError as error:
            message = f"cannot remove the partial backup {self._partial}: {error}"
            raise Failure(Code.BACKUP_CLEANUP_FAILED, message) from error

    def draft(self, layout: CapturePlan, settings: Container, occasion: Occasion) -> Manifest:
        """Write and verify a backup under a temporary name. `publish` or `clear_remains` must follow."""
        self.remove_leftovers()
        with host_io(f"write a backup in {self.folder}"):
            make_private_folder(self._partial)
            self.folder.chmod(0o700)
            files = SummedFolder(self._partial)
            manifest = self.describe(capture_state(layout, files.open, self._partial / "spool"), occasion)
            if occasion.kind == REGULAR:
                # The other kinds are made in the middle of a repair, whose outage this would lengthen.
                verification.check_those_at_rest(Backup(self._partial, unwritten=manifest))
            files.add(SETTINGS_FILE, json.dumps(settings.raw, indent=1).encode())
            files.add(MANIFEST_FILE, manifest.to_json(is_good=not BackupSummary.of(manifest.id, manifest).flaw))
            files.seal()
        # The tars were read back as they were written.
        Backup(self._partial).verify(with_tars=False)
        return manifest

    def describe(self, capture: Capture, occasion: Occasion) -> Manifest:
        layout, now, kind = capture.layout, datetime.now(timezone.utc), occasion.kind
        is_rejected = occasion.needs_one_moment and capture.consistency == UNPROVEN
        was_killed = occasion.follows_our_stop and capture.consistency == COLD and layout.fs.container.was_killed
        manifest = Manifest(
            id=f"{self._next_stamp(now)}Z-{kind}",
            kind=kind,
            # A label is given once, and the next run must be able to give it to a better copy.
            label=None if is_rejected else occasion.label,
            created=now.strftime(FORM),
            identity=self._identity,
            host=socket.gethostname(),
            container_id=layout.fs.container.id,
            image_id=layout.fs.container.image_id,
            transaction_id=occasion.transaction_id,
            consistency=KILLED if was_killed else capture.consistency,
            scope=layout.scope,
            parts=layout.parts,
            digest=capture.digest,
            outside=layout.outside,
            skipped=capture.skipped,
            gaps=capture.gaps,
            databases=capture.databases,
            health=occasion.health_of(layout.fs.container),
            by_repair=occasion.by_repair,
            accepted=not is_rejected,
        )
        manifest.shrunk_from = None if kind == SAFETY else self._shrunk_from(manifest)
        return manifest

    def _next_stamp(self, now: datetime) -> str:
        """IDs sort in the order of making, even on a host that booted with the wrong date."""
        for newest in self.all():
            # A folder from elsewhere may be named for a day that does not exist.
            with suppress(ValueError, OverflowError):
                made = datetime.strptime(newest.id.partition("Z")[0], STAMP).replace(tzinfo=timezone.utc)
                return max(now, made + timedelta(microseconds=1)).strftime(STAMP)
        return now.strftime(STAMP)

    def publish(self, manifest: Manifest) -> Backup:
        with host_io(f"publish a backup in {self.folder}"):
            self._partial.rename(self.folder / manifest.id)
            sync_folder(self.folder)
        return Backup(self.folder / manifest.id)

    def hold(self, backup: Backup, reason: str) -> None:
        """Exempt a backup from retention."""
        with host_io(f"mark backup {backup.id} as held"):
            # An empty one holds too, so a kill can leave nothing half done.
            with synced_file(backup.folder / HOLD_FILE) as file:
                file.write(f"{printable(reason)}\n".encode())
            sync_folder(backup.folder)

    def release(self, backup: Backup) -> None:
        """Leave a held backup to retention again."""
        with host_io(f"end the hold on backup {backup.id}"):
            (backup.folder / HOLD_FILE).unlink(missing_ok=True)
            sync_folder(backup.folder)

    def remove(self, backup: Backup) -> None:
        self.remove_leftovers()
        with host_io(f"remove backup {backup.id}"):
            # Unlist it first, so that one that is listed is whole.
            backup.folder.rename(self._partial)
            sync_folder(self.folder)
        self.remove_leftovers()

    def stage(self, backup: Backup) -> Backup:
        """One that was fetched is moved. One from another shelf is linked, so that its own retention cannot take it."""
        with host_io(f"stage backup {backup.id}"):
            make_private_folder(self.staged)
            if self.staged in backup.folder.parents:
                backup.folder.rename(self.staged / backup.id)
            else:
                shutil.copytree(backup.folder, self.staged / backup.id, symlinks=True, copy_function=_link_or_copy)
                sync_folder(self.staged / backup.id)
            sync_folder(self.staged)
        return Backup(self.staged / backup.id)

    def clear_staged(self) -> None:
        with host_io(f"remove {self.staged}"):
            if os.path.lexists(self.staged):
                shutil.rmtree(self.staged)

    def _shrunk_from(self, manifest: Manifest) -> str | None:
        """The flag stays up for as long as the state is that small, and the earlier backup is held."""
        alike = (backup for backup in self.newest_first() if shrink.are_comparable(backup.manifest, manifest))
        previous = next(alike, None)
        flagged = previous and previous.manifest.shrunk_from
        first = next((backup for backup in self.all() if backup.id == flagged and backup.held_because), None)
        # A second wipe takes what was written since the first, so the backup just before it comes first.
        larger = (backup for backup in (previous, first) if backup and backup.is_readable)
        return next((backup.id for backup in larger if shrink.shrunk_places(backup.manifest, manifest)), None)
