"""Define the backup format, which docs/formats.md describes. A change to it needs a new FORMAT and a migration."""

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

FORMAT = 3
# In format 2, which release 1.0.0 writes, each part has one tar.
FIRST_RELEASED_FORMAT = 2
READABLE_FORMATS = (FIRST_RELEASED_FORMAT, FORMAT)
REGULAR, TRANSACTION, SAFETY = "regular", "transaction", "safety"
COLD, LIVE, KILLED = "cold", "live", "killed"
# At the top of a good backup's manifest, so that a status need not read the rest.
GOOD_DIGEST = "good_digest"
# What a backup can hold beside the container's files.
DEFINITION_FILE, DEPLOYMENT_FILE, GATEWAY_FILE = "sandbox.json", "deployment.tar", "gateway.tar"
RESOURCES_FILE = "resources.json"
ATTACHMENTS = (DEFINITION_FILE, DEPLOYMENT_FILE, GATEWAY_FILE, RESOURCES_FILE)
HEALTHY, UNHEALTHY, UNKNOWN = "healthy", "unhealthy", "unknown"


@dataclass(frozen=True)
class Identity:
    """Identify a sandbox, across all the containers that it has had."""

    name: str
    engine: str
    sandbox_id: str = ""

    @property
    def key(self) -> str:
        """Return a short hash of the identity, for use in file names."""
        return hashlib.sha256(json.dumps([self.name, self.engine, self.sandbox_id]).encode()).hexdigest()[:16]

    @property
    def directory_name(self) -> str:
        return f"{self.name}-{self.key}"


@dataclass
class Part:
    """One part of a backup: the complete tree at `root` or, with no root, changes to the image's files."""

    name: str
    root: str | None
    storage: str
    # False for what is outside the state, and so is saved but not restored.
    restored: bool = True
    # Changes only: what to ask the engine for, as (path, with all below it), and what the container deleted.
    reads: list[tuple[str, bool]] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    # Trees only: the name of the volume, if the tree is that entire volume.
    volume: str | None = None
    entries: int = 0
    bytes: int = 0
    # Changes only: directories in which the part holds every name that is not UTF-8.
    odd_folders: list[str] = field(default_factory=list)
    # The number of entries in each of its tars, if it has more than one.
    split: list[int] = field(default_factory=list)

    @property
    def top(self) -> str:
        return self.root or "/"

    @property
    def all_reads(self) -> list[tuple[str, bool]]:
        """Return the reads that find its entries, whether it is a tree or changes."""
        return [(self.root, True)] if self.root else self.reads

    @property
    def unreported_aspects(self) -> tuple[str, ...]:
        """Return the aspects of this part that the engine does not report.

        Its list of changes does show the sockets of the writable layer.
        """
        aspects = (gaps.XATTRS, gaps.TIMES, gaps.HOLES, gaps.HARD_LINKS)
        return aspects if self.storage == LAYER else (*aspects, gaps.SOCKETS)

    @property
    def tar_files(self) -> list[str]:
        """Return the names of its tars, in order.

        They sort in that order in any locale, and the manual's loop over `layer.tar tree-*.tar` finds them all.
        """
        stem = "tree-0" if self.name == "layer" else self.name
        return [f"{self.name}.tar", *(f"{stem}.x{number:07}.tar" for number in range(1, len(self.split)))]

    @property
    def index_file(self) -> str:
        return f"{self.name}.index.jsonl"


@dataclass
class Manifest:
    """The contents of manifest.json. The fields are stored under these names, in this order."""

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
    # None if nobody looked for databases, as in an import.
    databases: list[Database] | None = None
    # The earlier backup that held far more, if there is one.
    shrunk_from: str | None = None
    # The sandbox's health when the backup was taken.
    health: str = UNKNOWN
    # Whether a repair made it for its own safety, though its kind is regular.
    by_repair: bool = False
    # False if the task that made it failed, because it is not of one moment.
    accepted: bool = True
    # How long the container was paused for it.
    paused_seconds: float = 0
    # The checksum of each of the ATTACHMENTS that it has.
    attached: dict[str, str] = field(default_factory=dict)
    # The name by which the container was given its image.
    image_name: str = ""

    def to_json(self, *, is_good: bool = False) -> bytes:
        """Serialize the manifest, or raise if it exceeds a limit."""
        top = {"format": FORMAT, **({GOOD_DIGEST: self.digest} if is_good else {})}
        text = json.dumps({**top, **asdict(self)}, indent=1).encode() + b"\n"
        check_size(text, "the backup's manifest")
        return text

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Manifest:
        """Load a manifest, or raise ValueError.

        Unknown keys are ignored, so that a later release can add descriptive ones without a new format.
        """
        known = {field.name for field in fields(cls)}
        return typed.load(cls, {key: value for key, value in data.items() if key in known}, "manifest")


def check_size(text: bytes, subject: str) -> None:
    """Raise if a JSON text is too large to parse.

    Values are counted too, because each one takes memory and the shortest are only a byte or two long.
    """
    if len(text) > limits.MANIFEST_BYTES:
        raise limits.exceeded(subject, limits.MANIFEST_BYTES, "bytes")
    if sum(map(text.count, (b",", b"[", b"{"))) > limits.MANIFEST_VALUES:
        raise limits.exceeded(subject, limits.MANIFEST_VALUES, "values")
