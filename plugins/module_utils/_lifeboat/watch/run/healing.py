"""One unattended run: try the pinned commit if it is new, and heal from the newest copy that works."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from pathlib import Path

from ...core.io.durable import replace_file
from ...core.text import one_line
from .. import exit_statuses
from ..settings import Settings
from ..watch_paths import WatchPaths
from . import repository
from .checkouts import Checkouts, Copy
from .log import say
from .playbook_runs import UNREADABLE_JOURNAL, Broken, Outcome, Runs


class Healing:
    def __init__(self, places: WatchPaths, settings: Settings, program: Path) -> None:
        self._places, self._settings = places, settings
        self._runs, self._copies = Runs(places, settings), Checkouts(places, program)
        # Read now, since new units bring a new program.
        self._program = program.read_bytes()
        self._notes: list[str] = []

    def run(self, *, update: bool) -> int:
        commit = self._pinned_commit() if update and self._settings.own("repository") else None
        outcome = self._heal(commit)
        self._runs.publish_report()
        self._copies.save()
        if outcome is None:
            say("no copy of the collection could run to its end")
            return exit_statuses.CANNOT_RUN
        if commit and self._copies.record.good[:1] == [commit]:
            self._keep_program()
            self._renew_units(commit)
        return exit_statuses.DONE if outcome.is_well else exit_statuses.NEEDS_OPERATOR

    def _note(self, note: str) -> None:
        say(note)
        self._notes.append(one_line(note))

    def _pinned_commit(self) -> str | None:
        url, ref = self._settings.own("repository"), self._settings.own("ref")
        try:
            commit = repository.fetch(self._places.mirror, url, ref, self._settings.seconds("fetch_timeout"))
        except (repository.Unreachable, OSError) as error:
            self._note(f"{ref} cannot be fetched from the repository: {error}")
            return None
        rejected = self._copies.record.rejected
        if rejected and rejected.holds_for(commit):
            self._note(f"{self._copies.of(commit)} is broken: {rejected.why}")
            return None
        return commit

    def _heal(self, commit: str | None) -> Outcome | None:
        """None if no copy could run."""
        if commit is None or self._copies.record.good[:1] == [commit]:
            return self._fall_back({})
        copy = self._copies.empty(commit)
        say(f"trying {copy}, which is new")
        try:
            outcome = self._runs.heal(copy, self._notes, pull=True)
        except Broken as broken:
            self._note(f"{copy} is broken: {broken}")
            return self._fall_back({commit: str(broken)})
        if outcome.doubts:
            self._note(f"{copy} ended in {', '.join(sorted(outcome.doubts))}, so an older copy is tried too")
            older = self._fall_back({})
            if older and (own := outcome.doubts - older.doubts):
                self._copies.reject(commit, f"it ends in {', '.join(sorted(own))}, and an older copy does not")
                return older
        self._copies.accept(commit)
        return outcome

    def _known(self) -> Iterator[Copy]:
        if self._settings.own("repository"):
            yield from map(self._copies.of, self._copies.record.good)
        yield self._copies.installed()

    def _fall_back(self, failed: dict[str, str]) -> Outcome | None:
        """`failed` says why each commit that this run has tried is broken."""
        for copy in self._known():
            line = f"healing from the last good copy: {copy}" if self._notes else f"healing from {copy}"
            say(line)
            try:
                # A broken copy's attempt has counted as a repair.
                outcome = self._runs.heal(copy, [*self._notes, line] if self._notes else [], at_once=bool(failed))
            except Broken as broken:
                self._note(f"{copy} cannot run: {broken}")
                failed = {**failed, copy.root.name: str(broken)}
                continue
            # Only now, since a fault that all copies share is the host's. And only a later one may read the journal.
            if not outcome.doubts & UNREADABLE_JOURNAL:
                for commit, why in reversed(failed.items()):
                    self._copies.reject(commit, one_line(why))
            return outcome
        return None

    def _keep_program(self) -> None:
        """It has fetched and healed, so it can stand in for a successor that crashes."""
        proven = self._places.proven_program
        if not proven.exists() or proven.read_bytes() != self._program:
            replace_file(proven, self._program)

    def _renew_units(self, commit: str) -> None:
        if self._copies.record.units_from == self._source_of_units(commit):
            return
        if Settings.read(self._places.settings) != self._settings:
            # The role has run meanwhile, and this would put the old settings back.
            return
        try:
            self._runs.renew_units(self._copies.of(commit))
        except Broken as broken:
            say(f"the units stay as they are, since the role of {self._copies.of(commit)} failed: {broken}")
            return
        self._copies.record.units_from = self._source_of_units(commit)
        self._copies.save()

    def _source_of_units(self, commit: str) -> str:
        """A controller can install another program, which may be too old for this commit's journals."""
        return f"{commit} {hashlib.sha256(self._places.program.read_bytes()).hexdigest()}"
