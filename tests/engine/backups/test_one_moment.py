"""A live backup says so if files were rewritten or removed while it was made, and only then."""

import math

import pytest
from support.containers.plain import docker, inspect
from support.containers.proxy import refuse
from support.containers.redis import SERVER, ask, writing
from support.waiting import wait_until

READING = r"GET .*/archive\?path=/data$"


def before_each_reading(proxy, box, script, times=math.inf):
    def act(call):
        box.sh(f"cd /data; n=$(ls /tmp | wc -l); touch /tmp/$n; {script}")
        call.relay()

    proxy.on(READING, act, times=times)


def verdict(lifeboat):
    backup = (result := lifeboat.attempt("sandbox_backup"))["backup"]
    assert result.code == ("backup-incomplete" if backup["consistency"] == "unproven" else None)
    return backup["consistency"], backup["not_carried"].get("one_moment", [])


@pytest.fixture
def data(box):
    box.run("--volume=/data")
    box.sh("cd /data; echo first > log; echo 9 > counter; for n in 0 1 2 3 4; do echo job > job$n; done")


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("echo $n > counter; touch -d 2020-01-01 counter", "/data/counter"),
        ("seq $n $((n * 2 + 5)) > counter", "/data/counter"),
        ("rm job$n", "/data/job3"),
        ("echo $n > /etc/motd", "/etc/motd"),
    ],
    ids=["with its size and time", "and longer", "removed", "in the writable layer"],
)
@pytest.mark.sweep
def test_a_file_that_is_rewritten_during_each_copy_is_named(lifeboat, box, proxy, script, named):
    before_each_reading(proxy, box, script)
    assert verdict(lifeboat) == ("unproven", [named])


@pytest.mark.usefixtures("data")
def test_growth_and_runtime_files_do_not_count(lifeboat, box, proxy):
    before_each_reading(proxy, box, "echo more >> log; echo new > new$n; echo $n | tee app.pid /tmp/0 > /run/state")
    assert verdict(lifeboat) == ("live", [])


@pytest.mark.usefixtures("data")
def test_a_copy_that_met_one_rewrite_is_made_again(lifeboat, box, proxy):
    before_each_reading(proxy, box, "echo $n > counter", times=2)
    assert verdict(lifeboat) == ("live", [])
    assert not lifeboat.ok("sandbox_restore", container_id=box.id, check=True)["changed"]


def test_redis_is_saved_while_its_log_grows_and_not_while_it_rewrites_it(lifeboat, box, proxy, redis_image):
    box.run("--publish=127.0.0.1::6379", "--volume=/data", "--stop-timeout=1", image=redis_image, command=SERVER)
    port = int(inspect(box.name)["NetworkSettings"]["Ports"]["6379/tcp"][0]["HostPort"])
    wait_until(lambda: ask(port, "SADD written first") == ":1", "Redis to answer")

    def rewrite(call):
        before = box.sh("ls /data/appendonlydir/*base*")
        wait_until(lambda: ask(port, "BGREWRITEAOF").startswith("+"), "a rewrite to begin")
        wait_until(lambda: before not in box.sh("ls /data/appendonlydir/*"), "the rewrite to end")
        call.relay()

    with writing(port) as acknowledged:
        wait_until(lambda: acknowledged, "a write")
        promised, sound = len(acknowledged), lifeboat.ok("sandbox_backup")["backup"]
        proxy.on(READING, rewrite, times=math.inf)
        consistency, named = verdict(lifeboat)
    assert sound["consistency"] == "live"
    assert consistency == "unproven"
    assert "/data/appendonlydir/appendonly.aof.manifest" in named
    proxy.rules.clear()
    answers = {"command": ["redis-cli", "ping"], "settle": 0}
    lifeboat.ok("sandbox_restore", container_id=box.id, backup_id=sound["id"], health=answers)
    assert promised < int(docker("exec", box.name, "redis-cli", "scard", "written")) <= len(acknowledged)


def test_directories_that_come_and_go_in_tmp_fail_no_backup(lifeboat, box, proxy):
    churn = "trap 'exit 0' TERM; while :; do mkdir -p /tmp/a/b/c /tmp/a/d/e /tmp/f/g; rm -r /tmp/a /tmp/f; done"
    box.run(command=("sh", "-c", churn))
    # The engine's own words when it loses that race, which it does only now and then.
    proxy.on(
        "GET .*/changes", refuse("open /var/lib/docker/overlay2/x/merged/tmp/a: no such file or directory"), times=3
    )
    for run in range(3):
        box.sh(f"echo {run} > /sandbox/a.md")
        assert lifeboat.ok("sandbox_backup")["backup"]["consistency"] == "live"
