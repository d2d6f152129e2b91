"""Validate NVIDIA's CDI files. They name libraries and device numbers, and so go stale when the driver changes."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import Failure
from ..core.io import bounded
from ..core.memo import cached_property
from ..core.parsing import typed, yaml_text
from ..core.text import some_of
from .gpu import Gpus

OK, STALE, ABSENT, UNKNOWN = "ok", "stale", "absent", "unknown"
VENDOR = "nvidia.com/"
# A later one overrides an earlier one.
DEFAULT_DIRECTORIES = ("/etc/cdi", "/var/run/cdi")
_MAX_FILE_BYTES = 4 << 20
_DRIVER_LIBRARY = re.compile(r"/lib(?:cuda|nvidia-ml)\.so\.([0-9]{3,}(?:\.[0-9]+)+)$")


@dataclass(frozen=True)
class Verdict:
    """Whether CDI devices are usable, and if not, why."""

    state: str
    detail: str | None = None
    # The file to generate again.
    file: Path | None = None


class _Node(NamedTuple):
    path: str
    major: int | None
    minor: int
    has_type: bool

    @property
    def must_exist(self) -> bool:
        """Return whether the engine looks at the host's node, as it does unless it has both type and numbers."""
        return not (self.has_type and self.major)


@dataclass
class _Edits:
    """The host's files and device nodes that a `containerEdits` section needs."""

    files: list[str] = field(default_factory=list)
    nodes: list[_Node] = field(default_factory=list)

    def add(self, edits: Any) -> _Edits:
        edits = edits or {}
        self.files += [typed.load(str, hook["path"], "a hook") for hook in edits.get("hooks") or ()]
        sources = (typed.load(str, mount["hostPath"], "a mount") for mount in edits.get("mounts") or ())
        self.files += [source for source in sources if source.startswith("/")]
        for node in edits.get("deviceNodes") or ():
            path = typed.load(str, node.get("hostPath") or node["path"], "a node")
            self.nodes.append(_Node(path, node.get("major") or None, node.get("minor") or 0, bool(node.get("type"))))
        return self


class _Definition(NamedTuple):
    file: Path
    edits: tuple[_Edits, _Edits]


