"""What is needed to choose among backups and to prune them. It is small enough to travel as a tag of restic's."""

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
    # Of the copy alone: it is of one moment and not shrunk, and each of its databases has passed a check.
    is_good: bool
    # The same for backups that were asked to hold the same files.
    selection: str
    # Release 1.0.0 wrote none of the rest.
    health: str = UNKNOWN
    by_repair: bool = False
    accepted: bool = True
    has_damaged_database: bool = False

    @classmethod
    def of(cls, backup_id: str, manifest: Manifest) -> BackupSummary:
        is_sound = all(database.check == OK for database in manifest.databases or ())
        same = ("label", "created", "identity", "host", "container_id", "image_id", "transaction_id", "digest")
        return cls(
            id=backup_id,
            files=sum(part.entries for part in manifest.parts),
            bytes=sum(part.bytes for part in manifest.parts),
            is_good=is_sound and not manifest.shrunk_from and manifest.consistency != UNPROVEN,
            selection=hashlib.sha256(json.dumps(manifest.scope.selection).encode()).hexdigest()[:16],
            has_damaged_database=any(database.check == DAMAGED for database in manifest.databases or ()),
            **{name: getattr(manifest, name) for name in (*same, "consistency", "shrunk_from")},
            **{name: getattr(manifest, name) for name in ("health", "by_repair", "accepted")},
        )

    @property
    def kind(self) -> str:
        return self.id.rpartition("-")[2]

    @property
    def was_asked_for(self) -> bool:
        return self.kind == REGULAR and not self.by_repair

    @property
    def may_have_worked(self) -> bool:
        """Tell whether nothing says that its sandbox was broken. That a repair made it does, unless health was seen."""
        return self.health != UNHEALTHY and (self.health != UNKNOWN or self.was_asked_for)

    @property
    def flaw(self) -> str | None:
        """Return why it is not one to rely on, in words that follow its ID."""
        flaws = {
            "was taken from an unhealthy sandbox": self.health == UNHEALTHY,
            "is a safety copy": self.kind == SAFETY,
            "was taken by a repair": not self.may_have_worked,
            "is not of one moment": self.consistency == UNPROVEN,
            "holds a damaged database": self.has_damaged_database,
            f"holds far less than the earlier {self.shrunk_from}": self.shrunk_from,
        }
        return next((flaw for flaw, applies in flaws.items() if applies), None)

    def standing(self) -> dict[str, Any]:
        """Return the keys of a result that say how far it can be relied on."""
        return {"health": self.health, "by_repair": self.kind != SAFETY and not self.was_asked_for, "flaw": self.flaw}

    @property
    def time(self) -> datetime:
        return times.parsed(self.created) if times.is_time(self.created) else datetime.min.replace(tzinfo=timezone.utc)
