"""Recreating OpenShell sandboxes where Error heals. These run on the stand-in, and for real in the live tier."""

import base64
import json
import subprocess
import time

import pytest
from support.containers.clones import create_clone
from support.containers.images import FAULTS, sandbox_image
from support.containers.plain import docker, inspect, shell, tree
from support.containers.proxy import kill_after, kill_before, refuse
from support.openshell import steps
from support.scenes import AT_ONCE, MEMORY, lose_agent, recalled, remember, succeeded

pytestmark = [pytest.mark.august, pytest.mark.usefixtures("error_heals")]

RECREATE = ["stop", "save", "stage", "restore", "prove", "commit", "start-forward"]
FORBIDDEN = {"Error", "Deleting", None}


def env_of(container):
    return dict(entry.split("=", 1) for entry in inspect(container)["Config"]["Env"])


def recover(nemo, **options):
    return nemo.ok("sandbox_recover", health=AT_ONCE, **options)


def test_the_playbook_recovers_a_keepalive_sandbox(nemo, sandbox, gateway):
    lose_agent(sandbox)
    (old,) = sandbox.containers()
    state, settings = tree(old, "/sandbox"), inspect(old)
    del nemo.options["name"]
    nemo.env.update(NEMOCLAW_DASHBOARD_PORT="1", HTTPS_PROXY="http://caller:hunter2@127.0.0.1:9")
    variables = {"lifeboat_options": {"health": {"settle": 1}}}
    assert "Recover would try: recreate, start-forward" in nemo.playbook("status", **variables).stdout

    with gateway.watch(sandbox.name) as seen:
        first = nemo.playbook("recover", **variables)

    assert succeeded(first)["changed"] == 1
    assert FORBIDDEN.isdisjoint(seen.phases), seen.phases
    (new,) = sandbox.containers()
    assert new != old
    assert tree(new, "/sandbox") == state
    assert recalled(sandbox.port) == MEMORY
    assert inspect(new)["Name"] == settings["Name"]
    assert inspect(new)["HostConfig"]["RestartPolicy"] == settings["HostConfig"]["RestartPolicy"]
    assert "OPENSHELL_OCI_IMAGE_USER" not in env_of(new)
    assert env_of(new)["OPENSHELL_SANDBOX_COMMAND"].split() == [
        "env",
        f"CHAT_UI_URL=http://127.0.0.1:{sandbox.port}",
        f"NEMOCLAW_DASHBOARD_PORT={sandbox.port}",
        "OPENCLAW_HOME=/sandbox",
        "OPENCLAW_STATE_DIR=/sandbox/.openclaw",
        "OPENCLAW_WORKSPACE_DIR=/sandbox/.openclaw/workspace",
        f"NEMOCLAW_SANDBOX_NAME={sandbox.name}",
        "nemoclaw-start",
    ]
    assert succeeded(nemo.playbook("recover", **variables))["changed"] == 0

    docker("restart", new)
    assert "stage" not in recover(nemo).verbs
    assert sandbox.containers() == [new]
    assert recalled(sandbox.port) == MEMORY


def test_check_mode_plans_what_the_real_run_does(nemo, sandbox, proxy):
    nemo.options["docker_host"] = proxy.url
    planned = recover(nemo, check=True, diff=True)
    assert planned["sandboxes"][0]["outcome"] == "planned"
    assert proxy.changes == []
    assert steps.phase(sandbox) == "Ready"
    assert planned["diff"][0]["after"]["variable OPENSHELL_SANDBOX_COMMAND"] == "changed"
    assert "nemoclaw-start" not in json.dumps(planned)
    done = recover(nemo)
    assert planned.verbs == done.verbs == RECREATE
    assert not done.get("warnings")


