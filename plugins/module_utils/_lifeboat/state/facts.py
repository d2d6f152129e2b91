"""What is needed to choose among backups and to prune them. It is small enough to travel as a tag of restic's."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from datetime import datetime, timezone

from ..core import times
from .databases import OK, UNPROVEN
from .manifest import Identity, Manifest


@dataclass(frozen=True)
class Facts:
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
    # Not shrunk, and each of its databases has passed a check.
    is_good: bool
    # The same for backups that were asked to hold the same files.
    selection: str

    @classmethod
    def of(cls, backup_id: str, manifest: Manifest) -> Facts:
        is_sound = all(database.check == OK for database in manifest.databases or ())
        same = ("label", "created", "identity", "host", "container_id", "image_id", "transaction_id", "digest")
        return cls(
            id=backup_id,
            files=sum(part.entries for part in manifest.parts),
            bytes=sum(part.bytes for part in manifest.parts),
            is_good=is_sound and not manifest.shrunk_from and manifest.consistency != UNPROVEN,
            selection=hashlib.sha256(json.dumps(manifest.scope.selection).encode()).hexdigest()[:16],
            **{name: getattr(manifest, name) for name in (*same, "consistency", "shrunk_from")},
        )

    @property
    def kind(self) -> str:
        return self.id.rpartition("-")[2]

    @property
    def time(self) -> datetime:
        return times.parsed(self.created) if times.is_time(self.created) else datetime.min.replace(tzinfo=timezone.utc)
