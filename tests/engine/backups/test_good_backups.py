"""Which backup is good: for retention, for `latest`, in restic, and in reports."""

import contextlib
import itertools
import json
import math
import re
import shlex
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest
from support.collection import Lifeboat, forget, journal_folders
from support.containers.fragile import CHECKED, FRAGILE, corrupt, is_running
from support.containers.images import build_image
from support.containers.plain import Box, docker, inspect
from support.containers.proxy import refuse
from support.preloads.shifted_clock import shift
from support.scenes import AT_ONCE, only, succeeded
from support.storage.backups import SANDBOX, Repository, listed, remember_and_save, restore, rewrite_manifest
from support.storage.quick_restic import quick_repository


@pytest.fixture
def workload(box):
    box.run(command=FRAGILE)
    return box


@pytest.fixture(scope="module")
def next_image(client, image_tag):
    build_image(client, tag := image_tag("next"), files={"/etc/version": "2\n"})
    return tag


def fail_to_recover(lifeboat):
    return lifeboat.fails("agent-unhealthy", "sandbox_recover", health=CHECKED, **SANDBOX)


def restore_latest(lifeboat, box, **options):
    return lifeboat.attempt("sandbox_restore", container_id=box.id, health=CHECKED, **options)


def upgrade(lifeboat, box, image):
    return lifeboat.ok("sandbox_recreate", container_id=box.id, image=image, health=AT_ONCE, **SANDBOX)


def test_the_good_backup_survives_failed_repairs_and_a_backup_of_the_broken_state(lifeboat, workload, store, tmp_path):
    lifeboat.options["restic"] = (repository := quick_repository(tmp_path)).option
    good = remember_and_save(lifeboat, workload, "memory", keep=1)
    corrupt(workload)
    for _repair in range(7):
        assert lifeboat.attempt("sandbox_recover", health=CHECKED, **SANDBOX)["failed"]

    wreck = lifeboat.ok("sandbox_backup", keep=1, **SANDBOX)["backup"]

    assert [(each["health"], bool(each["flaw"])) for each in (good, wreck)] == [("healthy", False), ("unhealthy", True)]
    assert repository.backup_ids() == listed(lifeboat, restic=None) == [wreck["id"], good["id"]]
    seen = only(lifeboat.ok("sandbox_info"))
    assert seen["last_backup"]["id"] == good["id"]
    assert [each["code"] for each in seen["findings"]] == ["backup-not-good"]
    shutil.rmtree(store)
    assert restore_latest(lifeboat, workload)["backup"]["id"] == good["id"]
    assert workload.sh("cat /sandbox/a.md") == "memory"


@pytest.mark.parametrize("is_saved_before_it_shows", [False, True], ids=["at-once", "dormant"])
def test_latest_skips_the_state_on_which_a_repair_failed(lifeboat, workload, is_saved_before_it_shows):
    good = remember_and_save(lifeboat, workload, "memory")
    if is_saved_before_it_shows:
        assert remember_and_save(lifeboat, workload, "corrupt")["health"] == "healthy"
    corrupt(workload)
    fail_to_recover(lifeboat)
    newer = [each for each in listed(lifeboat)[:-1] if not each.endswith("safety")]

    result = restore_latest(lifeboat, workload)

    assert result.code is None
    assert result["backup"]["id"] == good["id"]
    assert result["passed_over"] == newer
    assert "a repair has failed" in result.warned
    assert workload.sh("cat /sandbox/a.md") == "memory"
    assert restore_latest(lifeboat, workload)["is_repeat"]
    workload.remove()
    assert lifeboat.ok("sandbox_restore", create=True, health=CHECKED)["backup"]["id"] == good["id"]


def test_the_restore_that_a_failed_repair_offers_brings_it_back(lifeboat, workload):
    remember_and_save(lifeboat, workload, "memory")
    workload.sh("echo other > /sandbox/a.md")
    # A plain repeat of this would change nothing.
    restore(lifeboat, workload)
    corrupt(workload)
    (offered,) = re.findall(r"`ansible-playbook lifeboat.recovery.(.*?)`", fail_to_recover(lifeboat)["error"]["hint"])
    del lifeboat.options["name"]
    succeeded(lifeboat.playbook(*shlex.split(offered), lifeboat_options={"health": CHECKED}))
    assert workload.sh("cat /sandbox/a.md") == "memory"


