"""What a recreate does to a plain container's files."""

import json
import os
import tarfile
from pathlib import Path

import pytest
from support.collection import journal_folders
from support.containers.images import build_image
from support.containers.plain import docker, inspect, tree
from support.scenes import AT_ONCE

AWKWARD_TREE = r"""
mkdir -p /sandbox/venv/bin /sandbox/node_modules/.bin /sandbox/shared; cd /sandbox
ln -s /etc/motd venv/bin/python; ln -s ../pkg/cli.js node_modules/.bin/cli; ln -s /no/such/file dangling
ln -s /etc etc-link; mkfifo pipe; echo one > first; ln first second; chown 1234:5678 first
chmod 2770 shared; chown 998:999 shared; echo x > shared/run; chmod 4755 shared/run; : > empty; chmod 0 empty
echo a > "$(printf 'new\nline')"; echo b > "$(printf 'not\377utf8')"; echo c > 'x link to y'
echo d > "$(printf '%0255d' 0)"; chmod 1775 /sandbox; chown 0:998 /sandbox
"""


@pytest.fixture(params=[None, ["/sandbox"]], ids=["all-it-wrote", "declared-paths"])
def paths(request):
    return request.param


def recreate(lifeboat, box, **options):
    old = box.id
    result = lifeboat.ok("sandbox_recreate", container_id=old, health=AT_ONCE, **options)
    assert box.all() == [result["transaction"]["new_id"]] != [old]
    return result


def test_links_fifos_owners_and_odd_names_survive(lifeboat, box, paths):
    box.run()
    box.sh(AWKWARD_TREE)
    before, etc = tree(box.name, "/sandbox"), tree(box.name, "/etc/motd")
    recreate(lifeboat, box, paths=paths)
    assert tree(box.name, "/sandbox") == before
    assert before["sandbox/venv/bin/python"][0] == tarfile.SYMTYPE
    assert before["sandbox/second"][0] == tarfile.LNKTYPE
    assert tree(box.name, "/etc/motd") == etc


def test_a_live_socket_is_skipped_and_listed(lifeboat, box, paths):
    box.run()
    # syslogd follows /dev/log to the place where it binds its socket.
    box.sh("ln -s /sandbox/live.sock /dev/log; syslogd -O /dev/null")
    box.wait_for("/sandbox/live.sock")
    backup = lifeboat.ok("sandbox_backup", paths=paths)["backup"]
    assert {"path": "/sandbox/live.sock", "reason": "socket"} in backup["skipped"]
    recreate(lifeboat, box, paths=paths)
    assert "live.sock" not in box.sh("ls /sandbox")


def test_odd_names_round_trip_and_are_valid_json_in_results(lifeboat, box):
    names = ["new\nline", "a\tb", "x link to y", "not\udcffutf8", "0" * 255]
    old = box.run()
    for name in names:
        octal = "".join(f"\\{byte:03o}" for byte in os.fsencode(name))
        box.sh(f'name=$(printf "{octal}"); echo "$name" | tee "/sandbox/$name" > "/etc/$name"')
    before = tree(old, "/sandbox")
    backup = lifeboat.ok("sandbox_backup", paths=["/sandbox"])["backup"]
    assert set(backup["outside_changes"]) == {f"/etc/{name}".replace("\udcff", "\ufffd") for name in names}
    box.sh("rm -r /sandbox/*")
    restored = lifeboat.ok("sandbox_restore", container_id=old, health=AT_ONCE, diff=True)
    assert set(restored["diff"][0]["after"]) > {f"/sandbox/{name}".replace("\udcff", "\\xff") for name in names}
    recreate(lifeboat, box)
    assert tree(box.name, "/sandbox") == before


def test_a_tmpfs_that_nobody_declared_is_named(lifeboat, box):
    box.run("--tmpfs", "/sandbox/live")
    result = lifeboat.ok("sandbox_backup")
    assert result["backup"]["skipped"] == [{"path": "/sandbox/live", "reason": "tmpfs"}]
    assert "/sandbox/live" in result.warned


def test_a_deleted_file_of_the_image_stays_deleted(lifeboat, box, paths):
    box.run()
    box.sh("rm /sandbox/SHIPPED.md; rm -r /sandbox/.openclaw/workspace; echo new > /sandbox/.openclaw/workspace")
    before = tree(box.name, "/sandbox")
    recreate(lifeboat, box, paths=paths)
    assert tree(box.name, "/sandbox") == before
    assert "sandbox/SHIPPED.md" not in before


def test_an_emptied_volume_is_not_filled_from_the_image_again(lifeboat, box):
    box.run("--volume", f"{box.name}-data:/sandbox")
    box.sh("rm -r /sandbox/SHIPPED.md /sandbox/.openclaw")
    recreate(lifeboat, box)
    assert box.sh("ls -A /sandbox") == ""


