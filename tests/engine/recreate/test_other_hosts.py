"""The real engine, made to look as it does on other hosts: with the containerd store, or as Docker Desktop."""

import math
import time

import pytest
from support.containers.plain import inspect
from support.containers.proxy import refuse
from support.containers.rewriting import rewriting
from support.hosts.machines import Machine
from support.storage.backups import saved_files


def describe_engine(proxy, **info):
    proxy.on("GET /info", rewriting(reply=lambda found: found.update(info)), times=math.inf)


@pytest.mark.needs_root
def test_room_for_a_replacement_is_looked_for_where_containerd_keeps_its_layers(lifeboat, box, proxy, tmp_path):
    old = box.run()
    box.sh("echo memory > /sandbox/a.md")
    # It has no free space.
    Machine("laptop", tmp_path).host(lifeboat).write("/etc/containerd/config.toml", 'version = 2\nroot = "/proc"\n')
    lifeboat.ok("sandbox_recreate", container_id=old, check=True)
    store = [["driver-type", "io.containerd.snapshotter.v1"]]
    describe_engine(proxy, DriverStatus=store, Containerd={"Address": "/run/containerd/containerd.sock"})
    assert "/proc has 0 MiB free" in lifeboat.fails("no-space", "sandbox_recreate", container_id=old)["msg"]
    assert proxy.changes == []


@pytest.mark.usefixtures("archive_only")
def test_a_file_that_vanishes_while_the_engine_measures_the_layer_fails_no_backup(lifeboat, box, proxy):
    box.run()
    rule = proxy.on(r"size=1", refuse("snapshotter.Usage failed: lstat /tmp/a: no such file or directory"), times=2)
    assert lifeboat.ok("sandbox_backup")["changed"]
    assert len(rule.hits) == 2


@pytest.mark.usefixtures("archive_only")
def test_a_bind_mount_that_docker_desktop_names_by_a_path_in_its_own_machine_is_saved(lifeboat, box, proxy, tmp_path):
    def name_source(container):
        container["Mounts"][0]["Source"] = source

    (data := tmp_path / "data").mkdir()
    (data / "a.md").write_text("memory")
    old = box.run(f"--volume={data}:/data")
    proxy.on(f"GET /containers/({old}|{box.name})/json", rewriting(reply=name_source), times=math.inf)
    source = f"{tmp_path}/gone"
    lifeboat.fails("bind-source-invalid", "sandbox_backup")
    source = "/run/desktop/mnt/host/wsl/docker-desktop-bind-mounts/Ubuntu/0f3a"
    assert "data/a.md" in saved_files(lifeboat.ok("sandbox_backup")["backup"])


def test_a_stop_may_take_as_long_as_the_daemons_own_default_allows(lifeboat, box, proxy):
    old = box.run()
    describe_engine(proxy, ServerVersion="29.7.2")
    proxy.on("POST .*/stop", lambda call: (time.sleep(13.5), call.relay()))
    lifeboat.ok("sandbox", state="stopped", timeout=5, stall_timeout=3)
    assert inspect(old)["State"]["Status"] == "exited"


def test_macos_is_refused_before_the_engine_is_asked(lifeboat, box, proxy):
    lifeboat.preload = ["support.preloads.macos"]
    assert "macOS" in lifeboat.fails("invalid-input", "sandbox_recreate", container_id=box.run())["msg"]
    assert proxy.requests == []


def test_an_older_sdk_works_with_a_newer_requests(lifeboat, box):
    box.run()
    lifeboat.preload = ["support.preloads.older_sdk"]
    assert lifeboat.ok("sandbox_backup")["changed"]