def test_a_restore_that_leaves_it_broken_fails_and_the_next_goes_further_back(lifeboat, workload):
    good = remember_and_save(lifeboat, workload, "memory")
    corrupt(workload)
    lifeboat.ok("sandbox_backup", **SANDBOX)
    result = restore_latest(lifeboat, workload)
    assert result.code == "agent-unhealthy"
    assert good["id"] in result["error"]["hint"]
    assert restore_latest(lifeboat, workload, backup_id=result["backup"]["id"]).code == "agent-unhealthy"
    assert restore_latest(lifeboat, workload).code is None
    assert is_running(workload)


def test_latest_skips_a_broken_state_that_a_restore_has_replaced(lifeboat, workload):
    good = remember_and_save(lifeboat, workload, "memory")
    corrupt(workload)
    broken = lifeboat.ok("sandbox_backup", **SANDBOX)["backup"]
    assert restore_latest(lifeboat, workload, backup_id=good["id"]).code is None
    workload.sh("echo later > /sandbox/a.md")

    result = restore_latest(lifeboat, workload, force=True)

    assert (result.code, result["passed_over"]) == (None, [broken["id"]])
    assert broken["flaw"] in result.warned
    assert workload.sh("cat /sandbox/a.md") == "memory"


def test_a_rescue_into_a_new_container_takes_the_newest(lifeboat, box):
    box.run(command=FRAGILE)
    remember_and_save(lifeboat, box, "memory")
    corrupt(box, "only the old command calls this corrupt")
    fail_to_recover(lifeboat)
    box.remove()
    box.run()
    restore(lifeboat, box)
    assert box.sh("cat /sandbox/a.md") == "only the old command calls this corrupt"


def test_a_backup_that_does_not_record_its_health_is_kept_and_gone_back_to(lifeboat, workload):
    old = remember_and_save(lifeboat, workload, "memory")
    rewrite_manifest(old["path"], health="unknown")
    corrupt(workload)
    fail_to_recover(lifeboat)
    lifeboat.ok("sandbox_backup", keep=1, **SANDBOX)
    assert restore_latest(lifeboat, workload)["backup"]["id"] == old["id"]


def test_the_copies_of_recreates_do_not_use_up_keep(lifeboat, workload, next_image):
    made = [remember_and_save(lifeboat, workload, text, keep=2)["id"] for text in "ab"]
    upgrade(lifeboat, workload, next_image)
    made.append(remember_and_save(lifeboat, workload, "c", keep=2)["id"])
    assert [each for each in listed(lifeboat) if each.endswith("regular")] == [made[2], made[1]]


def test_a_restore_is_made_again_after_an_undo_and_otherwise_says_that_it_was_not(lifeboat, workload):
    remember_and_save(lifeboat, workload, "memory")
    workload.sh("echo damage > /sandbox/a.md")
    safety = restore(lifeboat, workload)["safety_backup_id"]
    for backup_id, text in ((safety, "damage"), ("latest", "memory"), (safety, "damage"), ("latest", "memory")):
        restore(lifeboat, workload, backup_id=backup_id)
        assert workload.sh("cat /sandbox/a.md") == text
    workload.sh("echo newer > /sandbox/a.md")
    said = restore(lifeboat, workload).warned
    assert "nothing was restored" in said
    assert "force" in said
    assert workload.sh("cat /sandbox/a.md") == "newer"


@pytest.mark.parametrize("log", ["app.log", "app-$round.log"], ids=["one-name", "dated"])
def test_log_rotations_hold_few_backups_and_never_displace_the_one_before_a_wipe(lifeboat, workload, tmp_path, log):
    lifeboat.options["restic"] = (repository := quick_repository(tmp_path)).option
    workload.sh("cd /sandbox; mkdir notes; for n in $(seq 20); do echo $n > notes/$n; done")
    before_wipe = remember_and_save(lifeboat, workload, "memory", keep=1)["id"]
    workload.sh("rm -r /sandbox/notes")
    lifeboat.ok("sandbox_backup", keep=1, **SANDBOX)
    for number in range(3):
        for change in (f"head -c 200000 /dev/urandom > {log}", "rm *.log; touch app.log"):
            workload.sh(f"cd /sandbox; round={number}; {change}")
            lifeboat.ok("sandbox_backup", keep=1, **SANDBOX)
    left = listed(lifeboat, restic=None)
    assert len(left) == 3
    assert left[-1] == before_wipe
    assert repository.backup_ids() == left


