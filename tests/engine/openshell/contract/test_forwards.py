"""OpenShell's two shapes of forward. The same tests run against the stand-in and the real thing."""

import os
import socket
import subprocess
import time
from pathlib import Path

import pytest
from support.openshell.steps import (
    fetch,
    forward,
    forward_status,
    refusal,
    service_forward,
    service_forward_arguments,
    stop,
    unwrapped,
)
from support.waiting import is_listening, wait_until

pytestmark = pytest.mark.august


@pytest.fixture
def sandbox(gateway, new_sandbox):
    return new_sandbox(gateway)


class TestSshForward:
    def test_it_listens_whether_or_not_an_agent_does(self, sandbox):
        forward(sandbox)
        assert forward_status(sandbox) == "running"
        with pytest.raises(ConnectionError):
            fetch(sandbox.port, "/health")
        sandbox.start_agent_beside()
        assert fetch(sandbox.port, "/health")[0] == 200

    def test_its_process_is_tracked_holds_our_stderr_and_shows_a_secret(self, gateway, sandbox):
        command = gateway.command("forward", "start", "--background", sandbox.port, sandbox.name)
        with subprocess.Popen(command, env=gateway.environment(), stderr=subprocess.PIPE) as cli:
            assert cli.wait() == 0
            pid_file = Path(gateway.env["XDG_CONFIG_HOME"], f"openshell/forwards/{sandbox.name}-{sandbox.port}.pid")
            pid, sandbox_id, bind = pid_file.read_text().split("\t")
            assert os.readlink(f"/proc/{pid}/fd/2") == os.readlink(f"/proc/self/fd/{cli.stderr.fileno()}")
        assert sandbox_id == sandbox.id
        assert bind == "127.0.0.1"
        assert f"--sandbox-id {sandbox.id} --token " in Path(f"/proc/{pid}/cmdline").read_text()

    def test_start_is_not_idempotent_and_stop_is(self, gateway, sandbox):
        forward(sandbox)
        error = refusal(sandbox, "forward", "start", "--background", sandbox.port, sandbox.name)
        assert f"Port {sandbox.port} is already forwarded to sandbox '{sandbox.name}'." in error
        assert "Stopped forward of port" in gateway.run("forward", "stop", sandbox.port, sandbox.name).stderr
        assert not is_listening(sandbox.port)
        assert "No active forward found" in gateway.run("forward", "stop", sandbox.port, sandbox.name).stderr

    def test_a_port_held_by_someone_else_is_refused(self, sandbox):
        with socket.create_server(("127.0.0.1", sandbox.port)):
            error = refusal(sandbox, "forward", "start", "--background", sandbox.port, sandbox.name)
        assert f"Port {sandbox.port} is already in use by another process." in error

    def test_a_sandbox_stop_ends_it(self, sandbox):
        forward(sandbox)
        stop(sandbox)
        assert forward_status(sandbox) is None
        assert not is_listening(sandbox.port)
        assert "sandbox is not ready" in refusal(sandbox, "forward", "start", "-d", sandbox.port, sandbox.name)

    def test_after_a_container_restart_it_looks_alive_until_it_is_used(self, client, healing_gateway, new_sandbox):
        sandbox = new_sandbox(healing_gateway)
        forward(sandbox)
        # Let the connection with which the CLI checked the listener finish, or that would be the use.
        time.sleep(0.5)
        client.restart(*sandbox.containers())
        assert forward_status(sandbox) == "running"
        with pytest.raises(ConnectionError):
            fetch(sandbox.port, "/health")
        wait_until(lambda: forward_status(sandbox) == "dead", "the forward to die", seconds=5)


class TestServiceForward:
    def test_it_is_untracked_and_outlives_connections_that_nothing_answers(self, gateway, sandbox):
        process = service_forward(sandbox)
        with pytest.raises(ConnectionError):
            fetch(sandbox.port, "/health")
        assert forward_status(sandbox) is None
        assert "No active forward found" in gateway.run("forward", "stop", sandbox.port, sandbox.name).stderr
        sandbox.start_agent_beside()
        assert fetch(sandbox.port, "/health")[0] == 200
        error = refusal(sandbox, *service_forward_arguments(sandbox))
        assert f"failed to bind local forward on 127.0.0.1:{sandbox.port} ╰─▶ Address already in use" in error
        gateway.delete_sandbox(sandbox.name)
        route = f"127.0.0.1:{sandbox.port} -> 127.0.0.1:{sandbox.port}"
        assert process.communicate(timeout=1)[1].endswith(f" Forwarding {route} in sandbox {sandbox.name} via gRPC\n")

    def test_it_runs_only_while_the_sandbox_is_ready(self, gateway, sandbox):
        process = service_forward(sandbox)
        # Let the connection that found it listening finish, or that would be the first to notice.
        time.sleep(0.3)
        stop(sandbox)
        error = unwrapped(process.communicate(timeout=10)[1])
        assert process.returncode == 1
        assert f"sandbox '{sandbox.name}' is no longer ready (phase: Stop" in error
        arguments = service_forward_arguments(sandbox)
        assert "is no longer ready (phase: Stopped); stopping service forward" in refusal(sandbox, *arguments)
        gateway.run("sandbox", "delete", sandbox.name)
        assert f"sandbox '{sandbox.name}' no longer exists; stopping service forward" in refusal(sandbox, *arguments)

    def test_it_ends_with_the_gateway(self, new_gateway, agent_image):
        sandbox = new_gateway().create_sandbox("fresh", agent_image)
        process = service_forward(sandbox)
        with sandbox.gateway.down():
            error = unwrapped(process.communicate(timeout=10)[1])
        assert process.returncode == 1, error
        # The second is for a gateway that ends in the middle of the forward's poll.
        assert "Connection refused (os error 111)" in error or "h2 protocol error" in error
