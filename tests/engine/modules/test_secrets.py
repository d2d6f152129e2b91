"""Planted tokens reach no output, result, log, journal or command line, however a run ends."""

import json

import pytest
from support.containers.plain import docker, inspect, shell
from support.containers.proxy import Proxy, kill_before, refuse
from support.hosts.eavesdropper import Eavesdropper, Secrets
from support.openshell import steps
from support.openshell.scripted import failure
from support.scenes import AT_ONCE, install, layer, lose_agent, only, script_helper


@pytest.fixture
def listen(name, plain_image, tmp_path):
    proxy = Proxy()

    def to(lifeboat):
        del lifeboat.options["name"]
        return Eavesdropper(lifeboat, proxy, name, plain_image, tmp_path / "heard")

    yield to
    proxy.close()


def variables_with(secret):
    return [
        *("--env", f"NVIDIA_API_KEY={secret('shaped variable', 'nvapi-')}"),
        *("--env", f"MOTTO={secret('shapeless variable')}"),
        *("--env", f"HTTPS_PROXY=http://me:{secret('proxy password')}@proxy.invalid:3128"),
        *("--env", f"http_proxy=http://proxy.invalid/{secret('proxy path')}"),
        *("--env", f"NEMOCLAW_MCP_SHADOW_DIAGNOSTICS={secret('variable that is passed on')}"),
    ]


def plant_files(container, secret):
    shell(container, f"echo {secret('state file')} | tee /sandbox/.env > /etc/{secret('file name', 'ghp_')}")


def run_with_secrets(box, secret):
    flags = ["--label", f"a={secret('shaped label', 'glpat-')}", "--label", f"b={secret('shapeless label')}"]
    command = ["nemoclaw-start", f"--token={secret('flag')}", secret("argument")]
    plant_files(container := box.run("--network=bridge", *variables_with(secret), *flags, command=command), secret)
    return container


def settings_as_text(container):
    config = inspect(container)["Config"]
    values = [entry.partition("=")[2] for entry in config["Env"] if not entry.startswith("OPENSHELL")]
    return f"bad settings {' '.join([*values, *config['Labels'].values()])} in {json.dumps(config['Cmd'])}"


def health_with(secret):
    return {"http": {"port": 18789, "path": f"/health?k={secret('health path')}", "status": [200, 404]}, "settle": 0}


def playbook_of(directory, *tasks):
    play = {"hosts": "all", "gather_facts": False, "tasks": tasks}
    play["module_defaults"] = {"group/lifeboat.recovery.sandbox": "{{ lifeboat_options }}"}
    (directory / "play.yml").write_text(json.dumps([play]))
    return directory / "play.yml"


def task(module, fails=None, **options):
    expectation = {
        "register": "it",
        "failed_when": f"it.error.code | default(none) != {json.dumps(fails) if fails else 'none'}",
    }
    return {f"lifeboat.recovery.{module}": options, **expectation}


@pytest.mark.packed
def test_every_leak_detector_finds_a_real_leak(listen, lifeboat, box, tmp_path):
    ears, old = listen(lifeboat), box.run()
    # A health command must be journalled and run, and Ansible's own modules show what they are given.
    health = {"command": ["true", ears.secret("option")], "settle": 0}
    tasks = [task("sandbox_recreate", name=box.name, container_id=old, health="{{ check }}")]
    tasks.append({"ansible.builtin.command": {"argv": ["true", "{{ word }}"]}})
    assert ears.play(playbook_of(tmp_path, *tasks), check=health, word=ears.secret("argument"))[0] == 0
    assert ears.leaks() == {
        "output": {"argument"},
        "syslog": {"argument"},
        "journal": {"option"},
        "command lines": {"argument"},
        "commands in containers": {"option"},
    }


