"""The commands that a user has run inside the sandbox before and after a backup."""

import pytest
from support.containers.plain import docker, shell
from support.containers.proxy import kill_after
from support.scenes import AT_ONCE
from support.storage.backups import SANDBOX, listed, saved_files

DUMP = {"before_backup": ["sh", "-c", 'echo "$0" > /sandbox/dump', "a b; $c"], "after_backup": ["rm", "/sandbox/dump"]}
MARK = {"after_backup": ["touch", "/tmp/after"]}


@pytest.fixture
def old(box):
    return box.run()


def exists(container, path):
    return bool(shell(container, f"test ! -e {path} || echo yes"))


@pytest.mark.parametrize("consistency", ["live", "cold"])
def test_a_dump_is_made_saved_and_removed(lifeboat, old, consistency):
    options = {**DUMP, **SANDBOX, "consistency": consistency, "health": AT_ONCE}
    assert lifeboat.ok("sandbox_backup", check=True, before_backup=["touch", "/tmp/before"], **MARK)["changed"]
    assert not exists(old, "/tmp/before")
    assert not exists(old, "/tmp/after")
    assert saved_files(lifeboat.ok("sandbox_backup", **options)["backup"])["sandbox/dump"] == b"a b; $c\n"
    assert not exists(old, "/sandbox/dump")
    assert not lifeboat.ok("sandbox_backup", **options)["changed"]


def test_in_a_sandbox_they_run_through_openshell(nemo, running):
    (container,) = running.containers()
    assert saved_files(nemo.ok("sandbox_backup", **DUMP)["backup"])["sandbox/dump"] == b"a b; $c\n"
    assert not exists(container, "/sandbox/dump")


@pytest.mark.parametrize("command", [["sh", "-c", "echo hunter2; exit 3"], ["no-such-program"], ["sleep", "60"]])
def test_if_the_first_fails_there_is_no_backup_and_the_second_runs(lifeboat, old, command):
    result = lifeboat.fails("backup-command-failed", "sandbox_backup", before_backup=command, timeout=2, **MARK)
    assert result["error"]["reason"] == "before_backup"
    assert "hunter2" not in str(result)
    assert listed(lifeboat) == []
    assert exists(old, "/tmp/after")


def test_if_the_second_fails_the_backup_is_kept_and_the_task_fails(lifeboat, old):
    result = lifeboat.fails("backup-command-failed", "sandbox_backup", after_backup=["false"])
    assert result["error"]["reason"] == "after_backup"
    assert listed(lifeboat) == [result["backup"]["id"]]


def test_the_second_runs_after_a_backup_that_fails(lifeboat, old):
    lifeboat.fails("state-path-invalid", "sandbox_backup", paths=["/absent"], **MARK)
    assert exists(old, "/tmp/after")


def test_after_a_kill_the_next_run_runs_the_second_once(lifeboat, old, proxy):
    proxy.on("POST /exec/.*/start", kill_after)
    lifeboat.fails("transaction-abandoned", "sandbox_backup", **DUMP)
    assert exists(old, "/sandbox/dump")
    assert lifeboat.ok("sandbox_recover", check=True).verbs == ["settle"]
    assert lifeboat.ok("sandbox_recover").verbs == ["settle"]
    assert not exists(old, "/sandbox/dump")
    assert not lifeboat.ok("sandbox_recover")["changed"]


def test_a_dead_container_is_saved_without_them(lifeboat, old):
    docker("kill", old)
    result = lifeboat.ok("sandbox_backup", **DUMP)
    assert result["backup"]["consistency"] == "cold"
    assert "were not run" in result.warned
