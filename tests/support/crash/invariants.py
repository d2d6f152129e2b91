"""What must hold at the instant of each act, whatever went wrong before it."""

import os
import re

from support.containers.proxy import HELPER
from support.crash.acts import ENGINE, STORE
from support.crash.tap import GATEWAY_DATABASE, LOGBOOK

_SWAPS = re.compile(r"POST /containers/(create|\w+/rename)|DELETE /containers/")
_STARTS = re.compile(r"POST /containers/(\w+)/start|sandbox start ")


class Disk:
    """What a power cut could still take back: the files and directories that have changed since their last sync."""

    def __init__(self):
        self.unsynced, self.explained, self._acts = set(), set(), []

    def note(self, act):
        self._acts.append(act)

    def catch_up(self):
        acts, self._acts = self._acts, []
        for act in acts:
            if act.succeeded:
                self._apply(act.verb, act.paths[0], act.paths[-1])

    def _apply(self, verb, source, path):
        if verb == "sync":
            self.unsynced.discard(path)
            return
        self.unsynced -= self.at(path)
        if verb == "rename":
            self.explained |= {path + known.removeprefix(source) for known in self.at(source, self.explained)}
        self.explained.add(path)
        # Drafts and locks mean nothing after a power cut.
        if not os.path.basename(path).startswith((".", "lock")):
            self.unsynced.add(os.path.dirname(path))
        if verb == "create" and not path.endswith("/lock"):
            self.unsynced.add(path)

    def unexplained(self, files):
        return {path for path in map(str, files) if not LOGBOOK.search(path)} - self.explained

    def at(self, top, among=None):
        return {path for path in (self.unsynced if among is None else among) if f"{path}/".startswith(f"{top}/")}


class Invariants:
    def __init__(self, world):
        self._world = world
        self.disk = Disk()

    def check_before(self, act):
        world = self._world
        self.disk.catch_up()
        if act.target == STORE and act.paths == [GATEWAY_DATABASE]:
            self._check_journalled(act)
            self._check_revive()
        elif act.target == STORE:
            if not act.paths[-1].startswith(world.foreign_directories):
                self.disk.note(act)
                self._check_publishing(act)
        elif helper := re.search(rf"{HELPER}[\w-]+", act.line):
            world.helper_names.add(helper[0])
        elif not act.line.startswith("forward ") and world.is_reachable:
            self._check_journalled(act)
            self._check_full_id(act)
            if not world.meddled:
                self._check_shield(act)
                self._check_start_or_removal(act)

    def _check_revive(self):
        world = self._world
        assert world.meddled or not world.running(), "the phase was changed while a container ran"
        assert world.backups_holding(world.before), "the phase was changed with no backup of the state"
        assert any(file.name == "record-before-revive.json" for file in world.files()), "the row has no copy"
        assert world.disk_is_failing or not self.disk.unsynced, f"it came before the sync of {self.disk.unsynced}"

    def _check_publishing(self, act):
        if act.verb == "rename" and not os.path.basename(act.paths[1]).startswith("."):
            assert not self.disk.at(act.paths[0]), f"{act.line} came before the sync of what it publishes"

    def _check_journalled(self, act):
        world = self._world
        if _STARTS.match(act.line) and len(world.containers()) == 1 and not world.has_open_work():
            # A repair starts a sandbox that is down, which takes nothing away.
            return
        assert world.has_open_work(), f"{act.line} came with nothing in the journal"
        if not world.disk_is_failing:
            relied_on = self.disk.unsynced if world.journal_names_a_copy() else self.disk.at(world.home)
            unsynced = [path for path in relied_on if "/." not in path.removeprefix(world.home)]
            assert not unsynced, f"{act.line} came before the sync of {unsynced}"

    @staticmethod
    def _check_full_id(act):
        if act.target == ENGINE and (named := re.match(r"\w+ /containers/(?!create)([^/?]+)", act.line)):
            assert re.fullmatch("[0-9a-f]{64}", named[1]), f"{act.line} names no full ID"

    def _check_shield(self, act):
        if _SWAPS.match(act.line) and self._world.gateway and self._is_labelled(act):
            phase = self._world.phase()
            assert phase in self._world.deaf_phases, f"{act.line} came in the phase {phase}"

    def _is_labelled(self, act):
        """Return whether the gateway can see it. A rollback waits out a creation with an unlabelled container."""
        if act.line.startswith("POST /containers/create"):
            return b"sandbox-id" in act.peek()
        return any(container in act.line for container in self._world.containers())

    def _check_start_or_removal(self, act):
        if start := _STARTS.match(act.line):
            self.check_start(start[1] or self._world.containers()[0])
        elif removal := re.match(r"DELETE /containers/(\w+)", act.line):
            self.check_removal(removal[1])

    def check_start(self, started):
        world = self._world
        assert set(world.running()) <= {started}, f"{started} was started while another container ran"
        if started == world.old or not world.has_run(started):
            assert world.state(started) in world.whole_states, f"{started} was started on a state that is not whole"

    def check_removal(self, removed):
        world = self._world
        if removed == world.old:
            assert world.backups_holding(world.before), "the original was removed with no backup of its state"
            (new,) = set(world.containers()) - {world.old}
            assert world.has_run(new), "the original was removed before its replacement had run"
            assert world.state(new) == world.before, "the original was removed while its replacement differed"
