"""What is needed to choose among backups and to prune them. It is small enough to travel as a tag of restic's."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timezone

from ..core import times
from .databases import DAMAGED, UNPROVEN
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
    # Neither shrunk, nor with a database in doubt.
    is_good: bool

    @classmethod
    def of(cls, backup_id: str, manifest: Manifest) -> Facts:
        is_damaged = any(database.check == DAMAGED for database in manifest.databases or ())
        same = ("label", "created", "identity", "host", "container_id", "image_id", "transaction_id", "digest")
        return cls(
            id=backup_id,
            files=sum(part.entries for part in manifest.parts),
            bytes=sum(part.bytes for part in manifest.parts),
            is_good=not (is_damaged or manifest.shrunk_from or manifest.consistency == UNPROVEN),
            **{name: getattr(manifest, name) for name in (*same, "consistency", "shrunk_from")},
        )

    @property
    def kind(self) -> str:
        return self.id.rpartition("-")[2]

    @property
    def time(self) -> datetime:
        return times.parsed(self.created) if times.is_time(self.created) else datetime.min.replace(tzinfo=timezone.utc)
