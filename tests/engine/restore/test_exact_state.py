"""Generated trees go through the engine and come back exactly. What cannot is named in the result."""

import os
import re
import socket
import struct

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from support.collection import forget
from support.containers import trees
from support.containers.images import build_image
from support.containers.plain import Box, docker
from support.containers.trees import ACCESS_ACL, ACL, DEFAULT_ACL, differences, inside, snapshot
from support.hosts import unprivileged
from support.scenes import AT_ONCE
from support.storage.backups import restore

SANDBOX = {"paths": ["/sandbox"]}
UNSEEN = ("xattrs", "subsecond_times", "holes", "hard_links")


@pytest.fixture(scope="module")
def plain_image(client, image_tag):
    build_image(client, tag := image_tag("trees"), files=trees.SHIPPED)
    return tag


def recreate(lifeboat, box, **options):
    return lifeboat.ok("sandbox_recreate", container_id=box.id, health=AT_ONCE, **options)


def round_trip(lifeboat, box, flags, paths, has_view, first, second):
    # Without a view, a hard link between separately changed places is split.
    unknown = [] if has_view else ["nanoseconds", *(() if paths or flags else ["first_name"])]
    box.run(*flags)
    trees.apply(inside(box.name, "/sandbox"), first, hidden=has_view)
    saved = snapshot(inside(box.name, "/sandbox"))
    backup = lifeboat.ok("sandbox_backup", paths=paths)["backup"]
    assert backup["not_carried"] == {}
    assert bool(backup["not_checked"]) == (not has_view)
    trees.apply(inside(box.name, "/sandbox"), second, hidden=has_view)
    box.sh("echo > /sandbox/later")
    # Without a view, most of the generated modes could stand for an ACL, and would be refused.
    warned = restore(lifeboat, box, allow_acl_loss=not has_view).warned
    restored = snapshot(inside(box.name, "/sandbox"))
    assert not differences(saved, restored, [*unknown, "xattrs"])
    for path, facts in saved.items():
        had, has = facts["xattrs"].items(), restored[path]["xattrs"].items()
        assert had <= has if "attributes added since" in warned else had == has, path
    recreate(lifeboat, box, paths=paths, allow_acl_loss=bool(unknown))
    assert not differences(restored, snapshot(inside(box.name, "/sandbox")), unknown)


@pytest.mark.needs_root
@pytest.mark.sweep
@pytest.mark.parametrize("user", ["root", "unprivileged", "with-no-view"])
@pytest.mark.parametrize("paths", [None, ["/sandbox"]], ids=["all-it-wrote", "declared-paths"])
@pytest.mark.parametrize("flags", [[], ["-v", "/sandbox"]], ids=["layer", "volume"])
def test_generated_trees_survive_a_restore_over_another_and_a_recreate(request, lifeboat, box, flags, paths, user):
    if user == "unprivileged":
        unprivileged.become(lifeboat, request.getfixturevalue("account"))
    elif user == "with-no-view":
        request.getfixturevalue("archive_only")
    examples = int(os.environ.get("LIFEBOAT_TREES", 12 if request.config.option.everything else 2))

    @seed(f"{request.config.option.seed} {request.node.name}")
    # Each example takes seconds, which is too long for shrinking.
    @settings(
        max_examples=examples + 1,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(trees.CHANGES, trees.CHANGES)
    def holds(first, second):
        # Hypothesis always begins with the simplest example.
        if len({repr(change) for change in first + second}) > 1:
            own = Box(f"{box.name}-{os.urandom(2).hex()}", box.image)
            lifeboat.options["name"] = own.name
            try:
                round_trip(lifeboat, own, flags, paths, user != "with-no-view", first, second)
            finally:
                own.remove()
                forget(own.name)

    holds()


@pytest.mark.needs_root
def test_what_the_archive_and_the_list_of_changes_miss_is_carried(lifeboat, box):
    box.run()
    top = inside(box.name, "/sandbox")
    box.sh("cd /sandbox; mkdir shared; echo x > shared/older; echo y > one; ln one .openclaw/two")
    os.setxattr(top / "shared", DEFAULT_ACL, ACL)
    os.setxattr(top / "one", ACCESS_ACL, ACL)
    os.setxattr(top / "b", "user.on-a-file-of-the-image", b"\0\xff")
    trees.edit_in_disguise(top / "SHIPPED.md")
    (top / "a/n\udcff").unlink()
    before = snapshot(top)
    assert not recreate(lifeboat, box).get("warnings")
    top = inside(box.name, "/sandbox")
    assert not differences(before, snapshot(top))

    trees.edit_in_disguise(top / "a/b/c")
    box.sh("cd /sandbox; chmod 700 a/b; chown 5:6 .openclaw/workspace; rm .openclaw/two; cp -p one .openclaw/two")
    os.setxattr(top / "a/b", DEFAULT_ACL, ACL)
    bind_socket(top / "shared", "later.sock")
    restore(lifeboat, box)
    assert not differences(before, snapshot(inside(box.name, "/sandbox")))


def test_deleting_only_an_oddly_named_file_of_the_image_is_new_state(lifeboat, box, client, image_tag):
    box.run(image=build_image(client, image_tag("odd"), files={"/sandbox/n\udcff": "shipped"}))
    box.sh("touch /sandbox/new")
    lifeboat.ok("sandbox_backup")
    box.sh("rm /sandbox/n?")
    assert lifeboat.ok("sandbox_backup")["changed"]


@pytest.mark.needs_root
@pytest.mark.usefixtures("archive_only")
@pytest.mark.parametrize("path", ["/sandbox/n\udcfe", "/sandbox/d\udcfe/link", "/n\udcfe"], ids=ascii)
def test_with_no_view_an_oddly_named_hard_link_to_a_file_of_the_image_is_saved(lifeboat, box, path):
    box.run()
    link = inside(box.name, path)
    link.parent.mkdir(exist_ok=True)
    os.link(inside(box.name, "/sandbox/a/n\udcfe"), link)
    lifeboat.ok("sandbox_backup")
    link.unlink()
    restore(lifeboat, box)
    assert inside(box.name, path).read_text() == "shipped"


@pytest.mark.needs_root
@pytest.mark.parametrize("flags", [[], ["-v", "/sandbox"]], ids=["layer", "volume"])
def test_a_program_with_hard_links_keeps_its_privileges(lifeboat, box, flags):
    box.run(*flags)
    box.sh("cd /sandbox; for f in setuid capable; do echo x > $f; ln $f $f-too; done; chmod 4755 setuid")
    bind_service = struct.pack("<5I", 0x02000001, 1 << 10, 0, 0, 0)
    os.setxattr(inside(box.name, "/sandbox/capable"), "security.capability", bind_service)
    before = snapshot(inside(box.name, "/sandbox"))
    lifeboat.ok("sandbox_backup")
    box.sh("rm /sandbox/*-too")
    restore(lifeboat, box)
    assert not differences(before, snapshot(inside(box.name, "/sandbox")))


def bind_socket(directory, name):
    descriptor = os.open(directory, os.O_RDONLY)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"/proc/self/fd/{descriptor}/{name}")
    os.close(descriptor)


