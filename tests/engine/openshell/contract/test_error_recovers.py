"""What the collection relies on OpenShell to do. The same tests run against the stand-in and the real thing."""

import base64
import json
import re
import subprocess
import time

import pytest
from support.containers.clones import create_clone
from support.containers.images import sandbox_image
from support.openshell.gateways import HEALING
from support.openshell.steps import (
    ONE_POLL,
    archive_of,
    execute,
    fetch,
    forward,
    phase,
    reach,
    refusal,
    start,
    stop,
    stop_and_clone,
)
from support.waiting import is_listening, wait_until

pytestmark = pytest.mark.august

TICK = "\x1b[1m\x1b[32m\u2713\x1b[39m\x1b[0m"


@pytest.fixture
def sandbox(gateway, new_sandbox):
    return new_sandbox(gateway)


@pytest.fixture
def fresh(new_gateway, agent_image):
    """Make a sandbox on a new gateway, whose first reconcile is a minute away and cannot hide what the poll does."""
    return new_gateway().create_sandbox("fresh", agent_image)


class TestStatus:
    def test_a_gateway_that_is_up_reports_its_version(self, gateway):
        assert gateway.run("--version").stdout == f"openshell {gateway.version}\n"
        assert json.loads(gateway.run("status", "-o", "json").stdout) == {
            "authentication": {"mode": "gateway", "status": "not_required"},
            "gateway": gateway.name,
            "server": f"http://127.0.0.1:{gateway.port}",
            "status": "connected",
            "version": gateway.version,
        }

    def test_an_unregistered_gateway_is_not_an_error(self, gateway):
        command = [gateway.cli, "-g", "unknown", "status", "-o", "json"]
        assert json.loads(subprocess.check_output(command, env=gateway.environment())) == {"status": "not_configured"}

    def test_registered_gateways_are_listed(self, gateway):
        (row,) = json.loads(gateway.run("gateway", "list", "-o", "json").stdout)
        assert row == {
            "active": True,
            "auth": "plaintext",
            "endpoint": f"http://127.0.0.1:{gateway.port}",
            "is_remote": False,
            "name": gateway.name,
            "remote_host": None,
            "resolved_host": None,
            "source": "user",
            "type": "local",
        }

    def test_a_crashed_gateway_gives_no_json_and_its_sandboxes_come_back(self, fresh):
        with fresh.gateway.down():
            status = fresh.gateway.run("status", "-o", "json", check=False)
            assert "transport error" in refusal(fresh, "sandbox", "list", "-o", "json")
        assert status.returncode == 1
        assert status.stdout == ""
        assert status.stderr.endswith("  ├─▶ tcp connect error\n  ╰─▶ Connection refused (os error 111)\n\n")
        reach(fresh, "Ready")
        assert execute(fresh, "echo back").stdout == "back\n"

    def test_a_clean_shutdown_stops_containers_and_the_server_command_resumes_them(self, client, fresh):
        gateway, (container,) = fresh.gateway, fresh.containers()
        with gateway.down(clean=True):
            assert not client.inspect_container(container)["State"]["Running"]
            argv, env = gateway.server_command
            server = subprocess.Popen(argv, env=env, stdout=subprocess.DEVNULL)
            wait_until(lambda: is_listening(gateway.port), "the gateway to listen")
        reach(fresh, "Ready")
        assert execute(fresh, "hostname").stdout.strip() == container[:12]
        with gateway.down():
            assert server.wait(5) == -9
            assert client.inspect_container(container)["State"]["Running"]