def test_restoring_a_backup_of_the_wiped_state_is_not_reported_as_a_success(lifeboat, workload):
    workload.sh("cd /sandbox; touch $(seq 20)")
    before_wipe = remember_and_save(lifeboat, workload, "memory")["id"]
    workload.sh("rm /sandbox/[0-9]*")
    lifeboat.ok("sandbox_backup", **SANDBOX)
    for _again in range(2):
        hint = lifeboat.fails("backup-ambiguous", "sandbox_restore", container_id=workload.id)["error"]["hint"]
        assert f"`backup_id: {before_wipe}`" in hint


def test_latest_skips_a_damaged_database(lifeboat, workload, tmp_path):
    with contextlib.closing(sqlite3.connect(file := tmp_path / "a.db")) as database:
        database.execute("CREATE TABLE rows (token)")
    made = []
    for content in (file.read_bytes(), file.read_bytes()[:4096] + b"x" * 4096):
        file.write_bytes(content)
        docker("cp", file, f"{workload.name}:/sandbox")
        made.append(lifeboat.ok("sandbox_backup", keep=1, **SANDBOX)["backup"]["id"])
    result = restore(lifeboat, workload)
    assert [result["backup"]["id"], *result["passed_over"]] == made
    assert "damaged database" in result.warned


def test_a_container_is_made_again_from_the_image_that_last_ran(lifeboat, workload, next_image):
    first = remember_and_save(lifeboat, workload, "memory")
    upgrade(lifeboat, workload, next_image)
    workload.sh("echo migrated > /sandbox/a.md")
    upgrade(lifeboat, workload, workload.image)
    restore(lifeboat, workload, backup_id=first["id"])
    workload.remove()
    result = lifeboat.ok("sandbox_restore", create=True, health=AT_ONCE)
    assert inspect(workload.name)["Image"] == first["image_id"]
    assert workload.sh("cat /sandbox/a.md") == "memory"
    assert workload.image in result["actions"][0]["detail"]

    upgrade(lifeboat, workload, next_image)
    workload.remove()
    assert next_image in lifeboat.ok("sandbox_restore", create=True, health=AT_ONCE).warned
    assert workload.sh("cat /etc/version /sandbox/a.md").split() == ["2", "memory"]


def test_a_container_that_cannot_join_one_of_its_networks_is_not_made(lifeboat, box, proxy, client):
    if client.api_version >= "1.44":
        pytest.skip("this engine creates a container on all its networks at once")
    box.run("--network=bridge")
    network = client.create_network(f"{box.name}-second")["Id"]
    docker("network", "connect", network, box.name)
    remember_and_save(lifeboat, box, "memory")
    docker("rm", "--force", box.name)
    proxy.on(r"POST /networks/.*/connect", refuse("no address is left"), times=math.inf)
    result = lifeboat.attempt("sandbox_restore", create=True, health=AT_ONCE)
    assert result["failed"]
    assert "no address is left" in result["msg"]
    assert docker("ps", "--all", "--quiet", "--filter", f"name={box.name}") == ""


def test_before_goes_by_the_order_of_making_when_the_clock_was_wrong(lifeboat, workload):
    def save(days):
        shift(lifeboat, days)
        return remember_and_save(lifeboat, workload, days)["id"]

    def chosen(days):
        shift(lifeboat, 0)
        before = datetime.now(timezone.utc) + timedelta(days=days)
        return restore(lifeboat, workload, before=before.isoformat(), check=True)["backup"]["id"]

    first, second, behind = save(-10), save(-8), save(-400)
    assert [chosen(-9), chosen(-7), chosen(1)] == [first, second, behind]
    _ahead, corrected = save(400), save(-3)
    assert [chosen(-4), chosen(-2)] == [second, corrected]