def test_a_keepalive_that_crashed_is_brought_to_ready_and_then_recreated(nemo, sandbox):
    remember(old := sandbox.containers()[0])
    docker("stop", old)
    steps.reach(sandbox, "Error")
    assert recover(nemo, check=True).verbs == recover(nemo).verbs == ["start", *RECREATE]
    assert recalled(sandbox.port) == MEMORY


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.sweep
def test_a_failed_replacement_is_rolled_back_to_ready(nemo, sandbox, gateway, client, image_tag, fault):
    remember(old := sandbox.containers()[0])
    state, settings = tree(old, "/sandbox"), inspect(old)
    broken = sandbox_image(client, image_tag(fault), fault=fault, august=True)
    with gateway.watch(sandbox.name) as seen:
        result = nemo.attempt("sandbox_recreate", container_id=old, image=broken, timeout=8)
    assert result.code in ("sandbox-not-ready", "agent-unhealthy"), result
    assert result["transaction"]["state"] == "rolled_back"
    assert "Deleting" not in seen.phases
    assert sandbox.containers() == [old]
    assert steps.phase(sandbox) == "Ready"
    assert tree(old, "/sandbox") == state
    assert [inspect(old)[key] for key in ("Name", "HostConfig")] == [settings[key] for key in ("Name", "HostConfig")]
    assert steps.execute(sandbox, "true").returncode == 0


def test_containers_change_only_while_the_sandbox_is_stopped(nemo, sandbox, proxy, client, image_tag):
    phases = []

    def note_phase(call):
        phases.append(steps.phase(sandbox))
        call.relay()

    nemo.options["docker_host"] = proxy.url
    proxy.on("POST /containers/create|/rename|^DELETE", note_phase, times=99)
    broken = sandbox_image(client, image_tag("broken"), fault="supervisor-exits", august=True)
    nemo.fails("sandbox-not-ready", "sandbox_recreate", container_id=sandbox.containers()[0], image=broken)
    recover(nemo)
    assert phases == ["Stopped"] * 9


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("request_line", "kill"),
    [
        ("PUT /containers/", kill_before),
        ("/containers/NEW/exec", kill_before),
        ("^DELETE", kill_before),
        ("^DELETE", kill_after),
    ],
    ids=["before-the-restore", "in-the-proof", "before-the-removal", "after-the-removal"],
)
def test_a_killed_run_is_resolved_by_the_next(nemo, sandbox, gateway, proxy, request_line, kill):
    remember(old := sandbox.containers()[0])
    nemo.options["docker_host"] = proxy.url
    proxy.on(request_line.replace("NEW", rf"(?!{old})\w+"), kill)
    with gateway.watch(sandbox.name) as seen:
        nemo.fails("transaction-abandoned", "sandbox_recover", health=AT_ONCE)
        assert not nemo.ok("sandbox_info")["sandboxes"][0]["healthy"]
        assert recover(nemo).verbs[0] == "settle"
    assert FORBIDDEN.isdisjoint(seen.phases), seen.phases
    assert len(sandbox.containers()) == 1
    assert recalled(sandbox.port) == MEMORY


def test_the_commands_of_a_failed_undo_finish_it_by_hand(nemo, sandbox, gateway, proxy, client, image_tag):
    (old,) = sandbox.containers()
    name = inspect(old)["Name"]
    nemo.options["docker_host"] = proxy.url
    proxy.on(f"POST /containers/{old}/start", refuse())
    broken = sandbox_image(client, image_tag("broken"), fault="supervisor-exits", august=True)
    result = nemo.fails("rollback-failed", "sandbox_recreate", container_id=old, image=broken)
    assert len(sandbox.containers()) == 2
    script = "\n".join(result["error"]["commands"])
    subprocess.run(["sh", "-ec", script], env=gateway.environment(), check=True, timeout=90)
    assert sandbox.containers() == [old]
    assert inspect(old)["Name"] == name
    assert steps.phase(sandbox) == "Ready"