class TestSandbox:
    def test_it_is_listed_in_pages(self, gateway, sandbox):
        def listed(*options):
            return json.loads(gateway.run("sandbox", "list", "-o", "json", *options).stdout)

        rows = listed()
        (row,) = [row for row in rows if row["name"] == sandbox.name]
        assert row["id"] == sandbox.id
        assert row["phase"] == "Ready"
        assert row["workspace"] == "default"
        assert len(listed("--limit", 1)) == 1
        assert listed("--offset", len(rows)) == []

    def test_its_container_is_a_keepalive_with_a_token_that_never_expires(self, client, sandbox, agent_image):
        container = client.inspect_container(*sandbox.containers())
        config, host = container["Config"], container["HostConfig"]
        assert container["Name"] == f"/openshell-default--{sandbox.name}-{sandbox.id}"
        assert config["Image"] == agent_image
        assert config["User"] == "0"
        assert config["Cmd"] == ["--workdir", "/sandbox"]
        assert config["Entrypoint"] == ["/opt/openshell/bin/openshell-sandbox"]
        assert "OPENSHELL_OCI_IMAGE_USER=sandbox" in config["Env"]
        (command,) = [each for each in config["Env"] if re.match("OPENSHELL_(SANDBOX_COMMAND|MAIN_PROCESS)", each)]
        if sandbox.gateway.error_is_final:
            assert command == 'OPENSHELL_MAIN_PROCESS_SPEC={"version":1,"command":["sleep","infinity"],"tty":false}'
            assert host["RestartPolicy"]["Name"] in ("", "no")
        else:
            assert command == "OPENSHELL_SANDBOX_COMMAND=sleep infinity"
            assert host["RestartPolicy"]["Name"] == "unless-stopped"
        assert host["Binds"][1] == f"{sandbox.token_path}:/etc/openshell/auth/sandbox.jwt:ro,z"
        claims = json.loads(base64.urlsafe_b64decode(sandbox.token_path.read_text().split(".")[1] + "=="))
        assert claims["sandbox_id"] == sandbox.id
        assert claims["exp"] == 0

    def test_an_agent_that_is_its_own_command_survives_a_restart(self, gateway, new_sandbox):
        sandbox = new_sandbox(gateway, started=True)
        assert len(sandbox.containers()) == 1
        stop(sandbox)
        start(sandbox)
        sandbox.await_agent()
        forward(sandbox)
        assert fetch(sandbox.port, "/health")[0] == 200

    def test_the_supervisor_writes_only_outside_the_state(self, client, sandbox):
        added = {change["Path"] for change in client.diff(*sandbox.containers()) if change["Kind"] == 1}
        assert {re.sub(r"\d{4}-\d\d-\d\d|[0-9a-f]{8}$", "*", path) for path in added} == {
            *("/etc/openshell", "/etc/openshell/auth", "/etc/openshell/auth/sandbox.jwt"),
            *("/etc/openshell-tls", "/etc/openshell-tls/ca-bundle.pem", "/etc/openshell-tls/openshell-ca.pem"),
            *("/opt", "/opt/openshell", "/opt/openshell/bin", "/opt/openshell/bin/openshell-sandbox"),
            *("/run/netns", "/run/netns/sandbox-*", "/run/openshell", "/run/openshell/ssh.sock"),
            *("/var/log/openshell-ocsf.*.log", "/var/log/openshell.*.log"),
        }

    def test_exec_runs_as_the_sandbox_user_and_passes_on_the_outcome(self, sandbox):
        # The real supervisor can lose the status of a command that ends at once.
        result = execute(sandbox, "id -u; pwd; echo problem >&2; sleep 0.2; exit 3")
        assert result.returncode == 3
        assert result.stdout == "998\n/sandbox\n"
        assert result.stderr == "problem\n"

    def test_a_timed_out_exec_leaves_its_command_running(self, sandbox):
        assert execute(sandbox, "exec sleep 77", "--timeout", 1).returncode == 124
        assert "sleep 77\n" in execute(sandbox, "ps -o args").stdout

    def test_an_unknown_name_is_not_found(self, gateway):
        result = gateway.run("sandbox", "stop", "absent", check=False)
        assert result.stderr.endswith(
            " code: 'Some requested entity was not found', message: \"sandbox not found\"\n\n"
        )


class TestPhases:
    def test_stop_and_start_are_idempotent(self, sandbox):
        assert [stop(sandbox).stdout, stop(sandbox).stdout] == [f"{TICK} Stopped sandbox {sandbox.name}\n"] * 2
        assert "is not ready (phase: Stopped)" in refusal(sandbox, "sandbox", "exec", "-n", sandbox.name, "--", "true")
        assert [start(sandbox).stdout, start(sandbox).stdout] == [f"{TICK} Started sandbox {sandbox.name}\n"] * 2
        assert phase(sandbox) == "Ready"

    def test_a_bare_docker_stop_is_an_error_that_only_docker_start_heals(self, client, healing_gateway, new_sandbox):
        gateway, sandbox = healing_gateway, new_sandbox(healing_gateway)
        (container,) = sandbox.containers()
        client.stop(container)
        reach(sandbox, "Error")
        assert gateway.run("sandbox", "stop", sandbox.name, check=False).stderr == (
            "Error:   \u00d7 code: 'The system is not in a state required for the operation's\n"
            "  │ execution', message: \"sandbox must be Ready to stop (current phase:\n"
            '  │ Error)"\n\n'
        )
        assert "must be Stopped to start (current phase: Error)" in refusal(sandbox, "sandbox", "start", sandbox.name)
        client.start(container)
        reach(sandbox, "Ready")

    def test_stopped_survives_a_docker_start(self, client, sandbox):
        stop(sandbox)
        client.start(*sandbox.containers())
        time.sleep(ONE_POLL)
        assert phase(sandbox) == "Stopped"
        start(sandbox)
        assert phase(sandbox) == "Ready"

    def test_the_record_goes_with_the_last_container(self, client, sandbox):
        stop(sandbox)
        time.sleep(ONE_POLL)
        client.remove_container(*sandbox.containers())
        reach(sandbox, None)
        assert sandbox.token_path.is_file()


