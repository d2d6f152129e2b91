"""Starting and stopping OpenShell sandboxes. These run on the stand-in, and on real OpenShell in the live tier."""

import json
import threading

import pytest
from support.containers.plain import docker, inspect, shell
from support.openshell import steps
from support.openshell.scripted import REAL, failure
from support.scenes import AT_ONCE, HELPER, install, install_nemoclaw, layer, only, script_helper, serve_too, succeeded
from support.waiting import free_port, is_listening, wait_until

INSPECTOR = "/usr/local/lib/nemoclaw/hermes-mcp-config-transaction.py"
ROUTE = {"provider": "nvidia-prod", "model": "nemotron"}


def start(nemo, **options):
    return nemo.ok("sandbox", **{"health": AT_ONCE, **options})


def route_answers(container, status):
    """Install a curl that gets this status from the inference route, and 200 from the agent."""
    script = f'case "$*" in *inference.local*) printf status={status};; *) echo HTTP/1.0 200 OK;; esac'
    install(container, "/usr/local/bin/curl", script)


def answers(port):
    return steps.fetch(port, "/health")[0] == 200


def test_the_playbooks_stop_and_start_with_nothing_but_an_inventory(nemo, running, gateway):
    for option in ("name", "gateway", "timeout"):
        del nemo.options[option]
    quickly = {"lifeboat_options": {"health": AT_ONCE}}
    assert "set lifeboat_all to true" in nemo.playbook("stop").stdout

    run = nemo.playbook("stop", lifeboat_names=["absent", running.name])
    assert run.returncode == 2
    assert "has no container for absent" in run.stdout
    assert steps.phase(running) == "Stopped"
    run = nemo.playbook("stop", lifeboat_all=True)
    assert succeeded(run)["changed"] == 0
    assert f"{running.name}  stopped" in run.stdout

    run = nemo.playbook("start", **quickly)
    assert succeeded(run)["changed"] == 1
    assert answers(running.port)
    assert f"{running.name}  repaired (start, start-forward)" in run.stdout


def test_hermes_gets_all_its_forwards_and_a_stop_releases_them_all(nemo, running, gateway):
    api, dashboard, webhook, other = ports = [free_port() for _ in range(4)]
    teams = {"channelId": "teams", "active": True, "inputs": [{"inputId": "webhookPort", "value": str(webhook)}]}
    gateway.update_row(running.name, agent="hermes", hermesApiPort=api, messaging={"plan": {"channels": [teams]}})
    gateway.update_row(
        running.name, hermesDashboardEnabled=True, hermesDashboardPort=dashboard, hermesDashboardInternalPort=19119
    )
    serve_too(running, *ports)
    steps.stop(running)

    assert start(nemo, check=True).verbs == start(nemo).verbs == ["start", *["start-forward"] * 4]
    nemo.ok("sandbox_forward", ports=[other], forwarding={"shape": "service"})
    assert all(map(answers, [running.port, *ports]))
    assert not start(nemo)["changed"]

    nemo.ok("sandbox", state="stopped")
    assert not any(map(is_listening, [running.port, *ports]))
    assert only(nemo.ok("sandbox_recover"))["outcome"] == "stopped"


@pytest.mark.august
def test_one_forward_that_fails_fails_the_start_and_the_others_come_up(nemo, running, gateway):
    serve_too(running, api := free_port())
    gateway.update_row(running.name, agent="hermes", dashboardPort=(unserved := free_port()), hermesApiPort=api)
    steps.stop(running)
    result = nemo.fails("forward-failed", "sandbox", health=AT_ONCE, timeout=4)
    assert str(unserved) in result["msg"]
    assert answers(api)
    assert steps.phase(running) == "Ready"


def test_a_paused_sandbox_is_resumed(error_heals, nemo, running):
    docker("pause", container := running.containers()[0])
    steps.reach(running, "Error")
    before = inspect(container)["State"]["StartedAt"]
    assert start(nemo).verbs == ["start", "start-forward"]
    assert inspect(container)["State"]["StartedAt"] == before
    assert answers(running.port)


