"""What a recreate and a restore put back, where the container, its image or its engine is not the usual one."""

import contextlib
import shutil
import subprocess

import pytest
from support.containers.images import build_image
from support.containers.plain import IDLE, docker, tree
from support.containers.private_engine import PrivateEngine
from support.scenes import AT_ONCE
from support.storage.backups import restore

WAITING = IDLE[2]


def recreate(lifeboat, box, **options):
    return lifeboat.ok("sandbox_recreate", container_id=box.id, health=AT_ONCE, **options)


def run_instead(box, *flags, **options):
    docker("rm", "--force", box.name)
    return box.run(*flags, **options)


@pytest.fixture
def versions(client, image_tag):
    first = {"/app/code": "one", "/app/dropped/module": "one", "/app/config": "shipped"}
    second = {"/app/code": "two, and longer", "/app/config": "shipped anew"}
    return [build_image(client, image_tag("app"), files=files) for files in (first, second)]


def use_the_first(box, versions):
    box.run(image=versions[0])
    box.sh("echo data > /app/data; echo mine > /app/config; chown -R 7:8 /app; chmod 600 /app/code")


def check_new_code_on_old_data(box):
    assert box.sh("cd /app; echo $(ls) $(cat code; echo; cat config data; stat -c %u:%g:%a code)") == (
        "code config data two, and longer mine data 7:8:600"
    )


def test_a_new_image_keeps_its_own_files_and_gets_their_owners(lifeboat, box, versions):
    use_the_first(box, versions)
    old = lifeboat.ok("sandbox_backup")["backup"]
    recreate(lifeboat, box, image=versions[1])
    check_new_code_on_old_data(box)
    box.sh("rm /app/data; echo broken > /app/code")
    restore(lifeboat, box, backup_id=old["id"])
    check_new_code_on_old_data(box)


def test_without_the_old_image_its_files_are_not_put_over_a_new_ones(lifeboat, box, versions):
    use_the_first(box, versions)
    lifeboat.ok("sandbox_backup")
    new = run_instead(box, image=versions[1])
    docker("rmi", "--force", versions[0])
    refusal = lifeboat.fails("restore-conflict", "sandbox_restore", container_id=new)["msg"]
    assert "/app/code" in refusal
    assert "/app/config" not in refusal
    restore(lifeboat, box, scope="all")
    assert box.sh("cat /app/code") == "one"


def test_a_repair_keeps_a_tool_outside_the_state_paths_and_an_excluded_file(lifeboat, box):
    old = box.run()
    box.sh(
        "echo tool > /usr/local/bin/tool; mkdir /sandbox/uploads; echo photo > /sandbox/uploads/a; echo 1 > /run/a.pid"
    )
    health = {"command": ["test", "!", "-e", "/run/a.pid"], "settle": 0}
    result = lifeboat.ok("sandbox_recover", paths=["/sandbox"], excludes=["uploads"], health=health, timeout=1)
    assert box.id != old
    assert result.get("left_out", []) == []
    assert box.sh("cat /usr/local/bin/tool /sandbox/uploads/a").split() == ["tool", "photo"]


def test_runtime_files_of_a_dead_process_are_not_restored(lifeboat, box):
    marks = "/run/app.pid /data/server.pid /tmp/.X0-lock /tmp/app.lock"
    start = f"for mark in {marks}; do test ! -e $mark || exit 1; done; mkdir /tmp/app.lock"
    script = f"{start}; echo $$ | tee {marks.rpartition(' ')[0]}; {WAITING.replace('exit 0', f'rm -r {marks}; exit')}"
    box.run("--volume=/data", command=("sh", "-c", script))
    box.wait_for("/tmp/.X0-lock")
    box.sh("seq 100 > /tmp/yarn.lock; echo kept > /tmp/notes")
    lifeboat.ok("sandbox_backup")
    assert not restore(lifeboat, box, check=True)["changed"]
    box.sh("rm /tmp/yarn.lock /tmp/notes")
    lifeboat.ok("sandbox_restore", container_id=box.id, health={"settle": 0.5})
    assert box.sh("cat /tmp/notes; wc -l < /tmp/yarn.lock").split() == ["kept", "100"]


def test_data_under_a_generated_host_name_is_found_again(lifeboat, box):
    first = box.run()
    box.sh("mkdir /sandbox/node@$(hostname); echo queued > /sandbox/node@$(hostname)/messages")
    for _ in range(2):
        recreate(lifeboat, box)
    assert box.sh("cat /sandbox/node@$(hostname)/messages") == "queued"
    refusal = lifeboat.fails("restore-conflict", "sandbox_restore", container_id=run_instead(box))
    assert f"--hostname {first[:12]}" in refusal["error"]["hint"]
    run_instead(box, "--hostname", first[:12])
    restore(lifeboat, box)
    assert box.sh("cat /sandbox/node@$(hostname)/messages") == "queued"


