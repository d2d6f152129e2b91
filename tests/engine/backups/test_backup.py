"""Backups of a plain container, and the store that holds them."""

import math
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from support.containers.plain import docker, inspect, tree
from support.containers.proxy import hang_up, refuse
from support.scenes import AT_ONCE
from support.storage.backups import SANDBOX, documented_commands, listed

READING = r"GET /containers/\w+/archive\?path=/sandbox$"


@pytest.fixture(autouse=True)
def old(box):
    old = box.run()
    box.sh("echo memory > /sandbox/a.md")
    return old


def test_a_killed_container_is_saved_and_not_started(lifeboat, old, proxy):
    docker("kill", old)
    before = inspect(old)["State"]
    backup = lifeboat.ok("sandbox_backup", **SANDBOX)["backup"]
    assert backup["consistency"] == "cold"
    assert backup["kind"] == "regular"
    assert backup["files"] == len(tree(old, "/sandbox"))
    assert proxy.changes == []
    assert inspect(old)["State"] == before


@pytest.mark.parametrize("scope", [SANDBOX, {}], ids=["paths", "whole"])
def test_the_documented_commands_restore_a_backup_by_hand(lifeboat, box, scope):
    box.remove()
    old = box.run(f"--volume={box.name}:/sandbox/db")
    box.sh("cd /sandbox; echo memory | tee a.md db/b.md; chown 998:12 a.md db/b.md; chmod 640 a.md; ln -s a.md link")
    directory = lifeboat.ok("sandbox_backup", **scope)["backup"]["path"]
    other = docker("create", "--name", f"{box.name}-other", f"--volume={box.name}-other:/sandbox/db", box.image)
    restoring, reading = documented_commands("formats.md", "Restoring by hand")
    subprocess.run(["sh", "-ec", restoring], cwd=directory, env={**os.environ, "container": other}, check=True)
    assert tree(other, "/sandbox") == tree(old, "/sandbox")
    if scope:
        assert subprocess.check_output(["sh", "-ec", reading], cwd=directory).endswith(b"\nmemory\n")


def test_only_changed_state_adds_a_backup(lifeboat, box, store):
    planned = lifeboat.ok("sandbox_backup", check=True)
    assert planned["changed"] is True
    assert not store.exists()
    first = lifeboat.ok("sandbox_backup", diff=True)
    assert first["backup"]["digest"] == planned["backup"]["digest"]
    assert first["backup"]["consistency"] == "live"
    assert first["diff"][0]["after"] == {"backups": [first["backup"]["id"]]}
    for check in (True, False):
        again = lifeboat.ok("sandbox_backup", check=check)
        assert again["changed"] is False
        assert again["backup"] == first["backup"]
    box.sh("chmod 600 /sandbox/a.md")
    assert listed(lifeboat) == [first["backup"]["id"]]
    assert lifeboat.ok("sandbox_backup")["backup"]["id"] == listed(lifeboat)[0] != first["backup"]["id"]


def test_unchanged_state_is_saved_again_if_its_backup_is_damaged(lifeboat):
    first = lifeboat.ok("sandbox_backup")["backup"]
    Path(first["path"], "layer.tar").write_bytes(b"")
    assert lifeboat.ok("sandbox_backup")["changed"]
    assert listed(lifeboat, "verified", verify=True) == [True, False]


def test_retention_keeps_labelled_backups_and_a_label_is_unique(lifeboat, box):
    labelled = lifeboat.ok("sandbox_backup", label="before-upgrade")["backup"]["id"]
    made = []
    for number in range(3):
        box.sh(f"echo {number} > /sandbox/a.md")
        planned = lifeboat.ok("sandbox_backup", keep=2, check=True)
        made.append(lifeboat.ok("sandbox_backup", keep=2))
        assert planned.verbs == made[-1].verbs
    assert listed(lifeboat) == [made[2]["backup"]["id"], made[1]["backup"]["id"], labelled]
    again = lifeboat.ok("sandbox_backup", label="before-upgrade")
    assert again["changed"] is False
    assert again["backup"]["id"] == labelled
    assert [lifeboat.ok("sandbox_backup", state="absent", label="before-upgrade")["changed"] for _ in range(2)] == [
        *(True, False)
    ]


