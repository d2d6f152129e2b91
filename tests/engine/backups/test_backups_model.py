"""Seeded months of use on a real container, store and restic repository, against a model of what must be restorable."""

import itertools
import shutil
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from support.collection import forget
from support.containers.fragile import CHECKED, FRAGILE, corrupt
from support.containers.images import build_image
from support.containers.plain import docker, entries_of, tree
from support.preloads.shifted_clock import shift
from support.storage.backups import SANDBOX
from support.storage.quick_restic import quick_repository

RULES = {"keep": 1, "keep_weekly": 2}
# Two by the rules, two more beside those of an unhealthy sandbox, one of a repair, and three held for shrinks.
MOST_AFTER_THE_TIMER = 8
MOST_BY_REPAIRS = 7
# Each run plays them all, in an order of its own. A free choice of so few steps would leave some kinds out.
REPEATED = [("write",), ("failed_repair",), ("rotate_a_large_log",), ("timer", 20)]
STEPS = [
    *REPEATED,
    *[("wipe",), ("corrupt", 1), ("good_repair",), ("upgrade",), ("restore",), ("restore_undo_and_restore",)],
    *[("timer_with_a_wrong_clock", days) for days in (-400, 400)],
]


def files_in(entries):
    return {name: entry[-1] for name, entry in entries.items() if entry[0] == tarfile.REGTYPE}


