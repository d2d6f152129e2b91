"""Backups share the tars that have not changed, miss no change, and never spread damage."""

import mmap
import os
import random
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from support.containers import trees
from support.containers.plain import docker, tree
from support.containers.trees import inside
from support.preloads import shifted_clock
from support.storage.backups import SANDBOX, documented_commands, listed, restore, rot, saved_files

pytestmark = pytest.mark.needs_root

MIB = 1 << 20
# A backup reads a file that is younger than this again, whatever its status says.
SECONDS_TO_SETTLE = 2.1


def plant(box):
    """Make a state of about ten tars, and return its directory."""
    top, noise = inside(box.name, "/sandbox"), random.Random(0)
    for number in range(1200):
        (directory := top / "abc"[number % 3] / "notes").mkdir(parents=True, exist_ok=True)
        (directory / f"{number}.md").write_bytes(noise.randbytes(4000))
    (top / "large").write_bytes(noise.randbytes(5 * MIB))
    return top


@pytest.fixture
def top(box):
    box.run()
    return plant(box)


def tars(backup):
    return {file.stat().st_ino: file for file in Path(backup["path"]).glob("*.tar")}


def tar_of_large_file(backup):
    (found,) = (file for file in tars(backup).values() if 5 * MIB < file.stat().st_size < 5 * MIB + 8192)
    return found


def save(lifeboat, **options):
    return lifeboat.ok("sandbox_backup", **SANDBOX, **options)["backup"]


def test_a_small_change_adds_one_tar_and_each_backup_stands_alone(lifeboat, box, top):
    first = save(lifeboat)
    (top / "c/notes/1001.md").write_text("changed")
    expected = tree(box.id, "/sandbox")
    second = save(lifeboat)
    assert len(tars(second)) > 4
    assert len(tars(second).keys() - tars(first).keys()) == 1

    lifeboat.ok("sandbox_backup", state="absent", backup_id=first["id"])
    box.sh("rm -r /sandbox/*")
    restore(lifeboat, box)
    assert tree(box.id, "/sandbox") == expected


@pytest.mark.parametrize("scope", [SANDBOX, {}], ids=["paths", "whole"])
def test_the_documented_commands_restore_a_split_backup_by_hand(lifeboat, box, top, scope):
    os.link(top / "a/notes/0.md", top / "z-link")
    (top / "a.md").write_text("memory\n")
    directory = lifeboat.ok("sandbox_backup", **scope)["backup"]["path"]
    other = docker("create", "--name", f"{box.name}-other", box.image)
    restoring, reading = documented_commands("formats.md", "Restoring by hand")
    subprocess.run(["sh", "-ec", restoring], cwd=directory, env={**os.environ, "container": other}, check=True)
    expected = tree(box.id, "/sandbox")
    # Each tar is complete in itself, so a name in another tar than the first has the content again.
    assert tree(other, "/sandbox") in (expected, {**expected, "sandbox/z-link": expected["sandbox/a/notes/0.md"]})
    assert subprocess.check_output(["sh", "-ec", reading], cwd=directory).endswith(b"\nmemory\n")


def test_files_that_are_known_by_their_status_are_not_read_and_no_edit_hides_among_them(lifeboat, top):
    large = top / "large"
    with open(top / "b/notes/1.md", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        # The page is dirty from here on, so the kernel sees no further write to it.
        mapped[:5] = b"first"
        time.sleep(SECONDS_TO_SETTLE)
        first = save(lifeboat)
        # With an access time before its modification time, any read of a file would show.
        os.utime(tar_of_large_file(first), ns=(0, tar_of_large_file(first).stat().st_mtime_ns))
        assert save(lifeboat) == first
        assert tar_of_large_file(first).stat().st_atime_ns == 0
        mapped[:5] = b"later"
        assert saved_files(save(lifeboat))["sandbox/b/notes/1.md"].startswith(b"later")
    trees.edit_in_disguise(large)
    assert saved_files(save(lifeboat))["sandbox/large"] == large.read_bytes()


def test_an_edit_within_the_clock_tick_of_a_backup_is_not_missed(lifeboat, box):
    box.run()
    tick = time.time_ns()
    (file := inside(box.name, "/sandbox/a.md")).write_text("before")
    lifeboat.preload = ["support.preloads.one_tick", tick, True]
    save(lifeboat)
    trees.edit_in_disguise(file)
    lifeboat.preload = ["support.preloads.one_tick", tick, False]
    assert saved_files(save(lifeboat))["sandbox/a.md"] == file.read_bytes()


def test_a_tar_that_was_found_damaged_shows_in_every_backup_and_is_never_linked_again(lifeboat, top):
    time.sleep(SECONDS_TO_SETTLE)
    first = save(lifeboat)
    (top / "a.md").touch()
    save(lifeboat)
    rot(damaged := tar_of_large_file(first))
    assert listed(lifeboat, "verified", verify=True) == [False, False]
    assert damaged.stat().st_ino not in tars(save(lifeboat))
    assert listed(lifeboat, "verified", verify=True) == [True, False, False]


@pytest.mark.parametrize("harm", ["truncated", "removed", "rotten for a week", "its cache is damaged"])
def test_a_backup_finds_out_by_itself_what_it_cannot_link_to(lifeboat, top, harm):
    time.sleep(SECONDS_TO_SETTLE)
    first = save(lifeboat)
    if harm == "rotten for a week":
        rot(tar_of_large_file(first))
        shifted_clock.shift(lifeboat, days=8)
    elif harm == "its cache is damaged":
        cache = Path(first["path"], "reuse.json")
        cache.write_text(cache.read_text().replace("tree-1.x0000001.tar", "tree-1.x0000002.tar"))
        (top / "a.md").touch()
    else:
        os.truncate(tar_of_large_file(first), MIB) if harm == "truncated" else tar_of_large_file(first).unlink()
    second = save(lifeboat)
    assert second["id"] != first["id"]
    assert listed(lifeboat, "verified", verify=True, backup_id=second["id"]) == [True]


def test_an_incremental_backup_has_the_same_files_as_a_full_one_after_any_history(request, lifeboat, top, tmp_path):
    def sums(backup):
        lines = Path(backup["path"], "SHA256SUMS").read_text().splitlines()
        return backup["digest"], [line for line in lines if not line.endswith(".json")]

    everything = request.config.option.everything
    time.sleep(SECONDS_TO_SETTLE)
    save(lifeboat)

    @seed(request.config.option.seed)
    # Each example continues the history of those before, so none can be shrunk.
    @settings(
        max_examples=int(os.environ.get("LIFEBOAT_TREES", 40 if everything else 4)),
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(trees.CHANGES)
    def holds(changes):
        trees.apply(top / "c/notes" if changes[0].mode % 4 else top / "b", changes, hidden=True)
        trees.edit_in_disguise(top / f"a/notes/{changes[0].mode % 400 * 3}.md")
        time.sleep(SECONDS_TO_SETTLE if everything and changes[1].mode % 2 else 0)
        # A label makes a backup even of a change of times alone.
        incremental = save(lifeboat, label=os.urandom(4).hex())
        assert sums(incremental) == sums(save(lifeboat, store=tmp_path / "empty"))
        shutil.rmtree(tmp_path / "empty")

    holds()
