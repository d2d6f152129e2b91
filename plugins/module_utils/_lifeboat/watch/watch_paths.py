"""Name the files of one user's watch. docs/watch.md lists them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

# Tells a playbook that the watch runs it, so that its report suggests commands that work on this host.
LAUNCHER_VARIABLE = "LIFEBOAT_WATCH_LAUNCHER"


@dataclass(frozen=True)
class WatchPaths:
    """The files in the directory of a watch, or of a backup timer."""

    directory: Path

    @property
    def launcher(self) -> Path:
        return self.directory / "lifeboat-watch"

    @property
    def program(self) -> Path:
        """Return the path of the collection as a zip that Python can run."""
        return self.directory / "watch.pyz"

    @property
    def proven_program(self) -> Path:
        """Return the path of the last program that fetched and healed successfully."""
        return self.directory / "proven.pyz"

    @property
    def settings(self) -> Path:
        return self.directory / "settings.json"

    @property
    def mirror(self) -> Path:
        return self.directory / "mirror.git"

    @property
    def copies(self) -> Path:
        return self.directory / "copies"

    @property
    def scratch(self) -> Path:
        return self.directory / "run"

    @property
    def lock(self) -> Path:
        return self.directory / "lock"
