"""Backups of SQLite databases that are being written."""

import contextlib
import math
import shutil
import sqlite3
from pathlib import Path

import pytest
from support.containers.images import build_image, program_files
from support.containers.ledger import LEDGER, TRANSFER
from support.containers.plain import docker, inspect
from support.hosts.unprivileged import become
from support.openshell import steps
from support.scenes import AT_ONCE, MEMORY, recalled, remember
from support.storage.backups import SANDBOX, listed, saved_files

MODES = ("wal", "delete", "truncate", "persist")
WORKLOAD = f"""#!/bin/sh
trap 'exit 0' TERM
cd /sandbox
for mode in {" ".join(MODES)}; do
    {{
        echo ".timeout 20000"; echo "PRAGMA journal_mode=$mode; PRAGMA wal_autocheckpoint=20; {LEDGER}"
        while usleep 20000; do echo "{TRANSFER} SELECT count(*) FROM commits;"; done
    }} | sqlite3 -bail "$mode.db" > "/tmp/$mode" &
done
while usleep 20000; do
    echo line >> growing.log; n=$((n + 1)); echo churn > "/tmp/$n"; rm -f "/tmp/$((n - 3))"
done &
wait
"""


def commits_in(backup, path, directory):
    """Return the commits in the saved database. Fail unless it is intact and consistent."""
    directory.mkdir()
    for name, content in saved_files(backup).items():
        if name.startswith(path[1:]):
            (directory / Path(name).name).write_bytes(content)
    with contextlib.closing(sqlite3.connect(directory / Path(path).name)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        (count,) = database.execute("SELECT count(*) FROM commits").fetchone()
        assert database.execute("SELECT max(money), sum(money) FROM accounts").fetchone() == (count, 0)
    return count


@pytest.mark.parametrize("backups", [2, pytest.param(40, marks=pytest.mark.full_size)])
def test_a_live_backup_holds_consistent_databases_while_files_churn(
    lifeboat, box, client, image_tag, tmp_path, backups
):
    files = {"/app": (WORKLOAD, 0o755), **program_files(shutil.which("sqlite3"), "/usr/bin/sqlite3")}
    box.run(image=build_image(client, image_tag("ledger"), files=files), command=["/app"])
    box.sh(f"for mode in {' '.join(MODES)}; do until grep -qs 1 /tmp/$mode; do sleep 0.05; done; done")
    started = inspect(box.name)["State"]
    for run in range(backups):
        acknowledged = {mode: int(box.sh(f"grep -c '^[0-9]' /tmp/{mode}")) for mode in MODES}
        backup = lifeboat.ok("sandbox_backup", outside_changes="ignore", **SANDBOX)["backup"]
        assert [database["copy"] for database in backup["databases"]] == ["quiet"] * len(MODES)
        for mode in MODES:
            assert commits_in(backup, f"/sandbox/{mode}.db", tmp_path / f"{run}-{mode}") >= acknowledged[mode]
    assert inspect(box.name)["State"] == started
    assert box.sh("pidof sqlite3 | wc -w") == str(len(MODES)), "a writer was locked out"


class Ledger:
    """A database in a directory of the host, which is the container's state, and whose writer is the test."""

    def __init__(self, directory, mode):
        self.directory, self.mount = directory, f"--volume={directory}:/data"
        directory.mkdir()
        self.connection = sqlite3.connect(directory / "a.db", check_same_thread=False, isolation_level=None)
        self.connection.executescript(f"PRAGMA synchronous=OFF; PRAGMA journal_mode={mode}; {LEDGER}")

    def write_before_each_reading(self, proxy):
        def write(call):
            self.connection.executescript(TRANSFER)
            call.relay()

        proxy.on(r"GET .*/archive\?path=/data", write, times=math.inf)


@pytest.fixture
def ledger(request, tmp_path):
    made = Ledger(tmp_path / "data", getattr(request, "param", "delete"))
    yield made
    made.connection.close()


def save(lifeboat, **options):
    options = {"paths": ["/data"], "outside_changes": "ignore", "allow_unproven": True, "timeout": 2, **options}
    return lifeboat.ok("sandbox_backup", **options)


def how(result):
    (database,) = result["backup"]["databases"]
    return result["backup"]["consistency"], database["copy"], database["check"]


@pytest.mark.usefixtures("archive_only")
@pytest.mark.parametrize("ledger", ["wal"], indirect=True)
def test_a_log_that_only_grows_is_no_obstacle(lifeboat, box, proxy, ledger, tmp_path):
    box.run(ledger.mount)
    ledger.write_before_each_reading(proxy)
    assert how(result := save(lifeboat)) == ("live", "quiet", "ok")
    assert commits_in(result["backup"], "/data/a.db", tmp_path / "out") >= 1


@pytest.mark.usefixtures("archive_only")
def test_a_backup_says_so_if_a_writer_on_the_host_never_rests(lifeboat, box, proxy, ledger):
    box.run(ledger.mount)
    ledger.write_before_each_reading(proxy)
    result = save(lifeboat)
    assert how(result)[:2] == ("unproven", "unproven")
    assert "/data/a.db" in result.warned


def test_a_transaction_that_is_half_written_is_not_in_the_copy(lifeboat, box, ledger, tmp_path):
    box.run(ledger.mount)
    ledger.connection.executescript(f"{TRANSFER} PRAGMA cache_size=2; BEGIN; UPDATE accounts SET money = 99;")
    assert how(result := save(lifeboat)) == ("live", "quiet", "ok")
    assert commits_in(result["backup"], "/data/a.db", tmp_path / "out") == 1


@pytest.mark.parametrize("ledger", ["memory"], indirect=True)
def test_a_half_written_transaction_with_no_journal_file_is_not_reported_as_consistent(lifeboat, box, ledger, tmp_path):
    box.run(ledger.mount)
    ledger.connection.executescript(f"{TRANSFER} PRAGMA cache_size=2; BEGIN; UPDATE accounts SET money = 99;")
    assert how(save(lifeboat))[:2] == ("unproven", "unproven")
    ledger.connection.execute("ROLLBACK")
    assert how(result := save(lifeboat))[0] == "live"
    assert commits_in(result["backup"], "/data/a.db", tmp_path / "out") == 1


def test_an_idle_database_is_consistent_whatever_else_the_host_has_locked(lifeboat, box, ledger, account):
    become(lifeboat, account)
    box.run("--volume=/data")
    docker("cp", ledger.directory / "a.db", f"{box.name}:/data")
    ledger.connection.execute("BEGIN EXCLUSIVE")
    assert how(save(lifeboat)) == ("live", "quiet", "ok")


@pytest.mark.parametrize("ledger", ["wal"], indirect=True)
def test_reading_a_database_is_no_change_and_writing_it_is(lifeboat, box, ledger):
    box.run(ledger.mount)
    assert save(lifeboat)["changed"]
    ledger.connection.execute("SELECT * FROM accounts").fetchall()
    assert not save(lifeboat)["changed"]
    ledger.connection.executescript(TRANSFER)
    assert save(lifeboat)["changed"]


@pytest.mark.parametrize("is_stopped", [False, True], ids=["a page, live", "the schema, cold"])
def test_a_damaged_database_is_saved_with_a_warning_and_never_displaces_an_intact_one(
    lifeboat, box, ledger, is_stopped
):
    box.run(ledger.mount)
    good, content = save(lifeboat)["backup"]["id"], (ledger.directory / "a.db").read_bytes()
    if is_stopped:
        docker("kill", box.name)
        (ledger.directory / "a.db").write_bytes(content.replace(b"CREATE TABLE", b"CREATE TEBLA"))
    else:
        (ledger.directory / "a.db").write_bytes(content[:4096] + b"\xff" * 4096 + content[8192:])
    result = save(lifeboat, keep=1)
    assert how(result)[2] == "damaged"
    assert "integrity check" in result.warned
    assert listed(lifeboat) == [result["backup"]["id"], good]
    assert listed(lifeboat, "verified", verify=True) == [False, True]
    lifeboat.fails("database-damaged", "sandbox_drill")


def test_a_cold_backup_stops_the_container_only_for_a_changed_state(lifeboat, box, proxy):
    box.run("--restart=always")
    before, cold = box.outline(), {"consistency": "cold", "health": AT_ONCE, **SANDBOX}
    assert lifeboat.ok("sandbox_backup", **SANDBOX)["backup"]["consistency"] == "live"
    planned = lifeboat.ok("sandbox_backup", check=True, **cold)
    assert planned.verbs == ["restart", "save"]
    assert proxy.changes == []
    done = lifeboat.ok("sandbox_backup", **cold)
    assert done.verbs == planned.verbs
    assert done["backup"]["consistency"] == "cold"
    assert box.outline() == before
    proxy.requests.clear()
    assert lifeboat.ok("sandbox_backup", **cold)["changed"] is False
    assert proxy.changes == []
    box.remove()
    lifeboat.ok("sandbox_restore", create=True, health=AT_ONCE)
    assert inspect(box.name)["HostConfig"]["RestartPolicy"]["Name"] == "always"


def test_a_sandbox_is_stopped_only_for_a_cold_backup_and_only_by_openshell(nemo, running, gateway, proxy):
    (container,) = running.containers()
    remember(container)
    nemo.options["docker_host"] = proxy.url
    nemo.ok("sandbox_forward")
    assert nemo.ok("sandbox_backup")["backup"]["consistency"] == "live"
    assert proxy.changes == []
    with gateway.watch(running.name) as history:
        assert nemo.ok("sandbox_backup", consistency="cold", health=AT_ONCE)["backup"]["consistency"] == "cold"
    assert "Stopped" in history.phases
    assert "Error" not in history.phases
    assert steps.phase(running) == "Ready"
    assert [request for request in proxy.changes if "/update" not in request] == []
    assert recalled(running.port) == MEMORY


@pytest.mark.august
def test_a_cold_backup_that_would_cost_a_keepalive_its_agent_is_refused(nemo, sandbox):
    sandbox.start_agent_beside()
    nemo.fails("keepalive-would-lose-agent", "sandbox_backup", consistency="cold")
    sandbox.await_agent()
