"""Host forwards. These run on the stand-in, and on real OpenShell in the live tier."""

import os
import signal
import socket
from pathlib import Path

import pytest
from support import steps
from support.scenes import AT_ONCE
from support.waiting import free_port, is_listening, wait_until


@pytest.fixture(autouse=True)
def agent(sandbox):
    sandbox.start_agent_beside()


def forwarder_pid(sandbox):
    file = Path(sandbox.gateway.env["XDG_CONFIG_HOME"], "openshell", "forwards", f"{sandbox.name}-{sandbox.port}.pid")
    return int(file.read_text().split("\t")[0])


def test_f3_the_task_returns_although_the_forwarder_holds_the_clis_output(nemo, sandbox):
    assert nemo.ok("sandbox_forward", check=True)["changed"]
    assert not is_listening(sandbox.port)

    result = nemo.ok("sandbox_forward")

    assert result["forwards"] == [{"port": sandbox.port, "bind": "127.0.0.1", "state": "started"}]
    assert os.readlink(f"/proc/{forwarder_pid(sandbox)}/fd/2") != os.devnull
    assert steps.fetch(sandbox.port, "/health")[0] == 200
    assert not nemo.ok("sandbox_forward")["changed"]


def test_a_dead_forward_is_repaired_alone_and_keeps_its_bind(nemo, sandbox):
    nemo.ok("sandbox_forward", bind="127.0.0.2")
    os.kill(forwarder_pid(sandbox), signal.SIGKILL)
    wait_until(lambda: steps.forward_status(sandbox) == "dead", "the forward to die")
    assert nemo.ok("sandbox_info")["sandboxes"][0]["plan"] == ["start-forward"]
    actions = nemo.ok("sandbox_recover")["actions"]
    assert [(action["action"], action["detail"]) for action in actions] == [
        ("start-forward", f"127.0.0.2:{sandbox.port}")
    ]


def test_a_port_that_someone_else_holds_is_left_to_them(nemo, sandbox):
    with socket.create_server(("127.0.0.1", sandbox.port)):
        for module in ("sandbox_forward", "sandbox_recover"):
            result = nemo.fails("port-ownership-conflict", module)
            assert (f"pid {os.getpid()}" in result["msg"], result["changed"]) == (True, False)


def test_a_forward_with_nothing_behind_it_fails_and_is_taken_down(nemo):
    port = free_port()
    nemo.fails("forward-failed", "sandbox_forward", ports=[port], timeout=2)
    assert not is_listening(port)


def test_a_forward_stopped_on_purpose_stays_stopped(nemo, sandbox):
    nemo.ok("sandbox_forward")
    assert [nemo.ok("sandbox_forward", state="stopped")["changed"] for _ in range(2)] == [True, False]
    assert not nemo.ok("sandbox_recover", health=AT_ONCE)["changed"]
    assert not is_listening(sandbox.port)
    assert nemo.ok("sandbox_forward")["changed"]


def test_no_forward_starts_on_a_sandbox_that_is_not_ready(nemo, sandbox):
    steps.stop(sandbox)
    assert not nemo.fails("sandbox-not-ready", "sandbox_forward")["changed"]