def test_by_default_all_that_a_plain_container_wrote_is_carried(lifeboat, box):
    box.run()
    box.sh("echo me > /sandbox/USER.md; echo conf > /etc/app.conf; rm /etc/motd; echo top > /top")
    box.sh("for i in $(seq 100); do echo $i > /var/log/$i.log; done; echo odd > $(printf '/etc/a\\377b')")
    recreate(lifeboat, box)
    assert box.sh("cat /sandbox/USER.md /etc/app.conf /top /etc/a?b; ls /var/log | wc -l").split() == [
        *("me", "conf", "top", "odd", "100")
    ]
    assert "motd" not in box.sh("ls /etc")


@pytest.fixture
def with_outside_changes(box):
    box.run()
    box.sh("mkdir -p /srv/app/data; chown 7:8 /srv/app; chmod 710 /srv/app; echo kept > /srv/app/data/f")
    box.sh("echo me > /sandbox/USER.md; echo conf > /etc/app.conf; echo junk > /tmp/scratch")
    return {"paths": ["/srv/app/data/"]}


def test_outside_changes_are_saved_listed_and_held(lifeboat, box, with_outside_changes):
    result = recreate(lifeboat, box, keep_backup=False, **with_outside_changes)
    (backup,) = lifeboat.ok("sandbox_backup_info")["backups"]
    assert backup["outside_changes"] == ["/etc/app.conf", "/sandbox/USER.md"]
    assert "/etc/app.conf" in result.warned
    assert result["left_out"] == [{"path": path, "reason": "outside-paths"} for path in backup["outside_changes"]]
    assert backup["id"] in result.warned
    with tarfile.open(Path(backup["path"], "outside.tar")) as outside:
        assert outside.extractfile("etc/app.conf").read() == b"conf\n"
    assert box.sh("cat /srv/app/data/f; stat -c %u:%g:%a /srv/app; ls /etc | grep -c app.conf || true").split() == [
        *("kept", "7:8:710", "0")
    ]


def test_outside_changes_can_be_carried(lifeboat, box, with_outside_changes):
    recreate(lifeboat, box, outside_changes="carry", keep_backup=False, **with_outside_changes)
    assert box.sh("cat /etc/app.conf /sandbox/USER.md /srv/app/data/f").split() == ["conf", "me", "kept"]
    assert lifeboat.ok("sandbox_backup_info")["backups"] == []


def test_outside_changes_can_be_refused_or_ignored(lifeboat, box, with_outside_changes):
    before = inspect(box.name)
    options = {"container_id": box.id, "outside_changes": "refuse", **with_outside_changes}
    assert "/etc/app.conf" in lifeboat.fails("outside-changes-refused", "sandbox_recreate", **options)["msg"]
    assert inspect(box.name) == before
    assert not recreate(lifeboat, box, outside_changes="ignore", **with_outside_changes).get("warnings")


@pytest.mark.sweep
def test_a_host_directory_below_a_state_path_is_never_touched(lifeboat, box, paths, tmp_path):
    host = tmp_path / "host"
    host.mkdir()
    (host / "thesis.tex").write_text("the only copy")
    box.run("--volume", f"{host}:/sandbox/.openclaw/host")
    box.sh("echo memory > /sandbox/a.md; rm /sandbox/SHIPPED.md; rm -r /sandbox/.openclaw/workspace")
    recreate(lifeboat, box, paths=paths)
    (host / "chapter2.tex").write_text("written after the backup")
    on_host = {file.name: (file.stat().st_ino, file.read_text()) for file in host.iterdir()}
    box.sh("for i in $(seq 12); do echo x > /sandbox/.openclaw/junk$i; done; echo changed > /sandbox/a.md")

    assert lifeboat.ok("sandbox_restore", container_id=box.id, health=AT_ONCE, excludes=["host"])["changed"]

    assert len(on_host) == 2
    assert {file.name: (file.stat().st_ino, file.read_text()) for file in host.iterdir()} == on_host
    assert box.sh("cat /sandbox/a.md; ls /sandbox /sandbox/.openclaw").split() == [
        *("memory", "/sandbox:", "a.md", "/sandbox/.openclaw:", "host")
    ]


def test_a_host_directory_mounted_through_a_symlink_is_safe_too(lifeboat, box, tmp_path):
    (host := tmp_path / "host").mkdir()
    (host / "file").write_text("the host's")
    # The image links /var/run to /run.
    box.run("--volume", f"{host}:/var/run/app/host")
    lifeboat.ok("sandbox_backup", paths=["/run"])
    box.sh("for i in $(seq 12); do echo x > /run/app/junk$i; done")
    (host / "later").write_text("also the host's")
    lifeboat.ok("sandbox_restore", container_id=box.id, health=AT_ONCE, excludes=["host"])
    assert sorted(file.name for file in host.iterdir()) == ["file", "later"]
    assert box.sh("ls /run/app") == "host"


