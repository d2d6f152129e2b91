"""Copy a sandbox's backups to restic, and apply retention there."""

from __future__ import annotations

from contextlib import nullcontext

from ..host import lock
from ..state import retention, shrink
from ..state.backup import Backup
from ..state.facts import Facts
from ..state.manifest import SAFETY
from ..state.offsite import Remote, this_keeper
from ..state.retention import Rules
from .sandbox import Sandbox
from .sources import Sources


class Sending:
    """It has a lock of its own, so that an upload of hours does not keep the sandbox from being repaired."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox, self._is_real = sandbox, not sandbox.report.check_mode
        self._offsite = Sources(sandbox.options, sandbox.report, sandbox.name).offsite

    def _ours(self, remotes: list[Remote] | None) -> dict[str, Remote]:
        whose = this_keeper(), self._sandbox.identity
        return {each.facts.id: each for each in remotes or () if (each.keeper, each.facts.identity) == whose}

    def run(self, rules: Rules, planned: Facts | None) -> dict[str, Remote]:
        """`planned` is the backup that check mode did not make. Returns what restic then has, by ID."""
        sandbox = self._sandbox
        with (
            lock.hold(sandbox.folder / "restic.lock", f"the upload of {sandbox.name}")
            if self._is_real
            else nullcontext()
        ):
            if (remotes := self._offsite.all_if_there()) is None:
                self._create()
            there = self._ours(remotes)
            here = {backup.id: backup for backup in sandbox.store().own() if backup.kind != SAFETY}
            facts = {backup_id: remote.facts for backup_id, remote in there.items()}
            facts.update({backup.id: backup.facts for backup in here.values()})
            facts.update({planned.id: planned} if planned else {})
            held = {backup.id for backup in here.values() if backup.held_because} | self._shrunk(there, facts, here)
            held |= {backup_id for backup_id, remote in there.items() if remote.is_held}
            wanted = sorted(facts.keys() - there.keys() - _surplus(facts, held, rules))
            sent = [backup_id for backup_id in wanted if self._send(here.get(backup_id))]
            there = self._ours(self._offsite.all()) if sent and self._is_real else there
            # Only now, and only by what restic really has.
            self._tidy(there, held, _surplus({key: facts[key] for key in facts.keys() & {*there, *sent}}, held, rules))
            return there

    def _create(self) -> None:
        if self._is_real:
            self._offsite.create()
        self._sandbox.act("create-repository", "restic init")

    def _shrunk(self, there: dict[str, Remote], facts: dict[str, Facts], here: dict[str, Backup]) -> set[str]:
        """The store flags a shrink only against what it holds, and it may have been lost along with the state."""
        if not there or max(there) in here:
            return set()
        old = facts[max(there)]
        newer = (each for each in facts.values() if each.id > old.id)
        if not any(shrink.has_halved((old.files, new.files), (old.bytes, new.bytes)) for new in newer):
            return set()
        self._sandbox.warn(f"the state has shrunk suddenly, so backup {old.id} is kept in restic until you remove it")
        return {old.id}

    def _send(self, backup: Backup | None) -> bool:
        if backup and not backup.is_whole:
            self._sandbox.warn(f"{backup.folder} is damaged, and is not sent to restic")
            return False
        if backup and self._is_real:
            self._offsite.add(backup)
        self._sandbox.act("send-backup", backup.id if backup else "the new one")
        return True

    def _tidy(self, there: dict[str, Remote], held: set[str], surplus: set[str]) -> None:
        # A repository may be append-only, or busy with other hosts. That is no reason to fail a backup.
        with self._sandbox.attempting("apply retention in restic"):
            for backup_id in sorted(held & there.keys()):
                if not there[backup_id].is_held:
                    if self._is_real:
                        self._offsite.hold(there[backup_id])
                    self._sandbox.act("hold-backup", f"{backup_id} in restic")
            self._forget([there[backup_id] for backup_id in sorted(surplus & there.keys())])

    def remove(self, reference: str) -> list[Remote]:
        """By ID or label."""
        there = self._ours(self._offsite.all_if_there()).values()
        self._forget(found := [remote for remote in there if reference in (remote.facts.id, remote.facts.label)])
        return found

    def _forget(self, remotes: list[Remote]) -> None:
        if self._is_real:
            self._offsite.remove(remotes)
        for remote in remotes:
            self._sandbox.act("forget-backup", remote.facts.id)


def _surplus(facts: dict[str, Facts], held: set[str], rules: Rules) -> set[str]:
    newest_first = [facts[backup_id] for backup_id in sorted(facts, reverse=True)]
    ordinary = [each for each in newest_first if not each.label and each.id not in held]
    good = retention.last_good(newest_first, lambda _facts: True)
    return {each.id for each in retention.surplus(ordinary, rules) if each is not good}