@pytest.mark.parametrize("_user", [pytest.param("root", marks=pytest.mark.needs_root), "ordinary"])
@pytest.mark.sweep
def test_names_that_the_engine_mishandles_make_the_round_trip(lifeboat, box, _user):
    box.run("--volume=/data")
    box.sh(
        r"cd /; echo 1 > $(printf 'a\377'); mkdir $(printf 'a\376'); echo 2 > $(printf 'a\376')/f; echo 3 > data/BZh9"
    )
    box.sh(r"ln /sandbox/SHIPPED.md $(printf '/c\377')")
    lifeboat.ok("sandbox_backup")
    box.sh(r"cd /; rm -r a? data/BZh9; echo later > $(printf 'b\377')")
    restore(lifeboat, box)
    assert box.sh("cd /; cat a? a?/f data/BZh9 b? 2>/dev/null || true").split() == ["1", "2", "3"]
    recreate(lifeboat, box)
    assert box.sh("cd /; cat a? a?/f 2>/dev/null || true; cmp c? sandbox/SHIPPED.md").split() == ["1", "2"]


def test_a_volume_where_the_backup_had_none_is_made_equal_to_it(lifeboat, box):
    box.run()
    box.sh("echo saved > /sandbox/a.md; rm -r /sandbox/.openclaw/workspace")
    saved = tree(box.name, "/sandbox")
    lifeboat.ok("sandbox_backup")
    run_instead(box, "--volume=/sandbox", "--volume=/other")
    box.sh("echo later | tee /sandbox/SHIPPED.md /sandbox/later /other/file")
    assert restore(lifeboat, box)["left_out"] == [{"path": "/other", "reason": "not-in-backup"}]
    assert tree(box.name, "/sandbox") == saved
    assert box.sh("ls /other") == "file"


def test_a_mount_may_change_its_kind_and_not_its_place(lifeboat, box, tmp_path):
    (host := tmp_path / "host").mkdir()
    (host / "file").write_text("saved")
    box.run(f"--volume={host}:/data")
    backup = lifeboat.ok("sandbox_backup")["backup"]
    moved = run_instead(box, f"--volume={box.name}-data:/srv/data")
    assert "/srv/data" in lifeboat.fails("restore-conflict", "sandbox_restore", container_id=moved)["msg"]
    for flags in ([f"--volume={box.name}-data:/data"], []):
        run_instead(box, *flags)
        restore(lifeboat, box, backup_id=backup["id"])
        assert box.sh("cat /data/file") == "saved"


@contextlib.contextmanager
def own_engine(lifeboat, *flags, setup):
    """Yield a function that runs `docker` on an engine of the test's own, which has the image `app`."""
    with contextlib.closing(PrivateEngine(*flags, setup=setup)) as engine:
        lifeboat.options["docker_host"] = engine.url
        build_image(engine.client, "app:1")
        yield lambda *arguments: docker("--host", engine.url, *arguments)


@pytest.mark.needs_root
def test_under_remapped_users_the_owners_are_those_that_the_container_sees(lifeboat, name):
    ranges = 'echo daemon:200000:65536 > "$0/ids"; mount --bind "$0/ids" /etc/subuid; mount --bind "$0/ids" /etc/subgid'
    with own_engine(lifeboat, "--userns-remap=daemon", setup=ranges) as cli:
        old = cli("run", "--detach", "--name", name, "--network=none", "--volume=/data", "app:1", *IDLE)
        cli("exec", name, "sh", "-ec", "echo saved | tee /sandbox/a /data/a; chown 7:8 /sandbox/a /data/a")
        lifeboat.ok("sandbox_backup")
        cli("exec", name, "rm", "/sandbox/a", "/data/a")
        lifeboat.ok("sandbox_restore", container_id=old, health=AT_ONCE)
        lifeboat.ok("sandbox_recreate", container_id=old, health=AT_ONCE)
        owners = cli("exec", name, "stat", "-c", "%u:%g", "/sandbox/a", "/data/a", "/data")
        assert owners.split() == ["7:8", "7:8", "0:0"]


@pytest.mark.needs_root
def test_a_restored_volume_is_on_its_disk_when_the_restore_returns(lifeboat, name, tmp_path):
    """The module cannot open the volume's directory, like a user who is only in group docker."""
    if not shutil.which("losetup", path="/usr/sbin:/sbin") or subprocess.run(["losetup", "--find"]).returncode:
        pytest.skip("needs a loop device")
    disk = tmp_path / "disk"
    subprocess.run(["mkfs.ext4", "-q", disk, "8M"], check=True)
    # The engine would bind its data directory onto itself, and so hide the disk.
    setup = 'mkdir -p "$0/data/volumes"; mount --bind "$0/data" "$0/data"'
    setup += f'; mount -o loop,commit=600 {disk} "$0/data/volumes"'
    with own_engine(lifeboat, setup=setup) as cli:
        container = cli("run", "--detach", "--name", name, "--network=none", "--volume=db:/data", "app:1", *IDLE)
        cli("exec", name, "sh", "-c", "echo the saved row > /data/a")
        lifeboat.ok("sandbox_backup")
        cli("exec", name, "rm", "/data/a")
        lifeboat.ok("sandbox_restore", container_id=container, health=AT_ONCE)
        # What a power cut would leave now.
        shutil.copy(disk, after_cut := tmp_path / "after-cut")
    subprocess.run(["e2fsck", "-p", after_cut], capture_output=True)
    assert subprocess.check_output(["debugfs", "-R", "cat /db/_data/a", after_cut], text=True) == "the saved row\n"