@dataclass
class _Index:
    """The devices that the CDI files define, and a message for each file that could not be used."""

    devices: dict[str, list[_Definition]] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)
    malformed: list[str] = field(default_factory=list)
    rejected: Collection[Path] = ()

    def add_directory(self, directory: Path) -> None:
        """Read a directory's files. They override earlier directories, unless one of those has the device twice."""
        devices: dict[str, list[_Definition]] = {}
        for file in self._list(directory):
            if file.suffix in (".json", ".yaml"):
                for name, definition in self._read(file):
                    devices.setdefault(name, []).append(definition)
        self.devices.update({name: each for name, each in devices.items() if len(self.devices.get(name, ())) < 2})

    def _list(self, directory: Path) -> list[Path]:
        try:
            return sorted(directory.iterdir())
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError:
            self.unreadable.append(f"{directory} cannot be read by this user")
            return []

    def _read(self, file: Path) -> list[tuple[str, _Definition]]:
        try:
            text = bounded.read_file(file, _MAX_FILE_BYTES)
        except (OSError, Failure):
            self.unreadable.append(f"{file} cannot be read by this user")
            return []
        if VENDOR.encode() not in text:
            return []
        if file in self.rejected:
            self.malformed.append(f"the engine has rejected {file}, as `docker info` shows")
            return []
        if file.suffix == ".yaml" and not yaml_text.is_available():
            self.unreadable.append(f"{file} cannot be read without PyYAML, which lifeboat.recovery.host installs")
            return []
        with suppress(ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            if file.suffix == ".json":
                # The CDI library ignores what follows the first value.
                spec: Any = json.JSONDecoder().raw_decode(text.decode("utf-8-sig").lstrip())[0]
            else:
                spec = yaml_text.parse(text, str(file), limited=False)
            shared = _Edits().add(spec.get("containerEdits"))
            return [
                (f"{spec['kind']}={each['name']}", _Definition(file, (shared, _Edits().add(each["containerEdits"]))))
                for each in spec["devices"]
                if spec["kind"].startswith(VENDOR)
            ]
        self.malformed.append(f"{file} is malformed")
        return []


class Specs:
    """NVIDIA's CDI files in some directories. They are read once, at the first use."""

    def __init__(self, root: Path, directories: Sequence[str], rejected: Collection[str] = ()) -> None:
        """Name the files to read. Those in `rejected`, which the engine cannot load, count as malformed."""
        self._root = root
        self._directories = directories
        self._rejected = {root / file.lstrip("/") for file in rejected}

    @cached_property
    def _index(self) -> _Index:
        index = _Index(rejected=self._rejected)
        for directory in self._directories:
            index.add_directory(self._root / directory.lstrip("/"))
        return index

    @property
    def files(self) -> list[str]:
        """Return the files whose definitions are in effect."""
        return sorted({str(each.file) for definitions in self._index.devices.values() for each in definitions})

    def check(self, gpus: Gpus | None, names: Sequence[str] | None = None) -> Verdict:
        """Check whether these devices, or by default all, could be given to a container."""
        index = self._index
        if index.unreadable:
            # That file may override any other.
            return Verdict(UNKNOWN, some_of(index.unreadable))
        if not names and not index.devices:
            return Verdict(STALE, some_of(index.malformed)) if index.malformed else Verdict(ABSENT)
        for name in names or index.devices:
            if name not in index.devices:
                undefined = f"no CDI file in {' or '.join(self._directories)} defines {name}"
                return Verdict(ABSENT, ", and ".join([undefined, *index.malformed[:1]]))
            first, *others = index.devices[name]
            if others:
                return Verdict(STALE, f"both {first.file} and {others[0].file} define {name}, so neither counts")
            if flaw := next(self._flaws(name, first, gpus), None):
                return Verdict(STALE, f"{first.file} is stale: {flaw}", first.file)
        return Verdict(OK)

    def may_be_resolved(self, names: Sequence[str]) -> bool:
        """Return whether the engine may accept these devices. It checks no library, so a start can still fail."""
        if self._index.unreadable:
            return True
        definitions = [self._index.devices.get(name, []) for name in names]
        if any(len(each) != 1 for each in definitions):
            return False
        nodes = (node for each in definitions for edits in each[0].edits for node in edits.nodes)
        return not any(node.must_exist and is_missing(self._root / node.path.lstrip("/")) for node in nodes)

    def _flaws(self, name: str, definition: _Definition, gpus: Gpus | None) -> Iterator[str]:
        """Yield each way in which a definition no longer matches the host."""
        uuid = name.partition("=")[2]
        if gpus and gpus.is_listed and uuid.startswith("GPU-") and not gpus.find(uuid):
            yield f"the host has no {uuid}"
        for edits in definition.edits:
            for file in edits.files:
                if (library := _DRIVER_LIBRARY.search(file)) and gpus and gpus.module not in (None, library[1]):
                    yield f"it is for driver {library[1]}, and {gpus.module} is loaded"
                if is_missing(self._root / file.lstrip("/")):
                    yield f"{file} is gone"
            for node in edits.nodes:
                yield from self._flaws_of_node(node)

    def _flaws_of_node(self, node: _Node) -> Iterator[str]:
        file = self._root / node.path.lstrip("/")
        if node.must_exist and is_missing(file):
            yield f"{node.path} is gone"
        with suppress(OSError, ValueError):
            number = file.stat().st_rdev
            now = os.major(number), os.minor(number)
            if node.major is not None and now != (node.major, node.minor):
                yield f"it has {node.path} as device {node.major}:{node.minor}, and that is now {now[0]}:{now[1]}"


def is_missing(path: Path) -> bool:
    """Tell whether a path is known not to exist. One that this user cannot see does not count."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return True
    except OSError:
        return False
    return False
