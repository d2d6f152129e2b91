"""Restoring a backup in place, into a plain container."""

import hashlib
import math
import re
from pathlib import Path

import pytest
from support.containers.plain import IDLE, docker, inspect, tree
from support.containers.proxy import kill_before, refuse
from support.scenes import AT_ONCE
from support.storage.backups import SANDBOX, restore
from support.waiting import wait_until

FILLING = r"PUT /containers/\w+/archive"


@pytest.fixture
def backup(lifeboat, box):
    """Return a backup of a container whose state has changed since."""
    box.run("--restart", "unless-stopped")
    box.sh("echo saved > /sandbox/a.md")
    backup = lifeboat.ok("sandbox_backup", **SANDBOX)["backup"]
    box.sh("echo newer > /sandbox/a.md; echo extra > /sandbox/b.md")
    return backup


@pytest.mark.sweep(share=2)
@pytest.mark.parametrize("paths", [None, ["/sandbox"]], ids=["all-it-wrote", "declared-paths"])
@pytest.mark.parametrize(
    "flags", [[], ["-v", "/sandbox"], ["-v", "/sandbox", "--read-only"], ["-v", "/sandbox/.openclaw"]]
)
def test_a_restore_replaces_the_state_exactly(lifeboat, box, paths, flags):
    box.run(*flags)
    box.sh("cd /sandbox; echo a > a; mkdir d; echo f > d/f; ln -s a link; echo m > .openclaw/m; chmod 750 .")
    saved, before = tree(box.name, "/sandbox"), box.outline()
    lifeboat.ok("sandbox_backup", paths=paths)
    box.sh("cd /sandbox; rm -r a d link; mkdir a; echo x > a/x; ln -s /etc d; echo y > link; chmod 777 .")
    box.sh("cd /sandbox; echo z > SHIPPED.md; rm -r .openclaw/workspace; for i in $(seq 12); do : > junk$i; done")
    assert restore(lifeboat, box).verbs == ["restore"]
    assert tree(box.name, "/sandbox") == saved
    assert box.outline() == before
    assert box.sh("ls /etc | grep -cx f || true") == "0"


def as_docker_29_7(call):
    """Refuse, as Docker 29.7 does, any entry whose path leaves the target directory, even if it comes back."""
    if re.search(rb"(?:^|\0|\n|path=)\.\./\w*/?[\0\n]", call.peek()):
        call.answer(500, "invalid entry name")
    else:
        call.relay()


@pytest.mark.parametrize("flags", [[], ["--read-only"]], ids=["writable-root", "read-only-root"])
def test_a_volume_is_restored_on_an_engine_that_lets_no_entry_name_its_target(lifeboat, box, proxy, flags):
    box.run("--volume=/data", *flags)
    box.sh("echo kept > /data/a; chmod 750 /data")
    lifeboat.ok("sandbox_backup")
    box.sh("cd /data; rm a; for i in $(seq 12); do : > junk$i; done" + ("" if flags else "; chmod 777 ."))
    proxy.on("PUT /containers/", as_docker_29_7, times=math.inf)
    restore(lifeboat, box)
    assert box.sh("ls /data; cat /data/a; stat -c %a /data").split() == ["a", "kept", "750"]


def test_the_same_restore_twice_keeps_the_work_in_between(lifeboat, box, backup):
    assert restore(lifeboat, box, backup_id="latest")["changed"]
    box.sh("echo new work > /sandbox/c.md")
    started = inspect(box.name)["State"]["StartedAt"]
    second = restore(lifeboat, box, backup_id="latest")
    assert second["changed"] is False
    assert second["backup"]["id"] == backup["id"]
    assert box.sh("cat /sandbox/c.md") == "new work"
    assert inspect(box.name)["State"]["StartedAt"] == started
    assert restore(lifeboat, box, force=True)["changed"]
    assert box.sh("ls /sandbox").split() == ["SHIPPED.md", "a.md"]


def test_a_restore_can_be_undone_from_its_safety_copy(lifeboat, box, backup):
    newer = tree(box.name, "/sandbox")
    warned = restore(lifeboat, box).warned
    safety = lifeboat.ok("sandbox_backup_info")["backups"][0]
    assert safety["kind"] == "safety"
    assert safety["id"] in warned
    restore(lifeboat, box, backup_id=safety["id"])
    assert tree(box.name, "/sandbox") == newer


def test_check_mode_shows_the_files_and_changes_none(lifeboat, box, backup, proxy):
    (diff,) = restore(lifeboat, box, check=True, diff=True)["diff"]
    assert set(diff["before"]) == {"/sandbox/a.md", "/sandbox/b.md"}
    assert set(diff["after"]) == {"/sandbox/a.md"}
    assert proxy.changes == []
    assert restore(lifeboat, box)["changed"]


def test_a_stopped_container_is_restored_and_stays_stopped(lifeboat, box, backup):
    docker("stop", box.name)
    restore(lifeboat, box)
    assert "sandbox/b.md" not in tree(box.name, "/sandbox")
    assert inspect(box.name)["State"]["Running"] is False


def test_excluded_files_are_left_alone(lifeboat, box):
    box.run()
    lifeboat.ok("sandbox_backup", excludes=["cache"], **SANDBOX)
    box.sh("cd /sandbox; mkdir -p new/cache; echo warm > new/cache/f; for i in $(seq 12); do : > new/junk$i; done")
    restore(lifeboat, box)
    assert box.sh("cd /sandbox/new; ls; cat cache/f").split() == ["cache", "warm"]


