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
from ..state.restic.repository import RemoteBackup, this_keeper
from ..state.store import retention, shrink
from ..state.store.retention import Rules
from .sources import Sources


class ResticUpload:
    """Uploads one sandbox's backups.

    It has a lock of its own, so that an upload of hours does not keep the sandbox from being repaired.
    """

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._is_real = not sandbox.report.check_mode

    @cached_property
    def _sources(self) -> Sources:
        """Open the sources at first use, so that a mistake in restic's settings costs no backup."""
        return Sources(self._sandbox.options, self._sandbox.report, self._sandbox.name)

    def _ours(self, remotes: list[RemoteBackup] | None) -> dict[str, RemoteBackup]:
        """Return, by ID, the backups that this user and host made of this sandbox."""
        keeper = this_keeper()
        lineage = self._sandbox.store().lineage
        return {
            each.facts.id: each for each in remotes or () if each.keeper == keeper and each.facts.identity in lineage
        }

    def find_by_label(self, label: str) -> RemoteBackup | None:
        """Return our backup with this label in restic, if any.

        If restic cannot be reached, the upload reports that after the backup is made.
        """
        with suppress(Failure):
            in_restic = self._ours(self._sources.restic_backups.all_if_repository_exists()).values()
            return next((remote for remote in in_restic if remote.facts.label == label), None)
        return None

    def run(self, rules: Rules, planned: BackupSummary | None) -> dict[str, RemoteBackup]:
        """Upload what restic lacks, apply retention, and return what restic then has, by ID.

        `planned` is the backup that check mode did not make.
        """
        sandbox = self._sandbox
        upload_lock = lock.hold(sandbox.directory / "restic.lock", f"the upload of {sandbox.name}")
        with upload_lock if self._is_real else nullcontext():
            if (remotes := self._sources.remotes_if_repository_exists(to_create=self._is_real)) is None:
                remotes = self._create()
            in_restic = self._ours(remotes)
            in_store = {backup.id: backup for backup in sandbox.store().own() if backup.kind != SAFETY}
            unsent = [backup.facts for backup in in_store.values() if backup.id not in in_restic]
            if planned:
                unsent.append(planned)
            facts = {backup_id: remote.facts for backup_id, remote in in_restic.items()}
            facts.update({each.id: self._flagged_if_shrunk(each, in_restic, in_store) for each in unsent})
            held = _holds(facts, in_restic, in_store)
            sent: list[str] = []
            try:
                for backup_id in sorted(facts.keys() - in_restic.keys() - self._surplus(facts, held, rules)):
                    if self._send(in_store.get(backup_id), facts[backup_id]):
                        sent.append(backup_id)
                if sent and self._is_real:
                    in_restic = self._ours(self._sources.restic_backups.all())
            finally:
                # Count only what restic really has. This runs after a failure too, or stricter rules could never
                # free a full repository.
                uploaded = {backup_id: facts[backup_id] for backup_id in facts.keys() & {*in_restic, *sent}}
                self._apply_retention(in_restic, held, self._surplus(uploaded, held, rules))
            return in_restic

    def _create(self) -> list[RemoteBackup] | None:
        """Create the repository. If it turns out to exist already, return what is in it."""
        if self._is_real and not self._sources.restic_backups.create():
            return self._sources.restic_backups.all()
        self._sandbox.record_action("create-repository", "restic init")
        return None

    def _surplus(self, facts: dict[str, BackupSummary], held: dict[str, bool], rules: Rules) -> set[str]:
        """Return the IDs of the backups that the rules do not keep."""
        newest_first = [facts[backup_id] for backup_id in sorted(facts, reverse=True)]
        ordinary = [each for each in newest_first if not each.label and each.id not in held]
        good = retention.last_good(newest_first, lambda _facts: True, self._sandbox.journal.failed_states)
        return {each.id for each in retention.surplus(ordinary, rules) if each.id not in good}

    def _flagged_if_shrunk(
        self, new: BackupSummary, in_restic: dict[str, RemoteBackup], in_store: dict[str, Backup]
    ) -> BackupSummary:
        """Return `new`, flagged if it is much smaller than the newest backup that only restic has.

        The store flags a shrink only against what it holds, and it may have been lost along with the state.
        """
        alike = (remote.facts for remote in in_restic.values() if remote.facts.selection == new.selection)
        old = max(alike, key=lambda facts: facts.id, default=None)
        if old is None or old.id in in_store or old.id > new.id or new.shrunk_from:
            return new
        if not shrink.has_halved((old.files, new.files), (old.bytes, new.bytes)):
            return new
        self._sandbox.warn(f"the state has shrunk suddenly, so backup {old.id} is held in restic")
        return replace(new, shrunk_from=old.id, is_good=False)

    def _send(self, backup: Backup | None, facts: BackupSummary) -> bool:
        """Upload one backup. Return False if it is damaged, and so is skipped."""
        if backup and not backup.is_intact:
            self._sandbox.warn(f"{backup.directory} is damaged, and is not sent to restic")
            return False
        if backup and self._is_real:
            self._sources.restic_backups.add(backup, facts)
        self._sandbox.record_action("send-backup", backup.id if backup else "the new one")
        return True

    def _apply_retention(self, in_restic: dict[str, RemoteBackup], held: dict[str, bool], surplus: set[str]) -> None:
        """Bring the holds in restic up to date, and remove the surplus backups."""
        # A repository may be append-only, or busy with other hosts. That is no reason to fail a backup.
        with self._sandbox.warn_on_failure("apply retention in restic"):
            for backup_id in sorted(held.keys() & in_restic.keys()):
                if not in_restic[backup_id].is_held:
                    if self._is_real:
                        self._sources.restic_backups.hold(in_restic[backup_id], for_shrink=held[backup_id])
                    self._sandbox.record_action("hold-backup", f"{backup_id} in restic")
            for backup_id in sorted(in_restic.keys() - held.keys() - surplus):
                if in_restic[backup_id].is_held_for_shrink and self._is_real:
                    self._sources.restic_backups.release(in_restic[backup_id])
            self._forget([in_restic[backup_id] for backup_id in sorted(surplus & in_restic.keys())])

    def remove(self, reference: str) -> list[RemoteBackup]:
        """Remove the backups with this ID or label from restic, and return them.

        As in the store, a label means one of this sandbox's, and an ID means that backup, whoever made it.
        """
        remotes = self._sources.remotes_if_repository_exists() or []
        found = [remote for remote in remotes if remote.facts.id == reference]
        found += [remote for remote in self._ours(remotes).values() if remote.facts.label == reference]
        self._forget(found)
        return found

    def _forget(self, remotes: list[RemoteBackup]) -> None:
        if self._is_real:
            self._sources.restic_backups.remove(remotes)
        for remote in remotes:
            self._sandbox.record_action("forget-backup", remote.facts.id)


def _holds(
    facts: dict[str, BackupSummary], in_restic: dict[str, RemoteBackup], in_store: dict[str, Backup]
) -> dict[str, bool]:
    """Return the IDs of those to hold, each with whether that is for a shrink. The store decides for what it has."""
    flagged = [each.shrunk_from for _id, each in sorted(facts.items()) if each.shrunk_from]
    for_shrink = {backup_id for backup_id, remote in in_restic.items() if remote.is_held_for_shrink}
    for_shrink.update(flagged[-1:])
    held = dict.fromkeys(sorted(for_shrink - in_store.keys())[-shrink.MAX_HELD :], True)
    held.update({each.id: why == shrink.HELD_FOR_SHRINK for each in in_store.values() if (why := each.held_because)})
    held.update({key: False for key, remote in in_restic.items() if remote.is_held and not remote.is_held_for_shrink})
    return held