def test_an_agent_beside_a_keepalive_is_healthy_and_is_not_stopped_unawares(nemo, sandbox):
    sandbox.start_agent_beside()
    (old,) = sandbox.containers()
    assert recover(nemo).verbs == ["start-forward"]
    nemo.fails("keepalive-would-lose-agent", "sandbox", state="restarted")
    result = nemo.ok("sandbox_recreate", container_id=old, state="staged")
    assert result.verbs[:2] == ["save", "stop"]
    assert "keepalive" in result.warned
    assert [backup["consistency"] for backup in nemo.ok("sandbox_backup_info")["backups"]] == ["cold", "live"]
    assert nemo.ok("sandbox_recreate", container_id=old, state="rolled_back").verbs == ["roll-back", "start-forward"]


def test_a_hung_agent_is_replaced_by_its_supervisor_and_the_container_stays(nemo, sandbox):
    sandbox.start_agent_beside()
    (old,) = sandbox.containers()
    shell(old, "agent-freeze")
    assert recover(nemo, timeout=3).verbs == ["recover-agent", "start-forward"]
    assert sandbox.containers() == [old]
    assert steps.fetch(sandbox.port, "/health")[0] == 200


def test_stop_start_restart_and_restore_go_through_openshell(nemo, sandbox, gateway):
    remember(sandbox.containers()[0])
    new = recover(nemo)["sandboxes"][0]["container_id"]
    with gateway.watch(sandbox.name) as seen:
        assert [nemo.ok("sandbox", state="stopped")["changed"] for _ in range(2)] == [True, False]
        assert steps.phase(sandbox) == "Stopped"
        assert recover(nemo)["sandboxes"][0]["outcome"] == "stopped"
        assert nemo.ok("sandbox", health=AT_ONCE).verbs == ["start", "start-forward"]
        assert nemo.ok("sandbox", state="restarted", health=AT_ONCE).verbs == ["restart", "start-forward"]
        shell(new, "rm -r /sandbox/.openclaw/workspace/memory")
        nemo.ok(
            "sandbox_restore", container_id=new, health={"http": {"port": sandbox.port, "path": "/health"}, **AT_ONCE}
        )
    assert FORBIDDEN.isdisjoint(seen.phases), seen.phases
    assert sandbox.containers() == [new]
    assert recalled(sandbox.port) == MEMORY


def test_a_sandbox_with_no_agent_is_healthy_and_keeps_its_command(nemo, gateway, agent_image, name):
    sandbox = gateway.create_sandbox(name, agent_image, agent=None)
    try:
        assert recover(nemo)["sandboxes"][0]["outcome"] == "healthy"
        nemo.ok("sandbox_recreate", container_id=sandbox.containers()[0], health={"command": ["true"], **AT_ONCE})
        assert env_of(sandbox.containers()[0])["OPENSHELL_SANDBOX_COMMAND"] == "sleep infinity"
    finally:
        gateway.delete_sandbox(name)


def left_alone(nemo, sandbox, code, **options):
    before = [inspect(container)["State"] for container in sandbox.containers()]
    result = nemo.fails(code, "sandbox_recover", **options)
    assert result["changed"] is False
    assert result["sandboxes"][0]["outcome"] == "needs_operator"
    assert [inspect(container)["State"] for container in sandbox.containers()] == before
    return result["msg"]


def test_recreation_can_be_forbidden(nemo, sandbox):
    left_alone(nemo, sandbox, "agent-supervisor-absent", allow_recreate=False)
    nemo.env["NEMOCLAW_DISABLE_SUPERVISOR_RELAUNCH"] = "1"
    left_alone(nemo, sandbox, "agent-supervisor-absent")


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("echo GATEWAY_CONFIG_HASH_MISMATCH >&2; exit 1", "agent-refused"),
        ("echo SUPERVISOR_NOT_RUNNING >&2; echo and more >&2; exit 1", "agent-health-unknown"),
        ("echo v1 another-nonce complete ok 0 7; echo GATEWAY_PID=7", "agent-health-unknown"),
    ],
    ids=["refusal", "not-bare", "wrong-nonce"],
)
@pytest.mark.sweep
def test_a_recreate_needs_proof_that_the_agent_is_absent(nemo, sandbox, reply, code):
    shell(sandbox.containers()[0], f"printf '#!/bin/sh\\n{reply}\\n' > /usr/local/bin/nemoclaw-gateway-control")
    left_alone(nemo, sandbox, code, timeout=1)


