"""Restores of an earlier time, of chosen paths, and into another container. Each is undone again."""

import contextlib
import sqlite3
import subprocess

import pytest
from support.containers.plain import Box, docker, inspect, tree
from support.containers.proxy import kill_after, kill_before
from support.scenes import AT_ONCE
from support.storage.backups import SANDBOX, backdate, remember_and_save, restore


@contextlib.contextmanager
def undone_afterwards(lifeboat, box, top="/sandbox", **options):
    before = tree(box.name, top)
    result = restore(lifeboat, box, **options)
    yield result
    restore(lifeboat, box, backup_id=result["safety_backup_id"])
    assert tree(box.name, top) == before


def test_before_takes_the_last_backup_up_to_a_time(lifeboat, box):
    box.run()
    days = {"monday": "2025-03-10T12", "tuesday": "2025-03-11T12", "wednesday": "2025-03-12T12"}
    made = {day: backdate(remember_and_save(lifeboat, box, day), time) for day, time in days.items()}
    remember_and_save(lifeboat, box, "today")
    for before, day in {"2025-03-11T12:30+01:00": "monday", "2025-03-11T12:30": "tuesday", "1h": "wednesday"}.items():
        assert restore(lifeboat, box, before=before, check=True)["backup"]["id"] == made[day]
    for code, before in (("backup-not-found", "2025-03-10"), ("invalid-input", "last Tuesday")):
        lifeboat.fails(code, "sandbox_restore", container_id=box.id, before=before)
    with undone_afterwards(lifeboat, box, before="2025-03-12"):
        assert box.sh("cat /sandbox/a.md") == "tuesday"


@pytest.mark.parametrize("scope", [SANDBOX, {}], ids=["paths", "whole"])
@pytest.mark.sweep
def test_only_the_chosen_paths_change(lifeboat, box, proxy, scope):
    box.run()
    box.sh("cd /sandbox; mkdir notes notes2; for f in notes/a notes/b notes2/a gone; do echo old > $f; done")
    lifeboat.ok("sandbox_backup", **scope)
    box.sh("cd /sandbox; for f in notes/a notes/c notes2/a new; do echo new > $f; done; rm notes/b gone; chmod 700 .")
    before, chosen = tree(box.name, "/sandbox"), {"only": ["/sandbox/notes/", "/sandbox/gone"]}

    planned = restore(lifeboat, box, check=True, diff=True, **chosen)
    assert planned["changes"] == {
        "added": ["/sandbox/gone", "/sandbox/notes/b"],
        "changed": ["/sandbox/notes/a"],
        "removed": ["/sandbox/notes/c"],
        "counts": {"added": 2, "changed": 1, "removed": 1},
    }
    assert "/sandbox/notes/c" in str(planned["diff"])
    assert proxy.changes == []

    with undone_afterwards(lifeboat, box, **chosen) as result:
        assert result["changes"] == planned["changes"]
        differing = {f"/{path}" for path, _ in before.items() ^ tree(box.name, "/sandbox").items()}
        assert differing == {"/sandbox/gone", "/sandbox/notes/a", "/sandbox/notes/b", "/sandbox/notes/c"}
        assert box.sh("cat /sandbox/notes/* /sandbox/gone").split() == ["old"] * 3
        assert restore(lifeboat, box, **chosen)["is_repeat"]
        assert restore(lifeboat, box, check=True)["changed"], "a restore of a part stood for one of the whole"


def test_a_path_that_the_backup_lacks_is_refused_and_not_deleted(lifeboat, box, proxy):
    box.run()
    remember_and_save(lifeboat, box, "memory")
    box.sh("mkdir /sandbox/new")
    lifeboat.fails("state-path-invalid", "sandbox_restore", container_id=box.id, only=["/sandbox/new"])
    for only in ([], ["sandbox"], ["/"], ["/sandbox/../etc"]):
        lifeboat.fails("invalid-input", "sandbox_restore", container_id=box.id, only=only)
    assert proxy.changes == []


def test_a_change_outside_the_state_paths_comes_back_on_request(lifeboat, box):
    box.run()
    box.sh("echo mine > /etc/own.conf")
    remember_and_save(lifeboat, box, "memory")
    box.sh("rm /etc/own.conf; echo other > /etc/other.conf")
    with undone_afterwards(lifeboat, box, "/etc", only=["/etc/own.conf"]):
        assert box.sh("cat /etc/own.conf /etc/other.conf").split() == ["mine", "other"]