def test_a_container_that_runs_under_the_phase_stopped_still_gets_a_start(nemo, running, cli):
    steps.stop(running)
    docker("start", running.containers()[0])
    assert only(nemo.ok("sandbox_recover", health=AT_ONCE))["outcome"] == "repaired"
    assert cli.count("sandbox start") == 1
    assert steps.phase(running) == "Ready"
    assert answers(running.port)


def test_the_phase_is_awaited_after_the_cli_has_given_up(nemo, running, cli):
    steps.stop(running)
    docker("start", running.containers()[0])
    gave_up = failure("timed out after 2s waiting for sandbox to reach Ready")
    cli.on("sandbox start", f"(sleep 3; {REAL}) >/dev/null 2>&1 & {gave_up}")
    start(nemo)
    assert cli.count("sandbox start") == 1
    assert answers(running.port)


@pytest.mark.august
def test_an_agent_that_hangs_soon_after_its_start_fails_the_health_check(nemo, running):
    (container,) = running.containers()
    steps.stop(running)

    def deafen():
        wait_until(lambda: steps.phase(running) == "Ready", "the start")
        running.await_agent()
        shell(container, "sleep 1; agent-freeze")

    threading.Thread(target=deafen).start()
    assert "recover-agent" in start(nemo, health={"settle": 5}, timeout=3).verbs
    shell(container, "agent-freeze")
    described = only(nemo.ok("sandbox_info"))
    assert [layer(described, name)["status"] for name in ("phase", "container", "agent")] == ["ok", "ok", "failed"]


def test_a_start_awaits_openclaws_readiness_and_nothing_is_restarted_for_the_lack_of_it(nemo, running):
    shell(container := running.containers()[0], "touch /sandbox/not-ready")
    steps.stop(running)
    result = nemo.fails("agent-health-unknown", "sandbox", health=AT_ONCE, timeout=8 if running.gateway.live else 4)
    assert result["error"]["reason"] == "not-ready"
    assert result.verbs == ["start"]
    assert not is_listening(running.port)
    assert nemo.ok("sandbox_recover").verbs == ["start-forward"]

    # Ready only once it has been asked.
    shell(container, "sed -i '/503/a rm /sandbox/not-ready' /usr/local/bin/agent-answer")
    nemo.ok("sandbox", state="restarted", health=AT_ONCE)
    assert steps.fetch(running.port, "/readyz")[0] == 200


def test_every_layer_is_reported_with_its_evidence_and_diagnosis_writes_nothing(nemo, running, gateway, proxy, cli):
    route_answers(container := running.containers()[0], 401)
    gateway.update_row(running.name, **ROUTE)
    steps.forward(running)
    nemo.options["docker_host"] = proxy.url
    before = sorted(gateway.nemoclaw_dir.rglob("*"))

    described = only(nemo.ok("sandbox_info"))

    names = ["engine", "gateway", "phase", "container", "agent", "exec", "forward", "inference"]
    assert [(found["name"], found["status"]) for found in described["layers"]] == [(name, "ok") for name in names]
    assert layer(described, "gateway")["evidence"] == {"gateway": gateway.name, "version": gateway.version}
    assert layer(described, "container")["evidence"]["started_at"] == inspect(container)["State"]["StartedAt"]
    assert layer(described, "inference")["evidence"] == {"status": 401}
    assert described["sources"] == {"registry": True, "gateway": True, "engine": True}
    assert described["findings"] == []
    assert proxy.changes == []
    assert sorted(gateway.nemoclaw_dir.rglob("*")) == before
    # These two contact no gateway. The second finds the database of one whose Error takes a revive.
    unaddressed = [call for call in cli.calls() if f"--gateway {gateway.name} " not in call]
    assert unaddressed in (["--version"], ["--version", "gateway list -o json"])


