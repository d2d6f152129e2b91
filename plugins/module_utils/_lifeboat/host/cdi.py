"""Validate NVIDIA's CDI files. They name libraries and device numbers, and so go stale when the driver changes."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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


@dataclass
class _Edits:
    """The host's files and device nodes that a `containerEdits` section needs."""

    files: list[str] = field(default_factory=list)
    # The path on the host, and the numbers if the file gives them.
    nodes: list[tuple[str, int | None, int]] = field(default_factory=list)

    def add(self, edits: Any) -> _Edits:
        edits = edits or {}
        self.files += [typed.load(str, hook["path"], "a hook") for hook in edits.get("hooks") or ()]
        sources = (typed.load(str, mount["hostPath"], "a mount") for mount in edits.get("mounts") or ())
        self.files += [source for source in sources if source.startswith("/")]
        for node in edits.get("deviceNodes") or ():
            path = typed.load(str, node.get("hostPath") or node["path"], "a node")
            self.nodes.append((path, node.get("major") or None, node.get("minor") or 0))
        return self


@dataclass(frozen=True)
class _Definition:
    file: Path
    edits: tuple[_Edits, _Edits]


@dataclass
class _Index:
    """The devices that the CDI files define, and a message for each file that could not be used."""

    devices: dict[str, list[_Definition]] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)
    malformed: list[str] = field(default_factory=list)

    def add_directory(self, directory: Path) -> None:
        """Read a directory's files. Its definitions override those of the directories that were added before."""
        devices: dict[str, list[_Definition]] = {}
        for file in self._list(directory):
            if file.suffix in (".json", ".yaml"):
                for name, definition in self._read(file):
                    devices.setdefault(name, []).append(definition)
        self.devices.update(devices)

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
        if file.suffix == ".yaml" and not yaml_text.is_available():
            self.unreadable.append(f"{file} cannot be read without PyYAML, which lifeboat.recovery.host installs")
            return []
        with suppress(ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            spec = typed.parse(text) if file.suffix == ".json" else yaml_text.parse(text, str(file), limited=False)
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

    def __init__(self, root: Path, directories: Sequence[str]) -> None:
        self._root = root
        self._directories = directories

    @cached_property
    def _index(self) -> _Index:
        index = _Index()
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
            for path, major, minor in edits.nodes:
                yield from self._flaws_of_node(path, major, minor)

    def _flaws_of_node(self, path: str, major: int | None, minor: int) -> Iterator[str]:
        node = self._root / path.lstrip("/")
        # Given the numbers, the runtime makes the node without checking the host's.
        if major is None and is_missing(node):
            yield f"{path} is gone"
        with suppress(OSError, ValueError):
            number = node.stat().st_rdev
            now = os.major(number), os.minor(number)
            if major is not None and now != (major, minor):
                yield f"it has {path} as device {major}:{minor}, and that is now {now[0]}:{now[1]}"


def is_missing(path: Path) -> bool:
    """Tell whether a path is known not to exist. One that this user cannot see does not count."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return True
    except OSError:
        return False
    return False
