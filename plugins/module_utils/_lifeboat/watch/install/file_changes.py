"""Write, link and remove files idempotently and durably, and report each change."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from ...core.call_result import CallResult
from ...core.errors import host_io
from ...core.io.durable import make_private_directory, replace_file, sync_directory, sync_file


class FileChanges:
    """Changes to one user's files. In check mode they are only reported."""

    def __init__(self, report: CallResult, owner: str) -> None:
        self.report, self._owner = report, owner

    def act(self, action: str, detail: object) -> bool:
        """Report an action, and return whether to perform it."""
        return self.report.act(self._owner, action, str(detail))

    def write_private(self, path: Path, content: bytes) -> bool:
        """Write a private file atomically, and return whether it changed. Its content is never shown."""
        with host_io(f"write {path}"):
            if _content(path) == content:
                return False
            if self.act("write", path):
                make_private_directory(path.parent)
                replace_file(path, content)
        return True

    def write_unit(self, path: Path, text: str) -> bool:
        """Write a unit file, add it to the diff, and return whether it changed."""
        with host_io(f"write {path}"):
            before = _content(path)
            if not self.write_private(path, os.fsencode(text)):
                return False
            shown = {"before": os.fsdecode(before or b""), "after": text}
            self.report.diffs.append({"before_header": str(path), "after_header": str(path), **shown})
            if not self.report.check_mode:
                path.chmod(0o644)
                sync_file(path)
        return True

    def enable(self, unit: Path, wanted_by: str) -> bool:
        """Link a unit into `wanted_by`, and return whether the link was missing."""
        link = wants_link(unit, wanted_by)
        if os.path.islink(link):
            return False
        if self.act("enable", f"{unit.name} for {wanted_by}"):
            with host_io(f"enable {unit.name}"):
                link.parent.mkdir(mode=0o755, exist_ok=True)
                link.symlink_to(unit)
                sync_directory(link.parent)
                sync_directory(unit.parent)
        return True

    def remove(self, path: Path) -> bool:
        """Remove a file or a directory tree, and return whether it existed."""
        if not os.path.lexists(path):
            return False
        if self.act("remove", path):
            with host_io(f"remove {path}"):
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink()
                sync_directory(path.parent)
        return True


def wants_link(unit: Path, wanted_by: str) -> Path:
    """Return the path of the symlink that enables a unit for `wanted_by`."""
    return unit.parent / f"{wanted_by}.wants" / unit.name


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None