@pytest.mark.needs_root
def test_what_cannot_be_carried_is_named(lifeboat, box):
    box.run("--volume", "/sandbox/volume")
    top = inside(box.name, "/sandbox")
    box.sh("mkdir /srv; ln /sandbox/b /srv/b; truncate -s 1M /sandbox/sparse; head -c 1000000 /dev/zero > /srv/zeros")
    # Writing to it after the engine has made it would clear this bit.
    box.sh("chmod u+s /sandbox/sparse")
    os.setxattr(top / "SHIPPED.md", "user.empty", b"")
    os.setxattr(top / "a", "trusted.mark", b"1")
    bind_socket(top / "volume", "app.sock")
    result = lifeboat.ok("sandbox_backup", paths=["/sandbox", "/srv"])
    assert result["backup"]["not_carried"] == {
        "holes": ["/sandbox/sparse"],
        "xattrs": ["/sandbox/SHIPPED.md", "/sandbox/a"],
        "hard_links": ["/srv/b"],
    }
    assert result["backup"]["not_checked"] == {}
    assert result["backup"]["skipped"] == [{"path": "/sandbox/volume/app.sock", "reason": "socket"}]
    assert all(path in result.warned for path in ("/sandbox/sparse", "/sandbox/SHIPPED.md", "/srv/b"))

    box.sh("echo later > /sandbox/volume/later; echo later > /sandbox/later")
    os.setxattr(top / "volume", "user.later", b"1")
    assert "added since the backup stay on /sandbox/volume" in restore(lifeboat, box).warned
    assert box.sh("ls /sandbox/volume; stat -c %b /sandbox/sparse") == "0"


@pytest.mark.needs_root
@pytest.mark.usefixtures("archive_only")
def test_checks_that_cannot_be_made_without_a_view_are_listed(lifeboat, box):
    box.run("--volume", "/data")
    box.sh("rm /sandbox/a/n$(printf '\\377')")
    docker("kill", box.name)
    result = recreate(lifeboat, box, allow_acl_loss=True)
    unchecked = {**{aspect: ["/", "/data"] for aspect in UNSEEN}, "sockets": ["/data"], "same_size_edits": ["/"]}
    assert result["gaps"]["not_checked"] == unchecked
    assert "forbidden by a plugin" in result.warned
    docker("start", box.name)
    assert sorted(os.listdir(inside(box.name, "/sandbox/a"))) == ["b", "n\udcfe"]