def test_an_expired_token_is_refused_before_the_stop(nemo, sandbox):
    claims = base64.urlsafe_b64encode(b'{"exp": 1700000000}').decode().rstrip("=")
    sandbox.token_path.write_text(f"header.{claims}.signature")
    left_alone(nemo, sandbox, "token-expired")


def test_a_duplicate_that_is_not_ours_is_refused_by_name(nemo, sandbox, client):
    create_clone(client, sandbox)
    message = left_alone(nemo, sandbox, "sandbox-ambiguous")
    assert [container in message for container in sandbox.containers()] == [True, True]


def test_a_duplicate_that_nemoclaw_parked_is_explained_and_its_commands_lead_back(
    nemo, sandbox, gateway, client, store
):
    remember(old := sandbox.containers()[0])
    name = inspect(old)["Name"].lstrip("/")
    _old, empty = steps.stop_and_clone(client, sandbox)
    docker("rename", old, f"{name}-nemoclaw-gpu-backup-1787000000000")
    docker("rename", empty, name)
    time.sleep(steps.ONE_POLL)
    steps.start(sandbox)

    error = nemo.fails("sandbox-ambiguous", "sandbox_recover")["error"]

    assert error["reason"] == "parked-by-nemoclaw"
    assert old in error["msg"]
    assert empty in error["msg"]
    assert nemo.ok("sandbox_backup", container_id=old)["backup"]["container_id"] == old
    subprocess.run(["sh", "-ec", "\n".join(error["commands"])], env=gateway.environment(), check=True, timeout=90)
    assert [copy.stat().st_mode & 0o777 for copy in store.glob("*/by-hand-*.tar")] == [0o600, 0o600]
    assert recover(nemo).verbs == RECREATE
    assert recalled(sandbox.port) == MEMORY


def test_its_container_cannot_be_passed_off_as_a_plain_one(nemo, sandbox):
    container_name = inspect(sandbox.containers()[0])["Name"].lstrip("/")
    assert sandbox.name in left_alone(nemo, sandbox, "invalid-input", name=container_name)


def test_with_the_gateway_down_nothing_is_called_absent_and_a_backup_works(nemo, sandbox, gateway):
    with gateway.down():
        left_alone(nemo, sandbox, "gateway-unreachable", name=None)
        assert nemo.ok("sandbox_backup")["backup"]["paths"] == ["/sandbox"]


def test_a_stop_by_a_repair_is_never_taken_for_a_deliberate_one(nemo, sandbox, cli):
    remember(sandbox.containers()[0])
    cli.on("sandbox start", ":", "exit 1")
    assert nemo.fails("sandbox-not-ready", "sandbox_recover", health=AT_ONCE).verbs[-1] == "commit"
    assert steps.phase(sandbox) == "Stopped"
    assert recover(nemo)["sandboxes"][0]["outcome"] == "repaired"
    assert recalled(sandbox.port) == MEMORY


def test_a_plain_container_is_not_mistaken_for_a_lost_sandbox_of_its_name(nemo, sandbox, box):
    docker("rm", "--force", *sandbox.containers())
    namesake = docker("create", "--name", sandbox.name, box.image)
    nemo.fails("sandbox-not-found", "sandbox_recover", name=None)
    assert inspect(namesake)["State"]["Status"] == "created"


def test_the_supervisors_own_logs_are_no_reason_for_another_backup(nemo, sandbox):
    assert nemo.ok("sandbox_backup")["backup"]["outside_changes"] == []
    steps.stop(sandbox)
    steps.start(sandbox)
    assert not nemo.ok("sandbox_backup")["changed"]


def test_an_exit_status_that_openshell_loses_is_no_reason_to_roll_back(nemo, sandbox, cli):
    cli.on("sandbox exec", "exit 1")
    assert recover(nemo).verbs == RECREATE
    assert cli.count("sandbox exec") > 1