def test_the_inference_route_is_checked_last_and_only_reported(nemo, running, gateway):
    route_answers(running.containers()[0], 503)
    gateway.update_row(running.name, **ROUTE)
    result = nemo.fails("inference-unavailable", "sandbox")
    assert result.verbs == ["start-forward"]
    assert answers(running.port)
    assert f"nemoclaw {running.name} doctor" in result["error"]["hint"]
    assert not nemo.fails("inference-unavailable", "sandbox_recover")["changed"]
    assert not nemo.ok("sandbox_recover", profile={"check_inference": False})["changed"]


@pytest.mark.august
def test_the_helper_runs_as_root_with_a_scrubbed_environment_and_a_fresh_nonce(nemo, gateway, new_sandbox):
    sandbox = new_sandbox(gateway, flags=["--env", "NODE_OPTIONS=--inspect"])
    (container,) = sandbox.containers()
    script_helper(container, *['echo "$(id -u) [${NODE_OPTIONS-unset}] $PYTHONNOUSERSITE $2" >> /tmp/seen'] * 2)
    for _ in range(2):
        nemo.ok("sandbox_info", name=sandbox.name)
    first, second = (line.split() for line in shell(container, "cat /tmp/seen").splitlines())
    assert first[:3] == ["0", "[]", "1"]
    assert len(first[3]) == 64
    assert first[3] != second[3]


@pytest.mark.august
def test_a_refusal_that_passes_during_the_boot_is_waited_out(nemo, running):
    script_helper(running.containers()[0], *["echo GATEWAY_UNSAFE_CONFIG_PATH >&2; exit 1"] * 2)
    steps.stop(running)
    assert start(nemo).verbs == ["start", "start-forward"]


@pytest.mark.august
def test_hermes_secret_boundary_refusal_is_final_and_comes_before_any_forward(nemo, running, gateway):
    gateway.update_row(running.name, agent="hermes")
    install(
        container := running.containers()[0],
        HELPER,
        'echo "$1" >> /tmp/requests; echo SECRET_BOUNDARY_REFUSED >&2; exit 1',
    )
    steps.stop(running)
    result = nemo.fails("agent-refused", "sandbox", allow_recreate=True)
    assert result["error"]["reason"] == "secret-boundary-refusal"
    assert result.verbs == ["start"]
    assert shell(container, "cat /tmp/requests") == "probe"
    assert steps.phase(running) == "Ready"


@pytest.mark.august
def test_hermes_mcp_refusal_is_final_and_comes_before_any_forward(nemo, running, gateway):
    bridge = {"server": "github", "url": "https://mcp.invalid/", "env": ["GITHUB_TOKEN"]}
    mcp = {"bridges": {"github": bridge}, "managedServerNames": ["github", "old"]}
    gateway.update_row(running.name, agent="hermes", hermesApiPort=running.port, mcp=mcp)
    install(container := running.containers()[0], INSPECTOR, 'echo "$3" >> /tmp/payloads; exit 2')
    steps.stop(running)
    result = nemo.fails("agent-refused", "sandbox", health=AT_ONCE)
    assert result["error"]["reason"] == "mcp-reconciliation-refusal"
    assert result.verbs == ["start"]
    payload = json.loads(shell(container, "cat /tmp/payloads"))
    assert payload["absent"] == ["old"]
    assert payload["present"]["github"]["headers"] == {"Authorization": "Bearer openshell:resolve:env:GITHUB_TOKEN"}

    raced = "echo >> /tmp/races; echo refusing raced Hermes MCP integrity snapshot >&2; exit 3"
    install(container, INSPECTOR, raced)
    nemo.fails("agent-refused", "sandbox_forward")
    assert shell(container, "wc -l < /tmp/races") == "3"
    matched = """echo '{"ok": true, "state": "matched"}'"""
    install(container, INSPECTOR, f"if mkdir /tmp/once 2>/dev/null; then {raced}; fi; {matched}")
    assert nemo.ok("sandbox_forward").verbs == ["start-forward"]


