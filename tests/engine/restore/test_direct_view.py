"""What a user who may only use the engine sees of a container's files, and what it costs the engine."""

import contextlib
import os
import re
import subprocess
from pathlib import Path

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine.view import server
from support.collection import Lifeboat, forget
from support.containers import trees
from support.containers.images import build_image
from support.containers.plain import IDLE, Box, docker, inspect
from support.containers.proxy import kill_after
from support.containers.trees import ACCESS_ACL, ACL, differences, inside, snapshot
from support.hosts.unprivileged import become
from support.preloads.shifted_clock import DAY
from support.privileges import require_root
from support.scenes import AT_ONCE, WEDGED
from support.storage.backups import SANDBOX, restore, saved_files
from support.waiting import wait_until

MIB = 1 << 20


@pytest.fixture
def user(lifeboat, proxy, account):
    become(lifeboat, account)
    proxy.hand_over(account.uid)
    lifeboat.options["docker_host"] = proxy.url
    return lifeboat


def recreate(lifeboat, box, **options):
    return lifeboat.ok("sandbox_recreate", container_id=box.id, health=AT_ONCE, **options)


def helpers_of(container):
    return docker("ps", "--all", "--quiet", f"--filter=label=lifeboat.helper={container}").split()


def test_a_recreate_and_a_restore_are_exact(user, box):
    old = box.run()
    box.sh("cd /sandbox; mkdir one other; echo x > one/a; ln one/a other/a; ln one/a /etc/a; echo y > private")
    box.sh("cd /sandbox; chmod 600 private; echo start > sparse; truncate -s 40M sparse; echo end >> sparse")
    top = inside(box.name, "/sandbox")
    os.setxattr(top / "private", ACCESS_ACL, ACL)
    os.setxattr(top / "one", "user.note", b"\0\xff")
    trees.edit_in_disguise(top / "SHIPPED.md")
    before = snapshot(top)

    result = recreate(user, box)

    assert not result.get("warnings")
    assert result["gaps"] == {"skipped": [], "not_carried": {}, "not_checked": {}}
    top = inside(box.name, "/sandbox")
    assert not differences(before, snapshot(top))
    assert (top / "one/a").stat().st_nlink == 3
    assert (top / "sparse").stat().st_blocks * 512 < MIB
    box.sh("cd /sandbox; rm sparse private")
    restore(user, box)
    top = inside(box.name, "/sandbox")
    assert not differences(before, snapshot(top))
    assert (top / "sparse").stat().st_blocks * 512 < MIB
    assert helpers_of(old) + helpers_of(box.id) == []


def test_the_helper_gets_only_this_containers_directories_and_cannot_write(user, box, proxy, tmp_path):
    (tmp_path / "settings").touch()
    old = box.run(f"--volume={box.name}:/data", f"--volume={tmp_path}/settings:/settings:ro", "--volume=/run:/host")
    seen = []
    proxy.on("POST .*helper.*/start", lambda call: (seen.append(inspect(call.line.split("/")[2])), call.relay()))
    user.ok("sandbox_backup")
    (helper,), saved = seen, inspect(old)
    mounted = Path(f"/proc/{saved['State']['Pid']}/mountinfo").read_text()
    layers = ":".join(re.findall(r"(?:upper|lower)dir=([^,\s]+)", mounted)[:2]).split(":")
    (volume,) = (mount["Source"] for mount in saved["Mounts"] if mount["Type"] == "volume")
    given = {mount["Source"] for mount in helper["Mounts"] if mount["Destination"].removeprefix("/lifeboat/").isdigit()}
    assert given == {volume, *map(os.path.realpath, layers)}
    assert not any(mount["RW"] for mount in helper["Mounts"])
    host = helper["HostConfig"]
    assert (host["NetworkMode"], host["ReadonlyRootfs"], host["Privileged"]) == ("none", True, False)
    assert (host["CapDrop"], len(host["CapAdd"]), helper["Image"]) == (["ALL"], 2, "")
    assert helper["Config"]["Labels"] == {"lifeboat.helper": old}


@pytest.mark.parametrize("act", ["create", "start"])
def test_a_kill_leaves_no_helper(user, box, proxy, act):
    old = box.run()
    proxy.on(f"POST (?=.*helper)/containers/(.*/)?{act}", kill_after)
    user.fails("transaction-abandoned", "sandbox_backup")
    wait_until(lambda: not helpers_of(old), "the helper to go")


def test_a_run_whose_clock_is_ahead_leaves_the_helper_of_another_run_alone(user, box, proxy, plain_image, tmp_path):
    box.run()
    neighbour = Box(f"{box.name}-neighbour", plain_image)
    ahead = Lifeboat(name=neighbour.name, store=tmp_path / "ahead")
    preloads = ["support.preloads.shifted_clock", DAY], ["support.preloads.no_sys_admin"]
    ahead.preload = ["support.preloads.several", *preloads]
    user.options["timeout"] = 60
    meanwhile = proxy.on("POST .*helper.*/start", lambda call: (ahead.ok("sandbox_backup"), call.relay()))
    try:
        neighbour.run()
        assert user.ok("sandbox_backup")["backup"]["not_checked"] == {}
        assert meanwhile.hits
    finally:
        neighbour.remove()
        forget(neighbour.name)


