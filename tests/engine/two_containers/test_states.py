"""The repair of each state in which a sandbox of OpenShell 0.1 can be."""

import threading

import pytest
from support.containers.plain import docker, inspect
from support.openshell.scripted import KILL_CALLER, REAL, Scripted
from support.scenes import MEMORY, MEMORY_FILE, layer, only, recalled, remember
from support.waiting import free_port, wait_until

pytestmark = pytest.mark.usefixtures("only_through_the_gateway")
RELEASES = ("0.1.3", "0.1.6", "0.1.11")
ALIVE = {"command": ["true"], "settle": 0}
TIME = "2026-12-30T10:00:00Z"


@pytest.fixture
def cli(gateway, lifeboat, tmp_path):
    lifeboat.options["openshell"] = (scripted := Scripted(gateway, tmp_path)).path
    return scripted


def comes_back(lifeboat, sandbox, **options):
    """Recover, and check that it is the same sandbox with the same files, and that a second run changes nothing."""
    workload = sandbox.workload
    assert only(lifeboat.ok("sandbox_info", **options))["plan"] == ["start"]
    assert lifeboat.ok("sandbox_recover", **options).verbs == ["start"]
    assert (sandbox.state[0], sandbox.workload) == ("Ready", workload)
    assert sandbox.execute("cat", MEMORY_FILE).stdout.strip() == MEMORY
    assert only(lifeboat.ok("sandbox_recover", **options))["outcome"] == "healthy"


def is_saved_and_refused(lifeboat, sandbox, code, **options):
    workload = sandbox.workload
    result = lifeboat.fails(code, "sandbox_recover", **options)
    assert result.verbs[-1] == "save"
    assert (sandbox.workload, len(list(lifeboat.options["store"].glob("*/*-regular")))) == (workload, 1)
    assert "commands" not in result["error"]
    return result


@pytest.fixture
def sandbox(sandbox):
    remember(sandbox.workload)
    return sandbox


@pytest.mark.sweep
@pytest.mark.parametrize("gateway", RELEASES, indirect=True)
def test_a_failed_main_process_is_started_again(lifeboat, sandbox):
    # The second time, a start without a stop would hang in Starting.
    for _failure in range(2):
        sandbox.end_main_process(3)
        assert "MainProcessFailed" in layer(only(lifeboat.ok("sandbox_info")), "phase")["detail"]
        comes_back(lifeboat, sandbox)


@pytest.mark.sweep
@pytest.mark.parametrize("gateway", RELEASES, indirect=True)
def test_a_completed_job_is_left_alone_and_a_completed_service_is_started(lifeboat, sandbox):
    sandbox.end_main_process(0)
    assert only(lifeboat.ok("sandbox_recover"))["outcome"] == "stopped"
    comes_back(lifeboat, sandbox, health=ALIVE)


@pytest.mark.sweep
@pytest.mark.parametrize("gateway", RELEASES[1:], indirect=True)
def test_a_stop_and_a_restore_work_after_the_main_process_has_ended(lifeboat, sandbox):
    lifeboat.ok("sandbox_backup")
    sandbox.sh(f"rm {MEMORY_FILE}")
    sandbox.end_main_process(3)
    lifeboat.ok("sandbox_restore", container_id=sandbox.workload)
    assert sandbox.execute("cat", MEMORY_FILE).stdout.strip() == MEMORY
    sandbox.end_main_process(0)
    assert [lifeboat.ok("sandbox", state="stopped")["changed"] for _run in range(2)] == [True, False]
    assert inspect(sandbox.workload)["State"]["Status"] == "exited"


@pytest.mark.sweep
@pytest.mark.parametrize("gateway", RELEASES[1:], indirect=True)
def test_every_other_error_is_left_by_a_stop_and_a_start(lifeboat, sandbox):
    for verb, role in (("kill", "workload"), ("kill", "supervisor"), ("pause", "workload")):
        docker(verb, getattr(sandbox, role))
        sandbox.reach("Error")
        comes_back(lifeboat, sandbox)


@pytest.mark.parametrize("gateway", ["0.1.3"], indirect=True)
def test_where_no_stop_leaves_error_the_advice_is_a_gateway_restart_if_that_helps(lifeboat, gateway, sandbox):
    # Otherwise the supervisor's exit may be seen first, and be the reason.
    gateway.is_blind = True
    docker("stop", sandbox.workload)
    gateway.is_blind = False
    sandbox.reach("Error")
    refused = is_saved_and_refused(lifeboat, sandbox, "sandbox-not-ready", allow_rebuild=True)
    assert "Restart its gateway" in refused["error"]["hint"]
    with gateway.down(clean=True):
        pass
    assert only(lifeboat.ok("sandbox_recover"))["outcome"] == "healthy"

    docker("kill", sandbox.supervisor)
    sandbox.reach("Error")
    assert "ControlSupervisorExited" in lifeboat.fails("rebuild-required", "sandbox_recover")["msg"]


