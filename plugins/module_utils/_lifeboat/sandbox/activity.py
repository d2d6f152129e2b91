"""What a call that holds a sandbox's lock tells others of its work. A fault here never fails that work."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..core.errors import Failure
from ..core.io.durable import private_opener
from . import audit, progress, repair_counts
from .progress import Progress

_BYTES_BETWEEN_WRITES = 1 << 20
_LASTING_FILES = (*audit.FILES, repair_counts.FILE)


class ActivityLog:
    def __init__(self, folder: Path, whose: Callable[[], tuple[str, str | None, str]], warn: Callable[[str], None]):
        """`whose` gives the sandbox's ID, gateway and workspace."""
        self._folder, self._whose, self._warn = folder, whose, warn
        self._trail = audit.Trail()
        self._step, self._since, self._bytes = progress.CHECK, audit.timestamp(), 0
        self.before_act: Callable[[], None] | None = None

    @contextmanager
    def kept(self) -> Iterator[None]:
        # A backup is logged only once it is known to differ, so this is all that a killed one leaves.
        if (left := progress.read(self._folder)) and left.step == "save":
            with self.warn_on_failure("write the audit trail"):
                self._trail.note_killed_backup(self._folder, left.since)
        progress.clear(self._folder)
        repair_counts.discard_draft(self._folder)
        failure = None
        try:
            yield
        except Exception as error:
            failure = Failure.of(error)
            raise
        finally:
            with self.warn_on_failure("write the audit trail"):
                self._trail.end(self._folder, failure)
            progress.clear(self._folder)

    @contextmanager
    def warn_on_failure(self, what: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._warn(f"could not {what}: {error.strerror or error}")

    def act(self, action: str, detail: str) -> None:
        if self.before_act:
            self.before_act()
        with self.warn_on_failure("write the audit trail"):
            self._trail.act(self._folder, action, detail)
        self.reach(action)

    def reach(self, step: str) -> None:
        self._step, self._since, self._bytes = step, audit.timestamp(), 0
        self._show()

    @contextmanager
    def within(self, step: str) -> Iterator[None]:
        """For long work that is no act of its own."""
        outer = self._step
        self.reach(step)
        yield
        self.reach(outer)

    def count(self, size: int) -> None:
        before, self._bytes = self._bytes, self._bytes + size
        if before // _BYTES_BETWEEN_WRITES != self._bytes // _BYTES_BETWEEN_WRITES:
            self._show()

    def _show(self) -> None:
        Progress(self._step, self._since, self._bytes, *self._whose()).write(self._folder)

    def copy_to(self, folder: Path) -> None:
        """Before a rebuild gives the sandbox another folder. A run that is cut off then finds them in either."""
        with self.warn_on_failure("carry over the audit trail"):
            for name in _LASTING_FILES:
                if (self._folder / name).is_file():
                    with open(folder / name, "wb", opener=private_opener) as copy:
                        copy.write((self._folder / name).read_bytes())

    def move_to(self, folder: Path) -> None:
        for name in _LASTING_FILES:
            with suppress(OSError):
                (self._folder / name).replace(folder / name)
        progress.clear(self._folder)
        self._folder = folder
        self._show()
