"""Default backups of real databases under load. A drill starts each on its restored copy, and checks the data."""

import shutil

import pytest
from support.containers import postgres
from support.containers.images import build_image, program_files
from support.containers.ledger import LEDGER, TRANSFER
from support.containers.plain import docker, inspect
from support.containers.redis import SERVER
from support.hosts.unprivileged import become
from support.waiting import wait_until

BACKUPS = [1, pytest.param(50, marks=pytest.mark.full_size)]
IS_WHOLE = "SELECT max(money) = n AND sum(money) = 0 AND n >= {} FROM accounts, (SELECT count(*) AS n FROM commits);"


def save_and_drill(lifeboat, health, **options):
    backup = lifeboat.ok("sandbox_backup", **options)["backup"]
    assert backup["consistency"] == "live"
    assert lifeboat.ok("sandbox_drill", start=True, health=health, timeout=120)["drill"]["healthy_by"]
    return backup


@pytest.mark.parametrize("backups", BACKUPS)
def test_postgresql_under_pgbench_restores_to_balances_that_add_up(lifeboat, box, client, image_tag, account, backups):
    become(lifeboat, account)
    postgres.start_under_load(box, postgres.build_postgres_image(client, image_tag("postgres")), scale=1)
    for _run in range(backups):
        save_and_drill(lifeboat, postgres.balances_add_up(postgres.transactions(box.name)))
    assert box.sh("pidof pgbench")


@pytest.mark.parametrize("backups", BACKUPS)
def test_redis_that_rewrites_its_log_restores_to_a_prefix_of_its_writes(lifeboat, box, redis_image, backups):
    box.run("--volume=/data", "--stop-timeout=1", image=redis_image, command=SERVER)
    wait_until(lambda: box.sh("redis-cli ping || true") == "PONG", "Redis to answer")
    writer = "n=0; while usleep 5000; do n=$((n + 1)); echo RPUSH written $n; done | redis-cli"
    docker("exec", "--detach", box.name, "sh", "-c", writer)
    docker("exec", "--detach", box.name, "redis-cli", "-r", "-1", "-i", "0.05", "BGREWRITEAOF")
    wait_until(lambda: int(box.sh("redis-cli llen written")), "a write")
    for _run in range(backups):
        acknowledged = box.sh("redis-cli llen written")
        is_prefix = f'n=$(redis-cli llen written); test "$(redis-cli lindex written -1)" = $n -a $n -ge {acknowledged}'
        save_and_drill(lifeboat, {"command": ["sh", "-c", is_prefix], "settle": 0})
    assert int(box.sh("ls /data/appendonlydir/*base* | head -1 | tr -dc 0-9")) > 1, "it never rewrote its log"


@pytest.mark.parametrize("backups", [1, pytest.param(20, marks=pytest.mark.full_size)])
@pytest.mark.parametrize(
    ("program", "setup", "options"),
    [
        ("sqlcipher", "PRAGMA key='open sesame';", {}),
        ("sqlite3", "PRAGMA journal_mode=delete;", {}),
        ("sqlite3", "PRAGMA journal_mode=wal; PRAGMA wal_autocheckpoint=20;", {"max_pause": 0, "timeout": 30}),
    ],
    ids=["sqlcipher", "rollback-journal", "write-ahead-log-with-no-pause"],
)
def test_sqlite_has_whole_transactions_and_its_writer_sees_no_error(
    lifeboat, box, client, image_tag, program, setup, options, backups
):
    assert shutil.which(program), f"this test needs {program}"
    files = program_files(shutil.which(program), f"/usr/bin/{program}")
    box.run(image=build_image(client, image_tag(program), files=files))
    # It has no busy timeout, and ends at its first error.
    statements = f'echo "{setup} {LEDGER}"; while usleep 20000; do echo "{TRANSFER} SELECT \'done\';"; done'
    docker("exec", "--detach", box.name, "sh", "-c", f"({statements}) | {program} -bail /sandbox/a.db > /tmp/log")
    wait_until(lambda: box.sh("grep -s done /tmp/log || true"), "a commit")
    started = inspect(box.name)["State"]["StartedAt"]
    for _run in range(backups):
        query = setup + IS_WHOLE.format(box.sh("grep -c done /tmp/log"))
        health = {"command": ["sh", "-c", f'{program} /sandbox/a.db "$0" | tail -1 | grep -qx 1', query], "settle": 0}
        backup = save_and_drill(lifeboat, health, paths=["/sandbox"], **options)
        assert not (options and backup["paused_seconds"])
    assert box.sh(f"pidof {program}")
    assert inspect(box.name)["State"]["StartedAt"] == started