def test_backups_outlive_their_container_and_engine(lifeboat, old):
    backup = lifeboat.ok("sandbox_backup")["backup"]
    docker("rm", "--force", old)
    assert listed(lifeboat, docker_host="unix:///no/such/socket") == [backup["id"]]
    assert backup["path"] in lifeboat.fails("sandbox-not-found", "sandbox_recover")["error"]["hint"]
    assert lifeboat.ok("sandbox_backup", state="absent", backup_id=backup["id"])["changed"]


@pytest.mark.usefixtures("archive_only")
def test_after_a_killed_backup_the_last_complete_one_is_restored(lifeboat, box, old, proxy, store):
    def kill_halfway(call):
        call.relay(most=6 << 20)
        call.kill_caller()

    whole = lifeboat.ok("sandbox_backup", **SANDBOX)["backup"]["id"]
    box.sh("echo newer > /sandbox/a.md; head -c 12000000 /dev/urandom > /sandbox/big")
    proxy.on(READING, kill_halfway)
    lifeboat.fails("transaction-abandoned", "sandbox_backup", **SANDBOX)
    assert any(store.glob("*/.partial*/*"))
    assert listed(lifeboat) == [whole]

    restored = lifeboat.ok("sandbox_restore", container_id=old, backup_id="latest", health=AT_ONCE)

    assert restored["backup"]["id"] == whole
    assert box.sh("cat /sandbox/a.md") == "memory"
    assert list(store.glob("*/.partial*")) == []


@pytest.mark.parametrize("reference", ["../x", "..", "/etc", "a/b", ".partial", "latest"])
def test_only_a_backup_of_this_sandbox_is_ever_removed(lifeboat, store, reference):
    kept = [lifeboat.ok("sandbox_backup")["backup"]["id"]]
    (store / "x").mkdir()
    lifeboat.fails("invalid-input", "sandbox_backup", state="absent", backup_id=reference)
    assert (store / "x").is_dir()
    assert listed(lifeboat) == kept


@pytest.mark.parametrize("link_is", ["the-backup", "the-sandbox's-folder"])
def test_nothing_is_removed_through_a_symlink(lifeboat, tmp_path, link_is):
    backup = Path(lifeboat.ok("sandbox_backup")["backup"]["path"])
    link = backup if link_is == "the-backup" else backup.parent
    shutil.move(link, tmp_path / "elsewhere")
    link.symlink_to(tmp_path / "elsewhere")
    lifeboat.fails("store-unsafe", "sandbox_backup", state="absent", backup_id=backup.name)
    assert (backup / "manifest.json").is_file()


def test_the_backup_of_an_open_transaction_cannot_be_removed(lifeboat, old):
    backup_id = lifeboat.ok("sandbox_recreate", container_id=old, state="staged")["transaction"]["backup_id"]
    lifeboat.fails("backup-in-use", "sandbox_backup", state="absent", backup_id=backup_id)


@pytest.mark.usefixtures("archive_only")
def test_a_backup_is_retried_from_the_start_if_the_engine_is_unreachable(lifeboat, box, proxy, store):
    leftovers = []

    def cut_short(call):
        (partial,) = store.glob("*/.partial*")
        leftovers.append((partial / "marker").exists())
        (partial / "marker").touch()
        call.relay(most=700)

    proxy.on(READING, cut_short, times=2)
    backup = lifeboat.ok("sandbox_backup", **SANDBOX)["backup"]
    assert leftovers == [False, False]
    assert not Path(backup["path"], "marker").exists()
    assert listed(lifeboat, "verified", verify=True) == [True]


