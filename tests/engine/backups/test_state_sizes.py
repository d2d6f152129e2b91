"""Large state, full disks, and state that is past a limit."""

import os
import subprocess
from pathlib import Path

import pytest
from support.containers.plain import inspect
from support.containers.trees import inside
from support.hosts import unprivileged
from support.scenes import AT_ONCE
from support.storage.backups import listed
from support.storage.disks import fill, small_disk

SANDBOX = {"paths": ["/sandbox"]}
MIB = 1 << 20


def on_disk(backup):
    return sum(file.stat().st_blocks * 512 for file in Path(backup["path"]).iterdir())


def there_and_back(lifeboat, box, spoil, memory):
    """Back up, change the state and restore, with a stall timeout far shorter than the larger transfers."""
    lifeboat.preload = ["support.preloads.state_caps", memory, 3000]
    backup = lifeboat.ok("sandbox_backup", stall_timeout=20, **SANDBOX)["backup"]
    box.sh(spoil)
    lifeboat.ok("sandbox_restore", container_id=box.id, health=AT_ONCE, stall_timeout=20)
    return backup


@pytest.mark.parametrize("size", [20, pytest.param(300, marks=pytest.mark.full_size)])
def test_a_large_file_streams_both_ways(lifeboat, box, size):
    box.run()
    checksum = box.sh(f"head -c {size * MIB} /dev/urandom | tee /sandbox/big | md5sum")
    there_and_back(lifeboat, box, "rm /sandbox/big", memory=250)
    assert box.sh("md5sum < /sandbox/big") == checksum


