"""Summarize a backup, for choosing among backups and for pruning them."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from ...core.parsing import times
from ..sqlite.databases import DAMAGED, OK, UNPROVEN
from .manifest import REGULAR, SAFETY, UNHEALTHY, UNKNOWN, Identity, Manifest


@dataclass(frozen=True)
class BackupSummary:
    """The main facts of a manifest. It is stored under these field names in a restic tag, so keep it small."""

    id: str
    label: str | None
    created: str
    identity: Identity
    host: str
    container_id: str
    image_id: str
    transaction_id: str | None
    digest: str
    files: int
    bytes: int
    consistency: str
    shrunk_from: str | None
    # This judges only the copy: it is of one moment, has not shrunk, and each of its databases has passed a check.
    is_good: bool
    # A hash that is equal for backups that were asked to hold the same files.
    selection: str
    # Release 1.0.0 wrote none of the following fields.
    health: str = UNKNOWN
    by_repair: bool = False
    accepted: bool = True
    has_damaged_database: bool = False
    image_name: str = ""

    @classmethod
    def of(cls, backup_id: str, manifest: Manifest) -> BackupSummary:
        """Summarize a manifest."""
        databases_are_ok = all(database.check == OK for database in manifest.databases or ())
        return cls(
            id=backup_id,
            label=manifest.label,
            created=manifest.created,
            identity=manifest.identity,
            host=manifest.host,
            container_id=manifest.container_id,
            image_id=manifest.image_id,
            transaction_id=manifest.transaction_id,
            digest=manifest.digest,
            files=sum(part.entries for part in manifest.parts),
            bytes=sum(part.bytes for part in manifest.parts),
            consistency=manifest.consistency,
            shrunk_from=manifest.shrunk_from,
            is_good=databases_are_ok and not manifest.shrunk_from and manifest.consistency != UNPROVEN,
            selection=hashlib.sha256(json.dumps(manifest.scope.selection).encode()).hexdigest()[:16],
            health=manifest.health,
            by_repair=manifest.by_repair,
            accepted=manifest.accepted,
            has_damaged_database=any(database.check == DAMAGED for database in manifest.databases or ()),
            image_name=manifest.image_name,
        )

    @property
    def kind(self) -> str:
        return self.id.rpartition("-")[2]

    @property
    def was_asked_for(self) -> bool:
        """Return whether the user requested this backup, as opposed to a repair making it."""
        return self.kind == REGULAR and not self.by_repair

    @property
    def may_have_worked(self) -> bool:
        """Return whether nothing suggests that the sandbox was broken.

        A backup that a repair made counts as broken, unless the sandbox was seen to be healthy.
        """
        return self.health != UNHEALTHY and (self.health != UNKNOWN or self.was_asked_for)

    @property
    def flaw(self) -> str | None:
        """Return why the backup should not be relied on, as a phrase that follows its ID, or None."""
        flaws = {
            "was taken from an unhealthy sandbox": self.health == UNHEALTHY,
            "is a safety copy": self.kind == SAFETY,
            "was taken by a repair": not self.may_have_worked,
            "is not of one moment": self.consistency == UNPROVEN,
            "holds a damaged database": self.has_damaged_database,
            f"holds far less than the earlier {self.shrunk_from}": self.shrunk_from,
        }
        return next((flaw for flaw, applies in flaws.items() if applies), None)

    def reliability(self) -> dict[str, Any]:
        """Return the keys of a module's result that say how reliable the backup is."""
        return {"health": self.health, "by_repair": self.kind != SAFETY and not self.was_asked_for, "flaw": self.flaw}

    @property
    def time(self) -> datetime:
        """Return when the backup was made, or the earliest possible time if that cannot be parsed."""
        return times.parsed(self.created) if times.is_time(self.created) else datetime.min.replace(tzinfo=timezone.utc)
