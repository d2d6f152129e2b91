"""The backup format. docs/formats.md describes it; a change to it needs a new FORMAT and a migration."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from ...core import limits
from ...core.parsing import typed
from ...engine.files.filesystem import LAYER
from ..sqlite.databases import Database
from . import gaps
from .gaps import Gaps
from .scope import Scope

FORMAT = 2
REGULAR, TRANSACTION, SAFETY = "regular", "transaction", "safety"
COLD, LIVE, KILLED = "cold", "live", "killed"
# At the top of a good backup's manifest, so that a status need not read the rest.
GOOD_DIGEST = "good_digest"
HEALTHY, UNHEALTHY, UNKNOWN = "healthy", "unhealthy", "unknown"


@dataclass(frozen=True)
class Identity:
    """Which sandbox. It outlives the sandbox's containers."""

    name: str
    engine: str
    sandbox_id: str = ""

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps([self.name, self.engine, self.sandbox_id]).encode()).hexdigest()[:16]

    @property
    def folder_name(self) -> str:
        return f"{self.name}-{self.key}"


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
    # Changes only: folders in which the part holds every name that is not UTF-8.
    odd_folders: list[str] = field(default_factory=list)

    @property
    def top(self) -> str:
        return self.root or "/"

    @property
    def blind_spots(self) -> tuple[str, ...]:
        """What the engine does not tell of this part. Its list of changes shows the sockets of the writable layer."""
        return (
            gaps.XATTRS,
            gaps.TIMES,
            gaps.HOLES,
            gaps.HARD_LINKS,
            *(() if self.storage == LAYER else [gaps.SOCKETS]),
        )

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
    gaps: Gaps = field(default_factory=Gaps)
    # None if the release that wrote it did not look for them.
    databases: list[Database] | None = None
    # The earlier backup that held far more, if there is one.
    shrunk_from: str | None = None
    # Of the sandbox, when this was taken.
    health: str = UNKNOWN
    # Whether a repair made it for its own safety, though its kind is regular.
    by_repair: bool = False
    # False if the task that made it failed, because it is not of one moment.
    accepted: bool = True

    def to_json(self, *, is_good: bool = False) -> bytes:
        top = {"format": FORMAT, **({GOOD_DIGEST: self.digest} if is_good else {})}
        text = json.dumps({**top, **asdict(self)}, indent=1).encode() + b"\n"
        check_size(text, "the backup's manifest")
        return text

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Manifest:
        """Raises ValueError. Unknown keys are passed over, so that a later release can add ones that only describe."""
        known = {field.name for field in fields(cls)}
        return typed.load(cls, {key: value for key, value in data.items() if key in known}, "manifest")


def check_size(text: bytes, subject: str) -> None:
    """Parsing takes memory by the value, and the shortest are a byte or two long."""
    if len(text) > limits.MANIFEST_BYTES:
        raise limits.exceeded(subject, limits.MANIFEST_BYTES, "bytes")
    if sum(map(text.count, (b",", b"[", b"{"))) > limits.MANIFEST_VALUES:
        raise limits.exceeded(subject, limits.MANIFEST_VALUES, "values")