@pytest.mark.parametrize("gateway", ["0.1.3"], indirect=True)
def test_the_gateways_refusal_counts_for_more_than_its_version(lifeboat, sandbox, cli):
    cli.on(" status", f"{REAL} | sed s/0.1.3/0.1.5/; exit", always=True)
    docker("kill", sandbox.supervisor)
    sandbox.reach("Error")
    assert "no command of OpenShell 0.1.5 leaves" in is_saved_and_refused(lifeboat, sandbox, "rebuild-required")["msg"]


def test_a_ready_record_with_no_supervisor_is_not_healthy(lifeboat, gateway, sandbox):
    gateway.is_blind = True
    docker("kill", sandbox.supervisor)
    found = only(lifeboat.ok("sandbox_info"))
    assert [layer(found, name)["status"] for name in ("phase", "container", "supervisor")] == ["ok", "ok", "failed"]
    comes_back(lifeboat, sandbox)


def test_a_timeout_is_waited_out_and_never_answered_with_a_deletion(lifeboat, gateway, sandbox):
    sandbox.ask("stop")
    gateway.force(sandbox, phase="Error", reason="ProvisioningTimedOut", provisioning={"timeout_time": TIME})
    refused = is_saved_and_refused(lifeboat, sandbox, "sandbox-not-ready", timeout=1, allow_rebuild=True)
    assert refused["error"]["reason"] == "cleanup-pending"
    gateway.force(sandbox, provisioning={"timeout_time": TIME, "cleanup_completed_time": TIME})
    comes_back(lifeboat, sandbox)


def test_a_pending_operation_is_waited_for_and_then_named(lifeboat, gateway, sandbox):
    sandbox.ask("stop")
    gateway.force(sandbox, phase="Error", reason="StartFailed", provisioning={"driver_operation_pending": True})
    refused = is_saved_and_refused(lifeboat, sandbox, "sandbox-not-ready", timeout=1, allow_rebuild=True)
    assert refused["error"]["reason"] == "operation-pending"
    threading.Timer(2, gateway.force, [sandbox], {"provisioning": {}}).start()
    comes_back(lifeboat, sandbox)


def test_a_rejected_policy_is_named_at_once(lifeboat, gateway, sandbox):
    gateway.force(sandbox, phase="Provisioning", reason="ConfigurationInvalid", message="provider gh is missing")
    assert "provider gh is missing" in is_saved_and_refused(lifeboat, sandbox, "sandbox-not-ready", timeout=600)["msg"]


def stick_in_starting(sandbox):
    sandbox.ask("stop")
    sandbox.ask("start")
    sandbox.end_main_process(3)
    assert sandbox.ask("start")
    assert sandbox.state[0] == "Starting"


def test_a_sandbox_that_hangs_in_starting_is_recovered_and_can_be_stopped(lifeboat, sandbox):
    stick_in_starting(sandbox)
    comes_back(lifeboat, sandbox)
    stick_in_starting(sandbox)
    lifeboat.ok("sandbox", state="stopped", timeout=3)
    assert sandbox.state[0] == "Stopped"


def test_a_start_that_falls_into_error_gets_one_more_stop_and_start(lifeboat, gateway, sandbox, cli):
    sandbox.end_main_process(0)
    kill = f"DOCKER_HOST={lifeboat.env.get('DOCKER_HOST', '')} docker kill {sandbox.workload}"
    is_in_error = f'"$real" -g {gateway.name} sandbox list -o json | grep -q Error'
    cli.on("sandbox start", f"{REAL}; {kill}; until {is_in_error}; do sleep 0.1; done; exit 1")
    comes_back(lifeboat, sandbox, health=ALIVE)
    assert cli.count("sandbox start") == 2


def test_a_main_process_that_keeps_failing_is_started_once_and_never_called_healthy(
    lifeboat, gateway, name, todays_image, cli
):
    sandbox = gateway.create(name, todays_image, command=["sh", "-c", "echo >> runs; sleep 1; exit 7"])
    sandbox.reach("Error")
    result = lifeboat.attempt("sandbox_recover", health={"settle": 5}, allow_rebuild=True)
    assert (only(result)["outcome"], "status 7" in result["msg"]) == ("needs_operator", True)
    assert sandbox.sh("wc -l < /sandbox/runs") == "2"