def test_later_changes_beside_a_link_to_a_mount_are_undone(lifeboat, box, tmp_path):
    (host := tmp_path / "host").mkdir()
    (host / "file").write_text("the host's")
    box.run("--volume", f"{host}:/var/run/host")
    lifeboat.ok("sandbox_backup")
    box.sh("echo later > /var/later")
    lifeboat.ok("sandbox_restore", container_id=box.id, health=AT_ONCE)
    assert box.sh("ls /var /var/run/host").split() == ["/var:", "log", "run", "/var/run/host:", "file"]


def test_excluded_files_are_in_no_backup_and_reach_the_replacement(lifeboat, box, paths):
    box.run()
    box.sh("cd /sandbox; mkdir cache; echo big > cache/blob; ln cache/blob kept; ln kept twin; echo x > a.tmp")
    box.sh("umask 22; mkdir -m 750 /srv; echo upload > /srv/b.tmp; chown 7:8 /srv/b.tmp; rm /sandbox/SHIPPED.md")
    recreate(lifeboat, box, paths=paths, excludes=["/sandbox/cache", "*.tmp", "SHIPPED.md"])
    found = box.sh("cd /sandbox; ls; cat kept cache/blob /srv/b.tmp; stat -c %h twin; stat -c %u:%a /srv /srv/b.tmp")
    assert found.split() == ["a.tmp", "cache", "kept", "twin", "big", "big", "upload", "2", "0:750", "7:644"]
    (backup,) = lifeboat.ok("sandbox_backup_info")["backups"]
    assert not any(b".tmp" in tar.read_bytes() for tar in Path(backup["path"]).glob("*.tar"))


def test_a_state_path_may_be_a_directory_inside_a_volume(lifeboat, box):
    box.run("--volume=/data")
    box.sh("mkdir /data/state; echo kept | tee /data/state/a /data/b")
    recreate(lifeboat, box, paths=["/data/state"])
    assert box.sh("cat /data/state/a /data/b").split() == ["kept", "kept"]


def test_a_new_image_that_puts_a_volume_over_the_state_still_gets_the_state(lifeboat, box, paths, client, image_tag):
    box.run()
    box.sh("echo memory > /sandbox/a.md; rm /sandbox/SHIPPED.md")
    before = tree(box.name, "/sandbox")
    recreate(lifeboat, box, paths=paths, image=build_image(client, image_tag("v2"), changes=["VOLUME /sandbox"]))
    assert tree(box.name, "/sandbox") == before


@pytest.mark.parametrize(
    ("flags", "path", "named"),
    [
        (["--tmpfs", "/sandbox/live"], "/sandbox", "/sandbox/live"),
        (["--mount", "type=tmpfs,target=/data"], "/data", "tmpfs"),
        ([], "/dev/shm", "tmpfs"),
        ([], "/no/such/folder", "does not exist"),
        ([], "/var/run", "name /run instead"),
    ],
)
@pytest.mark.parametrize("check", [True, False], ids=["check-mode", "for-real"])
def test_state_that_cannot_be_saved_is_refused_before_the_stop(lifeboat, box, flags, path, named, check):
    old = box.run(*flags)
    before = inspect(old)
    result = lifeboat.fails("state-path-invalid", "sandbox_recreate", container_id=old, paths=[path], check=check)
    assert named in result["msg"]
    assert not result["changed"]
    assert inspect(old) == before


def test_secrets_stay_out_of_results_and_the_journal(lifeboat, box, store):
    secret = "correct-horse-battery-staple"
    old = box.run("--env", f"ANY_NAME={secret}", "--label", f"note={secret}")
    box.sh("echo $ANY_NAME > /sandbox/credentials")
    leaky = {"command": ["sh", "-c", "cat /sandbox/credentials; cat /sandbox/credentials >&2; false"], "settle": 0}
    said = [
        lifeboat.ok("sandbox_info", health=leaky),
        lifeboat.ok("sandbox_recreate", container_id=old, state="staged", diff=True),
        (journal_folders(box.name)[0] / "journal.json").read_text(),
        lifeboat.fails("agent-unhealthy", "sandbox_recreate", container_id=old, health=leaky, timeout=1, diff=True),
        lifeboat.ok("sandbox_backup_info"),
    ]
    assert secret not in json.dumps(said)
    assert docker("exec", old, "cat", "/sandbox/credentials") == secret
    assert [str(path) for path in [store, *store.rglob("*")] if path.stat().st_mode & 0o077] == []