@pytest.mark.needs_root
@pytest.mark.parametrize("count", [1000, pytest.param(150_000, marks=pytest.mark.full_size)])
def test_many_small_files_stream_both_ways(lifeboat, box, count):
    box.run()
    top = inside(box.name, "/sandbox/many")
    for number in range(count):
        (top / str(number // 500)).mkdir(parents=True, exist_ok=True)
        (top / f"{number // 500}/{number}").write_text(f"{number}\n")
    there_and_back(lifeboat, box, "rm -r /sandbox/many", memory=600)
    found = [(file.name, file.read_text()) for file in inside(box.name, "/sandbox/many").glob("*/*")]
    assert len(found) == count
    assert all(text == f"{name}\n" for name, text in found)


@pytest.mark.needs_root
@pytest.mark.parametrize("size", [64, pytest.param(10 << 10, marks=pytest.mark.full_size)])
def test_a_sparse_file_streams_both_ways_and_takes_no_room_in_the_store(lifeboat, box, store, size):
    box.run("--volume", "/sandbox")
    box.sh(f"truncate -s {size}M /sandbox/sparse; echo end >> /sandbox/sparse")
    with small_disk(store, 24):
        assert lifeboat.ok("sandbox_backup", check=True, **SANDBOX)["changed"]
        backup = there_and_back(lifeboat, box, "rm /sandbox/sparse", memory=250)
        assert on_disk(backup) < MIB
        assert backup["not_carried"] == {}
    assert box.sh("stat -c %s /sandbox/sparse; tail -c 4 /sandbox/sparse").split() == [str(size * MIB + 4), "end"]
    assert inside(box.name, "/sandbox/sparse").stat().st_blocks * 512 < MIB


@pytest.mark.needs_root
@pytest.mark.usefixtures("archive_only")
def test_a_restore_needs_room_for_the_holes_that_the_engine_fills(lifeboat, box, proxy, tmp_path):
    box.run()
    box.sh("truncate -s 40M /sandbox/sparse")
    with small_disk(tmp_path / "engine", 24) as root:
        # The engine imitates one whose data is on a small disk.
        proxy.on("GET /info", lambda call: call.answer(200, DockerRootDir=str(root), ServerVersion="20"), times=99)
        lifeboat.ok("sandbox_backup", **SANDBOX)
        box.sh("echo later > /sandbox/later")
        assert lifeboat.ok("sandbox_restore", container_id=box.id, check=True)["changed"]
        assert str(root) in lifeboat.fails("no-space", "sandbox_recreate", container_id=box.id)["msg"]
        box.sh("rm /sandbox/sparse")
        assert str(root) in lifeboat.fails("no-space", "sandbox_restore", container_id=box.id)["msg"]
    assert proxy.changes == []


@pytest.mark.needs_root
def test_a_host_directory_that_is_too_large_for_the_store_is_refused_by_name(lifeboat, box, store, tmp_path):
    (media := tmp_path / "media").mkdir()
    (media / "film").write_bytes(os.urandom(8 * MIB))
    box.run(f"--volume={media}:/media")
    with small_disk(store, 20):
        error = lifeboat.fails("no-space", "sandbox_backup")["error"]
        assert ("/media" in error["msg"], "`store`" in error["hint"], "`excludes`" in error["hint"]) == (True,) * 3
        lifeboat.ok("sandbox_backup", excludes=["/media"])


def test_a_user_who_cannot_read_a_volume_still_has_its_size_judged(lifeboat, box, account):
    unprivileged.become(lifeboat, account)
    old = box.run("--volume", "/data")
    with small_disk(account.home / "small", 24, account.uid) as store:
        box.sh("truncate -s 30M /data/sparse")
        assert lifeboat.ok("sandbox_recreate", container_id=old, store=store, check=True)["changed"]
        box.sh("head -c 6000000 /dev/urandom > /data/dense")
        assert not lifeboat.fails("no-space", "sandbox_recreate", container_id=old, store=store)["changed"]


@pytest.mark.needs_root
def test_a_full_store_keeps_the_sandbox_and_the_good_backup_and_can_be_pruned(lifeboat, box, store, proxy):
    old = box.run("--restart", "always")
    with small_disk(store, 20):
        for text in ("older", "oldish", "good"):
            box.sh(f"echo {text} > /sandbox/a.md")
            lifeboat.ok("sandbox_backup")
        good, older, oldest = listed(lifeboat)
        box.sh("head -c 1000000 /dev/urandom > /sandbox/big")
        before = box.outline()
        # The disk fills after the check of its space.
        proxy.on("POST /containers/.*/stop", lambda call: (fill(store), call.relay()))
        assert lifeboat.fails("no-space", "sandbox_recreate", container_id=old).verbs[-1] == "roll-back"
        assert not lifeboat.fails("no-space", "sandbox_recreate", container_id=old)["changed"]
        assert lifeboat.ok("sandbox_backup", state="absent", backup_id=oldest)["changed"]
        fill(store)
        result = lifeboat.fails("no-space", "sandbox_backup", keep=1)
        assert str(store) in result["msg"]
        assert result["actions"][0]["detail"] == older
        (survivor,) = lifeboat.ok("sandbox_backup_info", verify=True)["backups"]
        assert survivor["id"] == good
        assert survivor["verified"] is True
        assert os.listdir(store / box.name) == [good]
    assert box.outline() == before


@pytest.mark.needs_root
def test_a_full_store_is_not_pruned_down_to_a_damaged_backup(lifeboat, box, store):
    box.run()
    with small_disk(store, 20):
        for text in ("oldest", "good", "damaged"):
            box.sh(f"echo {text} > /sandbox/a.md")
            lifeboat.ok("sandbox_backup")
        damaged, good, _oldest = listed(lifeboat)
        os.truncate(next((store / box.name / damaged).glob("*.tar")), 1)
        box.sh("head -c 1000000 /dev/urandom > /sandbox/big")
        fill(store)
        lifeboat.fails("no-space", "sandbox_backup", keep=1)
        assert sorted(os.listdir(store / box.name)) == [good, damaged]


def burrow(top, name, depth):
    directory = os.open(top, os.O_RDONLY)
    for _ in range(depth):
        os.mkdir(name, dir_fd=directory)
        directory, outer = os.open(name, os.O_RDONLY, dir_fd=directory), directory
        os.close(outer)
    os.close(directory)


@pytest.mark.needs_root
@pytest.mark.sweep
@pytest.mark.parametrize("user", ["root", "unprivileged"])
@pytest.mark.parametrize("flags", [[], ["-v", "/sandbox"]], ids=["layer", "volume"])
@pytest.mark.parametrize(
    ("step", "depth", "named"), [("d", 1001, "1,000 levels"), ("d" * 200, 25, "3,800 bytes")], ids=["deep", "long"]
)
def test_check_mode_refuses_a_tree_that_a_real_run_would(request, lifeboat, box, flags, user, step, depth, named):
    if user != "root":
        unprivileged.become(lifeboat, request.getfixturevalue("account"))
    old = box.run(*flags)
    burrow(inside(old, "/sandbox"), step, depth)
    before = inspect(old)["State"]
    for module in ("sandbox_backup", "sandbox_recreate"):
        for check in (True, False):
            result = lifeboat.fails("limit-exceeded", module, container_id=old, check=check)
            assert named in result["msg"]
            assert result["changed"] is False
    assert inspect(old)["State"] == before
    assert listed(lifeboat) == []


@pytest.mark.usefixtures("archive_only")
def test_check_mode_lists_what_it_could_not_check(lifeboat, box):
    old = box.run("--volume", "/sandbox")
    unchecked = lifeboat.ok("sandbox_recreate", container_id=old, check=True, **SANDBOX)["gaps"]["not_checked"]
    assert unchecked["xattrs"] == ["/sandbox"]
    assert unchecked["sockets"] == ["/sandbox"]


@pytest.mark.needs_root
@pytest.mark.parametrize("limit", [2000, pytest.param(2_000_000, marks=pytest.mark.full_size)])
def test_a_volume_with_too_many_entries_is_refused_before_the_stop(lifeboat, box, limit):
    old = box.run("--volume", "/sandbox")
    top = inside(old, "/sandbox/0")
    top.mkdir()
    for number in range(1000):
        (top / str(number)).touch()
    for copy in range(1, limit // 1000 + 1):
        subprocess.run(["cp", "--link", "--recursive", top, top.with_name(str(copy))], check=True)
    # Memory grows with the entries, by what docs/performance.md gives for each.
    lifeboat.preload = ["support.preloads.state_caps", 250 + (limit * 550 >> 20), 120, limit]
    result = lifeboat.fails("limit-exceeded", "sandbox_recreate", container_id=old)
    assert f"{limit:,} entries" in result["msg"]
    assert result["changed"] is False