def test_an_old_helper_is_removed_unless_it_has_started_meanwhile(user, box, proxy):
    old, label = box.run(), f"--label=lifeboat.helper={box.name}"
    abandoned = docker("create", label, box.image, *IDLE)
    started = docker("run", "--detach", "--network=none", label, box.image, *IDLE)
    listed = [{"Id": each, "Created": 0} for each in (started, abandoned)]
    proxy.on(r"GET /containers/json.*lifeboat\.helper", lambda call: call.answer_with(listed))
    try:
        user.ok("sandbox_backup")
        assert helpers_of(box.name) + helpers_of(old) == [started[:12]]
    finally:
        docker("rm", "--force", *helpers_of(box.name))


def test_no_symlink_leads_out_of_the_container(user, box):
    box.run("--volume=/data")
    box.sh("ln -s /etc /data/etc; ln -s ../../../../../../../etc/passwd /data/up; rm -r /root; ln -s /usr /root")
    assert saved_files(user.ok("sandbox_backup")["backup"]) == {}


def test_a_replaced_directory_hides_the_images_files_in_every_layer(user, box, image_tag):
    box.run()
    box.sh("cd /sandbox; rm -r .openclaw; mkdir -p .openclaw d/e gone; touch .openclaw/second d/e/f d/g gone/h")
    docker("commit", box.name, image := image_tag("layers"))
    box.remove()
    box.run(image=image)
    box.sh("cd /sandbox; rm -r d gone; mkdir -p d/e; echo new > d/e/new")
    before = snapshot(inside(box.name, "/sandbox"))
    assert set(saved_files(user.ok("sandbox_backup", **SANDBOX)["backup"])) == {
        *("sandbox/SHIPPED.md", "sandbox/.openclaw/second", "sandbox/d/e/new")
    }
    recreate(user, box)
    assert not differences(before, snapshot(inside(box.name, "/sandbox")))


@pytest.mark.needs_root
def test_requests_do_not_grow_with_the_directories_that_changed(request, lifeboat, box, proxy, client, image_tag):
    def requests_with(count):
        files = {f"/opt/{number // 50}/{number}/a.py": "" for number in range(count)}
        box.run(image=build_image(client, image_tag("packages"), files=files))
        lifeboat.ok("sandbox_backup", label=f"empty-{count}")
        for directory in inside(box.name, "/opt").glob("*/*"):
            (directory / "__pycache__").mkdir()
            (directory / "__pycache__/a.pyc").touch()
        proxy.requests.clear()
        recreate(lifeboat, box)
        assert box.sh("find /opt -name a.pyc | wc -l") == str(count)
        restore(lifeboat, box, backup_id=f"empty-{count}")
        assert box.sh("find /opt -name __pycache__ | wc -l") == "0"
        box.remove()
        return len([line for line in proxy.requests if "/archive" in line or "/changes" in line])

    assert requests_with(3000 if request.config.option.everything else 150) <= requests_with(20)


@pytest.mark.usefixtures("archive_only")
def test_without_a_view_a_recreate_says_what_it_could_not_see(lifeboat, box):
    box.run("--volume=/data")
    box.sh("echo memory > /sandbox/a.md")
    result = recreate(lifeboat, box, allow_acl_loss=True)
    unseen = {aspect: ["/", "/data"] for aspect in ("xattrs", "subsecond_times", "holes", "hard_links")}
    assert result["gaps"]["not_checked"] == {**unseen, "sockets": ["/data"], "same_size_edits": ["/"]}
    assert "ACLs" in result.warned
    assert "forbidden by a plugin" in result.warned
    assert box.sh("cat /sandbox/a.md") == "memory"


@pytest.mark.needs_root
@pytest.mark.usefixtures("archive_only")
def test_without_a_view_a_recreate_that_could_give_a_group_more_access_is_refused(lifeboat, box, proxy):
    def add_acl(path):
        box.sh(f"echo secret > {path}; chmod 600 {path}")
        os.setxattr(inside(box.name, path), ACCESS_ACL, ACL)

    old = box.run("--volume=/data")
    box.sh("chmod 700 /sandbox")
    add_acl("/data/shared")
    add_acl("/sandbox/private")
    for check in (True, False):
        said = lifeboat.fails("acl-unknown", "sandbox_recreate", container_id=old, check=check)["msg"]
        assert said.endswith("widen access to /sandbox/private")
    assert not any("/stop" in line for line in proxy.requests)

    box.sh("rm /sandbox/private")
    proxy.on("POST .*/stop", lambda call: (add_acl("/sandbox/late"), call.relay()))
    assert lifeboat.fails("acl-unknown", "sandbox_recreate", container_id=old)["transaction"]["state"] == "rolled_back"
    assert os.getxattr(inside(box.name, "/sandbox/late"), ACCESS_ACL) == ACL

    assert "ACLs" in recreate(lifeboat, box, allow_acl_loss=True).warned
    assert box.id != old


