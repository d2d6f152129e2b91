"""Find and read the directory in which NemoClaw v1 keeps a deployment's state. Nothing on the engine points to it."""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.errors import Code, Failure, host_io, unknown_answer
from ...core.io import bounded
from ...core.parsing import typed
from ...host import account, lock

_MAX_BYTES = 64 << 20
# Where upstream's manual puts it, below a directory that is at most this deep in the home.
_USUAL_NAMES, _DEPTHS = (".nemoclaw", ".local/deployment", "state"), ("", "[!.]*/", "[!.]*/[!.]*/")
_MIRROR = re.compile(r'filesystem_mirror\s*\{\s*path\s*=\s*("(?:[^"\\]|\\.)*")')
_LOCK = "deployment.lock"
# Each plan makes these again.
_NOT_SAVED = (".terraform", "apply.plan", _LOCK)
# NemoClaw Classic also uses ~/.nemoclaw, and keeps its credentials and snapshots there.
_OF_CLASSIC = ("sandboxes.json", "gateways")
_OWN_FILES = re.compile(r"\./(intent\.json|providers\.tfrc|[^/]*\.(tf|tf\.json|hcl|tfstate)(\.backup)?|runtime(/.*)?)")


@dataclass(frozen=True)
class RecordedAgent:
    """An agent as the last apply left it."""

    name: str
    # It changes at each start. None if no start has succeeded.
    runtime_id: str | None
    sandbox_id: str


@dataclass(frozen=True)
class StateDirectory:
    path: Path
    # The user's document, as of the last apply.
    document: dict[str, Any]

    @property
    def workspace(self) -> str:
        return "nc-" + hashlib.sha256(self.document["metadata"]["uid"].encode()).hexdigest()[:16]

    @property
    def sandbox_names(self) -> list[str]:
        sandboxes = self.document["spec"]["sandboxes"]
        return sorted(sandboxes if isinstance(sandboxes, dict) else (each["name"] for each in sandboxes))

    @property
    def variable_names(self) -> list[str]:
        """Return the variables that the document names for its credentials."""
        return sorted(set(re.findall(r'\{"env": "(\w+)"\}', json.dumps(self.document))))

    @property
    def bundle(self) -> Path | None:
        """Return the release of NemoClaw that last ran here. No other can read the state."""
        with suppress(OSError, ValueError, Failure):
            text = bounded.read_file(self.path / "providers.tfrc", bounded.SMALL_FILE_BYTES).decode()
            return Path(json.loads(found[1])).parent if (found := _MIRROR.search(text)) else None
        return None

    def agent_of(self, sandbox_name: str) -> RecordedAgent | None:
        """Return what OpenTofu's state records of a sandbox's agent now, or None if it has no such agent."""
        file = self.path / "terraform.tfstate"
        try:
            for resource in typed.parse(bounded.read_file(file, _MAX_BYTES))["resources"]:
                if (resource["mode"], resource["type"], resource["name"]) == ("managed", "fabric_agent", sandbox_name):
                    found = resource["instances"][0]["attributes"]
                    fields = {"runtime_id": found["runtime_id"] or None, "sandbox_id": found["sandbox"]["id"]}
                    return typed.load(RecordedAgent, {"name": found["name"], **fields}, "the agent")
        except (OSError, ValueError, LookupError, TypeError) as error:
            message = f"cannot read the agent of {sandbox_name} from {file}: {type(error).__name__}"
            raise unknown_answer(message, Code.AGENT_HEALTH_UNKNOWN) from error
        return None

    def archive(self, seconds: float) -> bytes:
        """Return the directory as a tar, which is the same for the same content. NemoClaw is locked out meanwhile."""

        packed = io.BytesIO()
        is_shared = any((self.path / name).exists() for name in _OF_CLASSIC)

        def without_time(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
            is_foreign = is_shared and entry.name != "." and not _OWN_FILES.fullmatch(entry.name)
            if is_foreign or os.path.basename(entry.name) in _NOT_SAVED:
                return None
            if packed.tell() + entry.size > _MAX_BYTES:
                message = f"with {entry.name}, {self.path} has more than {_MAX_BYTES >> 20} MiB"
                raise Failure(Code.BACKUP_INCOMPLETE, message)
            entry.mtime = 0
            return entry

        locked = lock.hold(self.path / _LOCK, f"the deployment in {self.path}", seconds)
        with locked, host_io(f"read {self.path}"), tarfile.open(fileobj=packed, mode="w") as tar:
            tar.add(self.path, ".", filter=without_time)
        return packed.getvalue()


def _read(path: Path) -> StateDirectory | None:
    """Return the deployment in a directory, or None if it has none that this user may trust."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, Failure):
        intent = typed.parse(bounded.read_file(path / "intent.json", _MAX_BYTES))
        found = StateDirectory(path.resolve(), intent["document"])
        is_destroyed = intent.get("destroyed") or intent.get("destroying")
        # It names the program that is run.
        if (
            account.owns(found.path)
            and not is_destroyed
            and found.workspace
            and all(map(str.strip, found.sandbox_names))
        ):
            return found
    return None


def _usual_places() -> Iterator[Path]:
    for depth in _DEPTHS:
        for name in _USUAL_NAMES:
            yield from (file.parent for file in account.home().glob(f"{depth}{name}/intent.json"))


def find(workspace: str, named: Sequence[Path]) -> list[StateDirectory]:
    """Return the state directories of a workspace's deployment: those among `named`, or else those in usual places."""
    for places in (named, _usual_places()):
        if found := {each.path: each for each in map(_read, places) if each and each.workspace == workspace}:
            return [found[path] for path in sorted(found)]
    return []