@pytest.mark.packed
def test_no_module_leaks_a_secret(listen, lifeboat, box, tmp_path):
    ears = listen(lifeboat)
    old, check = run_with_secrets(box, ears.secret), {"health": "{{ check }}"}
    lifeboat.options["name"], echo = box.name, refuse(settings_as_text(old))
    ears.faults["create.*doomed"] = echo
    tasks = [
        task("sandbox_info", **check),
        task("sandbox_backup", label="first"),
        task("sandbox_backup_info", verify=True),
        task("sandbox_recreate", "engine-refused", container_id=old, transaction_id="doomed", **check),
        task("sandbox_recreate", container_id=old, paths=["/sandbox"], **check),
        task("sandbox_restore", container_id="{{ it.transaction.new_id }}", backup_id="first", **check),
        task("sandbox", state="stopped"),
        task("sandbox_forward", "invalid-input", docker_host="{{ remote }}"),
        task("sandbox_recover", "invalid-input", timeout="{{ remote }}", **check),
    ]
    remote = f"tcp://me:{ears.secret('docker_host')}@127.0.0.1:1"
    status, output = ears.play(playbook_of(tmp_path, *tasks), check=health_with(ears.secret), remote=remote)
    assert status == 0, output[-6000:]
    assert "bad settings" in output, output[-6000:]
    assert "/etc/<redacted>" in output, output[-6000:]
    assert ears.leaks() == {}


def test_no_playbook_leaks_a_secret(listen, lifeboat, box):
    ears = listen(lifeboat)
    old = run_with_secrets(box, ears.secret)
    lifeboat.options["health"] = health_with(ears.secret)
    for playbook in ("status", "stop", "start", "recover", "recreate"):
        status, output = ears.play(playbook, lifeboat_names=box.name, lifeboat_force=True)
        assert status == 0, output[-6000:]
    assert box.id != old
    assert ears.leaks() == {}


@pytest.mark.sweep
@pytest.mark.parametrize("playbook", ["status", "stop", "start", "recover", "recreate"])
def test_no_playbook_leaks_a_password_in_docker_host(listen, lifeboat, name, playbook):
    ears = listen(lifeboat)
    lifeboat.options["docker_host"] = f"tcp://me:{ears.secret('docker_host')}@127.0.0.1:1"
    status, output = ears.play(playbook, lifeboat_names=name)
    assert status == 2
    assert "unix://" in output
    assert ears.leaks() == {}


@pytest.mark.sweep
@pytest.mark.parametrize("refused", ["/stop", "/create", "PUT .*/archive", "/start", "/rename"])
def test_a_rollback_leaks_no_secret_from_an_engine_error_that_quotes_the_settings(listen, lifeboat, box, refused):
    ears = listen(lifeboat)
    ears.faults[refused] = refuse(settings_as_text(run_with_secrets(box, ears.secret)))
    lifeboat.options["health"] = health_with(ears.secret)
    status, output = ears.play("recreate", lifeboat_names=box.name, lifeboat_force=True)
    assert status == 2
    assert "bad settings" in output
    assert ears.leaks() == {}


def test_a_failing_health_command_leaks_no_secret(listen, lifeboat, box):
    ears = listen(lifeboat)
    run_with_secrets(box, ears.secret)
    lifeboat.options.update(timeout=1, health={"command": ["sh", "-c", "env; cat /sandbox/.env >&2; false"]})
    status, output = ears.play("recover", lifeboat_names=box.name)
    assert status == 2
    assert "rolled_back" in output
    assert ears.leaks() == {}


@pytest.fixture
def sandbox_with(aimed_at, agent_image, name):
    def create(secret, **options):
        flags = [*variables_with(secret), "--no-credential-warnings", "--label", f"a={secret('label', 'ghp_')}"]
        bridges = {"a": {"server": "a", "url": f"https://mcp.invalid/s/{secret('MCP URL')}/mcp"}}
        row = {"endpointUrl": f"https://me:{secret('registry URL')}@model.invalid/", "mcp": {"bridges": bridges}}
        sandbox = aimed_at.create_sandbox(name, agent_image, flags=flags, row=row, **options)
        plant_files(sandbox.containers()[0], secret)
        return sandbox

    yield create
    aimed_at.delete_sandbox(name)


