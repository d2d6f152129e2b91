"""The backup format. docs/formats.md describes it; a change to it needs a new FORMAT and a migration."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass, field
from typing import Any

from .scope import Scope

FORMAT = 1
REGULAR, TRANSACTION, SAFETY = "regular", "transaction", "safety"
COLD, LIVE = "cold", "live"


@dataclass(frozen=True)
class Identity:
    """Which sandbox. It outlives the sandbox's containers."""

    name: str
    engine: str
    sandbox_id: str = ""

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps([self.name, self.engine, self.sandbox_id]).encode()).hexdigest()[:16]


@dataclass
class Part:
    """One tar file: a whole tree at `root`, or, with no root, changes to the image's files."""

    name: str
    root: str | None
    storage: str
    # False for what is outside the state, and so is kept but not put back.
    restored: bool = True
    # Changes only: what to ask the engine for, as (path, with all below it), and what the container deleted.
    reads: list[tuple[str, bool]] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    # Trees only: the volume that the tree is the whole of.
    volume: str | None = None
    entries: int = 0
    bytes: int = 0

    @property
    def tar_file(self) -> str:
        return f"{self.name}.tar"

    @property
    def index_file(self) -> str:
        return f"{self.name}.index.jsonl"


@dataclass
class Manifest:
    id: str
    kind: str
    label: str | None
    created: str
    identity: Identity
    host: str
    container_id: str
    image_id: str
    transaction_id: str | None
    consistency: str
    scope: Scope
    parts: list[Part]
    digest: str
    outside: list[str]
    skipped: list[dict[str, str]]

    def to_json(self) -> bytes:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1).encode() + b"\n"

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Manifest:
        fields = {key: value for key, value in data.items() if key != "format"}
        fields["identity"] = Identity(**data["identity"])
        fields["scope"] = Scope.from_json(data["scope"])
        fields["parts"] = [Part(**part) for part in data["parts"]]
        return cls(**fields)


def index_line(record: dict[str, Any]) -> bytes:
    return json.dumps(record, sort_keys=True, separators=(",", ":")).encode() + b"\n"


def fingerprint(record: dict[str, Any]) -> bytes:
    """Small enough to keep one for every file in memory."""
    return hashlib.sha256(index_line(record)).digest()[:16]
