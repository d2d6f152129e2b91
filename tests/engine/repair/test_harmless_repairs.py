"""Automatic repairs make nothing worse."""

import subprocess

import pytest
from support import collection
from support.containers import redis
from support.containers.plain import docker, inspect
from support.containers.proxy import kill_before
from support.preloads.shifted_clock import shift
from support.scenes import AT_ONCE, only
from support.waiting import free_port, wait_until

PING = {"command": ["redis-cli", "ping"], "settle": 0}


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def serve(box, redis_image, port):
    def run(*flags):
        container = box.run(f"--publish=127.0.0.1:{port}:6379", *flags, image=redis_image, command=redis.SERVER)
        wait_until(lambda: redis.ask(port, "PING") == "+PONG", "Redis")
        return container

    return run


def outcome(lifeboat, **options):
    return only(lifeboat.attempt("sandbox_recover", **{"health": AT_ONCE, **options}))["outcome"]


def has_exited(container):
    return wait_until(lambda: inspect(container)["State"]["Status"] == "exited", "the container to exit")


def test_nothing_is_stopped_for_a_check_that_cannot_run(lifeboat, serve, proxy):
    old = serve("--health-cmd=curl -f http://localhost || exit 1", "--health-interval=100ms", "--health-retries=1")
    wait_until(lambda: inspect(old)["State"]["Health"]["Status"] == "unhealthy", "the engine's verdict")
    calls = [
        ("sandbox_recover", {}),
        ("sandbox_recover", {"health": {"command": ["pg_isready"]}}),
        ("sandbox_recreate", {"container_id": old}),
    ]
    for module, options in calls:
        result = lifeboat.fails("agent-health-unknown", module, timeout=1, **options)
        assert result["error"]["reason"] == "check-cannot-run"
    assert proxy.changes == []


@pytest.mark.parametrize("storage", ["layer", "volume"])
def test_a_repair_that_fails_loses_no_acknowledged_write(lifeboat, box, serve, port, storage):
    old = serve(*([f"--volume={box.name}:/data"] if storage == "volume" else []))
    with redis.writing(port) as acknowledged:
        assert outcome(lifeboat, health={"command": ["false"]}, timeout=2) == "rolled_back"
        wait_until(lambda: redis.ask(port, "PING") == "+PONG", "Redis")
    stored = {int(number) for number in box.sh("redis-cli smembers written").split()}
    assert box.id == old
    assert len(acknowledged) > 20
    assert set(acknowledged) - stored == set()


def test_a_recreate_that_failed_is_not_made_again_until_something_has_changed(lifeboat, box):
    box.run()
    lifeboat.options.update(health={"command": ["test", "-e", "/etc/mended"], "settle": 0}, timeout=1)
    assert only(lifeboat.attempt("sandbox_recover"))["outcome"] == "rolled_back"

    again = lifeboat.fails("agent-unhealthy", "sandbox_recover")

    assert again.verbs == ["restart"]
    assert again["error"]["reason"] == "recreate-failed-before"
    box.sh("touch /etc/mended")
    assert only(lifeboat.ok("sandbox_recover"))["outcome"] == "healthy"
    box.sh("rm /etc/mended")
    assert only(lifeboat.attempt("sandbox_recover"))["outcome"] == "rolled_back"


def test_a_server_that_is_frozen_is_unhealthy_and_no_probe_stays_behind(lifeboat, box, serve, port):
    old = serve("--stop-timeout=1")
    docker("kill", "--signal=STOP", old)
    for check in (PING, {"http": {"port": 6379}}):
        described = only(lifeboat.ok("sandbox_info", health={**check, "timeout": 0.5}))
        assert described["error"]["reason"] == "silent"
        assert described["plan"] == ["restart"]
    assert "redis-cli" not in docker("top", old)

    result = lifeboat.ok("sandbox_recover", health={**PING, "timeout": 2}, timeout=3)

    assert result.verbs == ["restart"]
    assert redis.ask(port, "PING") == "+PONG"
    assert "was killed" in result.warned


def test_a_replacement_is_proven_at_once_however_seldom_the_engine_checks(lifeboat, serve):
    old = serve("--health-cmd=redis-cli ping", "--health-interval=300s")
    assert lifeboat.ok("sandbox_recreate", container_id=old, health=AT_ONCE)["transaction"]["state"] == "committed"


