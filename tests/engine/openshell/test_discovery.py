"""Finding a user's sandboxes and gateways with no configuration."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.openshell.service import find_service
from support import collection
from support.containers.plain import shell
from support.hosts.accounts import temporary_user
from support.hosts.systemd import user_manager
from support.openshell import steps
from support.privileges import require_root
from support.scenes import AT_ONCE, MEMORY, MEMORY_FILE, layer, only, remember, script_helper, succeeded
from support.waiting import holder, is_listening, wait_until


def unconfigured(gateway, store):
    lifeboat = collection.for_gateway(gateway, store)
    del lifeboat.options["gateway"]
    return lifeboat


def codes(described):
    return [finding["code"] for finding in described["findings"]]


@pytest.mark.august
def test_sandboxes_with_similar_or_equal_names_each_get_their_own_container_and_forward(
    new_gateway, agent_image, name, store
):
    first, second = new_gateway(), new_gateway()
    short = name[:8]
    made = [first.create_sandbox(each, agent_image) for each in (short, f"{short}-app", "sandbox")]
    made.append(second.create_sandbox(short, agent_image))
    for sandbox in made:
        sandbox.start_agent_beside()
        shell(sandbox.containers()[0], f"echo {sandbox.id} > {MEMORY_FILE}")
    # One user knows both gateways, and has selected the second.
    for directory in ("config/openshell/gateways", "nemoclaw/gateways"):
        shutil.copytree(second.directory / directory, first.directory / directory, dirs_exist_ok=True)
    (selected := first.directory / "config/openshell/active_gateway").write_text(second.name)
    lifeboat = unconfigured(first, store)
    try:
        results = lifeboat.ok("sandbox_recover")["sandboxes"]

        found = {(result["name"], result["gateway"]): result["container_id"] for result in results}
        assert found == {(each.name, each.gateway.name): each.containers()[0] for each in made}
        assert [steps.fetch(each.port, "/memory/a.md")[1].decode().strip() for each in made] == [s.id for s in made]
        assert lifeboat.ok("sandbox_recover")["changed"] is False
        assert selected.read_text() == second.name
        lifeboat.fails("sandbox-ambiguous", "sandbox_backup", name=short)
        with second.down():
            backup = lifeboat.ok("sandbox_backup", name=short, gateway=second.name)["backup"]
        assert backup["container_id"] == made[-1].containers()[0]
    finally:
        for forgotten in (short, "sandbox"):
            collection.forget(forgotten)


def test_a_sandbox_past_the_first_hundred_is_found(nemo, sandbox, cli, tmp_path):
    others = [{"id": f"id-{number}", "name": f"other-{number}", "phase": "Stopped"} for number in range(100)]
    (tmp_path / "page").write_text(json.dumps(others))
    cli.on("--offset 0", f"cat {tmp_path}/page; exit", always=True)
    cli.on("--offset 100", 'exec "$real" $(echo "$*" | sed "s/offset 100/offset 0/")', always=True)
    assert layer(only(nemo.ok("sandbox_info")), "phase")["detail"] == "Ready"


def test_disagreements_are_findings_and_one_bad_row_hides_no_other(new_gateway, new_sandbox, store):
    gateway = new_gateway()
    unregistered, lost, unknown = (new_sandbox(gateway, agent=agent) for agent in (None, "pi", "novel"))
    gateway.run("sandbox", "delete", lost.name)
    steps.reach(lost, None)
    rows = {"reserved": {"pendingRouteReservation": True, "gatewayPort": gateway.port}, "bad": {"gatewayPort": "x"}}
    (gateway.nemoclaw_dir / "sandboxes.json").write_text(json.dumps({"sandboxes": rows}))

    result = unconfigured(gateway, store).ok("sandbox_info")

    assert {found["name"]: (found["healthy"], codes(found)) for found in result["sandboxes"]} == {
        unregistered.name: (True, ["unregistered"]),
        unknown.name: (True, ["agent-unknown"]),
        lost.name: (False, ["record-missing", "container-missing"]),
    }
    assert "onboarding-unfinished" in codes(result["host"])
    assert ["gatewayPort of sandbox bad" in problem["msg"] for problem in result["host"]["problems"]] == [True]


@pytest.mark.august
def test_a_sandbox_that_hangs_does_not_block_the_others(new_gateway, new_sandbox, store):
    gateway = new_gateway()
    stuck, fine = sorted((new_sandbox(gateway) for _ in range(2)), key=lambda sandbox: sandbox.name)
    fine.start_agent_beside()
    script_helper(stuck.containers()[0], "until [ -e /tmp/go ]; do sleep 0.1; done")
    shell(
        stuck.containers()[0],
        "sed -i 's/^find_supervisor ||.*/refuse GATEWAY_GUARDS_MISSING/' /usr/local/bin/own-helper",
    )

    def release():
        wait_until(lambda: is_listening(fine.port), "the second sandbox's forward")
        shell(stuck.containers()[0], "touch /tmp/go")

    with ThreadPoolExecutor() as pool:
        released = pool.submit(release)
        result = unconfigured(gateway, store).fails("agent-refused", "sandbox_recover")
        released.result()
    assert [found["outcome"] for found in result["sandboxes"]] == ["needs_operator", "repaired"]


def test_a_lost_sandbox_names_its_newest_backup_and_that_can_be_restored(nemo, sandbox, gateway, agent_image):
    remember(sandbox.containers()[0])
    backup = nemo.ok("sandbox_backup")["backup"]
    steps.remove_containers(sandbox)

    hint = nemo.fails("sandbox-not-found", "sandbox_recover", name=None)["error"]["hint"]

    assert backup["path"] in hint
    assert f"`backup_id: {backup['id']}` and `allow_other_identity: true`" in hint
    (new,) = gateway.create_sandbox(sandbox.name, agent_image, agent="pi").containers()
    restore = {"container_id": new, "backup_id": backup["id"], "health": AT_ONCE}
    nemo.fails("backup-identity-mismatch", "sandbox_restore", **restore)
    nemo.ok("sandbox_restore", allow_other_identity=True, **restore)
    assert shell(new, f"cat {MEMORY_FILE}") == MEMORY


@pytest.mark.needs_root(or_a_login=True)
def test_a_gateway_that_is_down_is_started_first(new_gateway, agent_image, name, store, tmp_path):
    gateway = new_gateway()
    sandbox = gateway.create_sandbox(name, agent_image, started=True)
    resting = gateway.create_sandbox(f"{name}-idle", agent_image, agent=None)
    steps.stop(resting)
    lifeboat, (argv, env) = unconfigured(gateway, store), gateway.server_command
    settings = tmp_path / "gateway.env"
    settings.write_text("".join(f"{key}={value}\n" for key, value in env.items()))
    unit = f"[Service]\nEnvironmentFile={settings}\nExecStart={shlex.join(map(str, argv))}\n"

    with user_manager(tmp_path / "systemd") as manager:
        lifeboat.env["XDG_RUNTIME_DIR"] = manager.env["XDG_RUNTIME_DIR"]
        manager.install("openshell-gateway.service", "[Service]\nExecStart=/bin/sleep infinity\n")
        with gateway.down(clean=True):
            error = lifeboat.fails("gateway-unreachable", "sandbox_recover", name=sandbox.name)["error"]
            assert f"NEMOCLAW_GATEWAY_PORT={gateway.port} nemoclaw {sandbox.name} doctor --fix" in error["hint"]
            settings.write_text(f"{settings.read_text()}OPENSHELL_SERVER_PORT={gateway.port}\n")
            manager.install("nemoclaw-openshell-gateway.service", unit)
            assert [found["plan"] for found in lifeboat.ok("sandbox_info")["sandboxes"]] == [["start-gateway"]] * 2
            assert lifeboat.ok("sandbox_recover", check=True).verbs == ["start-gateway"] * 2
            assert not is_listening(gateway.port)

            result = lifeboat.ok("sandbox_recover", health=AT_ONCE)

        outcomes = {found["name"]: found["outcome"] for found in result["sandboxes"]}
        assert outcomes == {sandbox.name: "repaired", resting.name: "stopped"}
        assert steps.fetch(sandbox.port, "/health")[0] == 200
        assert manager.systemctl("is-active", "openshell-gateway", check=False) == "inactive"


@pytest.mark.needs_root(or_a_login=True)
def test_a_gateways_unit_is_known_by_the_port_wherever_that_is_set(tmp_path, monkeypatch):
    def ports_with(*lines, flags=""):
        manager.install("openshell-gateway.service", "\n".join(["[Service]", f"ExecStart=/bin/true {flags}", *lines]))
        return [port for port in (17670, 9001, 9002, 9003, 9004, 9005) if find_service(port, None)]

    def write_config(file, port):
        file.parent.mkdir(exist_ok=True)
        file.write_text(f'[openshell.gateway]\nhealth_bind_address = "[::]:1"\nbind_address = "127.0.0.1:{port}"\n')

    with user_manager(tmp_path / "systemd") as manager:
        monkeypatch.setenv("XDG_RUNTIME_DIR", manager.env["XDG_RUNTIME_DIR"])
        assert ports_with() == [17670]
        write_config(Path(manager.env["XDG_CONFIG_HOME"], "openshell/gateway.toml"), 9001)
        assert ports_with() == [9001]
        write_config(other := tmp_path / "other gateway.toml", 9002)
        assert ports_with(f'Environment="OPENSHELL_GATEWAY_CONFIG={other}"') == [9002]
        assert ports_with(variable := "Environment=OPENSHELL_SERVER_PORT=9003") == [9003]
        (file := tmp_path / "gateway.env").write_text('OPENSHELL_SERVER_PORT="9004"\n#OPENSHELL_SERVER_PORT=1\n')
        assert ports_with(f"EnvironmentFile=-{file}", variable) == [9004]
        assert ports_with(variable, flags="--port 9005") == [9005]


@pytest.fixture
def account():
    with temporary_user() as made:
        yield made


def give_cli(account, gateway):
    """Install the gateway's CLI in the user's ~/.local/bin."""
    (program := account.home / ".local/bin/openshell").parent.mkdir(parents=True)
    if gateway.live:
        shutil.copy(gateway.cli, program)
        return
    # The stand-in's interpreter and code may be where only root can read.
    copy = account.home / "stand-in"
    shutil.copytree(collection.CHECKOUT / "tests/support", copy / "support", ignore=shutil.ignore_patterns("*.pyc"))
    shutil.copy(gateway.directory / "version", account.home / ".local")
    shutil.copytree(
        gateway.directory / "libexec", account.home / ".local/libexec", ignore=shutil.ignore_patterns("ssh")
    )
    launcher = (gateway.directory / "bin/openshell").read_text().replace(str(collection.CHECKOUT / "tests"), str(copy))
    program.write_text(launcher.replace(os.path.realpath(sys.executable), account.python))
    program.chmod(0o755)


def test_discovery_works_under_become_and_leaves_no_files_owned_by_root(account, running, gateway):
    give_cli(account, gateway)
    shutil.copytree(gateway.nemoclaw_dir, account.home / ".nemoclaw")
    shutil.copytree(gateway.directory / "config/openshell/gateways", account.home / ".config/openshell/gateways")
    subprocess.run(["chown", "-R", f"{account.uid}:{account.gid}", account.home], check=True)
    for words in (["create", "own", f"--docker=host={account.docker_host}"], ["use", "own"]):
        assert account.run("env", "-u", "DOCKER_HOST", shutil.which("docker"), "context", *words).returncode == 0
    lifeboat = collection.Lifeboat(
        {"XDG_CONFIG_HOME": "/root/.config"}, health=AT_ONCE, forwarding={"shape": "service"}
    )
    lifeboat.env.pop("DOCKER_HOST", None)
    lifeboat.python = [account.python]
    variables = {
        key: value for key, value in account.variables.items() if key not in ("ansible_become", "ansible_become_user")
    }
    variables.update(lifeboat_users=[account.name], lifeboat_names=[running.name])

    succeeded(lifeboat.playbook("start", **variables))
    run = lifeboat.playbook("status", "-v", **variables)

    assert f'"docker_host": "{account.docker_host}"' in run.stdout
    assert f'"openshell": "{account.home}/.local/bin/openshell"' in run.stdout
    assert f"{running.name}  healthy" in run.stdout
    assert os.stat(f"/proc/{holder(running.port)}").st_uid == account.uid
    assert (account.home / f".nemoclaw/gateways/{gateway.port}/state/mcp-lifecycle-locks").is_dir()
    assert [path for path in account.home.rglob("*") if path.lstat().st_uid != account.uid] == []


@pytest.mark.needs_root
def test_root_leaves_nothing_of_its_own_in_a_users_nemoclaw_directory(nemo, sandbox, gateway, tmp_path):
    require_root("working in another user's folder")
    shutil.copytree(gateway.nemoclaw_dir, theirs := tmp_path / "theirs", ignore=shutil.ignore_patterns("state"))
    subprocess.run(["chown", "-R", "4321:4321", theirs], check=True)
    nemo.ok("sandbox", state="stopped", nemoclaw_dir=theirs)
    assert {path.stat().st_uid for path in theirs.rglob("*")} == {4321}
    assert list(theirs.rglob("mcp-lifecycle-locks"))