def test_the_timers_rules_outlive_the_file_beside_the_journal(lifeboat, workload):
    for day in range(-9, 0):
        shift(lifeboat, day)
        remember_and_save(lifeboat, workload, day, keep_daily=14)
    shift(lifeboat, 0)
    (journal_folders(workload.name)[0] / "retention.json").unlink()
    remember_and_save(lifeboat, workload, "by hand")
    assert len(listed(lifeboat)) == 10


@pytest.mark.usefixtures("archive_only")
def test_an_inconsistent_copy_fails_and_displaces_nothing_unless_it_is_accepted(lifeboat, workload, proxy):
    good = remember_and_save(lifeboat, workload, "memory", keep=1)["id"]
    numbers = itertools.count()
    options = {"keep": 1, "max_pause": 0, "timeout": 1, **SANDBOX}

    def rewrite(call):
        workload.sh(f"echo {next(numbers)} > /sandbox/table")
        call.relay()

    workload.sh("echo first > /sandbox/table")
    proxy.on(r"GET .*/archive\?path=/sandbox$", rewrite, times=math.inf)

    for _night in range(2):
        result = lifeboat.fails("backup-incomplete", "sandbox_backup", label="nightly", **options)

    assert result["error"]["reason"] == "unproven"
    assert "/sandbox/table" in result["msg"]
    assert listed(lifeboat) == [result["backup"]["id"], good]
    assert listed(lifeboat, "label") == [None, None]
    assert restore(lifeboat, workload, check=True)["backup"]["id"] == good
    accepted = lifeboat.ok("sandbox_backup", allow_unproven=True, **options)["backup"]["id"]
    assert listed(lifeboat) == [accepted, good]
    assert listed(lifeboat, backup_id="latest") == [accepted]


def test_hosts_that_create_one_repository_together_leave_one_key(box, tmp_path):
    repository, boxes = Repository(tmp_path), [Box(f"{box.name}-{number}", box.image) for number in range(3)]
    # Each waits here for the others, so that all find no repository.
    (together := tmp_path / "together").write_text(
        f"""#!/bin/sh
        if [ "$1" = init ]; then
            touch {tmp_path}/arrived.$$
            for n in $(seq 600); do [ $(ls {tmp_path}/arrived.* | wc -l) = 3 ] && break; sleep 0.1; done
        fi
        exec restic "$@"
        """
    )
    together.chmod(0o755)

    def back_up(each):
        each.run("--network=none")
        # One user's runs take turns at one address, which hosts cannot.
        (address := tmp_path / each.name).symlink_to(tmp_path)
        option = {**repository.option, "repository": f"{address}/repository", "executable": together}
        try:
            return Lifeboat(name=each.name, store=tmp_path / "store").ok("sandbox_backup", restic=option, **SANDBOX)
        finally:
            forget(each.name)

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(back_up, boxes))
    assert len(json.loads(repository.run("key", "list", "--json"))) == 1
    assert repository.backup_ids() == sorted((result["backup"]["id"] for result in results), reverse=True)


def test_a_key_that_is_removed_while_restic_reads_it_does_not_fail_the_call(lifeboat, tmp_path):
    repository = quick_repository(tmp_path)
    (unlucky := tmp_path / "unlucky").write_text(
        f"""#!/bin/sh
        mkdir {tmp_path}/failed-once 2>/dev/null || exec restic "$@"
        echo "Fatal: open {repository.directory}/keys/{"c" * 64}: no such file or directory" >&2
        exit 1
        """
    )
    unlucky.chmod(0o755)
    assert lifeboat.ok("sandbox_backup_info", restic={**repository.option, "executable": unlucky})["backups"] == []
    assert (tmp_path / "failed-once").exists()


def test_a_repository_with_keys_that_do_not_fit_is_named_as_such(lifeboat, tmp_path):
    repository = quick_repository(tmp_path)
    (tmp_path / "other").mkdir()
    (repository.directory / "config").unlink()
    shutil.copy(quick_repository(tmp_path / "other").directory / "config", repository.directory)
    error = lifeboat.fails("restic-failed", "sandbox_backup_info", restic=repository.option)["error"]
    assert error["reason"] == "mismatched-keys"
    assert "restic init" in error["hint"]