class TestDuplicates:
    def test_start_takes_the_newest_and_a_swap_while_stopped_is_never_an_error(self, client, gateway, sandbox):
        with gateway.watch(sandbox.name) as seen:
            old, clone = stop_and_clone(client, sandbox)
            assert sandbox.containers() == [clone, old]
            start(sandbox)
            assert execute(sandbox, "hostname").stdout.strip() == clone[:12]
            stop(sandbox)
            client.remove_container(old)
            start(sandbox)
            time.sleep(ONE_POLL)
        assert set(seen.phases) <= {"Ready", "Stopping", "Stopped", "Starting"}
        assert seen.phases[-1] == "Ready"

    def test_a_clone_serves_what_was_put_into_it(self, client, sandbox):
        _, clone = stop_and_clone(client, sandbox)
        client.put_archive(clone, "/sandbox/.openclaw/workspace/memory", archive_of({"a.md": b"kept"}))
        start(sandbox)
        forward(sandbox)
        assert fetch(sandbox.port, "/memory/a.md") == (200, b"kept")
        assert execute(sandbox, "stat -c %u .openclaw/workspace/memory/a.md").stdout == "0\n"

    def test_renaming_the_stopped_duplicate_is_an_error_until_the_reconcile(self, client, fresh):
        old, clone = stop_and_clone(client, fresh)
        start(fresh)
        client.rename(old, f"parked-{old[:12]}")
        reach(fresh, "Error")
        time.sleep(ONE_POLL)
        assert phase(fresh) == "Error"
        assert client.inspect_container(clone)["State"]["Running"]

    def test_a_gateway_restart_keeps_stopped_duplicates_and_fails_running_ones(self, client, fresh, agent_image):
        resting = fresh.gateway.create_sandbox("resting", agent_image)
        stop(resting)
        create_clone(client, resting)
        stop_and_clone(client, fresh)
        start(fresh)
        with fresh.gateway.down():
            pass
        reach(fresh, "Error")
        assert phase(resting) == "Stopped"

    def test_a_poll_that_catches_a_removal_latches_deleting(self, client, fresh):
        if client.info()["Driver"] == "overlayfs":
            pytest.skip("the containerd store deletes a container's files later, so no poll meets the removal")
        duplicates = fresh.containers()
        # How long a removal lasts depends on the disk, so keep one going, oldest first, until a poll meets it.
        for _ in range(30):
            duplicates += [create_clone(client, fresh) for _ in range(2)]
            for container in duplicates[:-1]:
                client.put_archive(container, "/tmp", archive_of({f"{n}/file": b"" for n in range(1000)}))
            for container in duplicates[:-1]:
                client.remove_container(container, force=True)
            duplicates = duplicates[-1:]
            if phase(fresh) == "Deleting":
                break
        client.start(*duplicates)
        time.sleep(ONE_POLL)
        assert "must be Ready to stop (current phase: Deleting)" in refusal(fresh, "sandbox", "stop", fresh.name)


