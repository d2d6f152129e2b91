"""Which failures of a forward's start are retried. The CLI's failures are scripted; the rest is real."""

import socket
import threading

import pytest
from support import collection
from support.containers.clones import create_clone
from support.containers.plain import shell
from support.openshell import steps
from support.openshell.scripted import HANDOFF, REAL, RELAY_DROPPED, failure
from support.scenes import script_helper
from support.waiting import is_listening, wait_until

pytestmark = pytest.mark.august

START, PROBE = "forward start", "-- true"
NO_LISTENER = failure(
    "ssh process started but local forward listener was not reachable",
    "ssh exited before local forward listener opened on 127.0.0.1:18789",
)
UNHEALTHY = "echo GATEWAY_HEALTH_TIMEOUT >&2; exit 1"


@pytest.fixture(autouse=True)
def agent(sandbox):
    sandbox.start_agent_beside()


def answers(sandbox):
    return steps.fetch(sandbox.port, "/health")[0] == 200


def test_the_handoff_and_listener_failures_are_retried_and_counted_apart(nemo, sandbox, cli):
    cli.on(START, failure(HANDOFF), NO_LISTENER, failure(HANDOFF))
    nemo.ok("sandbox_forward", forwarding={"listener_retries": 1})
    assert cli.count(START) == 4
    assert answers(sandbox)


def test_the_handoff_is_given_up_after_its_time(nemo, sandbox, cli):
    cli.on(START, failure(HANDOFF), always=True)
    result = nemo.fails("sandbox-not-ready", "sandbox_forward", forwarding={"handoff_timeout": 1})
    assert "sandbox is not ready" in result["msg"]
    assert cli.count(START) > 1


def test_a_listener_failure_gets_three_retries(nemo, sandbox, cli):
    cli.on(START, NO_LISTENER, always=True)
    assert "before local forward listener opened" in nemo.fails("forward-failed", "sandbox_forward")["msg"]
    assert cli.count(START) == 4


@pytest.mark.parametrize("error", ["permission denied", f"{HANDOFF}, and the disk is full"])
@pytest.mark.sweep
def test_an_unrelated_error_gets_one_attempt(nemo, sandbox, cli, error):
    cli.on(START, failure(error))
    nemo.fails("forward-failed", "sandbox_forward")
    assert cli.count(START) == 1


def test_a_service_forward_that_cannot_bind_is_retried(nemo, sandbox, cli):
    cli.on("forward service", failure("failed to bind local forward on 127.0.0.1:18789"))
    nemo.ok("sandbox_forward", forwarding={"shape": "service"})
    assert cli.count("forward service") == 2
    assert answers(sandbox)


def test_our_own_late_listener_is_neither_retried_nor_a_conflict(nemo, sandbox, cli):
    cli.on(START, f"(sleep 0.3; {REAL}) & {NO_LISTENER}")
    assert not nemo.ok("sandbox_forward", forwarding={"listener_retries": 0}).get("warnings")
    assert cli.count(START) == 1
    assert answers(sandbox)


@pytest.mark.parametrize("catches_up", [True, False])
@pytest.mark.sweep
def test_a_list_that_lags_gets_its_own_wait(nemo, sandbox, cli, catches_up):
    cli.on("forward list", *["exit 0"] * 5, always=not catches_up)
    result = nemo.ok("sandbox_forward", forwarding={"list_timeout": 15 if catches_up else 1})
    assert cli.count(START) == 1
    assert answers(sandbox)
    assert ("does not show it" in result.warned) == (not catches_up)


def test_a_port_that_is_taken_between_retries_ends_them(nemo, sandbox, cli):
    cli.on(START, f"sleep 0.5; {failure(HANDOFF)}", always=True)
    with socket.socket() as other:

        def take_port():
            wait_until(lambda: cli.count(START), "the first attempt")
            other.bind(("127.0.0.1", sandbox.port))
            other.listen()

        threading.Thread(target=take_port).start()
        nemo.fails("port-ownership-conflict", "sandbox_forward")
    assert cli.count(START) == 1