@pytest.mark.parametrize("file", ["tree-1.tar", "tree-1.index.jsonl", "manifest.json", "SHA256SUMS"])
def test_a_damaged_backup_is_refused_by_name_before_the_target_is_touched(lifeboat, box, backup, proxy, file):
    path = Path(backup["path"], file)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content if file.startswith("tree") else content[: len(content) // 3])
    assert file in lifeboat.fails("backup-corrupt", "sandbox_restore", container_id=box.id)["msg"]
    assert proxy.changes == []


def test_a_wrong_pin_or_an_unknown_backup_touches_nothing(lifeboat, box, backup, proxy):
    lifeboat.fails("container-identity-changed", "sandbox_restore", container_id="f" * 64)
    lifeboat.fails("backup-not-found", "sandbox_restore", container_id=box.id, backup_id="no-such-label")
    assert proxy.changes == []


def test_a_volume_that_another_container_is_using_is_not_rewritten(lifeboat, box):
    old = box.run("--volume", f"{box.name}-db:/db")
    lifeboat.ok("sandbox_backup")
    docker("run", "--detach", "--name", f"{box.name}-peer", "--volume", f"{box.name}-db:/db", box.image, *IDLE)
    box.sh("touch /db/theirs")
    lifeboat.fails("restore-conflict", "sandbox_restore", container_id=old)
    assert box.sh("ls /db") == "theirs"


def test_a_failed_write_is_undone(lifeboat, box, backup, proxy):
    before = box.outline(), tree(box.name, "/sandbox")
    # The first request deletes b.md, and the second would write the rest.
    proxy.on(FILLING, refuse(), skip=1)
    assert lifeboat.fails("engine-refused", "sandbox_restore", container_id=box.id).verbs == ["restore", "roll-back"]
    assert (box.outline(), tree(box.name, "/sandbox")) == before


@pytest.mark.parametrize(
    ("fault", "times", "code"), [(kill_before, 1, "transaction-abandoned"), (refuse(), math.inf, "rollback-failed")]
)
def test_half_a_restore_never_runs_and_the_next_run_finishes_it(lifeboat, box, backup, proxy, fault, times, code):
    before = box.outline()
    proxy.on(FILLING, fault, skip=1, times=times)
    lifeboat.fails(code, "sandbox_restore", container_id=box.id)
    assert box.outline()[2:] == ("exited", {"Name": "no", "MaximumRetryCount": 0})
    proxy.rules.clear()
    assert lifeboat.ok("sandbox_recover").verbs == ["settle"]
    assert box.outline() == before
    assert box.sh("cat /sandbox/a.md; ls /sandbox").split() == ["saved", "SHIPPED.md", "a.md"]


def test_an_agent_that_polls_never_sees_half_a_restore(lifeboat, box, tmp_path):
    (host := tmp_path / "host").mkdir()
    poll = "trap 'exit 0' TERM; while :; do echo $(cat /sandbox/cron/*) >> /host/seen; sleep 0.02; done"
    (host / "seen").touch()
    box.run("--volume", f"{host}:/host", command=("sh", "-c", poll))
    jobs = "cd /sandbox; mkdir -p cron; rm -f cron/*; for i in $(seq {}); do echo {} > cron/$i; done"
    box.sh(jobs.format(20, "old"))
    lifeboat.ok("sandbox_backup", **SANDBOX)
    box.sh(jobs.format(40, "new"))
    whole = {" ".join(["old"] * 20), " ".join(["new"] * 40)}

    def last_look_is(word, count):
        looks = (host / "seen").read_text().splitlines()
        return looks[-1:] == [" ".join([word] * count)]

    wait_until(lambda: last_look_is("new", 40), "a look at the new jobs")
    (host / "seen").write_text("")
    wait_until(lambda: last_look_is("new", 40), "another look")
    restore(lifeboat, box)
    lifeboat.ok("sandbox_recreate", container_id=box.id, health=AT_ONCE, **SANDBOX)
    wait_until(lambda: last_look_is("old", 20), "a look at the restored jobs")
    assert set((host / "seen").read_text().splitlines()) == whole


def test_keys_and_commented_files_are_restored_unchanged(lifeboat, box):
    files = {
        "identity/device.json": '{"privateKeyPem": "-----BEGIN PRIVATE KEY-----\\nMC4CAQ"}',
        "config.yaml": "# why\r\napi_key:   nvapi-0123456789abcdef  # rotate\r\n",
        "openclaw.json": '\ufeff{ // a note\n  "password": "hunter2", /* and */ }\n',
    }
    box.run()
    box.sh("mkdir /sandbox/identity")
    for name, text in files.items():
        docker("exec", box.name, "sh", "-c", 'printf %s "$1" > "/sandbox/$0"', name, text)
    lifeboat.ok("sandbox_backup", **SANDBOX)
    box.sh("cd /sandbox; echo '<redacted>' | tee identity/device.json config.yaml openclaw.json")
    restore(lifeboat, box)
    assert {name: box.sh(f"sha256sum < /sandbox/{name}").split()[0] for name in files} == {
        name: hashlib.sha256(text.encode()).hexdigest() for name, text in files.items()
    }


def test_a_volume_that_is_a_host_directory_is_the_hosts_own(lifeboat, box, tmp_path):
    (host := tmp_path / "host").mkdir()
    (host / "thesis.tex").write_text("draft")
    docker("volume", "create", "-o", "type=none", "-o", "o=bind", "-o", f"device={host}", f"{box.name}-project")
    box.run("--volume", f"{box.name}-project:/sandbox/project")
    lifeboat.ok("sandbox_backup", **SANDBOX)
    box.sh("echo final > /sandbox/project/thesis.tex; touch /sandbox/project/new /sandbox/junk")
    lifeboat.fails("restore-conflict", "sandbox_restore", container_id=box.id)
    assert restore(lifeboat, box, excludes=["/sandbox/project"])["changed"]
    assert (host / "thesis.tex").read_text() == "final\n"
    assert (host / "new").exists()
