"""Write the audit trail and progress of a call that holds a sandbox's lock. A failure here never fails the call."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..core.errors import Failure
from ..core.io.durable import private_opener
from ..engine.container import Container
from . import audit, backup_records, incidents, progress, repair_counts
from .progress import Progress

_BYTES_BETWEEN_WRITES = 1 << 20
_LASTING_FILES = (*audit.FILES, *incidents.FILES, *backup_records.FILES, repair_counts.FILE)


class ActivityLog:
    """One call's audit trail and progress file."""

    def __init__(
        self, directory: Path, identify: Callable[[], tuple[str, str | None, str]], warn: Callable[[str], None]
    ):
        """Create the log. `identify` returns the sandbox's ID, gateway and workspace."""
        self._directory = directory
        self._identify = identify
        self._warn = warn
        self._trail = audit.Trail()
        self._step = progress.CHECK
        self._since = audit.timestamp()
        self._bytes = 0
        self.before_act: Callable[[], None] | None = None

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Clean up after a killed call on entry, and log how this call ended on exit."""
        # A backup is logged only once it is known to differ, so this is all that a killed one leaves.
        if (leftover := progress.read(self._directory)) and leftover.step == "save":
            with self.warn_on_failure("write the audit trail"):
                self._trail.log_killed_backup(self._directory, leftover.since)
        progress.clear(self._directory)
        repair_counts.discard_draft(self._directory)
        failure = None
        try:
            yield
        except Exception as error:
            failure = Failure.of(error)
            raise
        finally:
            with self.warn_on_failure("write the audit trail"):
                self._trail.end(self._directory, failure)
            progress.clear(self._directory)

    @contextmanager
    def warn_on_failure(self, what: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._warn(f"could not {what}: {error.strerror or error}")

    def act(self, action: str, detail: str) -> None:
        """Log an action that is about to be taken, and show it as the current step."""
        if self.before_act:
            self.before_act()
        with self.warn_on_failure("write the audit trail"):
            self._trail.act(self._directory, action, detail)
        self._begin_step(action)

    def begin_incident(self, fault: Failure, container: Container | None) -> None:
        with self.warn_on_failure("record the incident"):
            incidents.begin(self._directory, fault, container)

    def end_incident(self, container: Container | None = None) -> None:
        with self.warn_on_failure("record the incident"):
            incidents.end(self._directory, container)

    def _begin_step(self, step: str) -> None:
        self._step = step
        self._since = audit.timestamp()
        self._bytes = 0
        self._write_progress()

    @contextmanager
    def within(self, step: str) -> Iterator[None]:
        """Show `step` during long work that is not an action of its own."""
        outer = self._step
        self._begin_step(step)
        yield
        self._begin_step(outer)

    def count(self, size: int) -> None:
        """Add `size` bytes to the progress of the current step."""
        before = self._bytes
        self._bytes += size
        if before // _BYTES_BETWEEN_WRITES != self._bytes // _BYTES_BETWEEN_WRITES:
            self._write_progress()

    def _write_progress(self) -> None:
        Progress(self._step, self._since, self._bytes, *self._identify()).write(self._directory)

    def copy_to(self, directory: Path) -> None:
        """Copy the lasting files to a rebuilt sandbox's directory, so an interrupted run finds them in either."""
        with self.warn_on_failure("carry over the audit trail"):
            for name in _LASTING_FILES:
                if (self._directory / name).is_file():
                    with open(directory / name, "wb", opener=private_opener) as copy:
                        copy.write((self._directory / name).read_bytes())

    def move_to(self, directory: Path) -> None:
        """Move the lasting files to `directory`, and log there from now on."""
        for name in _LASTING_FILES:
            with suppress(OSError):
                (self._directory / name).replace(directory / name)
        progress.clear(self._directory)
        self._directory = directory
        self._write_progress()
