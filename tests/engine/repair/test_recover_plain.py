"""Diagnosis, start, stop and repairs of a plain container."""

import sys

import pytest
from support.collection import journal_folders
from support.containers.plain import docker, inspect
from support.containers.proxy import kill_after
from support.scenes import AT_ONCE, WEDGED
from support.waiting import free_port


def recover(lifeboat, **options):
    result = lifeboat.ok("sandbox_recover", **{"health": AT_ONCE, "timeout": 2, **options})
    return result["sandboxes"][0]["outcome"], result.verbs


def test_a_healthy_container_is_not_changed(lifeboat, box, proxy):
    old = box.run()
    (found,) = lifeboat.ok("sandbox_info")["sandboxes"]
    assert found["kind"] == "plain"
    assert found["container_id"] == old
    assert found["healthy"] is True
    assert found["plan"] == []
    assert [(layer["name"], layer["status"]) for layer in found["layers"]] == [
        *(("engine", "ok"), ("container", "ok"), ("agent", "ok"))
    ]
    assert journal_folders(box.name) == []
    assert recover(lifeboat) == ("healthy", [])
    assert lifeboat.ok("sandbox_forward")["forwards"] == []
    lifeboat.fails("forward-unsupported", "sandbox_forward", ports=[80])
    assert proxy.changes == []


@pytest.mark.parametrize("verb", ["kill", "pause"])
def test_a_container_that_is_down_is_started(lifeboat, box, verb):
    docker(verb, old := box.run())
    assert recover(lifeboat, check=True) == ("planned", ["start"])
    assert recover(lifeboat) == ("repaired", ["start"])
    assert box.id == old
    assert recover(lifeboat) == ("healthy", [])


def test_a_restart_comes_before_a_recreate(lifeboat, box):
    port = free_port()
    old = box.run("--publish", f"127.0.0.1:{port}:18789", command=["nemoclaw-start"])
    http = {"http": {"port": 18789, "path": "/health"}, "settle": 0}
    assert lifeboat.ok("sandbox", health=http)["changed"] is False
    box.sh("touch /dev/shm/sick")
    assert recover(lifeboat, health={"command": ["test", "!", "-e", "/dev/shm/sick"], "settle": 0}) == (
        *("repaired", ["restart"]),
    )
    assert box.id == old
    assert recover(lifeboat, health=http) == ("healthy", [])
    wrong_path = {"http": {"port": 18789, "path": "/none"}}
    assert "404" in lifeboat.ok("sandbox_info", health=wrong_path)["sandboxes"][0]["error"]["msg"]


def test_what_a_restart_does_not_fix_is_recreated(lifeboat, box):
    old = box.run()
    box.sh("echo memory > /sandbox/a.md; touch /etc/wedged")
    options = {"paths": ["/sandbox"], "health": WEDGED, "timeout": 1}
    assert lifeboat.fails("agent-unhealthy", "sandbox_recover", allow_recreate=False, **options).verbs == ["restart"]
    result, attempt = lifeboat.ok("sandbox_recover", **options), ["stop", "save", "stage", "restore", "prove"]
    # The first replacement has all that the original had changed, and so its fault too.
    assert result.verbs == ["restart", *attempt, "roll-back", *attempt, "commit"]
    assert result["sandboxes"][0]["left_out"] == [{"path": "/etc/wedged", "reason": "outside-paths"}]
    assert box.id != old
    assert box.sh("cat /sandbox/a.md") == "memory"
    assert recover(lifeboat, **options) == ("healthy", [])


def test_what_a_recreate_does_not_fix_is_rolled_back(lifeboat, box):
    box.run()
    before = box.outline()
    result = lifeboat.fails("agent-unhealthy", "sandbox_recover", health={"command": ["false"]}, timeout=1)
    assert result["sandboxes"][0]["outcome"] == "rolled_back"
    assert box.outline() == before


def test_a_slow_boot_is_waited_for(lifeboat, box):
    box.run("--health-cmd", "test -e /tmp/up", "--health-interval", "200ms", "--health-retries", "1")
    docker("exec", "--detach", box.name, "sh", "-c", "sleep 3; touch /tmp/up")
    assert recover(lifeboat, timeout=30) == ("healthy", [])


