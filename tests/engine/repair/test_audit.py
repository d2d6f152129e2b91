"""The audit trail, the last backup, and progress."""

import contextlib
import json
import math
import re
import shutil
import socket

import pytest
from support.collection import Lifeboat, for_gateway, journal_folders
from support.containers.plain import docker
from support.containers.proxy import kill_before, refuse
from support.containers.rewriting import rewriting
from support.openshell import steps
from support.scenes import AT_ONCE, only
from support.storage.disks import fill, small_disk
from support.waiting import wait_until

TOKEN = "nvapi-Zq81mXp0Lk27vBn4Rt65"


def look(lifeboat, **options):
    return only(lifeboat.ok("sandbox_info", **options))


def actions(described):
    return [event["action"] for event in described["history"]]


def trail(box):
    return journal_folders(box.name)[0] / "audit.jsonl"


def test_only_what_was_done_is_logged_privately_and_without_secrets(lifeboat, box, proxy):
    docker("kill", box.run())
    lifeboat.ok("sandbox_recover", check=True)
    assert journal_folders(box.name) == []
    proxy.on("/start", refuse(f"denied for {TOKEN}\x1b[31m\nby policy"))
    lifeboat.fails("engine-refused", "sandbox_recover", health=AT_ONCE)
    lifeboat.ok("sandbox_recover", health=AT_ONCE)
    files = {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in trail(box).parent.iterdir()}
    assert not lifeboat.ok("sandbox_recover")["changed"]
    assert {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in trail(box).parent.iterdir()} == files

    found = look(lifeboat)
    assert actions(found) == ["start", "failed", "start", "finished"]
    assert re.fullmatch("engine-refused: .*denied for <redacted> by policy", found["history"][1]["detail"])
    assert all(re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", event["time"]) for event in found["history"])
    assert found["repairs"] == {"succeeded": 1, "failed": 1}
    assert found["progress"] is None
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}
    assert [json.loads(line)["format"] for line in trail(box).read_text().splitlines()] == [1] * 4
    assert TOKEN not in trail(box).read_text()


def test_a_killed_run_shows_and_a_torn_line_costs_only_itself(lifeboat, box, proxy):
    docker("kill", box.run())
    proxy.on("/start", kill_before)
    lifeboat.fails("transaction-abandoned", "sandbox_recover")
    with open(trail(box), "ab") as file:
        for time in ("2026-13-01T00:00:00Z", "2026-1-1T0:0:0Z", 7):
            file.write(json.dumps({"format": 1, "time": time, "action": "damaged", "detail": ""}).encode() + b"\n")
        file.write(b'[]\n{"format": 2, "time": "", "action": "later", "detail": ""}\n{"format": 1, "time": "20\0\0')
    found = look(lifeboat)
    assert actions(found) == ["start"]
    assert found["progress"] is None
    assert found["plan"] == ["start"]
    lifeboat.ok("sandbox_recover", health=AT_ONCE)
    found = look(lifeboat)
    assert actions(found) == ["start", "interrupted", "start", "finished"]
    assert found["repairs"] == {"succeeded": 1, "failed": 1}


@pytest.mark.usefixtures("archive_only")
def test_a_killed_backup_shows_that_it_began_and_an_unchanged_one_leaves_no_line(lifeboat, box, proxy):
    box.run()
    proxy.on(r"GET .*/archive\?path=/sandbox$", kill_before)
    lifeboat.attempt("sandbox_backup", paths=["/sandbox"])
    for _ in range(2):
        lifeboat.ok("sandbox_backup", paths=["/sandbox"])
    found = look(lifeboat)
    assert actions(found) == ["interrupted", "save", "finished"]
    assert "a backup that began at 2" in found["history"][0]["detail"]