@pytest.mark.august
def test_no_secret_of_a_nemoclaw_sandbox_leaks(listen, nemo, cli, sandbox_with, error_heals):
    ears = listen(nemo)
    sandbox = sandbox_with(ears.secret)
    nemo.options["health"] = AT_ONCE
    lose_agent(sandbox)
    status, output = ears.play("recover")
    assert status == 0, output[-6000:]
    assert "recreate" in output, output[-6000:]
    (new,) = sandbox.containers()
    (command,) = (entry for entry in inspect(new)["Config"]["Env"] if entry.startswith("OPENSHELL_SANDBOX_COMMAND="))
    assert "nemoclaw-start" in command
    assert ears.secret.found_in(command) == set()

    said = f"{settings_as_text(new)} {'x' * 40} {ears.secret('CLI error', 'sk-ant-' + 'a' * 55)}"
    cli.on("sandbox stop", failure(said))
    assert "bad settings" in ears.play("stop", lifeboat_all=True)[1]

    script_helper(new, "echo GATEWAY_GUARDS_MISSING >&2; env; cat /sandbox/.env >&2; exit 1")
    assert "GATEWAY_GUARDS_MISSING" in ears.play("status")[1]
    assert ears.leaks() == {}


def test_an_mcp_url_with_a_bare_key_stays_off_the_command_line(listen, nemo, sandbox_with):
    ears = listen(nemo)
    sandbox = sandbox_with(ears.secret, started=True, agent="hermes")
    nemo.options.update(
        health=AT_ONCE, profile={"forward_ports": [sandbox.port], "health_probe": {"port": sandbox.port}}
    )
    status, output = ears.play("start")
    assert status == 0, output[-6000:]
    assert "MCP servers were not checked" in output, output[-6000:]
    assert ears.leaks() == {}, output[-6000:]


class TestWhereErrorIsFinal:
    @pytest.fixture
    def aimed_at(self, final_gateway):
        return final_gateway

    @pytest.mark.august
    def test_a_rebuild_leaks_no_secret(self, listen, nemo, sandbox_with):
        ears = listen(nemo)
        sandbox = sandbox_with(ears.secret, started=True)
        docker("stop", sandbox.containers()[0])
        steps.reach(sandbox, "Error")
        status, output = ears.play(
            "recover", lifeboat_allow_revive=False, lifeboat_allow_rebuild=True, lifeboat_options={"health": AT_ONCE}
        )
        assert status == 0, output[-6000:]
        assert "leaves out the label a" in output, output[-6000:]
        assert ears.leaks() == {}, output[-6000:]
        assert ears.secret("shapeless variable") in steps.execute(sandbox, "env").stdout


def test_the_next_run_uses_a_secret_health_path_that_is_kept_out_of_the_journal(lifeboat, box, proxy, store):
    health, old = health_with(Secrets()), box.run("--network=bridge", command=["nemoclaw-start"])
    proxy.on("POST .*/start", kill_before)
    lifeboat.fails("transaction-abandoned", "sandbox_recreate", container_id=old, health=health)
    assert lifeboat.ok("sandbox_recover", health=AT_ONCE).verbs == ["settle", "prove", "commit"]
    assert list(store.glob("*/.*")) == []


def test_nothing_is_committed_if_the_secret_health_path_is_lost(lifeboat, box, store):
    old = box.run("--network=bridge", command=["nemoclaw-start"])
    lifeboat.ok("sandbox_recreate", container_id=old, state="prepared", health=health_with(Secrets()))
    (kept,) = store.glob("*/.health-path-*")
    kept.unlink()
    result = lifeboat.fails("agent-health-unknown", "sandbox_recreate", container_id=old, timeout=1)
    assert "`health`" in result["msg"]
    assert box.all() == [old]


def test_a_health_path_with_a_credential_goes_to_openshell_on_stdin(nemo, running):
    health = health_with(secret := Secrets())
    health["http"]["port"] = running.port
    by_wget = nemo.ok("sandbox_info", health=health)
    assert layer(only(by_wget), "agent")["status"] == "unknown"
    assert "only curl" in only(by_wget)["error"]["msg"]

    install(
        container := running.containers()[0], "/usr/bin/curl", 'echo "$@" >/tmp/argv; cat >/tmp/fed; echo HTTP/1.1 200'
    )
    by_curl = nemo.ok("sandbox_info", health=health)
    assert layer(only(by_curl), "agent")["status"] == "ok"
    assert shell(container, "cat /tmp/fed") == f'url = "http://127.0.0.1:{running.port}{health["http"]["path"]}"'
    assert not secret.found_in(shell(container, "cat /tmp/argv") + json.dumps([by_wget, by_curl]))