class Months:
    def __init__(self, lifeboat, box, images, directory):
        self.lifeboat, self.box, self.images = lifeboat, box, itertools.cycle(images)
        self.directory, self.numbers = Path(tempfile.mkdtemp(dir=directory)), itertools.count()
        self.repository, self.backups = quick_repository(self.directory), self.directory / "store" / box.name
        lifeboat.options.update(store=self.backups.parent, restic=self.repository.option, health=CHECKED)
        box.run(command=FRAGILE)
        self.day, self.is_sound, self.has_repair_failed = 0, True, False
        shift(lifeboat, self.day)
        # Backups that must be restorable, each as its ID and its files.
        self.newest_healthy = self.newest_healthy_sent = self.before_wipe = None
        self.most_safety_copies = self.kept_for_a_rollback = 0
        self.write()
        self.timer(days=0)

    def files(self):
        return files_in(tree(self.box.name, "/sandbox"))

    def play(self, step, *arguments):
        print(step, *arguments)
        if step in ("write", "rotate_a_large_log", "wipe", "good_repair", "upgrade") and not self.is_sound:
            self.play("restore")
        getattr(self, step)(*arguments)
        self.check_the_way_back()
        self.check_disk_use()

    def write(self):
        number = next(self.numbers)
        self.box.sh(f"cd /sandbox; echo {number} > a.md; for n in $(seq 12); do echo $n > note-{number}-$n; done")

    def timer(self, days):
        self.day += days
        shift(self.lifeboat, self.day)
        made = self.lifeboat.ok("sandbox_backup", **RULES, **SANDBOX)["backup"]["id"]
        if self.is_sound:
            self.newest_healthy = self.newest_healthy_sent = made, self.files()
        assert len(self.stored()) <= MOST_AFTER_THE_TIMER + self.kept_for_a_rollback
        assert len(self.repository.backup_ids()) <= MOST_AFTER_THE_TIMER

    def timer_with_a_wrong_clock(self, days):
        if self.is_sound:
            self.write()
        self.timer(days)
        self.day -= days
        shift(self.lifeboat, self.day)

    def rotate_a_large_log(self):
        for change in ("head -c 200000 /dev/urandom > /sandbox/log", ": > /sandbox/log"):
            self.box.sh(change)
            self.timer(days=8)

    def wipe(self):
        self.write()
        self.timer(days=1)
        self.before_wipe = self.newest_healthy
        self.box.sh("rm /sandbox/note-*")
        self.timer(days=1)

    def corrupt(self, nights):
        if self.is_sound:
            corrupt(self.box, f"corrupt {next(self.numbers)}")
            self.is_sound, self.has_repair_failed = False, False
        for _night in range(nights):
            self.timer(days=8)

    def failed_repair(self):
        self.corrupt(nights=0)
        assert self.lifeboat.attempt("sandbox_recover", **SANDBOX)["failed"]
        self.has_repair_failed = True

    def good_repair(self):
        docker("kill", self.box.name)
        self.lifeboat.ok("sandbox_recover", **SANDBOX)

    def upgrade(self):
        done = self.lifeboat.ok("sandbox_recreate", container_id=self.box.id, image=next(self.images), **SANDBOX)
        self.newest_healthy = done["transaction"]["backup_id"], self.files()
        self.kept_for_a_rollback = 1

    def put_in(self, **choice):
        self.most_safety_copies += 1
        return self.lifeboat.attempt("sandbox_restore", container_id=self.box.id, **choice)

    def restore(self):
        result = self.put_in(force=True)
        if result.code == "backup-ambiguous" and self.before_wipe:
            result = self.put_in(backup_id=self.newest_healthy[0], force=True)
        if result.code == "agent-unhealthy" and not self.has_repair_failed:
            # Nothing had shown yet that the newest backup holds a state that does not start.
            result = self.put_in(force=True)
        assert result.code is None, "the newest healthy state is not back"
        assert self.files() == self.newest_healthy[1], "the newest healthy state is not back"
        self.is_sound = True
        return result

    def restore_undo_and_restore(self):
        if self.is_sound:
            self.write()
        before, was_sound = self.files(), self.is_sound
        undone = self.put_in(backup_id=self.restore()["safety_backup_id"])
        assert undone.code == (None if was_sound else "agent-unhealthy")
        assert self.files() == before
        assert self.put_in().code is None, "it was not restored again"
        assert self.files() == self.newest_healthy[1], "it was not restored again"

    def stored(self, kinds=("regular", "transaction")):
        return [directory for kind in kinds for directory in self.backups.glob(f"*Z-{kind}")]

    def check_the_way_back(self):
        for backup_id, files in filter(None, (self.newest_healthy, self.before_wipe)):
            assert (self.backups / backup_id).is_dir(), "the store has lost a backup that must stay"
            with open(self.backups / backup_id / "tree-1.tar", "rb") as archive:
                assert files_in(entries_of(archive)) == files
        needed = {backup_id for backup_id, _files in filter(None, (self.newest_healthy_sent, self.before_wipe))}
        assert needed <= set(self.repository.backup_ids()), "restic has lost a backup that must stay"

    def check_disk_use(self):
        assert len(self.stored()) <= MOST_AFTER_THE_TIMER + self.kept_for_a_rollback + MOST_BY_REPAIRS
        assert len(self.stored(["safety"])) <= self.most_safety_copies
        assert len(list(self.backups.glob("*/HOLD"))) <= 3

    def lose_the_host(self):
        backup_id, files = self.newest_healthy_sent
        self.box.remove()
        shutil.rmtree(self.backups)
        forget(self.box.name)
        self.lifeboat.ok("sandbox_restore", create=True, backup_id=backup_id)
        assert self.files() == files


@pytest.mark.parametrize(
    ("steps", "batch"),
    [
        pytest.param(STEPS, 0, id="short"),
        *(pytest.param(STEPS + REPEATED, n, id=f"long-{n}", marks=pytest.mark.full_size) for n in range(1, 13)),
    ],
)
def test_the_newest_healthy_state_can_always_be_restored(
    lifeboat, box, client, image_tag, tmp_path, request, steps, batch
):
    build_image(client, upgraded := image_tag("upgraded"), files={"/etc/version": "2\n"})

    @seed(request.config.option.seed * 100 + batch)
    @settings(
        max_examples=1, phases=[Phase.generate], deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    # Hypothesis begins with the simplest example, which would be the same for every seed.
    @given(st.permutations(steps).filter(lambda order: order != steps))
    def play(order):
        try:
            months = Months(lifeboat, box, [upgraded, box.image], tmp_path)
            for step in order:
                months.play(*step)
            months.lose_the_host()
        finally:
            box.remove()
            forget(box.name)

    play()
