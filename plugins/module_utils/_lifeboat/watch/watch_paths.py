"""Where one owner's watch keeps its files. docs/watch.md lists them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class WatchPaths:
    folder: Path

    @property
    def launcher(self) -> Path:
        return self.folder / "lifeboat-watch"

    @property
    def program(self) -> Path:
        """A zip of the collection, which Python can run."""
        return self.folder / "watch.pyz"

    @property
    def proven_program(self) -> Path:
        return self.folder / "proven.pyz"

    @property
    def settings(self) -> Path:
        return self.folder / "settings.json"

    @property
    def mirror(self) -> Path:
        return self.folder / "mirror.git"

    @property
    def copies(self) -> Path:
        return self.folder / "copies"

    @property
    def scratch(self) -> Path:
        return self.folder / "run"

    @property
    def lock(self) -> Path:
        return self.folder / "lock"
