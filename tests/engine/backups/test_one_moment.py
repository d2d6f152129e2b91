"""A live backup is of one moment, by a pause if need be. If it cannot be, it says so."""

import math

import pytest
from support.collection import journal_folders
from support.containers.plain import docker, inspect
from support.containers.proxy import kill_after, refuse
from support.containers.trees import inside
from support.storage.backups import listed, saved_files
from support.waiting import wait_until

READING = r"GET .*/archive\?path=/data$"
NO_PAUSE = {"max_pause": 0, "timeout": 1}
# The second file never runs ahead of the first, and falls behind by one at most.
RESTLESS = "cd /data; n=0; while :; do n=$((n + 1)); echo $n > next; mv next a; cp a next; mv next z; done"


def verdict(lifeboat, **options):
    backup = (result := lifeboat.attempt("sandbox_backup", **options))["backup"]
    assert result.code == ("backup-incomplete" if backup["consistency"] == "unproven" else None)
    return backup["consistency"], backup["not_carried"].get("one_moment", [])


@pytest.fixture
def data(box):
    box.run("--volume=/data")
    box.sh("cd /data; echo first > log; echo 9 > counter; for n in $(seq 0 20); do echo job > job$n; done")


@pytest.fixture
def restless(lifeboat, box, data):
    box.sh("echo > /data/m")
    lifeboat.preload = ["support.preloads.never_at_rest", box.name, "/data/m"]
    docker("exec", "--detach", box.name, "sh", "-c", RESTLESS)
    box.wait_for("/data/z")


def status(box):
    return inspect(box.name)["State"]["Status"]


@pytest.mark.needs_root
@pytest.mark.usefixtures("restless")
def test_a_container_that_never_rests_is_paused_for_the_last_pass(lifeboat, box):
    backup = lifeboat.ok("sandbox_backup")["backup"]
    assert backup["consistency"] == "live"
    assert 0 < backup["paused_seconds"] < 10
    assert status(box) == "running"
    files = saved_files(backup)
    assert int(files["data/a"]) - int(files["data/z"]) in (0, 1)


@pytest.mark.needs_root
@pytest.mark.usefixtures("restless")
@pytest.mark.parametrize("obstacle", ["forbidden", "refused"])
def test_without_a_pause_such_a_copy_fails_and_names_the_files(lifeboat, box, proxy, obstacle):
    proxy.on("POST .*/pause", refuse("pause is not supported on this cgroup"), times=math.inf)
    consistency, named = verdict(lifeboat, **NO_PAUSE if obstacle == "forbidden" else {})
    assert consistency == "unproven"
    assert named
    assert set(named) <= {"/data/a", "/data/m", "/data/next", "/data/z"}
    assert any("/pause" in line for line in proxy.requests) == (obstacle == "refused")
    assert listed(lifeboat, "verified", verify=True) == [True]


@pytest.mark.needs_root
@pytest.mark.usefixtures("restless")
def test_a_pause_ends_after_max_pause_even_if_the_backup_hangs(lifeboat, box, proxy):
    def hang_until_it_continues(call):
        call.perform()
        assert status(box) == "paused"
        wait_until(lambda: status(box) == "running", "the pause to end")
        seen.append("running")
        call.deliver()

    seen = []
    proxy.on("POST .*/pause", hang_until_it_continues)
    assert verdict(lifeboat, max_pause=2)[0] == "unproven"
    assert seen == ["running"]


@pytest.mark.needs_root
@pytest.mark.usefixtures("restless")
def test_a_kill_leaves_no_container_paused(lifeboat, box, proxy):
    proxy.on("POST .*/pause", kill_after)
    lifeboat.fails("transaction-abandoned", "sandbox_backup")
    assert status(box) == "running"

    # If its watchdog is killed too, the journal tells the next run.
    docker("pause", box.name)
    assert "settle" in lifeboat.ok("sandbox_backup").verbs
    assert status(box) == "running"
    (directory,) = journal_folders(box.name)
    assert '"quiesced": null' in (directory / "journal.json").read_text()


def test_a_container_that_someone_has_paused_stays_paused(lifeboat, box, data):
    docker("pause", box.name)
    assert verdict(lifeboat) == ("live", [])
    assert status(box) == "paused"


@pytest.mark.usefixtures("data")
def test_growth_and_runtime_files_need_no_pause(lifeboat, box):
    churn = "cd /data; while :; do echo more >> log; n=$((n + 1)); echo $n | tee app.pid /tmp/0 > /run/state; done"
    docker("exec", "--detach", box.name, "sh", "-c", churn)
    box.wait_for("/run/state")
    backup = lifeboat.ok("sandbox_backup")["backup"]
    assert (backup["consistency"], backup["paused_seconds"]) == ("live", 0)
    first, *others = saved_files(backup)["data/log"].splitlines()
    assert (first, set(others)) == (b"first", {b"more"})