@pytest.mark.usefixtures("archive_only")
def test_without_a_view_no_recreate_risks_an_acl_that_only_denies(lifeboat, box):
    old = box.run()
    box.sh("echo memory > /sandbox/a.md; touch /etc/wedged")
    assert "/sandbox/a.md" in lifeboat.fails("acl-unknown", "sandbox_recreate", container_id=old)["msg"]
    options = {"health": WEDGED, "timeout": 1, **SANDBOX}
    lifeboat.fails("acl-unknown", "sandbox_recover", **options)
    assert box.id == old
    lifeboat.ok("sandbox_recover", allow_acl_loss=True, **options)
    assert (box.id != old, box.sh("cat /sandbox/a.md")) == (True, "memory")


@pytest.mark.needs_root
@pytest.mark.usefixtures("archive_only")
def test_a_restore_does_not_drop_an_acl_that_its_backup_could_not_see(lifeboat, box):
    box.run("--volume=/data")
    box.sh("echo saved | tee /data/private /data/team /data/untouched; chmod 600 /data/*; chmod 640 /data/[tu]*")
    os.setxattr(private := inside(box.name, "/data/private"), ACCESS_ACL, ACL)
    wanted = {"container_id": box.id, "backup_id": lifeboat.ok("sandbox_backup")["backup"]["id"], "health": AT_ONCE}
    box.sh("echo later | tee /data/private /data/team")
    assert lifeboat.fails("acl-unknown", "sandbox_restore", **wanted)["msg"].endswith("to /data/private, /data/team")

    with_a_view = Lifeboat(**{**lifeboat.options, "docker_host": None})
    assert with_a_view.fails("acl-unknown", "sandbox_restore", **wanted)["msg"].endswith("access to /data/private")
    assert os.getxattr(private, ACCESS_ACL) == ACL
    with_a_view.ok("sandbox_restore", allow_acl_loss=True, **wanted)
    assert box.sh("cat /data/private /data/team") == "saved\nsaved"


@pytest.mark.usefixtures("archive_only")
def test_a_file_that_is_gone_does_not_come_back_with_the_mode_of_an_acl_that_was_not_saved(lifeboat, box):
    box.run()
    box.sh("echo saved | tee /sandbox/team /sandbox/public; chmod 640 /sandbox/team")
    lifeboat.ok("sandbox_backup")
    box.sh("rm /sandbox/team /sandbox/public")
    lifeboat.options["health"] = AT_ONCE
    assert lifeboat.fails("acl-unknown", "sandbox_restore", container_id=box.id)["msg"].endswith("to /sandbox/team")
    box.remove()
    assert not lifeboat.fails("acl-unknown", "sandbox_restore", create=True)["changed"]
    lifeboat.ok("sandbox_restore", create=True, allow_acl_loss=True)
    assert box.sh("cat /sandbox/team") == "saved"


@pytest.mark.needs_root
def test_an_overlay_with_moved_directories_and_copied_metadata_reads_as_the_kernel_shows_it(tmp_path):
    require_root("mounting an overlay")
    script = """
        mkdir -p lower/a/b lower/c upper work merged; echo one > lower/a/b/one; echo two > lower/c/two; echo 3 > lower/3
        mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,metacopy=on,redirect_dir=on overlay merged
        cd merged; mv a/b c/moved; mv a renamed; chmod 600 c/two c/moved/one; mv 3 c/three
    """
    subprocess.run(["unshare", "--mount", "--propagation=private", "sh", "-ec", script], cwd=tmp_path, check=True)
    assert "trusted.overlay.metacopy" in os.listxattr(tmp_path / "upper/c/two")
    with contextlib.chdir(tmp_path):
        layers = server.Tree([b"upper", b"lower"], "trusted.overlay.")
        listed = {
            path: [name for name, _status in layers.children(path)] for path in (b"", b"c", b"c/moved", b"renamed")
        }
        contents = [os.read(file, 9) for file in layers.open([b"c/moved/one", b"c/three", b"c/two"], os.O_RDONLY)[1]]
        names, kinds = layers.changes()
        layers.release()
    assert listed == {b"": [b"c", b"renamed"], b"c": [b"moved", b"three", b"two"], b"c/moved": [b"one"], b"renamed": []}
    assert contents == [b"one\n", b"3\n", b"two\n"]
    assert dict(zip(names.split(b"\0"), kinds)) == {
        **dict.fromkeys([b"/c", b"/c/two"], server.CHANGED),
        **dict.fromkeys([b"/renamed", b"/c/moved", b"/c/moved/one", b"/c/three"], server.ADDED),
        **dict.fromkeys([b"/a", b"/3"], server.DELETED),
    }
