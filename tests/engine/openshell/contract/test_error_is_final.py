"""OpenShell from 0.0.111, where Error is final. The same tests run against the stand-in and the real thing."""

import json
import time

import pytest
from support.containers.images import sandbox_image
from support.openshell.gateways import FINAL
from support.openshell.protos import connect, phase_name, phase_number, sandbox_message, stored_row
from support.openshell.steps import ONE_POLL, execute, phase, reach, refusal, start, stop_and_clone
from support.waiting import wait_until


@pytest.fixture
def gateway(new_gateway):
    return new_gateway(FINAL)


def listed(gateway):
    return json.loads(gateway.run("sandbox", "list", "-o", "json").stdout)


def is_running(client, sandbox):
    return client.inspect_container(sandbox.containers()[0])["State"]["Running"]


def test_no_command_but_a_delete_leaves_error(client, gateway, agent_image):
    sandboxes = restarted, paused, ended = [gateway.create_sandbox(name, agent_image, agent=None) for name in "abc"]
    client.pause(*paused.containers())
    client.restart(*restarted.containers())
    execute(ended, "killall sleep")
    for sandbox in sandboxes:
        reach(sandbox, "Error")
    client.unpause(*paused.containers())
    with gateway.down(clean=True):
        assert [is_running(client, sandbox) for sandbox in sandboxes] == [True, True, False]
    # A gateway looks at every container as it starts, so there is no poll to wait for.
    time.sleep(0.5)
    assert [phase(sandbox) for sandbox in sandboxes] == ["Error"] * 3
    assert not is_running(client, ended)
    assert "must be Ready to stop (current phase: Error)" in refusal(restarted, "sandbox", "stop", "a")
    assert "must be Stopped to start (current phase: Error)" in refusal(restarted, "sandbox", "start", "a")
    assert "sandbox 'a' is not ready (phase: Error)" in refusal(restarted, "sandbox", "exec", "-n", "a", "--", "true")
    gateway.run("sandbox", "delete", "a")
    reach(restarted, None)
    assert restarted.containers() == []


def test_the_phase_is_read_afresh_from_one_row_of_a_sqlite_file(client, gateway, agent_image):
    sandbox = gateway.create_sandbox("stored", agent_image, flags=["--env", "COLOUR=teal"])
    client.kill(*(containers := sandbox.containers()))
    reach(sandbox, "Error")
    time.sleep(ONE_POLL)
    row, (shown,) = stored_row(gateway.database, sandbox.id), listed(gateway)
    message = sandbox_message(row["payload"])
    assert " ".join(sorted(row)) == (
        "created_at_ms dedup_key hit_count id labels name object_type payload resource_version scope status"
        " updated_at_ms version workspace"
    )
    assert row["object_type"] == "sandbox"
    assert row["name"] == "stored"
    assert row["resource_version"] == shown["resource_version"]
    assert message.metadata.id == sandbox.id
    assert message.metadata.name == "stored"
    assert phase_name(message.status.phase) == "Error"
    assert message.spec.environment["COLOUR"] == "teal"

    message.status.phase = phase_number("Stopped")
    with connect(gateway.database) as database:
        update = "UPDATE objects SET payload = ?, resource_version = resource_version + 1 WHERE id = ?"
        database.execute(update, [message.SerializeToString(), sandbox.id])

    (edited,) = listed(gateway)
    assert edited["phase"] == "Stopped"
    assert edited["resource_version"] == row["resource_version"] + 1
    start(sandbox)
    assert phase(sandbox) == "Ready"
    assert sandbox.containers() == containers


def test_the_supervisors_log_says_whether_a_signal_ended_the_main_process(client, gateway, agent_image):
    stopped, ended = [gateway.create_sandbox(name, agent_image) for name in ("stopped", "ended")]
    client.stop(*stopped.containers())
    execute(ended, "kill $(pidof nemoclaw-start)")
    assert [client.wait(*sandbox.containers(), timeout=20)["StatusCode"] for sandbox in (stopped, ended)] == [0, 0]
    runs = [client.logs(*sandbox.containers()).partition(b"Starting sandbox") for sandbox in (stopped, ended)]
    assert [(bool(mark), b"after supervisor shutdown signal" in run) for _, mark, run in runs] == [
        (True, True),
        (True, False),
    ]


def test_behind_a_dead_gateway_a_stop_is_harmless_and_an_exit_is_not(client, gateway, agent_image):
    stopped, ended = [gateway.create_sandbox(name, agent_image, agent=None) for name in ("stopped", "ended")]
    with gateway.down():
        client.exec_start(client.exec_create(*ended.containers(), ["killall", "sleep"]))
        client.stop(*stopped.containers(), timeout=1)
        time.sleep(0.5)
    reach(stopped, "Ready")
    reach(ended, "Error")


def test_a_main_process_keeps_the_boundaries_of_its_arguments(client, gateway, agent_image):
    command = ["sh", "-c", 'printf "%s|" "$@" >/tmp/words; exec sleep 99', "-", "a b", "it's", "", "]\\"]
    gateway.run("sandbox", "create", "--name", "words", "--from", agent_image, "--no-tty", "--detach", "--", *command)
    assert (
        gateway.run("sandbox", "exec", "-n", "words", "--", "cat", "/tmp/words", check=False).stdout == "a b|it's||]\\|"
    )
    variables = dict(each.split("=", 1) for each in client.inspect_container(*gateway.containers())["Config"]["Env"])
    assert json.loads(variables["OPENSHELL_MAIN_PROCESS_SPEC"]) == {"version": 1, "command": command, "tty": False}


def test_a_replacement_whose_workload_exits_leaves_the_original_in_error(client, gateway, agent_image, image_tag):
    sandbox = gateway.create_sandbox("fresh", agent_image, agent=None)
    _, clone = stop_and_clone(client, sandbox, sandbox_image(client, image_tag("faulty"), fault="workload-exits"))
    start(sandbox)
    reach(sandbox, "Error")
    client.remove_container(clone, force=True)
    assert "must be Stopped to start (current phase: Error)" in refusal(sandbox, "sandbox", "start", sandbox.name)


def test_a_replacement_that_never_connects_is_undone_by_a_second_start(client, gateway, agent_image, image_tag):
    sandbox = gateway.create_sandbox("fresh", agent_image)
    faulty = sandbox_image(client, image_tag("faulty"), fault="supervisor-never-connects")
    old, clone = stop_and_clone(client, sandbox, faulty)
    error = refusal(sandbox, "sandbox", "start", sandbox.name, env={"OPENSHELL_LIFECYCLE_TIMEOUT": "1"})
    assert "timed out after 1s waiting for sandbox to reach Ready" in error
    assert phase(sandbox) == "Starting"
    client.remove_container(clone, force=True)
    start(sandbox)
    assert execute(sandbox, "hostname").stdout.strip() == old[:12]


def test_a_create_whose_main_process_exits_leaves_a_record_in_error(gateway, agent_image):
    result = gateway.run(
        "sandbox", "create", "--name", "brief", "--from", agent_image, "--detach", "--", "true", check=False
    )
    # The supervisor can connect before it reports the exit, and then create has already succeeded.
    assert result.returncode == 0 or "sandbox entered error phase while provisioning" in result.stderr
    wait_until(lambda: gateway.phase("brief") == "Error", "phase Error")
