"""Find the installed NemoClaw, its release, and the kind of forward that it recognizes as its own."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import Failure
from ..core.io import bounded
from ..core.memo import cached_property
from ..core.parsing import typed
from ..host import account
from ..openshell.forwards.forwarder import SERVICE, SERVICE_WITH_ENDPOINT, SSH

_FORWARD_SOURCES = ("forward-service", "forward-cli", "forward-cli-args")
_MAX_SHIM_LENGTH = 1 << 14
_RELEASE = re.compile(r"v?([0-9]{1,9}\.[0-9]{1,9}\.[0-9]{1,9})(?:$|[-+])")
# Every package.json has this version, and so does a build that found no tag.
_PLACEHOLDER_VERSION = "0.1.0"


def parse_release(text: object) -> tuple[int, ...] | None:
    """Parse a version as NemoClaw records it, such as 0.0.145 or 0.0.145-3-g1a2b3c4."""
    found = _RELEASE.match(text) if isinstance(text, str) else None
    return tuple(map(int, found[1].split("."))) if found and found[1] != _PLACEHOLDER_VERSION else None


@dataclass(frozen=True)
class Package:
    """An installed NemoClaw."""

    root: Path

    def manifest(self, agent: str) -> Path | None:
        """Return the path of an agent's manifest, or None if the package has none."""
        file = self.root / "agents" / agent / "manifest.yaml"
        return file if re.fullmatch(r"[\w-]+", agent) and file.is_file() else None

    @cached_property
    def version(self) -> tuple[int, ...] | None:
        """Return the release that its build or its installer recorded, such as (0, 0, 145), or None."""
        for file in (self.root / "dist/build-identity.json", self.root / ".version"):
            with suppress(OSError, ValueError, LookupError, TypeError, Failure):
                text = bounded.read_file(file, bounded.SMALL_FILE_BYTES)
                recorded = typed.parse(text)["nemoclawVersion"] if file.suffix == ".json" else text.decode().strip()
                if release := parse_release(recorded):
                    return release
        return None

    @cached_property
    def forward_shape(self) -> str:
        """Return the kind of forward that it starts.

        This is read from its code, because its package.json gives every release the same version.
        """
        patterns = (f"{top}/lib/adapters/openshell/{{}}.{kind}" for top, kind in (("dist", "js"), ("src", "ts")))
        for pattern in patterns:
            texts = []
            for name in _FORWARD_SOURCES:
                with suppress(OSError):
                    texts.append((self.root / pattern.format(name)).read_bytes())
            if texts:
                return SERVICE_WITH_ENDPOINT if any(b'"--gateway-endpoint"' in text for text in texts) else SERVICE
        return SSH


def find_package(nemoclaw_dir: Path) -> Package | None:
    """Return the package that the `nemoclaw` command runs, or else the installer's checkout, or None."""
    for root in (*_roots_of_command(), nemoclaw_dir / "source"):
        with suppress(OSError):
            if (root / "bin/nemoclaw.js").is_file():
                return Package(root)
    return None


def _roots_of_command() -> Iterator[Path]:
    if command := shutil.which("nemoclaw", path=account.search_path()):
        with suppress(OSError, ValueError, RuntimeError), open(command, errors="replace") as file:
            # It is npm's link into the package, or a shell script whose last line runs that link.
            for program in (
                command,
                *re.findall(r"(?m)^exec [\"']?(/[^\"'\n]*/nemoclaw)\b", file.read(_MAX_SHIM_LENGTH)),
            ):
                yield Path(program).resolve().parent.parent