@pytest.mark.usefixtures("data")
def test_files_that_grow_together_are_saved_at_the_lengths_of_one_moment_with_no_pause(lifeboat, box):
    # They are far apart in a pass, and the first is never behind the last.
    box.sh("cd /data; mkdir a m z; cd m; seq 3000 | xargs touch")
    docker("exec", "--detach", box.name, "sh", "-c", "cd /data; while :; do echo >> a/log; echo >> z/log; done")
    box.wait_for("/data/z/log")
    for _run in range(3):
        files = saved_files(lifeboat.ok("sandbox_backup", max_pause=0, timeout=30)["backup"])
        assert len(files["data/a/log"]) - len(files["data/z/log"]) in (0, 1)


def before_each_reading(proxy, box, script, times=math.inf):
    def act(call):
        box.sh(f"cd /data; n=$(ls /tmp | wc -l); touch /tmp/$n; {script}")
        call.relay()

    proxy.on(READING, act, times=times)


@pytest.mark.usefixtures("data", "archive_only")
@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("echo $((n % 9)) > counter; touch -d 2020-01-01 counter", "/data/counter"),
        ("seq $n $((n * 2 + 5)) > counter", "/data/counter"),
        ("rm job$n", "/data/job"),
        ("echo $n > /etc/motd", "/etc/motd"),
    ],
    ids=["with its size and time", "and longer", "removed", "in the writable layer"],
)
@pytest.mark.sweep
def test_with_no_view_a_file_that_is_rewritten_during_each_pass_is_named(lifeboat, box, proxy, script, named):
    before_each_reading(proxy, box, script)
    consistency, (found,) = verdict(lifeboat, **NO_PAUSE)
    assert (consistency, found.rstrip("0123456789")) == ("unproven", named)


@pytest.mark.usefixtures("data", "archive_only")
def test_with_no_view_growth_and_one_rewrite_are_no_obstacle(lifeboat, box, proxy):
    before_each_reading(proxy, box, "echo more >> log; test $n -gt 2 || echo $n > counter")
    backup = lifeboat.ok("sandbox_backup", **NO_PAUSE)["backup"]
    assert (backup["consistency"], saved_files(backup)["data/counter"]) == ("live", b"2\n")


@pytest.mark.usefixtures("data", "archive_only")
def test_with_no_view_and_no_pause_a_log_and_the_new_files_that_it_names_are_unproven(lifeboat, box, proxy):
    before_each_reading(proxy, box, "echo > blob$n; echo blob$n >> log")
    consistency, named = verdict(lifeboat, **NO_PAUSE)
    assert (consistency, [path.rstrip("0123456789") for path in named]) == ("unproven", ["/data/blob", "/data/log"])


@pytest.mark.usefixtures("data", "archive_only")
def test_a_log_is_never_saved_without_a_new_file_that_it_names(lifeboat, box, proxy):
    def write_the_file_behind_the_reader(call):
        call.perform()
        box.sh("echo blob > /data/blob")
        call.deliver()

    # As a pass sees it that has gone by the place of `blob` before both are written.
    before_each_reading(proxy, box, "true", times=1)
    proxy.on(READING, lambda call: (box.sh("echo blob >> /data/log"), write_the_file_behind_the_reader(call)))
    files = saved_files(lifeboat.ok("sandbox_backup")["backup"])
    assert (files["data/log"], files.get("data/blob")) == (b"first\nblob\n", b"blob\n")


@pytest.mark.needs_root
@pytest.mark.usefixtures("data", "archive_only")
def test_with_no_view_a_reading_that_a_change_cuts_short_is_repeated(lifeboat, box, proxy, client):
    box.sh("head -c 100000 /dev/urandom > /data/a")
    # As the engine sends it when a file shrinks under its hands.
    reply = b"HTTP/1.1 200 OK\r\nContent-Length: 2048\r\n\r\n" + b"".join(client.get_archive(box.id, "/data")[0])[:2048]
    cut = proxy.on(READING, lambda call: call.client.sendall(reply), times=3)
    files = saved_files(lifeboat.ok("sandbox_backup")["backup"])
    assert len(cut.hits) == 3
    assert (files["data/a"], files["data/log"]) == (inside(box.name, "/data/a").read_bytes(), b"first\n")


def test_directories_that_come_and_go_in_tmp_fail_no_backup(lifeboat, box):
    churn = "trap 'exit 0' TERM; while :; do mkdir -p /tmp/a/b/c /tmp/a/d/e /tmp/f/g; rm -r /tmp/a /tmp/f; done"
    box.run(command=("sh", "-c", churn))
    for run in range(3):
        box.sh(f"echo {run} > /sandbox/a.md")
        assert verdict(lifeboat) == ("live", [])
    assert set(listed(lifeboat, "verified", verify=True)) == {True}


@pytest.mark.usefixtures("data", "archive_only")
def test_with_no_view_the_list_of_changes_is_asked_for_again_if_a_directory_vanishes(lifeboat, proxy):
    # The engine's own words when it loses that race.
    lost = proxy.on("GET .*/changes", refuse("open /var/lib/docker/x/merged/tmp/a: no such file or directory"), times=3)
    assert verdict(lifeboat) == ("live", [])
    assert len(lost.hits) == 3