@pytest.mark.parametrize("restarts_itself", [True, False])
@pytest.mark.sweep
def test_without_the_helper_the_agent_restarts_itself_or_else_the_sandbox_does(nemo, running, gateway, restarts_itself):
    (container,) = running.containers()
    restart = ". /usr/local/bin/agent-processes; find_supervisor && find_agent && kill -KILL $agent"
    install(
        container, "/usr/local/bin/openclaw", f'echo "$*" >> /tmp/asked; {restart if restarts_itself else "exit 3"}'
    )
    assert layer(only(nemo.ok("sandbox_info")), "agent")["evidence"]["asked"] == "the agent's health endpoint"
    # It answers, but not as a healthy agent does, until it is a new process.
    stale = "[ $PPID != $(cat /sandbox/sick) ] || [ ! -e /dev/shm/same-run ] || { echo HTTP/1.0 500 Sick; echo; exit; }"
    shell(container, "pidof nc > /sandbox/sick; touch /dev/shm/same-run")
    shell(container, f"sed -i '/^if/i {stale}' /usr/local/bin/agent-answer")

    verbs = nemo.ok("sandbox_recover", health=AT_ONCE, timeout=8 if gateway.live else 3).verbs

    saved_first = ["save"] if gateway.error_is_final else []
    assert verbs == [*saved_first, "recover-agent", *([] if restarts_itself else ["restart"]), "start-forward"]
    assert shell(container, "cat /tmp/asked").split()[:2] == ["gateway", "restart"]
    assert answers(running.port)


def test_a_users_own_profile_looks_after_an_agent_that_nemoclaw_does_not_know(nemo, gateway, new_sandbox):
    sandbox = new_sandbox(gateway, agent=None, started=True)
    shell(sandbox.containers()[0], "echo kept > /etc/agent.conf")
    profile = {"forward_ports": [sandbox.port], "extra_paths": ["/etc/agent.conf", "/etc/absent"]}
    nemo.options.update(name=sandbox.name, profile=profile)
    assert start(nemo).verbs == ["start-forward"]
    assert answers(sandbox.port)
    assert nemo.ok("sandbox_backup")["backup"]["paths"] == ["/etc/agent.conf", "/sandbox"]


def test_a_terminal_agent_is_healthy_beside_its_keepalive(nemo, gateway, new_sandbox):
    described = only(nemo.ok("sandbox_info", name=new_sandbox(gateway, agent="pi").name))
    assert described["healthy"] is True
    assert described["ports"] == []
    assert described["profile"]["kind"] == "terminal"


@pytest.mark.august
def test_a_stop_by_nemoclaw_is_deliberate_and_a_bare_docker_stop_is_not(error_heals, nemo, running, gateway):
    start(nemo)
    docker("stop", container := running.containers()[0])
    steps.reach(running, "Error")
    assert only(nemo.ok("sandbox_info"))["plan"] == ["start", "start-forward"]
    # What `nemoclaw stop` does next.
    gateway.run("forward", "stop", running.port, running.name)
    assert only(nemo.ok("sandbox_recover"))["outcome"] == "stopped"
    assert inspect(container)["State"]["Status"] == "exited"
    assert start(nemo).verbs == ["start", "start-forward"]


@pytest.mark.august
def test_with_no_earlier_run_the_installed_nemoclaw_tells_how_its_stop_looks(error_heals, nemo, running, gateway):
    start(nemo, forwarding={"shape": "service"})
    docker("stop", running.containers()[0])
    steps.reach(running, "Error")
    wait_until(lambda: not is_listening(running.port), "the forward to end with its sandbox")
    assert not only(nemo.ok("sandbox_info"))["stopped"]
    install_nemoclaw(gateway.nemoclaw_dir, {})
    assert only(nemo.ok("sandbox_info"))["stopped"]


def test_an_error_of_the_cli_is_not_taken_for_an_unhealthy_agent(nemo, running, cli):
    cli.on("sandbox exec", failure("per-sandbox relay limit reached"), always=True)
    assert not nemo.fails("agent-health-unknown", "sandbox_recover", timeout=1)["changed"]