@pytest.mark.parametrize("reply", [failure("permission denied"), "echo SANDBOX BIND; echo what is this; exit"])
@pytest.mark.sweep
def test_a_list_that_cannot_be_read_starts_nothing(nemo, sandbox, cli, reply):
    cli.on("forward list", reply, always=True)
    assert not nemo.fails("forward-state-unavailable", "sandbox_recover")["changed"]


def test_with_no_file_for_the_output_there_is_one_attempt(nemo, sandbox, cli):
    nemo.ok("sandbox_backup")
    (collection.journal_folders(sandbox.name)[0] / f"forward-{sandbox.port}.log").mkdir()
    cli.on(START, failure(HANDOFF))
    assert "output is lost" in nemo.fails("forward-failed", "sandbox_forward")["msg"]
    assert cli.count(START) == 1
    assert nemo.ok("sandbox_forward")["changed"] is True
    assert answers(sandbox)


def test_a_dropped_relay_is_waited_out_with_the_agent_asked_before_each_probe(nemo, sandbox, cli):
    script_helper(container := sandbox.containers()[0], "", "echo SUPERVISOR_BUSY >&2; exit 1")
    cli.on(PROBE, failure(RELAY_DROPPED), failure(RELAY_DROPPED))
    nemo.ok("sandbox_forward")
    # One more for the busy answer, whose probe is skipped, and one on each side of the start.
    assert len(shell(container, "cat /tmp/requests").split()) == 3 + 1 + 2
    assert answers(sandbox)


@pytest.mark.parametrize(
    ("error", "code"), [(RELAY_DROPPED, "sandbox-not-ready"), ("permission denied", "openshell-failed")]
)
@pytest.mark.sweep
def test_no_forward_starts_while_exec_fails(nemo, sandbox, cli, error, code):
    cli.on(PROBE, failure(error), always=True)
    assert error.split('"')[-2:][0] in nemo.fails(code, "sandbox_forward", timeout=2)["msg"]
    assert cli.count(START) == 0
    assert (cli.count(PROBE) > 1) == (error == RELAY_DROPPED)


@pytest.mark.parametrize(("healthy_answers", "starts"), [(0, 0), (1, 0), (2, 1)], ids=["probe", "before", "after"])
@pytest.mark.sweep
def test_an_agent_that_fails_around_the_start_leaves_no_forward(nemo, sandbox, cli, healthy_answers, starts):
    script_helper(sandbox.containers()[0], *[""] * healthy_answers, UNHEALTHY)
    nemo.fails("agent-unhealthy", "sandbox_forward")
    assert cli.count(START) == starts
    assert not is_listening(sandbox.port)


def test_an_agent_that_fails_the_final_check_leaves_no_forward(nemo, sandbox, cli):
    script_helper(container := sandbox.containers()[0])
    nemo.ok("sandbox")
    looks = len(shell(container, "cat /tmp/requests").split())
    sandbox.gateway.run("forward", "stop", sandbox.port, sandbox.name)
    script_helper(container, *[""] * (looks - 1), UNHEALTHY)
    assert nemo.fails("agent-unhealthy", "sandbox").verbs == ["start-forward"]
    assert not is_listening(sandbox.port)


def test_a_container_that_appears_during_the_start_leaves_no_forward(nemo, sandbox, cli, client, tmp_path):
    cli.on(START, f"{REAL}; touch {tmp_path}/started; until [ -e {tmp_path}/cloned ]; do sleep 0.05; done; exit")

    def intrude():
        wait_until((tmp_path / "started").exists, "the forward")
        create_clone(client, sandbox)
        (tmp_path / "cloned").touch()

    threading.Thread(target=intrude).start()
    nemo.fails("sandbox-ambiguous", "sandbox_forward")
    assert not is_listening(sandbox.port)
