"""Host forwards. These run on the stand-in, and on real OpenShell in the live tier."""

import json
import os
import signal
import socket
import stat
from pathlib import Path

import pytest
from support.hosts.systemd import user_manager
from support.openshell import steps
from support.scenes import AT_ONCE, install_nemoclaw, layer, only
from support.waiting import free_port, holder, is_listening, wait_until

pytestmark = pytest.mark.usefixtures("sandbox")


def pid_file(sandbox):
    return Path(sandbox.gateway.env["XDG_CONFIG_HOME"], "openshell", "forwards", f"{sandbox.name}-{sandbox.port}.pid")


def test_the_task_returns_although_the_forwarder_holds_the_clis_output(nemo, sandbox):
    assert nemo.ok("sandbox_forward", check=True)["changed"]
    assert not is_listening(sandbox.port)

    result = nemo.ok("sandbox_forward")

    assert result["forwards"] == [{"port": sandbox.port, "bind": "127.0.0.1", "state": "started"}]
    output = Path(f"/proc/{holder(sandbox.port)}/fd/2").stat()
    assert stat.S_ISREG(output.st_mode)
    assert output.st_mode & 0o777 == 0o600
    assert steps.fetch(sandbox.port, "/health")[0] == 200
    assert not nemo.ok("sandbox_forward")["changed"]


def kill_forward(sandbox):
    os.kill(holder(sandbox.port), signal.SIGKILL)
    wait_until(lambda: not is_listening(sandbox.port), "the forward to die")


def started(result):
    return [(action["action"], action["detail"]) for action in result["actions"]]


@pytest.mark.parametrize("shape", ["ssh", "service"])
@pytest.mark.sweep
def test_a_dead_forward_is_repaired_alone_and_keeps_its_bind(nemo, sandbox, shape):
    nemo.options["forwarding"] = {"shape": shape}
    nemo.ok("sandbox_forward", bind="0.0.0.0")
    kill_forward(sandbox)
    assert only(nemo.ok("sandbox_info"))["plan"] == ["start-forward"]
    assert started(nemo.ok("sandbox_recover")) == [("start-forward", f"0.0.0.0:{sandbox.port}")]
    assert steps.fetch(sandbox.port, "/health")[0] == 200


def test_a_forward_is_never_widened_unasked(nemo, sandbox, gateway):
    gateway.update_row(sandbox.name, dashboardRemoteBindPrepared=True)
    nemo.env["NEMOCLAW_DASHBOARD_BIND"] = "0.0.0.0"
    result = nemo.ok("sandbox_recover")
    assert started(result) == [("start-forward", f"127.0.0.1:{sandbox.port}")]
    assert "`bind`" in result.warned


def test_a_forward_that_works_but_is_not_listed_is_healthy_and_can_be_stopped(nemo, sandbox):
    steps.forward(sandbox)
    pid_file(sandbox).unlink()
    (working,) = layer(only(nemo.ok("sandbox_info")), "forward")["evidence"]["working"]
    assert working["pid"] == holder(sandbox.port)
    assert working["listed"] is False
    assert not nemo.ok("sandbox_recover")["changed"]
    nemo.ok("sandbox_forward", state="stopped")
    assert not is_listening(sandbox.port)


def test_a_forward_that_listens_with_nothing_behind_it_is_replaced(nemo, sandbox):
    steps.forward(sandbox)
    os.kill(frozen := holder(sandbox.port), signal.SIGSTOP)
    assert nemo.ok("sandbox_forward").verbs == ["start-forward"]
    assert holder(sandbox.port) != frozen
    assert steps.fetch(sandbox.port, "/health")[0] == 200


def test_a_port_that_someone_else_holds_is_left_to_them(nemo, sandbox):
    with socket.create_server(("127.0.0.1", sandbox.port)):
        for module in ("sandbox_forward", "sandbox_recover"):
            result = nemo.fails("port-ownership-conflict", module)
            assert f"pid {os.getpid()}" in result["msg"]
            assert result["changed"] is False


def test_the_forward_of_another_sandbox_is_named_and_left_running(nemo, sandbox, gateway, new_sandbox):
    other = new_sandbox(gateway)
    gateway.run("forward", "start", "--background", sandbox.port, other.name)
    theirs = holder(sandbox.port)
    assert f"a forward of sandbox {other.name}" in nemo.fails("port-ownership-conflict", "sandbox_recover")["msg"]
    nemo.ok("sandbox", state="stopped")
    assert holder(sandbox.port) == theirs


@pytest.mark.parametrize("names_endpoint", [False, True])
@pytest.mark.sweep
def test_the_forward_has_the_shape_that_the_installed_nemoclaw_accepts(nemo, sandbox, gateway, names_endpoint):
    steps.forward(sandbox)
    source = 'push("--gateway-endpoint")' if names_endpoint else ""
    install_nemoclaw(gateway.nemoclaw_dir, {"dist/lib/adapters/openshell/forward-service.js": source})

    assert nemo.ok("sandbox_recover").verbs == ["start-forward"]

    endpoint = f"--gateway-endpoint http://127.0.0.1:{gateway.port} " if names_endpoint else ""
    expected = (
        f"{gateway.cli} --gateway {gateway.name} {endpoint}--workspace default forward service {sandbox.name} "
        f"--target-port {sandbox.port} --target-host 127.0.0.1 --local 127.0.0.1:{sandbox.port} "
    )
    command_line = Path(f"/proc/{holder(sandbox.port)}/cmdline").read_text().replace("\0", " ")
    # The stand-in is a script, so its interpreter comes first.
    assert command_line == expected if gateway.live else command_line.endswith(f" {expected}")
    assert steps.fetch(sandbox.port, "/health")[0] == 200
    assert steps.forward_status(sandbox) is None
    assert not nemo.ok("sandbox_recover")["changed"]


@pytest.mark.needs_root(or_a_login=True)
@pytest.mark.parametrize("shape", ["ssh", "service"])
@pytest.mark.sweep
def test_a_forward_outlives_the_oneshot_unit_that_started_it(nemo, sandbox, tmp_path, shape):
    request = tmp_path / "request.json"
    arguments = {**nemo.options, "forwarding": {"shape": shape}}
    request.write_text(json.dumps({"ANSIBLE_MODULE_ARGS": arguments}, default=str))
    module = "ansible_collections.lifeboat.recovery.plugins.modules.sandbox_forward"
    with user_manager(tmp_path / "systemd") as manager:
        status, output = manager.run_oneshot([*nemo.python, "-m", module, str(request)], nemo.env)
        assert status == 0, output
        assert "warnings" not in json.loads(output), output
        assert steps.fetch(sandbox.port, "/health")[0] == 200


def test_a_forward_with_nothing_behind_it_fails_and_is_taken_down(nemo):
    port = free_port()
    nemo.fails("forward-failed", "sandbox_forward", ports=[port], timeout=2)
    assert not is_listening(port)


def test_a_forward_stopped_on_purpose_stays_stopped(nemo, sandbox):
    nemo.ok("sandbox_forward", bind="0.0.0.0")
    assert [nemo.ok("sandbox_forward", state="stopped")["changed"] for _ in range(2)] == [True, False]
    assert not nemo.ok("sandbox_recover", health=AT_ONCE)["changed"]
    assert not is_listening(sandbox.port)
    assert started(nemo.ok("sandbox_forward")) == [("start-forward", f"127.0.0.1:{sandbox.port}")]


def test_no_forward_starts_on_a_sandbox_that_is_not_ready(nemo, sandbox):
    steps.stop(sandbox)
    assert not nemo.fails("sandbox-not-ready", "sandbox_forward")["changed"]