@pytest.mark.usefixtures("archive_only")
def test_an_unreachable_engine_gets_five_retries_two_seconds_apart(lifeboat, box, old, proxy, store):
    before = box.outline()
    rule = proxy.on(READING, hang_up, times=math.inf)
    lifeboat.fails("engine-unreachable", "sandbox_recreate", container_id=old, allow_acl_loss=True, **SANDBOX)
    assert [later - earlier >= 2 for earlier, later in zip(rule.hits, rule.hits[1:])] == [True] * 5
    assert list((store / box.name).iterdir()) == []
    assert box.outline() == before


@pytest.mark.usefixtures("archive_only")
@pytest.mark.parametrize(
    ("request_line", "fault"),
    [("GET /version", hang_up), (READING, lambda call: (call.relay(most=700), time.sleep(60)))],
    ids=["down-at-the-start", "stalled-halfway"],
)
def test_an_engine_that_comes_back_gets_its_backup(lifeboat, proxy, request_line, fault):
    rule = proxy.on(request_line, fault)
    assert lifeboat.ok("sandbox_backup", stall_timeout=3, **SANDBOX)["changed"]
    assert rule.hits


@pytest.mark.usefixtures("archive_only")
def test_a_partial_copy_that_cannot_be_removed_ends_the_retries(lifeboat, proxy, store, tmp_path):
    def make_unremovable(_call):
        (partial,) = store.glob("*/.partial*")
        partial.rename(tmp_path / "moved")
        partial.symlink_to(tmp_path / "moved")

    proxy.on(READING, make_unremovable)
    later = proxy.on(READING, hang_up)
    lifeboat.fails("backup-cleanup-failed", "sandbox_backup", **SANDBOX)
    assert later.hits == []


@pytest.mark.usefixtures("archive_only")
@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (refuse("no space left on device"), "no-space"),
        (refuse("denied by a plugin", 403), "engine-permission-denied"),
        (refuse("this is not a tar", 200), "backup-incomplete"),
    ],
    ids=["space", "permission", "integrity"],
)
def test_other_failures_are_not_retried(lifeboat, proxy, store, box, fault, code):
    rule = proxy.on(READING, fault, times=math.inf)
    assert not lifeboat.fails(code, "sandbox_backup", **SANDBOX)["changed"]
    assert len(rule.hits) == 1
    assert list((store / box.name).iterdir()) == []


def test_a_backup_that_does_not_read_back_as_written_is_not_kept(lifeboat, box, store):
    lifeboat.preload = ["support.preloads.lying_disk", "memory\n", "mammal\n"]
    assert "read back" in lifeboat.fails("backup-corrupt", "sandbox_backup", **SANDBOX)["msg"]
    assert os.listdir(store / box.name) == []


@pytest.mark.usefixtures("archive_only")
@pytest.mark.parametrize(
    ("besides", "is_one_request"),
    [("true", True), ("head -c 300000 /dev/zero > large", False), ("ln one same", False)],
    ids=["small", "large", "hard-link"],
)
def test_the_changes_in_a_small_directory_of_the_image_take_one_request(
    lifeboat, box, old, proxy, besides, is_one_request
):
    box.sh(f"cd /etc; mkdir new; echo 1 > one; echo 2 > new/two; echo 3 > new-three; {besides}")
    docker("stop", old)
    before = tree(old, "/etc")
    lifeboat.ok("sandbox_backup")
    requests = [line for line in proxy.requests if line.startswith("GET") and "archive?path=/etc" in line]
    assert (len(requests) == 1) == is_one_request, requests

    lifeboat.options["allow_acl_loss"] = True
    new = lifeboat.ok("sandbox_recreate", container_id=old, health={"settle": 0})["transaction"]["new_id"]
    for name in ("etc/one", "etc/new/two", "etc/new-three"):
        assert tree(new, "/etc")[name] == before[name]
