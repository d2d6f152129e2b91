"""Heal unattended: try the pinned commit if it is new, and fall back to the newest checkout that works."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from ...core.io.durable import replace_file
from ...core.text import one_line
from ...host import lock
from .. import exit_statuses
from ..settings import WatchSettings
from ..watch_paths import WatchPaths
from . import repository
from .checkouts import Checkout, Checkouts
from .log import log
from .playbook_runs import UNREADABLE_JOURNAL, BrokenCheckoutError, PlaybookRunner, RunOutcome


def heal(paths: WatchPaths, settings: WatchSettings, program: Path, *, update: bool) -> int:
    """Heal the sandboxes, and return the exit status. With `update`, fetch the pinned ref first."""
    checkouts = Checkouts.load(paths, program)
    # The program is read now, because new units replace it.
    return Healing(paths, settings, checkouts, program.read_bytes()).run(update=update)


def play_by_hand(paths: WatchPaths, settings: WatchSettings, program: Path, playbook: str, arguments: list[str]) -> int:
    """Run a playbook of the checkout that the next healing would fall back to, and return the exit status."""
    checkouts = Checkouts.load(paths, program)
    has_copy = checkouts.is_unpacked or (settings.own("repository") and checkouts.record.good)
    # A healing run would delete a copy that is still being unpacked.
    with nullcontext() if has_copy else lock.hold(paths.lock, "the watch's copy"):
        checkout = next(_fallbacks(settings, checkouts))
    status = PlaybookRunner(paths, settings).play_by_hand(checkout, playbook, arguments)
    # Otherwise the launcher would take it for a crash, and run the playbook again.
    return exit_statuses.CANNOT_RUN if status == exit_statuses.CRASHED else status


def _fallbacks(settings: WatchSettings, checkouts: Checkouts) -> Iterator[Checkout]:
    """Yield the good commits, newest first, and then the installed program."""
    if settings.own("repository"):
        yield from map(checkouts.of, checkouts.record.good)
    yield checkouts.installed()


class Healing:
    """One healing run."""

    def __init__(self, paths: WatchPaths, settings: WatchSettings, checkouts: Checkouts, program: bytes) -> None:
        self._paths = paths
        self._settings = settings
        self._checkouts = checkouts
        self._program = program
        self._playbooks = PlaybookRunner(paths, settings)
        self._notes: list[str] = []

    def run(self, *, update: bool) -> int:
        commit = self._pinned_commit() if update and self._settings.own("repository") else None
        outcome = self._heal(commit)
        self._playbooks.publish_report()
        self._checkouts.save()
        if outcome is None:
            log("no copy of the collection could run to its end")
            return exit_statuses.CANNOT_RUN
        if commit and self._checkouts.record.good[:1] == [commit]:
            self._save_proven_program()
            self._renew_units(commit)
        return exit_statuses.DONE if outcome.succeeded else exit_statuses.NEEDS_OPERATOR

    def _note(self, note: str) -> None:
        """Log a line, and add it to the notes of the report."""
        log(note)
        self._notes.append(one_line(note))

    def _pinned_commit(self) -> str | None:
        """Fetch the pinned ref and return its commit, or None if that fails or the commit was recently rejected."""
        url, ref = self._settings.own("repository"), self._settings.own("ref")
        try:
            commit = repository.fetch(self._paths.mirror, url, ref, self._settings.seconds("fetch_timeout"))
        except (repository.FetchError, OSError) as error:
            self._note(f"{ref} cannot be fetched from the repository: {error}")
            return None
        rejected = self._checkouts.record.rejected
        if rejected and rejected.applies_to(commit):
            self._note(f"{self._checkouts.of(commit)} is broken: {rejected.why}")
            return None
        return commit

    def _heal(self, commit: str | None) -> RunOutcome | None:
        """Heal from `commit` if it is new, and accept or reject it; otherwise fall back.

        Return None if no checkout ran.
        """
        if commit is None or self._checkouts.record.good[:1] == [commit]:
            return self._fall_back({})
        copy = self._checkouts.clear(commit)
        log(f"trying {copy}, which is new")
        try:
            outcome = self._playbooks.heal(copy, self._notes, pull=True)
        except BrokenCheckoutError as error:
            self._note(f"{copy} is broken: {error}")
            return self._fall_back({commit: str(error)})
        if outcome.ambiguous_codes:
            self._note(f"{copy} ended in {', '.join(sorted(outcome.ambiguous_codes))}, so an older copy is tried too")
            older = self._fall_back({})
            if older and (new_codes := outcome.ambiguous_codes - older.ambiguous_codes):
                self._checkouts.reject(commit, f"it ends in {', '.join(sorted(new_codes))}, and an older copy does not")
                return older
        self._checkouts.accept(commit)
        return outcome

    def _fall_back(self, failed: dict[str, str]) -> RunOutcome | None:
        """Heal from the first fallback that runs. `failed` says why each commit that this run has tried is broken."""
        for copy in _fallbacks(self._settings, self._checkouts):
            line = f"healing from the last good copy: {copy}" if self._notes else f"healing from {copy}"
            log(line)
            notes = [*self._notes, line] if self._notes else []
            try:
                # A broken copy's attempt has counted as a repair.
                outcome = self._playbooks.heal(copy, notes, skip_backoff=bool(failed))
            except BrokenCheckoutError as error:
                self._note(f"{copy} cannot run: {error}")
                failed = {**failed, copy.root.name: str(error)}
                continue
            # Reject them only now, because a fault that all checkouts share is the host's. Keep them if this one cannot
            # read the journal, which a later one may have written.
            if not outcome.ambiguous_codes & UNREADABLE_JOURNAL:
                for commit, why in reversed(failed.items()):
                    self._checkouts.reject(commit, one_line(why))
            return outcome
        return None

    def _save_proven_program(self) -> None:
        """Keep this program as the fallback for a successor that crashes. It has proven that it can fetch and heal."""
        proven = self._paths.proven_program
        if not proven.exists() or proven.read_bytes() != self._program:
            replace_file(proven, self._program)

    def _renew_units(self, commit: str) -> None:
        """Run the commit's `watch` playbook to update the units and the program, unless they already come from it."""
        if self._checkouts.record.units_from == self._source_of_units(commit):
            return
        if WatchSettings.read(self._paths.settings) != self._settings:
            # The role has run meanwhile, and this would put the old settings back.
            return
        try:
            self._playbooks.renew_units(self._checkouts.of(commit))
        except BrokenCheckoutError as error:
            log(f"the units stay as they are, since the role of {self._checkouts.of(commit)} failed: {error}")
            return
        self._checkouts.record.units_from = self._source_of_units(commit)
        self._checkouts.save()

    def _source_of_units(self, commit: str) -> str:
        """Return what identifies the installed units: the commit and the program's digest.

        A controller can install another program, which may be too old for this commit's journals.
        """
        return f"{commit} {hashlib.sha256(self._paths.program.read_bytes()).hexdigest()}"
