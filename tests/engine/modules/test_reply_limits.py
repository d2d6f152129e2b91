"""Input past a limit is refused quickly and clearly. The kernel ends a call that takes too much memory or CPU time."""

import contextlib
import json
import os
import socketserver
import threading

import pytest
from support.collection import PYTHON
from support.scenes import HELPER, install, only

MIB = 1 << 20


def capped(lifeboat, memory=512 * MIB, seconds=10):
    lifeboat.python = ["prlimit", f"--as={memory}", f"--cpu={seconds}", PYTHON]
    if lifeboat.preload and not os.geteuid():
        # A new interpreter runs no preload. This does what that of `archive_only` would.
        lifeboat.python[:0] = ["setpriv", "--bounding-set=-sys_admin"]
    # Each thread's own heap would reserve address space that it never uses.
    lifeboat.env["MALLOC_ARENA_MAX"] = "1"
    return lifeboat


def pour(connection, head, block):
    with contextlib.suppress(OSError):
        connection.sendall(head)
        while True:
            connection.sendall(block)


def flood(status, block):
    return lambda call: pour(call.client, f"HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n[".encode(), block)


@pytest.mark.usefixtures("archive_only")
@pytest.mark.sweep(share=2)
@pytest.mark.parametrize(
    ("request_", "status"),
    [("GET /version", 200), ("GET /info", 500), ("GET /containers/json", 200), ("GET .*/archive", 500)],
)
def test_an_endless_reply_of_the_engine_hits_the_limit(lifeboat, box, proxy, request_, status):
    box.run()
    proxy.on(request_, flood(status, b"0," * MIB), times=9)
    result = capped(lifeboat).fails("limit-exceeded", "sandbox_backup", paths=["/sandbox"])
    assert "67,108,864 bytes" in result["msg"]
    assert "Nothing was changed" not in result["error"]["hint"]


@pytest.mark.usefixtures("archive_only")
@pytest.mark.sweep
@pytest.mark.parametrize(
    ("path", "memory", "named"), [("/a", 512, "entries"), ("/a" * 2000, 1400, "bytes")], ids=["many", "long"]
)
def test_an_endless_list_of_changes_hits_the_limit(lifeboat, box, proxy, path, memory, named):
    box.run()
    proxy.on("GET .*/changes", flood(200, f'{{"Path":"{path}","Kind":1}},'.encode() * 2000))
    assert named in capped(lifeboat, memory * MIB, 30).fails("limit-exceeded", "sandbox_backup")["msg"]


@pytest.mark.usefixtures("archive_only")
def test_millions_of_changes_that_are_excluded_are_no_obstacle(lifeboat, box, proxy):
    box.run()
    rows = ",".join(f'{{"Path":"/tmp/cache/{number}","Kind":1}}' for number in range(3_000_000))
    reply = f'HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n[{{"Path":"/tmp","Kind":0}},{rows}]'.encode()
    rule = proxy.on("GET .*/changes", lambda call: call.client.sendall(reply))
    result = capped(lifeboat, 2048 * MIB, 120).ok("sandbox_backup", paths=["/sandbox"], excludes=["/tmp"])
    assert result["backup"]["outside_changes"] == []
    assert len(rule.hits) == 1


def test_a_refusal_in_the_middle_of_a_recreate_rolls_back(lifeboat, box, proxy):
    old = box.run()
    before = box.outline()
    proxy.on("POST /containers/create", flood(500, b"x" * MIB))
    assert "roll-back" in capped(lifeboat).fails("limit-exceeded", "sandbox_recreate", container_id=old).verbs
    assert box.outline() == before


def test_a_long_error_of_the_engine_is_truncated(lifeboat, box, proxy):
    proxy.on("GET /info", lambda call: call.answer(500, "it broke " + "eyJ- " * (4 * MIB)))
    assert "it broke" in capped(lifeboat).fails("engine-refused", "sandbox_backup")["msg"]


def test_the_output_of_a_health_command_is_limited(lifeboat, box):
    box.run()
    error = only(capped(lifeboat).ok("sandbox_info", health={"command": ["cat", "/dev/zero"]}))["error"]
    assert error["code"] == "agent-health-unknown"
    assert "16,777,216 bytes" in error["msg"]


@pytest.mark.august
def test_the_output_of_the_control_helper_is_limited(nemo, sandbox):
    install(sandbox.containers()[0], HELPER, "exec cat /dev/zero >&2")
    error = only(capped(nemo).ok("sandbox_info"))["error"]
    assert error["code"] == "agent-health-unknown"
    assert "16,777,216 bytes" in error["msg"]


@pytest.mark.sweep
@pytest.mark.parametrize("stream", ["", ">&2"])
def test_the_output_of_the_cli_is_limited(nemo, cli, sandbox, stream):
    cli.on("sandbox list", f"exec cat /dev/zero {stream}", always=True)
    result = capped(nemo).fails("limit-exceeded", "sandbox", state="stopped")
    assert "`openshell sandbox list`" in result["msg"]
    assert result["changed"] is False


@pytest.mark.parametrize(
    ("head", "block", "healthy"),
    [
        # Padded, since a recent Python gives up by itself after 100 interim replies.
        (b"", b"HTTP/1.1 100 Continue\r\nPadding: %b\r\n\r\n" % (b"x" * 1000), False),
        (b"HTTP/1.1 200 OK\r\n\r\n", b"x" * MIB, True),
    ],
    ids=["interim replies", "body"],
)
def test_the_reply_to_a_health_check_is_limited(lifeboat, box, head, block, healthy):
    box.run("--network", "host")
    with socketserver.TCPServer(("127.0.0.1", 0), lambda connection, *_: pour(connection, head, block)) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        found = only(capped(lifeboat).ok("sandbox_info", health={"http": {"port": server.server_address[1]}}))
    assert found["healthy"] == healthy
    assert ("65,536 bytes" in str(found["error"])) == (not healthy)


def doubling(line):
    return "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {line.format(n - 1)}\n" for n in range(1, 60))


@pytest.mark.sweep(share=2)
@pytest.mark.parametrize(
    ("text", "named"),
    [
        (doubling("[*a{0}, *a{0}]") + "restart_command: *a59", "20,000 values"),
        (doubling("{{<<: [*a{0}, *a{0}]}}"), "20,000 values"),
        ("[" * 100_000, "50 levels"),
        ("#" * MIB, "262,144 bytes"),
    ],
    ids=["aliases", "merges", "nesting", "size"],
)
def test_a_profile_past_a_limit_is_refused(nemo, sandbox, tmp_path, text, named):
    (file := tmp_path / "profile.yml").write_text(text)
    error = only(capped(nemo).ok("sandbox_info", profile=file))["error"]
    assert error["code"] == "limit-exceeded"
    assert named in error["msg"]


@pytest.mark.parametrize("rows", [0, 10_001])
def test_a_registry_past_a_limit_is_refused(lifeboat, client, tmp_path, rows):
    with open(tmp_path / "sandboxes.json", "w") as file:
        json.dump({"sandboxes": {f"a{number}": {} for number in range(rows)}}, file)
        file.truncate(None if rows else 1 << 40)
    found = capped(lifeboat).ok("sandbox_info", name=None, workspace="none", nemoclaw_dir=tmp_path)
    assert [problem["code"] for problem in found["host"]["problems"]] == ["limit-exceeded"]