def test_unknown_health_is_neither_healthy_nor_a_reason_to_act(lifeboat, box, proxy):
    box.run("--network", "none")
    unreachable = {"http": {"port": 80}}
    assert lifeboat.ok("sandbox_info", health=unreachable)["sandboxes"][0]["layers"][-1]["status"] == "unknown"
    lifeboat.fails("agent-health-unknown", "sandbox_recover", health=unreachable, timeout=1)
    assert proxy.changes == []


def test_a_deliberate_stop_is_respected_until_something_starts_it(lifeboat, box):
    old = box.run()
    assert lifeboat.ok("sandbox", state="stopped", check=True)["changed"]
    assert [lifeboat.ok("sandbox", state="stopped")["changed"] for _ in range(2)] == [True, False]
    lifeboat.ok("sandbox_recreate", container_id=old, health=AT_ONCE)
    assert recover(lifeboat) == ("stopped", [])
    assert [lifeboat.ok("sandbox", health=AT_ONCE)["changed"] for _ in range(2)] == [True, False]
    docker("kill", box.name)
    assert recover(lifeboat) == ("repaired", ["start"])


def test_a_restart_that_is_interrupted_is_finished_by_the_next_run(lifeboat, box, proxy):
    old = box.run("--restart", "always")
    before, started = box.outline(), inspect(old)["State"]["StartedAt"]
    assert lifeboat.ok("sandbox", state="restarted", health=AT_ONCE).verbs == ["restart"]
    assert inspect(old)["State"]["StartedAt"] != started
    proxy.on("/stop", kill_after)
    lifeboat.fails("transaction-abandoned", "sandbox", state="restarted")
    assert recover(lifeboat) == ("repaired", ["settle"])
    assert box.outline() == before


def test_an_engine_that_is_down_hides_nothing(lifeboat):
    down = {"docker_host": "unix:///no/such/socket"}
    (found,) = lifeboat.ok("sandbox_info", **down)["sandboxes"]
    assert found["healthy"] is False
    assert found["layers"][0]["status"] == "unknown"
    lifeboat.fails("engine-unreachable", "sandbox_recover", **down)
    lifeboat.fails("engine-unreachable", "sandbox_recover", name=None, **down)


def test_a_name_that_is_only_an_id_prefix_finds_nothing(lifeboat, box):
    prefix = box.run()[:12]
    lifeboat.fails("sandbox-not-found", "sandbox_info", name=prefix)
    lifeboat.fails("sandbox-not-found", "sandbox", name=prefix, state="stopped")
    assert journal_folders(prefix) == []


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"name": "../x"}, "name"),
        ({"container_id": "3f9a1c"}, "64 hex digits"),
        ({"paths": ["relative"]}, "absolute"),
        ({"paths": ["/a/../b"]}, "'..'"),
        ({"paths": []}, "empty"),
        ({"paths": ["/sandbox"], "excludes": ["sandbox"]}, "leaves all of it out"),
        ({"store": "backups"}, "absolute"),
        ({"timeout": 0}, "timeout"),
        ({"docker_host": "ssh://elsewhere.invalid"}, "unix://"),
        ({"health": {"http": {"port": 0}}}, "not a port"),
        ({"transaction_id": "a/b"}, "transaction_id"),
        ({"state": "done"}, "state"),
    ],
)
def test_bad_input_is_named(lifeboat, box, options, named):
    result = lifeboat.fails("invalid-input", "sandbox_recreate", **{"container_id": box.run(), **options})
    assert named in result["msg"]
    assert result["changed"] is False


def test_a_missing_sdk_says_how_to_get_it(lifeboat, tmp_path):
    (tmp_path / "docker.py").write_text("raise ModuleNotFoundError(\"No module named 'docker'\")")
    lifeboat.python, lifeboat.env["PYTHONPATH"] = [sys.executable], f"{tmp_path}:{lifeboat.env['PYTHONPATH']}"
    message = lifeboat.fails("sdk-missing", "sandbox_info")["msg"]
    assert "python3-docker" in message
    assert sys.executable in message