def test_a_slow_shutdown_gets_its_time(lifeboat, box):
    script = (
        "trap 'sleep 11; echo flushed > /sandbox/record; exit 0' TERM; touch /up; while :; do sleep 60 & wait; done"
    )
    box.run(command=["sh", "-c", script])
    box.wait_for("/up")
    result = lifeboat.ok("sandbox_backup", consistency="cold", timeout=60, health=AT_ONCE)
    assert result["backup"]["consistency"] == "cold"
    assert "killed" not in result.warned
    assert box.sh("cat /sandbox/record") == "flushed"


def test_a_job_that_has_finished_is_not_run_again(lifeboat, box):
    old = box.run(command=["sh", "-c", "echo run >> /sandbox/runs"])
    has_exited(old)

    def runs():
        return docker("cp", f"{old}:/sandbox/runs", "-").count("run\n")

    # The engine may have forgotten the run by now, and then it takes one more to see that it is a job.
    assert outcome(lifeboat, health={"settle": 3}) == "stopped"
    seen = runs()
    assert seen <= 2
    assert outcome(lifeboat) == "stopped"
    assert runs() == seen
    assert box.all() == [old]
    assert lifeboat.ok("sandbox", health={"settle": 3}).verbs == ["start"]
    assert runs() == seen + 1
    assert box.all() == [old]
    assert outcome(lifeboat) == "stopped"
    assert runs() == seen + 1


def test_unattended_runs_leave_a_container_down_that_a_person_stopped_against_its_policy(lifeboat, box):
    docker("stop", box.run("--restart=unless-stopped"))
    assert outcome(lifeboat, backoff={}) == "stopped"
    assert outcome(lifeboat) == "repaired"


def test_another_users_open_recreate_is_not_disturbed(lifeboat, box, proxy):
    old = box.run()
    proxy.on("PUT /containers/", kill_before)
    box.sh("echo memory > /sandbox/a.md")
    lifeboat.fails("transaction-abandoned", "sandbox_recreate", container_id=old)
    # To any other user, root too, there is no journal.
    (directory,) = collection.journal_folders(box.name)
    hidden = directory.rename(directory.with_name(f"hidden-{directory.name}"))
    try:
        assert outcome(lifeboat) == "deferred"
        lifeboat.fails("sandbox-busy", "sandbox")
        lifeboat.fails("sandbox-busy", "sandbox_recreate", container_id=box.id)
        assert inspect(box.name)["State"]["Status"] == "created"
    finally:
        collection.forget(box.name)
        hidden.rename(directory)
    assert outcome(lifeboat) == "repaired"
    assert box.sh("cat /sandbox/a.md") == "memory"


@pytest.mark.parametrize(
    ("end", "status", "days_ahead_of_the_engine"),
    [("crash", "running", 0), ("stop", "exited", 0), ("forced stop", "exited", -1), ("forced stop", "exited", 1)],
)
def test_after_a_restore_it_runs_unless_it_was_stopped_on_purpose(lifeboat, box, end, status, days_ahead_of_the_engine):
    shift(lifeboat, days_ahead_of_the_engine)
    old = box.run(command=["sh", "-c", "trap 'exit 0' TERM; until [ -e /sandbox/poison ]; do sleep 0.1; done; exit 3"])
    lifeboat.ok("sandbox_backup")
    box.sh("touch /sandbox/poison" if end == "crash" else "touch /sandbox/later")
    if end == "crash":
        has_exited(old)
    else:
        # With no time to stop, its exit status is that of a crash, and only the engine's events tell them apart.
        docker("stop", "--time", 0 if end == "forced stop" else 10, old)
    lifeboat.ok("sandbox_restore", container_id=old, health=AT_ONCE)
    assert inspect(old)["State"]["Status"] == status


def test_a_container_that_is_removed_when_it_stops_has_a_copy(lifeboat, box, proxy):
    old = box.run()
    box.sh("echo memory > /sandbox/a.md")

    def stop_and_remove(call):
        call.perform()
        subprocess.run(["docker", "rm", old], check=True, capture_output=True)
        call.deliver()

    proxy.on("/stop", stop_and_remove)
    assert lifeboat.attempt("sandbox_backup", consistency="cold")["failed"]

    (copy,) = lifeboat.ok("sandbox_backup_info")["backups"]
    lifeboat.ok("sandbox_restore", create=True, backup_id=copy["id"], health=AT_ONCE)
    assert box.sh("cat /sandbox/a.md") == "memory"


def test_a_stop_that_the_container_comes_through_leaves_no_copy(lifeboat, box):
    box.run()
    for state in ("restarted", "stopped", "started"):
        lifeboat.ok("sandbox", state=state, health=AT_ONCE)
    assert lifeboat.ok("sandbox_backup_info")["backups"] == []
