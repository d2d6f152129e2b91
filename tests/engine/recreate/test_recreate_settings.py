"""What a recreate does to a plain container's settings, and what it refuses before the stop."""

import json
import os

import pytest
from support.containers.images import build_image
from support.containers.plain import IDLE, docker, inspect
from support.containers.proxy import hang_up
from support.scenes import AT_ONCE


def recreate(lifeboat, box, **options):
    lifeboat.ok("sandbox_recreate", container_id=box.id, health=AT_ONCE, **options)
    return inspect(box.name)


def test_chosen_mac_addresses_stay_and_the_others_are_generated_again(lifeboat, box, client):
    for suffix in ("generated", "second"):
        docker("network", "create", f"{box.name}-{suffix}")
    chosen = {"bridge": "02:00:00:00:00:42"}
    if client.api_version >= "1.44":
        chosen = {f"{box.name}-first": "02:00:00:00:00:42", f"{box.name}-second": "02:00:00:00:00:43"}
        docker("network", "create", f"{box.name}-first")
        old = box.run(*(f"--network=name={network},mac-address={address}" for network, address in chosen.items()))
    else:
        # It has one for the main network alone, which a new `docker` command refuses to set.
        old = client.create_container(box.image, list(IDLE), name=box.name, mac_address=chosen["bridge"])["Id"]
        docker("start", old)
    docker("network", "connect", f"{box.name}-generated", old)
    lifeboat.ok("sandbox_recreate", container_id=old, state="staged", transaction_id="mine")
    asked_for = inspect(box.name)["NetworkSettings"]["Networks"][f"{box.name}-generated"]
    assert not any([asked_for["IPAddress"], asked_for["IPAMConfig"]])
    # From Docker 28 on, only root can tell a generated address from a chosen one, and others keep it.
    is_known = client.api_version < "1.48" or os.geteuid() == 0
    assert bool(asked_for["MacAddress"]) != is_known
    lifeboat.ok("sandbox_recreate", container_id=old, transaction_id="mine", health=AT_ONCE)
    recreate(lifeboat, box)
    assert {*chosen.values()} < {*box.sh("cat /sys/class/net/*/address").split()}


def test_networks_and_aliases_stay_and_so_does_the_host_name(lifeboat, box):
    first, second = f"{box.name}-a", f"{box.name}-b"
    for network in (first, second):
        docker("network", "create", network)
    old = box.run("--network", first, "--network-alias", "web")
    docker("network", "connect", "--alias", "backend", second, old)
    after = recreate(lifeboat, box)
    networks = after["NetworkSettings"]["Networks"]
    assert {name: set(found["Aliases"]) - {after["Id"][:12], old[:12]} for name, found in networks.items()} == {
        first: {"web"},
        second: {"backend"},
    }
    assert after["Config"]["Hostname"] == old[:12]


@pytest.mark.parametrize(
    "flags",
    [["--volume", "/data"], ["--mount", "target=/data"], ["--mount", "source=NAME-data,target=/data"], []],
    ids=["anonymous", "anonymous-mount", "mount-over-the-image's-volume", "the-image's-volume"],
)
@pytest.mark.sweep
def test_the_same_volume_is_attached_once(lifeboat, box, flags, client, image_tag):
    image = None if flags[:1] == ["--volume"] else build_image(client, image_tag("volume"), changes=["VOLUME /data"])
    (volume,) = inspect(box.run(*(flag.replace("NAME", box.name) for flag in flags), image=image))["Mounts"]
    inode = box.sh("echo kept > /data/f; stat -c %i /data/f")
    for _ in range(2):
        assert [(mount["Name"], mount["Destination"]) for mount in recreate(lifeboat, box)["Mounts"]] == [
            (volume["Name"], "/data")
        ]
    assert box.sh("cat /data/f; stat -c %i /data/f").split() == ["kept", inode]


def test_a_container_with_a_read_only_root_and_a_volume_is_recreated(lifeboat, box):
    box.run("--read-only", "--volume", f"{box.name}-data:/data")
    box.sh("echo kept > /data/f")
    assert recreate(lifeboat, box)["HostConfig"]["ReadonlyRootfs"]
    assert box.sh("cat /data/f") == "kept"


def test_a_moved_tag_does_not_change_the_image(lifeboat, box, client, image_tag):
    first = build_image(client, tag := image_tag("moving"))
    docker("tag", first, image_tag("first"))
    box.run(image=tag)
    assert recreate(lifeboat, box)["Config"]["Image"] == tag
    assert build_image(client, tag, files={"/etc/motd": "another build"}) != first
    assert recreate(lifeboat, box)["Image"] == first