def test_the_gateways_own_restart_is_not_interfered_with(lifeboat, gateway, name, todays_image, cli):
    sandbox = gateway.create(name, todays_image, "--restart-policy=on-failure")
    gateway.is_blind = True
    sandbox.execute("sh", "-c", "echo 3 > /tmp/end")
    sandbox.reach("Starting")
    watcher = threading.Thread(
        target=lambda: (
            wait_until(lambda: cli.count("sandbox get") > 2, "it to wait"),
            vars(gateway).update(is_blind=False),
        )
    )
    watcher.start()
    lifeboat.ok("sandbox_recover")
    watcher.join()
    assert (sandbox.state[0], cli.count("sandbox stop"), cli.count("sandbox start")) == ("Ready", 0, 0)


def test_a_suspended_sandbox_is_left_alone_and_a_start_keeps_its_memory(lifeboat, gateway, sandbox):
    gateway.force(sandbox, phase="Suspended", reason="Suspended")
    docker("pause", sandbox.workload)
    started = inspect(sandbox.workload)["State"]["StartedAt"]
    assert only(lifeboat.ok("sandbox_recover"))["outcome"] == "stopped"
    assert lifeboat.ok("sandbox").verbs == ["start"]
    assert (sandbox.state[0], inspect(sandbox.workload)["State"]["StartedAt"]) == ("Ready", started)


def test_a_failed_check_restarts_a_command_and_never_an_idle_shell(lifeboat, gateway, name, todays_image):
    failing = {"health": {"command": ["false"], "settle": 0}, "timeout": 1}
    shell_only = gateway.create(name, todays_image, command=[])
    assert lifeboat.fails("agent-unhealthy", "sandbox_recover", **failing).verbs == []
    shell_only.run("sandbox", "delete", name)
    gateway.create(name, todays_image)
    assert lifeboat.fails("agent-unhealthy", "sandbox_recover", **failing).verbs == ["restart"]


def test_probes_do_not_run_the_agents_profile(lifeboat, sandbox):
    sandbox.sh("echo 'exit 9' > /sandbox/.profile")
    assert sandbox.run("sandbox", "exec", "-n", sandbox.name, "--", "true", check=False).returncode
    assert only(lifeboat.ok("sandbox_info", health=ALIVE))["healthy"]


def test_forwards_are_started_and_come_back_after_a_restart(lifeboat, gateway, name, todays_image):
    port = free_port()
    sandbox = gateway.create(name, todays_image, f"--env=NEMOCLAW_DASHBOARD_PORT={port}", command=["nemoclaw-start"])
    remember(sandbox.workload)
    forward, health = {"container_id": sandbox.workload, "ports": [port]}, lifeboat.options.pop("health")
    assert [lifeboat.ok("sandbox_forward", **forward)["changed"] for _run in range(2)] == [True, False]
    assert lifeboat.ok("sandbox", state="restarted", health=health).verbs == ["restart", "start-forward"]
    assert recalled(port) == MEMORY


@pytest.mark.sweep(share=2)
@pytest.mark.parametrize(
    ("words", "edit"),
    [
        ("status", "s/:/=/"),
        ("sandbox list", "s/Error/Hibernating/"),
        ("sandbox list", "s/sandboxes/items/"),
        ("sandbox get", "s/conditions/states/"),
        ("sandbox get", "s/false/0/"),
    ],
)
def test_an_answer_of_an_unknown_shape_leads_to_a_saved_state_and_nothing_else(lifeboat, sandbox, cli, words, edit):
    sandbox.end_main_process(3)
    cli.on(words, f"{REAL} | sed {edit}; exit", always=True)
    found = only(lifeboat.ok("sandbox_info"))
    assert (found["healthy"], found["plan"]) == (False, ["save"])
    refused = is_saved_and_refused(lifeboat, sandbox, "openshell-failed", allow_rebuild=True)
    assert (refused.verbs, refused["error"]["reason"]) == (["save"], "unknown-answer")
    assert not any(cli.count(f"sandbox {verb}") for verb in ("stop", "start", "delete"))


def test_a_repair_that_is_killed_between_its_stop_and_its_start_is_finished_by_the_next(lifeboat, sandbox, cli):
    sandbox.end_main_process(3)
    cli.on("sandbox start", KILL_CALLER)
    lifeboat.fails("transaction-abandoned", "sandbox_recover")
    assert sandbox.state[0] == "Stopped"
    assert only(lifeboat.ok("sandbox_recover"))["outcome"] == "repaired"
    assert sandbox.execute("cat", MEMORY_FILE).stdout.strip() == MEMORY


def test_a_start_that_is_refused_blocks_no_backup_and_does_not_look_like_a_deliberate_stop(lifeboat, sandbox, cli):
    sandbox.end_main_process(3)
    cli.on("sandbox start", *["echo 'Error: the volume may not be attached' >&2; exit 1"] * 2)
    assert "may not be attached" in lifeboat.fails("sandbox-not-ready", "sandbox_recover")["msg"]
    assert sandbox.state[0] == "Stopped"
    lifeboat.ok("sandbox_backup")
    comes_back(lifeboat, sandbox)