def makes_links_out_of_volumes(client):
    return tuple(map(int, re.findall(r"\d+", client.version()["Version"])[:3])) >= (29, 7, 2)


def test_a_relative_link_out_of_a_volume_is_restored_or_refused_before_the_stop(lifeboat, box, client):
    box.run("--read-only", "--volume", "/sandbox")
    box.sh("ln -s ../etc/motd /sandbox/motd")
    lifeboat.ok("sandbox_backup", **SANDBOX)
    box.sh("for i in $(seq 12); do : > /sandbox/a/junk$i; done")
    restore(lifeboat, box)
    assert box.sh("cd /sandbox; ls a | grep -c junk || true; readlink motd; rm motd").split() == ["0", "../etc/motd"]
    if makes_links_out_of_volumes(client):
        restore(lifeboat, box, force=True)
        assert box.sh("readlink /sandbox/motd") == "../etc/motd"
        return
    refused = lifeboat.fails("restore-conflict", "sandbox_restore", container_id=box.id, force=True)
    assert "/sandbox/motd" in refused["msg"]
    assert refused["changed"] is False


@pytest.mark.parametrize("paths", [None, ["/sandbox"]], ids=["all-it-wrote", "declared-paths"])
def test_a_file_is_not_restored_over_a_directory_of_excluded_files(lifeboat, box, paths):
    box.run()
    box.sh("echo > /sandbox/new")
    lifeboat.ok("sandbox_backup", paths=paths, excludes=["cache"])
    box.sh("cd /sandbox; rm new; mkdir new; echo warm > new/cache")
    assert not lifeboat.fails("restore-conflict", "sandbox_restore", container_id=box.id)["changed"]


def test_what_was_on_a_volume_is_restored_where_there_is_none(lifeboat, box):
    box.run("--volume", f"{box.name}-data:/sandbox/data")
    box.sh("echo kept > /sandbox/data/f")
    lifeboat.ok("sandbox_backup", **SANDBOX)
    docker("rm", "--force", box.name)
    box.run()
    restore(lifeboat, box)
    box.sh("echo > /sandbox/later")
    restore(lifeboat, box, force=True)
    assert box.sh("cat /sandbox/data/f") == "kept"


@pytest.mark.usefixtures("archive_only")
def test_two_names_of_a_file_that_changes_between_their_reads_can_be_restored(lifeboat, box, proxy):
    box.run()
    box.sh("echo one > /aa; ln /aa /bb")
    proxy.on(r"GET .*archive\?path=/bb", lambda call: (box.sh("echo two >> /aa"), call.relay()))
    lifeboat.ok("sandbox_backup")
    box.sh("rm /aa /bb")
    restore(lifeboat, box)
    assert box.sh("cat /aa /bb").split() == ["one", "two"] * 2


def test_a_mount_point_that_a_read_only_container_has_gained_is_no_obstacle(lifeboat, box, tmp_path):
    flags = ["--read-only", f"--volume={box.name}-v:/v"]
    box.run(*flags)
    box.sh("echo saved > /v/a")
    lifeboat.ok("sandbox_backup")
    docker("rm", "--force", box.name)
    (tmp_path / "app.conf").touch()
    box.run(*flags, f"--volume={tmp_path}/app.conf:/etc/app.conf:ro")
    box.sh("echo later > /v/a")
    restore(lifeboat, box)
    assert box.sh("cat /v/a") == "saved"


def test_a_volume_that_cannot_be_put_back_does_not_keep_the_original_down(lifeboat, box, client, image_tag):
    if makes_links_out_of_volumes(client):
        pytest.skip("this engine can put that volume back")
    old = box.run("--read-only", "--volume=/v")
    box.sh("ln -s ../bin/sh /v/link")
    upgrade = build_image(client, image_tag("upgrade"))
    lifeboat.ok("sandbox_recreate", container_id=old, state="proven", image=upgrade, health=AT_ONCE)
    box.sh("rm /v/link")
    assert "/v is not put back" in lifeboat.ok("sandbox_recreate", container_id=old, state="rolled_back").warned
    assert box.outline()[:3] == ([old], old, "running")


@pytest.mark.usefixtures("archive_only")
def test_a_busy_volume_that_no_view_shows_does_not_refuse_a_recreate(lifeboat, box, proxy, client):
    old = box.run("--volume=/v")
    box.sh("head -c 100000 /dev/urandom > /v/wal")
    # As the engine sends it when a file shrinks under its hands.
    reply = b"HTTP/1.1 200 OK\r\nContent-Length: 2048\r\n\r\n" + b"".join(client.get_archive(old, "/v")[0])[:2048]
    cut = proxy.on(r"GET .*archive\?path=/v", lambda call: call.client.sendall(reply))
    lifeboat.ok("sandbox_recreate", container_id=old, check=True)
    assert cut.hits