def test_a_full_trail_makes_room_and_the_history_spans_both_files(lifeboat, box):
    box.run()
    lifeboat.ok("sandbox_backup")
    older, lines = trail(box).with_name("audit.1.jsonl"), trail(box).read_bytes()
    older.write_text("the oldest\n")
    trail(box).write_bytes(full := lines * ((256 << 10) // len(lines)))
    box.sh("touch /sandbox/new")
    lifeboat.ok("sandbox_backup")
    assert older.read_bytes().startswith(full)
    assert older.stat().st_size <= 256 << 10
    assert trail(box).stat().st_size <= len(lines)
    assert actions(look(lifeboat)) == ["save", "finished"] * 10


@pytest.mark.needs_root
def test_a_full_disk_does_not_fail_a_repair(lifeboat, box):
    docker("kill", box.run())
    lifeboat.ok("sandbox_backup")
    shutil.rmtree(directory := trail(box).parent)
    with small_disk(directory, 1):
        fill(directory)
        result = lifeboat.ok("sandbox_recover", health=AT_ONCE, backoff={})
        assert only(result)["outcome"] == "repaired"
        assert "audit trail: No space left" in result.warned
        assert not list(directory.glob(".*"))


@pytest.mark.august
def test_a_rebuild_waits_for_the_gpu_and_then_takes_the_trail_along(final_gateway, new_sandbox, store, proxy):
    sandbox = new_sandbox(final_gateway, started=True)
    nemo = for_gateway(final_gateway, store)
    nemo.options.update(name=sandbox.name, health=AT_ONCE, allow_revive=False, allow_rebuild=True)
    docker("stop", sandbox.containers()[0])
    steps.reach(sandbox, "Error")
    lost = {"Devices": [{"PathOnHost": "/dev/nvidia-gone"}]}
    proxy.on(r"/containers/\w+/json", rewriting(reply=lambda found: found["HostConfig"].update(lost)), times=math.inf)
    nemo.fails("gpu-unavailable", "sandbox_recover", docker_host=proxy.url)

    nemo.ok("sandbox_recover")

    found = look(nemo)
    assert actions(found) == ["save", "failed", "rehearse", "rebuild", "start-forward", "finished"]
    assert found["repairs"] == {"succeeded": 1, "failed": 1}
    assert len([directory for directory in journal_folders(sandbox.name) if (directory / "audit.jsonl").exists()]) == 1


def test_the_last_backup_is_this_sandboxs_newest_and_only_the_top_of_its_manifest_is_read(lifeboat, box, store):
    box.run()
    assert look(lifeboat)["last_backup"] is None
    backup = lifeboat.ok("sandbox_backup")["backup"]
    manifest = store / box.name / backup["id"] / "manifest.json"
    text = manifest.read_text()
    for kind, content in (("safety", text), ("regular", text.replace('"sandbox_id": ""', '"sandbox_id": "other"'))):
        (later := store / box.name / f"29990101T000000000000Z-{kind}").mkdir()
        (later / "manifest.json").write_text(content)
    (store / box.name / "29990101T000000000000Z-transaction").mkdir()
    (damaged := store / box.name / "29980101T000000000000Z-regular").mkdir()
    (damaged / "manifest.json").write_text(text.replace(backup["created"], "2026-13-01T00:00:00Z"))
    manifest.write_text(text[: text.index('"parts"')])
    assert look(lifeboat)["last_backup"] == {"id": backup["id"], "created": backup["created"]}


@pytest.mark.usefixtures("archive_only")
def test_status_shows_the_step_and_its_bytes_while_the_engine_has_the_container_locked(lifeboat, box, proxy, tmp_path):
    old, seen = box.run(), []
    box.sh("head -c 24000000 /dev/urandom > /sandbox/large")
    onlooker = Lifeboat(store=lifeboat.options["store"], stall_timeout=10)

    def has_moved_enough():
        with contextlib.suppress(ValueError):
            return json.loads(trail(box).with_name("progress.json").read_text())["bytes"] >= 4 << 20

    def stall_midway(call):
        with socket.socket(socket.AF_UNIX) as engine, engine.makefile("rb") as reply:
            engine.connect(call.engine_socket)
            engine.sendall(call.head.replace(b"keep-alive", b"close") + b"\r\n")
            call.client.sendall(reply.read(8 << 20))
            wait_until(has_moved_enough, "the first bytes")
            onlooker.playbook("status", lifeboat_names=[box.name], lifeboat_report_dir=tmp_path)
            seen.extend(json.loads((tmp_path / "report.json").read_text())["hosts"][0]["sandboxes"])
            call.client.sendall(reply.read())

    proxy.on(r"GET .*/archive\?path=/sandbox$", stall_midway)
    lifeboat.ok("sandbox_backup", paths=["/sandbox"])

    (during,) = seen
    assert during["progress"]["step"] == "save"
    assert 4 << 20 <= during["progress"]["bytes"] <= 8 << 20
    assert during["error"]["code"] == "sandbox-busy"
    assert during["plan"] == []
    assert during["container_id"] == old
    assert look(lifeboat)["progress"] is None


@pytest.mark.usefixtures("archive_only")
def test_a_sandbox_that_is_being_backed_up_is_still_diagnosed(lifeboat, box, proxy):
    box.run()
    onlooker, seen = Lifeboat(**{**lifeboat.options, "docker_host": None}), []
    proxy.on(r"GET .*/archive\?path=/sandbox$", lambda call: (seen.append(look(onlooker)), call.relay()))
    lifeboat.ok("sandbox_backup", paths=["/sandbox"])
    assert [(each["healthy"], each["up_to_date"], each["progress"]["step"]) for each in seen] == [(True, True, "save")]


def test_progress_shows_what_a_restore_wrote_and_the_state_between_two_calls(lifeboat, box, proxy):
    old, seen = box.run(), []
    box.sh("head -c 3000000 /dev/urandom > /sandbox/large")
    onlooker = Lifeboat(**{**lifeboat.options, "docker_host": None})
    lifeboat.options.update(container_id=old, paths=["/sandbox"], health=AT_ONCE)
    lifeboat.ok("sandbox_recreate", state="staged")
    assert look(onlooker)["progress"]["step"] == "staged"

    def look_after(call):
        call.perform()
        seen.append(look(onlooker))
        call.deliver()

    proxy.on("PUT ", look_after, times=math.inf)
    lifeboat.ok("sandbox_recreate")

    assert {(each["progress"]["step"], each["transaction"]["abandoned"]) for each in seen} == {("restore", False)}
    assert max(each["progress"]["bytes"] for each in seen) >= 2 << 20
    assert actions(look(onlooker)) == ["stop", "save", "stage", "finished", "restore", "prove", "commit", "finished"]