def test_the_old_images_defaults_do_not_mask_the_new_ones(lifeboat, box, client, image_tag):
    def version(number, *more):
        command = json.dumps([*IDLE, f"v{number}"])
        changes = [f"ENV VERSION={number} SHARED={number}", f"LABEL v={number}", f"CMD {command}", *more]
        return build_image(client, image_tag(f"v{number}"), changes=changes)

    box.run("--env", "SHARED=mine", image=version(1, "ENV OBSOLETE=1", "WORKDIR /tmp"), command=())
    after = recreate(lifeboat, box, image=(second := version(2, "WORKDIR /sandbox")))
    assert after["Image"] == second
    assert box.sh("echo $VERSION $SHARED ${OBSOLETE:-gone} $PWD") == "2 mine gone /sandbox"
    assert after["Config"]["Cmd"][-1] == "v2"
    assert after["Config"]["Labels"]["v"] == "2"


def test_an_entry_point_that_was_cleared_stays_cleared(lifeboat, box, client, image_tag):
    box.run("--entrypoint", "", image=build_image(client, image_tag("entry"), changes=['ENTRYPOINT ["false"]']))
    assert recreate(lifeboat, box)["Path"] == "sh"


def refused(lifeboat, box, proxy, code, **options):
    old = box.id
    for check in (True, False):
        result = lifeboat.fails(code, "sandbox_recreate", container_id=old, check=check, **options)
        assert not result["changed"]
    assert proxy.changes == []
    assert inspect(old)["State"]["Running"]
    return result["msg"]


def test_a_container_run_with_rm_is_never_stopped(lifeboat, box, proxy):
    old = box.run("--rm")
    backup = lifeboat.ok("sandbox_backup")["backup"]
    box.sh("touch /sandbox/later")
    lifeboat.fails("container-auto-remove", "sandbox", state="stopped")
    lifeboat.fails("container-auto-remove", "sandbox", state="restarted")
    lifeboat.fails("container-auto-remove", "sandbox_restore", container_id=old, backup_id=backup["id"])
    lifeboat.fails("container-auto-remove", "sandbox_recover", health={"command": ["false"]}, timeout=1)
    assert "--rm" in refused(lifeboat, box, proxy, "container-auto-remove")


def test_another_image_is_refused_once_the_old_ones_record_is_gone(lifeboat, box, proxy, client, image_tag):
    first = build_image(client, image_tag("gone"), changes=["ENV VERSION=1"])
    docker("stop", old := box.run(image=first))
    docker("rmi", "--force", first)
    docker("start", old)
    assert first in refused(lifeboat, box, proxy, "image-missing", image=box.image)


def test_a_missing_image_is_refused(lifeboat, box, proxy):
    box.run()
    assert "lifeboat-test-none:1" in refused(lifeboat, box, proxy, "image-missing", image="lifeboat-test-none:1")


@pytest.mark.parametrize("becomes_directory", [False, True], ids=["missing", "now-a-directory"])
def test_a_bad_bind_source_is_refused(lifeboat, box, proxy, tmp_path, becomes_directory):
    (source := tmp_path / "app.conf").write_text("x")
    box.run("--volume", f"{source}:/etc/app.conf")
    source.unlink()
    if becomes_directory:
        source.mkdir()
    assert str(source) in refused(lifeboat, box, proxy, "bind-source-invalid")
    assert source.exists() == becomes_directory


@pytest.mark.parametrize("flag", ["--network=container:{}", "--volumes-from={}", "--pid=container:{}", "--link={}:db"])
@pytest.mark.sweep
def test_a_container_that_others_depend_on_is_refused(lifeboat, box, proxy, flag):
    box.run()
    docker("create", "--name", f"{box.name}-dependent", flag.format(box.name), box.image)
    assert f"{box.name}-dependent" in refused(lifeboat, box, proxy, "container-has-dependents")


def test_a_store_that_cannot_be_made_is_refused(lifeboat, box, proxy, tmp_path):
    box.run()
    (tmp_path / "a-file").touch()
    assert "a-file" in refused(lifeboat, box, proxy, "store-unsafe", store=tmp_path / "a-file" / "store")


def test_check_mode_warns_of_a_tmpfs_that_the_stop_would_wipe(lifeboat, box):
    assert "/work" in lifeboat.ok("sandbox_recreate", container_id=box.run("--tmpfs", "/work"), check=True).warned


def test_an_unrelated_container_that_cannot_be_inspected_does_not_block_a_recreate(lifeboat, box, proxy):
    other = docker("create", "--name", f"{box.name}-busy", box.image)
    proxy.on(f"GET /containers/{other}/json", hang_up)
    assert f"{box.name}-busy" in lifeboat.ok("sandbox_recreate", container_id=box.run(), health=AT_ONCE).warned
