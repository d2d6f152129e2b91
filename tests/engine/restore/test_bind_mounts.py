"""A directory of the host is saved by default, and written only where the user has named it."""

import json
import os
import socket
import tarfile
from pathlib import Path

import pytest
from support.containers.images import build_image
from support.containers.plain import IDLE, docker
from support.containers.proxy import kill_before
from support.scenes import AT_ONCE
from support.storage.backups import restore, rewrite_manifest


@pytest.fixture
def host(tmp_path):
    (directory := tmp_path / "host").mkdir()
    (directory / "a").write_text("saved")
    return directory


def files_in(directory):
    return {file.name: file.read_text() for file in directory.iterdir() if file.is_file()}


def saved_names(backup):
    found = set()
    for file in Path(backup["path"]).glob("*.tar"):
        with tarfile.open(file) as tar:
            found.update(tar.getnames())
    return found


def damage(box, host):
    (host / "a").unlink()
    (host / "later").write_text("later")
    box.sh("echo later > /sandbox/later")


@pytest.mark.parametrize("choice", ["paths", "only"])
def test_a_host_directory_that_differs_is_put_back_once_it_is_named(lifeboat, box, proxy, store, host, choice):
    box.run(f"--volume={host}:/srv/data")
    lifeboat.ok("sandbox_backup")
    damage(box, host)
    refusal = lifeboat.fails("restore-conflict", "sandbox_restore", container_id=box.id, **{choice: ["/srv"]})
    assert str(host) in refusal["msg"]
    assert "`excludes`" in refusal["error"]["hint"]
    assert proxy.changes == []
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"/proc/self/fd/{(directory := os.open(host, os.O_PATH))}/live.sock")
        os.close(directory)
        done = restore(lifeboat, box, **{choice: ["/srv/data"]})
    assert files_in(host) == {"a": "saved"}
    assert (host / "live.sock").is_socket()
    assert "srv/data/later" in saved_names({"path": store / box.name / done["safety_backup_id"]})


def test_an_excluded_host_directory_is_left_alone_and_the_rest_is_restored(lifeboat, box, host):
    box.run(f"--volume={host}:/data")
    lifeboat.ok("sandbox_backup")
    damage(box, host)
    assert restore(lifeboat, box, excludes=["/data"])["left_out"] == [{"path": "/data", "reason": "excluded"}]
    assert files_in(host) == {"later": "later"}
    assert box.sh("ls /sandbox") == "SHIPPED.md"


def test_the_paths_of_a_backup_name_a_host_directory_only_if_this_user_gave_them(lifeboat, box, host):
    box.run(f"--volume={host}:/data")
    whole = lifeboat.ok("sandbox_backup")["backup"]
    manifest = json.loads(Path(whole["path"], "manifest.json").read_text())
    trees = [part for part in manifest["parts"] if part["root"]]
    rewrite_manifest(whole["path"], scope={**manifest["scope"], "paths": ["/data"]}, parts=trees)
    (host / "a").write_text("newer")
    lifeboat.fails("restore-conflict", "sandbox_restore", container_id=box.id, backup_id=whole["id"])
    own = lifeboat.ok("sandbox_backup", paths=["/data"])["backup"]
    damage(box, host)
    restore(lifeboat, box, backup_id=own["id"])
    assert files_in(host) == {"a": "newer"}


def test_a_restore_of_a_host_directory_that_was_killed_is_finished_by_the_next_run(lifeboat, box, proxy, host):
    box.run(f"--volume={host}:/data")
    lifeboat.ok("sandbox_backup")
    (host / "a").write_text("newer")
    proxy.on("PUT /containers/", kill_before)
    lifeboat.fails("transaction-abandoned", "sandbox_restore", container_id=box.id, paths=["/data"])
    lifeboat.ok("sandbox_recover", health=AT_ONCE)
    assert files_in(host) == {"a": "saved"}


def test_a_bound_file_is_written_in_place_and_not_under_another_container(lifeboat, box, host):
    box.run(mount := f"--volume={host}/a:/etc/app.conf")
    lifeboat.ok("sandbox_backup")
    (host / "a").write_text("newer and longer")
    peer = docker("run", "--detach", "--network=none", f"--name={box.name}-peer", mount, box.image, *IDLE)
    options = {"container_id": box.id, "paths": ["/etc/app.conf"], "health": AT_ONCE}
    assert peer in lifeboat.fails("restore-conflict", "sandbox_restore", **options)["msg"]
    docker("stop", peer)
    lifeboat.ok("sandbox_restore", **options)
    assert files_in(host) == {"a": "saved"}


def test_the_store_a_socket_and_a_read_only_directory_are_neither_saved_nor_restored(lifeboat, box, host, tmp_path):
    lifeboat.options["store"] = host / "kept/backups"
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "lent").mkdir()
    mounts = f"{host}:/data", f"{tmp_path}/pipe:/pipe", f"{tmp_path}/lent:/lent:ro"
    box.run(*(f"--volume={mount}" for mount in mounts))
    lifeboat.ok("sandbox_backup")
    (host / "a").write_text("newer")
    second = lifeboat.ok("sandbox_backup")["backup"]
    assert saved_names(second) == {"data", "data/a", "data/kept"}
    assert [each["path"] for each in second["skipped"]] == ["/data/kept/backups", "/lent", "/pipe"]
    damage(box, host)
    restore(lifeboat, box, paths=["/data"])
    assert files_in(host) == {"a": "newer"}
    assert lifeboat.ok("sandbox_backup_info", verify=True)["backups"][1]["verified"]


@pytest.mark.parametrize("paths", [None, ["/sandbox"]], ids=["as-state", "outside-the-paths"])
def test_a_failed_upgrade_leaves_a_copy_of_what_it_rewrote_on_the_host(lifeboat, box, host, client, image_tag, paths):
    images = [
        build_image(client, image_tag("app"), files={"/app": (f"#!/bin/sh\n{script}\n", 0o755)})
        for script in (IDLE[2], "echo migrated > /data/a; exit 1")
    ]
    old = box.run(f"--volume={host}:/data", image=images[0], command=["/app"])
    result = lifeboat.attempt("sandbox_recreate", container_id=old, image=images[1], paths=paths, health={"settle": 1})
    (backup,) = (each for each in lifeboat.ok("sandbox_backup_info")["backups"] if each["kind"] == "transaction")
    assert result["failed"] is True
    assert box.id == old
    assert backup["id"] in result["msg"] + result.warned
    restore(lifeboat, box, backup_id=backup["id"], only=["/data"])
    assert files_in(host) == {"a": "saved"}
