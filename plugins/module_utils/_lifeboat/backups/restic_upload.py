"""Copy a sandbox's backups to restic, and apply retention there."""

from __future__ import annotations

from contextlib import nullcontext, suppress
from dataclasses import replace

from ..core.errors import Failure
from ..core.memo import cached_property
from ..host import lock
from ..sandbox.sandbox import Sandbox
from ..state.format.backup_summary import BackupSummary
from ..state.format.manifest import SAFETY
from ..state.format.reader import Backup
from ..state.restic.repository import Remote, this_keeper
from ..state.store import retention, shrink
from ..state.store.retention import Rules
from .sources import Sources


class Sending:
    """It has a lock of its own, so that an upload of hours does not keep the sandbox from being repaired."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox, self._is_real = sandbox, not sandbox.report.check_mode

    @cached_property
    def _sources(self) -> Sources:
        """Not sooner, so that a mistake in its settings costs no backup."""
        return Sources(self._sandbox.options, self._sandbox.report, self._sandbox.name)

    def _ours(self, remotes: list[Remote] | None) -> dict[str, Remote]:
        keeper, lineage = this_keeper(), self._sandbox.store().lineage
        return {
            each.facts.id: each for each in remotes or () if each.keeper == keeper and each.facts.identity in lineage
        }

    def labelled(self, label: str) -> Remote | None:
        """If restic cannot be asked, the sending will say so, after the backup is made."""
        with suppress(Failure):
            there = self._ours(self._sources.offsite.all_if_there()).values()
            return next((remote for remote in there if remote.facts.label == label), None)
        return None

    def run(self, rules: Rules, planned: BackupSummary | None) -> dict[str, Remote]:
        """`planned` is the backup that check mode did not make. Returns what restic then has, by ID."""
        sandbox = self._sandbox
        upload_lock = lock.hold(sandbox.folder / "restic.lock", f"the upload of {sandbox.name}")
        with upload_lock if self._is_real else nullcontext():
            if (remotes := self._sources.remotes_if_there(to_create=self._is_real)) is None:
                remotes = self._create()
            there = self._ours(remotes)
            here = {backup.id: backup for backup in sandbox.store().own() if backup.kind != SAFETY}
            unsent = [*(backup.facts for backup in here.values() if backup.id not in there), *filter(None, [planned])]
            facts = {backup_id: remote.facts for backup_id, remote in there.items()}
            facts.update({each.id: self._flagged_if_shrunk(each, there, here) for each in unsent})
            held = _holds(facts, there, here)
            sent: list[str] = []
            try:
                for backup_id in sorted(facts.keys() - there.keys() - self._surplus(facts, held, rules)):
                    sent += [backup_id] if self._send(here.get(backup_id), facts[backup_id]) else []
                there = self._ours(self._sources.offsite.all()) if sent and self._is_real else there
            finally:
                # Only by what restic really has. Also after a failure, or lower rules could not free a full repository.
                had = {backup_id: facts[backup_id] for backup_id in facts.keys() & {*there, *sent}}
                self._tidy(there, held, self._surplus(had, held, rules))
            return there

    def _create(self) -> list[Remote] | None:
        """Return what is in the repository, if it turns out to be there already."""
        if self._is_real and not self._sources.offsite.create():
            return self._sources.offsite.all()
        self._sandbox.record_action("create-repository", "restic init")
        return None

    def _surplus(self, facts: dict[str, BackupSummary], held: dict[str, bool], rules: Rules) -> set[str]:
        newest_first = [facts[backup_id] for backup_id in sorted(facts, reverse=True)]
        ordinary = [each for each in newest_first if not each.label and each.id not in held]
        good = retention.last_good(newest_first, lambda _facts: True, self._sandbox.journal.failed_states)
        return {each.id for each in retention.surplus(ordinary, rules) if each.id not in good}

    def _flagged_if_shrunk(
        self, new: BackupSummary, there: dict[str, Remote], here: dict[str, Backup]
    ) -> BackupSummary:
        """The store flags a shrink only against what it holds, and it may have been lost along with the state."""
        alike = (remote.facts for remote in there.values() if remote.facts.selection == new.selection)
        old = max(alike, key=lambda facts: facts.id, default=None)
        if old is None or old.id in here or old.id > new.id or new.shrunk_from:
            return new
        if not shrink.has_halved((old.files, new.files), (old.bytes, new.bytes)):
            return new
        self._sandbox.warn(f"the state has shrunk suddenly, so backup {old.id} is held in restic")
        return replace(new, shrunk_from=old.id, is_good=False)

    def _send(self, backup: Backup | None, facts: BackupSummary) -> bool:
        if backup and not backup.is_intact:
            self._sandbox.warn(f"{backup.folder} is damaged, and is not sent to restic")
            return False
        if backup and self._is_real:
            self._sources.offsite.add(backup, facts)
        self._sandbox.record_action("send-backup", backup.id if backup else "the new one")
        return True

    def _tidy(self, there: dict[str, Remote], held: dict[str, bool], surplus: set[str]) -> None:
        # A repository may be append-only, or busy with other hosts. That is no reason to fail a backup.
        with self._sandbox.warn_on_failure("apply retention in restic"):
            for backup_id in sorted(held.keys() & there.keys()):
                if not there[backup_id].is_held:
                    if self._is_real:
                        self._sources.offsite.hold(there[backup_id], for_shrink=held[backup_id])
                    self._sandbox.record_action("hold-backup", f"{backup_id} in restic")
            for backup_id in sorted(there.keys() - held.keys() - surplus):
                if there[backup_id].is_held_for_shrink and self._is_real:
                    self._sources.offsite.release(there[backup_id])
            self._forget([there[backup_id] for backup_id in sorted(surplus & there.keys())])

    def remove(self, reference: str) -> list[Remote]:
        """As in the store, a label means one of this sandbox's, and an ID means that backup, whoever made it."""
        remotes = self._sources.remotes_if_there() or []
        found = [remote for remote in remotes if remote.facts.id == reference]
        found += [remote for remote in self._ours(remotes).values() if remote.facts.label == reference]
        self._forget(found)
        return found

    def _forget(self, remotes: list[Remote]) -> None:
        if self._is_real:
            self._sources.offsite.remove(remotes)
        for remote in remotes:
            self._sandbox.record_action("forget-backup", remote.facts.id)


def _holds(facts: dict[str, BackupSummary], there: dict[str, Remote], here: dict[str, Backup]) -> dict[str, bool]:
    """Return the IDs of those to hold, each with whether that is for a shrink. The store decides for what it has."""
    flagged = [each.shrunk_from for _id, each in sorted(facts.items()) if each.shrunk_from]
    only_there = {backup_id for backup_id, remote in there.items() if remote.is_held_for_shrink} | set(flagged[-1:])
    held = dict.fromkeys(sorted(only_there - here.keys())[-shrink.MOST_HELD :], True)
    held.update({each.id: why == shrink.HELD_FOR_SHRINK for each in here.values() if (why := each.held_because)})
    held.update({key: False for key, remote in there.items() if remote.is_held and not remote.is_held_for_shrink})
    return held