class TestFaultyReplacementWhereErrorHeals:
    @pytest.fixture
    def fresh(self, new_gateway, agent_image):
        return new_gateway(HEALING).create_sandbox("fresh", agent_image)

    @pytest.fixture
    def duplicates(self, client, fresh, image_tag):
        return lambda fault: stop_and_clone(client, fresh, sandbox_image(client, image_tag("faulty"), fault=fault))

    def test_a_workload_that_exits_still_starts_and_then_flaps(self, fresh, duplicates):
        duplicates("workload-exits")
        start(fresh)
        with fresh.gateway.watch(fresh.name) as seen:
            wait_until(lambda: seen.phases[-3:] == ["Ready", "Provisioning", "Ready"], "a flap")
        assert set(seen.phases) == {"Ready", "Provisioning"}

    def test_a_supervisor_that_exits_is_an_error_once_the_poll_follows_it(self, client, fresh, duplicates):
        old, clone = duplicates("supervisor-exits")
        error = refusal(fresh, "sandbox", "start", fresh.name, env={"OPENSHELL_LIFECYCLE_TIMEOUT": "1"})
        # The gateway looks at the clone once, just after starting it, and seldom catches it restarting.
        assert "timed out after 1s" in error or "ContainerRestarting" in error
        assert client.inspect_container(clone)["RestartCount"] > 0
        client.remove_container(old)
        reach(fresh, "Error")

    def test_a_supervisor_that_never_connects_cannot_be_stopped_but_the_engine_is_a_way_back(
        self, client, fresh, duplicates
    ):
        old, clone = duplicates("supervisor-never-connects")
        error = refusal(fresh, "sandbox", "start", fresh.name, env={"OPENSHELL_LIFECYCLE_TIMEOUT": "1"})
        assert "timed out after 1s waiting for sandbox to reach Ready" in error
        assert "must be Ready to stop (current phase: Starting)" in refusal(fresh, "sandbox", "stop", fresh.name)
        client.remove_container(clone, force=True)
        client.start(old)
        reach(fresh, "Ready")


class TestManagedControl:
    NONCE = "0123456789abcdef" * 4

    @staticmethod
    def as_root(client, container, *command):
        started = client.exec_create(container, command, user="root")
        out, err = client.exec_start(started, demux=True)
        return client.exec_inspect(started)["ExitCode"], (out or b"").decode(), (err or b"").decode()

    def control(self, client, container, action, nonce=NONCE):
        return self.as_root(client, container, "/usr/local/bin/nemoclaw-gateway-control", action, nonce)

    def success(self, reply):
        status, out, err = reply
        match = re.fullmatch(rf"v1 {self.NONCE} complete (ok|already-running) \d+ ([1-9]\d*)\nGATEWAY_PID=\2\n", out)
        assert status == 0, reply
        assert err == "", reply
        assert match, reply
        return match[1], match[2]

    def test_an_agent_beside_the_keepalive_is_lost_at_a_restart(self, client, sandbox):
        (container,) = sandbox.containers()
        sandbox.start_agent_beside()
        assert self.success(self.control(client, container, "probe"))[0] == "already-running"
        stop(sandbox)
        start(sandbox)
        assert self.control(client, container, "recover") == (1, "", "SUPERVISOR_NOT_RUNNING\n")

    def test_the_agent_is_out_of_reach_of_a_plain_exec(self, client, sandbox):
        sandbox.start_agent_beside()
        url = f"http://127.0.0.1:{sandbox.port}/health"
        assert "Connection refused" in self.as_root(client, *sandbox.containers(), "wget", "-qO-", url)[2]

    def test_recover_replaces_only_a_hung_agent_and_restart_any(self, client, sandbox):
        (container,) = sandbox.containers()
        sandbox.start_agent_beside()
        word, first = self.success(self.control(client, container, "recover"))
        assert word == "already-running"
        self.as_root(client, container, "agent-freeze")
        assert self.control(client, container, "probe") == (1, "", "GATEWAY_HEALTH_TIMEOUT\n")
        words, pids = zip(*(self.success(self.control(client, container, action)) for action in ("recover", "restart")))
        assert words == ("ok", "ok")
        assert len({first, *pids}) == 3

    def test_a_malformed_request_is_refused(self, client, sandbox):
        (container,) = sandbox.containers()
        assert self.control(client, container, "reload") == (1, "", "SUPERVISOR_INVALID_ACTION\n")
        assert self.control(client, container, "probe", "ABC") == (1, "", "SUPERVISOR_INVALID_NONCE\n")

    def test_the_agent_also_runs_and_stops_cleanly_as_pid_1(self, client, agent_image):
        container = client.create_container(agent_image)["Id"]
        try:
            client.start(container)
            wait_until(lambda: self.control(client, container, "probe")[0] == 0, "the agent to answer")
            client.stop(container)
            assert client.inspect_container(container)["State"]["ExitCode"] == 0
            assert not client.diff(container)
        finally:
            client.remove_container(container, force=True)