@pytest.mark.parametrize(
    ("saved", "chosen"),
    [
        (SANDBOX, {"only": ["/sandbox/a.db"]}),
        ({"paths": ["/sandbox/a.db"]}, {}),
        ({"excludes": ["*-wal", "*-shm", "*-notes"]}, {}),
    ],
    ids=["only", "paths", "excludes"],
)
@pytest.mark.sweep
def test_a_restored_database_loses_the_log_of_a_later_time(lifeboat, box, tmp_path, saved, chosen):
    box.run()
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as database:
        database.execute("CREATE TABLE rows (token)")
    docker("cp", tmp_path / "a.db", f"{box.name}:/sandbox")
    lifeboat.ok("sandbox_backup", **saved)
    box.sh("cd /sandbox; echo later | tee -a a.db a.db-wal a.db-shm a.db-notes")
    with undone_afterwards(lifeboat, box, **chosen) as result:
        assert result["changes"]["removed"] == ["/sandbox/a.db-shm", "/sandbox/a.db-wal"]
        assert box.sh("cd /sandbox; ls a.db*").split() == ["a.db", "a.db-notes"]


def test_a_restore_says_what_undoing_it_would_leave(lifeboat, box):
    box.run()
    box.sh("mkdir /data")
    lifeboat.ok("sandbox_backup", paths=["/data"])
    box.sh("rmdir /data")
    assert "would not remove what the container lacks now: /data" in restore(lifeboat, box).warned


def test_a_chosen_restore_that_was_killed_is_finished_as_it_was_chosen(lifeboat, box, proxy, store):
    box.run()
    box.sh("echo old > /sandbox/b.md")
    remember_and_save(lifeboat, box, "old")
    box.sh("echo new | tee /sandbox/a.md /sandbox/b.md")
    proxy.on("PUT /containers/", kill_before)
    lifeboat.fails("transaction-abandoned", "sandbox_restore", container_id=box.id, only=["/sandbox/a.md"])
    lifeboat.ok("sandbox_recover", health=AT_ONCE)
    assert box.sh("cat /sandbox/?.md").split() == ["old", "new"]
    assert list(store.glob("*/.*")) == []


def test_a_new_container_of_the_same_name_takes_the_backup(lifeboat, box):
    box.run()
    remember_and_save(lifeboat, box, "memory")
    state = tree(box.name, "/sandbox")
    box.remove()
    box.run()
    with undone_afterwards(lifeboat, box):
        assert tree(box.name, "/sandbox") == state


def test_the_backup_of_another_name_needs_the_option(lifeboat, box):
    box.run()
    remember_and_save(lifeboat, box, "memory")
    other = Box(f"{box.name}-other", box.image)
    other.run("--network=none")
    lifeboat.options["name"] = other.name
    lifeboat.fails("backup-identity-mismatch", "sandbox_restore", container_id=other.id, source_name=box.name)
    with undone_afterwards(lifeboat, other, source_name=box.name, allow_other_identity=True):
        assert other.sh("cat /sandbox/a.md") == "memory"


@pytest.mark.parametrize("cut", [None, "PUT /containers/", "/rename"])
@pytest.mark.sweep
def test_a_removed_container_is_made_again_from_its_backup(lifeboat, box, proxy, cut):
    box.run("--restart=always", "--env=MOOD=calm", f"--volume={box.name}:/data", "--memory=64m")
    box.sh("echo memory | tee /sandbox/a.md /data/b.md; rm /etc/motd")
    backup = lifeboat.ok("sandbox_backup")["backup"]
    state, old = [tree(box.name, top) for top in ("/sandbox", "/data")], inspect(box.name)
    box.remove()
    hint = lifeboat.fails("sandbox-not-found", "sandbox_recover")["error"]["hint"]
    assert backup["id"] in hint
    assert "`create: true`" in hint
    create = {"create": True, "health": AT_ONCE}
    assert lifeboat.ok("sandbox_restore", check=True, **create).verbs == ["create", "restore", "start"]
    assert box.all() == []
    if cut:
        proxy.on(cut, kill_after)
        assert lifeboat.attempt("sandbox_restore", **create)["failed"]

    assert lifeboat.ok("sandbox_restore", **create)["container_id"] == box.id

    new = inspect(box.name)
    assert [tree(box.name, top) for top in ("/sandbox", "/data")] == state
    assert box.all() == [new["Id"]]
    assert new["HostConfig"] == old["HostConfig"]
    assert new["Config"]["Env"] == old["Config"]["Env"]
    assert subprocess.run(["docker", "exec", box.name, "test", "!", "-e", "/etc/motd"]).returncode == 0
    assert not lifeboat.ok("sandbox_restore", **create)["changed"]
    lifeboat.fails("container-identity-changed", "sandbox_restore", force=True, **create)
