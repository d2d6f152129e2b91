"""NemoClaw v1: its agents are down after every restart, and its apply deletes the files of a sandbox that is not up."""

import contextlib
import fcntl
import json
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from support import collection
from support.containers.plain import docker, inspect
from support.hosts.watched import SHUTDOWN, workstation
from support.scenes import MEMORY, layer, only, succeeded
from support.standin.v1.deployment import CREDENTIAL, MEMORY_FILE, Deployment, agent_image
from support.storage.backups import documented_commands

pytestmark = pytest.mark.usefixtures("only_sandboxes_through_the_gateway")


@pytest.fixture(scope="module")
def image(client, image_tag):
    return agent_image(client, image_tag("fabric"))


@pytest.fixture
def deploy(client, image, tmp_path_factory):
    with contextlib.ExitStack() as cleanup:

        def with_sandboxes(*names):
            for name in names:
                cleanup.callback(collection.forget, name)
            return cleanup.enter_context(Deployment(client, tmp_path_factory.mktemp("v1"), image, names))

        yield with_sandboxes


@pytest.fixture
def deployment(request, deploy, name):
    """Deploy one sandbox, or as many as the test is parametrized with."""
    return deploy(name, *(f"{name}-{number}" for number in range(1, getattr(request, "param", 1))))


@pytest.fixture
def lifeboat(deployment, name, store, tmp_path):
    """Give a caller that has no `openshell` of its own, and is told no gateway and no workspace."""
    where = {"name": name, "store": store, "nemoclaw_dir": tmp_path / "no-classic", **deployment.options}
    return collection.Lifeboat(timeout=20, health={"settle": 0}, **where)


@pytest.fixture
def only_sandboxes_through_the_gateway(proxy, deployment):
    gateway = inspect(deployment.container)["Id"]
    yield
    acts = [line for line in proxy.requests if re.match(r"DELETE |POST .*/(create|start|pause|kill)\b", line)]
    assert [line for line in acts if "helper" not in line and f"{gateway}/start" not in line] == []


def test_after_a_reboot_the_agent_is_seen_to_be_down_and_is_started_after_a_backup(lifeboat, deployment, name):
    workload = deployment.sandbox(name).workload
    found = only(lifeboat.ok("sandbox_info", name=None, gateway=deployment.container))
    assert (found["healthy"], found["workspace"]) == (True, deployment.workspace)
    assert found["deployment"] == str(deployment.directory)

    deployment.reboot()
    found = only(lifeboat.ok("sandbox_info"))
    assert (layer(found, "phase")["status"], found["healthy"], found["plan"]) == ("ok", False, ["save", "apply"])
    assert lifeboat.ok("sandbox_recover", check=True).verbs == ["save", "apply"]
    assert deployment.calls == []

    # This fails the apply unless the backup is there by then.
    (deployment.bundle / "before-apply").write_text(f"ls {lifeboat.options['store']}/{name}/*/manifest.json >&2")
    result = lifeboat.ok("sandbox_recover")
    assert (result.verbs, deployment.calls) == (["save", "apply"], ["plan", "apply"])
    assert (deployment.sandbox(name).workload, deployment.ask_agent(name)) == (workload, MEMORY)
    assert deployment.key not in json.dumps(result)
    assert only(lifeboat.ok("sandbox_recover"))["outcome"] == "healthy"


def test_a_stopped_gateway_is_started_and_its_data_is_saved_with_the_state_directory(
    lifeboat, deployment, name, tmp_path
):
    deployment.stop_gateway()
    assert only(lifeboat.ok("sandbox_info"))["plan"] == ["start-gateway"]
    assert lifeboat.ok("sandbox_recover").verbs == ["start-gateway", "save", "apply"]
    assert deployment.ask_agent(name) == MEMORY

    after_apply = max(lifeboat.options["store"].glob(f"{name}/*/deployment.tar")).read_bytes()
    assert (deployment.directory / "terraform.tfstate").read_bytes() in after_apply
    backup = lifeboat.ok("sandbox_backup")["backup"]
    assert not lifeboat.ok("sandbox_backup")["changed"]
    assert backup["attached"] == ["deployment.tar", "gateway.tar", "sandbox.json"]
    with tarfile.open(Path(backup["path"], "gateway.tar")) as tar:
        assert tar.extractfile(f"{deployment.data[1:]}/gateway.db").read() == b"records\n"
    for of_classic in ("sandboxes.json", "credentials.json"):
        (deployment.directory / of_classic).write_text("{}")
    backup = lifeboat.ok("sandbox_backup")["backup"]
    assert b"credentials.json" not in Path(backup["path"], "deployment.tar").read_bytes()

    shutil.rmtree(deployment.directory)
    assert only(lifeboat.ok("sandbox_info", openshell=deployment.gateway.cli))["healthy"] is False
    assert "deployment.tar" in lifeboat.fails("backup-incomplete", "sandbox_backup")["msg"]
    (command,) = documented_commands("openshell-0.1.md", "NemoClaw v1")
    subprocess.run(["sh", "-ec", f"state_dir={deployment.directory}; {command}"], cwd=backup["path"], check=True)
    assert only(lifeboat.ok("sandbox_info"))["healthy"] is True


@pytest.mark.parametrize("deployment", [2], indirect=True)
def test_exited_sandboxes_are_all_started_and_saved_before_the_one_apply(lifeboat, deployment, name, tmp_path):
    sandboxes = [deployment.sandbox(each) for each in (name, f"{name}-1")]
    for sandbox in sandboxes:
        docker("stop", sandbox.workload)
        sandbox.reach("Error")
    assert "Do not run `nemoclaw apply`" in only(lifeboat.ok("sandbox_info"))["error"]["hint"]
    del lifeboat.options["name"]
    succeeded(lifeboat.playbook("recover", lifeboat_options={"workspace": deployment.workspace}))
    assert deployment.calls == ["plan", "apply"]
    for sandbox in sandboxes:
        assert (deployment.sandbox(sandbox.name), deployment.ask_agent(sandbox.name)) == (sandbox, MEMORY)
        assert len(list(lifeboat.options["store"].glob(f"{sandbox.name}/*-regular"))) == 2


@pytest.mark.parametrize("deployment", [2], indirect=True)
def test_no_apply_replaces_or_recreates_another_sandbox(lifeboat, deployment, name):
    other = deployment.sandbox(f"{name}-1")
    assert "Do not run `nemoclaw apply`" in lifeboat.ok("sandbox", name=other.name, state="stopped").warned
    assert "delete and create" in lifeboat.fails("apply-refused", "sandbox", state="restarted")["msg"]
    assert deployment.ask_agent(name) == MEMORY
    deployment.reboot()
    assert "stopped on purpose" in lifeboat.fails("apply-refused", "sandbox_recover")["msg"]
    lifeboat.ok("sandbox", state="stopped")
    lifeboat.ok("sandbox", name=other.name)
    assert [deployment.ask_agent(each) for each in (name, other.name)] == [MEMORY] * 2

    other.run("sandbox", "delete", other.name)
    found = lifeboat.ok("sandbox_info", name=None, workspace=deployment.workspace)["sandboxes"]
    assert "with `nemoclaw apply`" in found[1]["error"]["hint"]
    refused = lifeboat.fails("invalid-input", "sandbox_restore", name=other.name, create=True)
    assert "only if it has created it itself" in refused["msg"]
    assert deployment.calls.count("apply") == 1


def test_an_apply_is_refused_unless_its_plan_is_complete_known_and_harmless(lifeboat, deployment, name):
    deployment.reboot()
    refused = lifeboat.fails("apply-refused", "sandbox_recover", deployment_environment_file=None)
    assert CREDENTIAL in refused["error"]["hint"]

    (deployment.bundle / "model-is-stopped").touch()
    assert "delete and create docker_container" in lifeboat.fails("apply-refused", "sandbox_recover")["msg"]
    (deployment.bundle / "model-is-stopped").unlink()

    for answer in (
        {"outcome": "planned", "complete": True},
        {"outcome": "planned", "complete": True, "changes": [{}]},
        [],
    ):
        (deployment.bundle / "before-plan").write_text(f"echo '{json.dumps(answer)}'")
        assert lifeboat.fails("apply-refused", "sandbox_recover")["error"]["reason"] == "unknown-answer"
    (deployment.bundle / "before-plan").unlink()

    with (deployment.directory / "deployment.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert only(lifeboat.ok("sandbox_recover", timeout=1))["outcome"] == "deferred"
    assert "apply" not in deployment.calls


def test_a_sandbox_that_exits_between_the_plan_and_the_apply_is_reported_and_can_be_restored(
    lifeboat, deployment, name
):
    deployment.reboot()
    stop = deployment.gateway.command("--workspace", deployment.workspace, "sandbox", "stop", name)
    (deployment.bundle / "before-apply").write_text(f"XDG_CONFIG_HOME={deployment.bundle}/config {' '.join(stop)} >&2")
    error = lifeboat.fails("apply-failed", "sandbox_recover")["error"]
    (backup,) = lifeboat.options["store"].glob(f"{name}/*-regular")
    assert (error["reason"], str(backup) in error["hint"]) == ("replaced", True)
    (deployment.bundle / "before-apply").unlink()
    assert deployment.ask_agent(name) == ""
    lifeboat.ok("sandbox_restore", container_id=deployment.sandbox(name).workload, allow_other_identity=True)
    assert deployment.ask_agent(name) == MEMORY


def test_a_restore_a_cold_backup_and_a_restart_end_with_the_agent_running(lifeboat, deployment, name):
    workload = deployment.sandbox(name).workload
    assert "apply" in lifeboat.ok("sandbox_backup", consistency="cold").verbs
    deployment.sandbox(name).sh(f"echo wrong > {MEMORY_FILE}")
    assert lifeboat.ok("sandbox_restore", container_id=workload)["changes"]["changed"] == [MEMORY_FILE]
    assert deployment.ask_agent(name) == MEMORY
    lifeboat.fails("apply-refused", "sandbox", state="restarted", deployment_environment_file=None)
    assert deployment.ask_agent(name) == MEMORY
    assert lifeboat.ok("sandbox", state="restarted").verbs[-1] == "apply"
    assert deployment.ask_agent(name) == MEMORY


def test_only_an_answer_that_is_known_to_mean_a_running_agent_is_healthy(lifeboat, deployment, name):
    def verdict(script):
        deployment.sandbox(name).sh(f"cat > /tmp/answer <<'END'\n{script}\nEND")
        return (only(lifeboat.ok("sandbox_info"))["error"] or {}).get("code")

    def reply(status, outcome, code, state=None, scope="runtime"):
        result = {"scope": scope, "outcome": outcome, "runtime": state and {"state": state}}
        return f"answer {status} '{json.dumps(result)}' '{json.dumps(code and {'code': code})}'"

    assert verdict(reply("unsupported", "unsupported", "unsupported_adapter", "active")) is None
    assert verdict(reply("failed", "failed", "agent_exited", "failed")) == "agent-supervisor-absent"
    assert verdict(reply("failed", "unknown", "probe_timeout", "active")) == "agent-health-unknown"
    assert verdict("""answer failed null '{"code": "host_unavailable"}'""") == "agent-unhealthy"
    assert verdict(reply("succeeded", "passed", None, scope="server")) == "agent-health-unknown"
    assert verdict("echo fine; exit 0") == "agent-health-unknown"
    assert lifeboat.fails("agent-health-unknown", "sandbox_recover").verbs == ["save"]
    assert deployment.calls == []
    # It may be running, so no stop is made that an apply could not follow.
    assert not lifeboat.fails("apply-refused", "sandbox", state="restarted", deployment_environment_file=None).verbs


def test_the_state_directory_is_found_in_the_home_and_two_copies_are_refused(lifeboat, deployment, tmp_path):
    lifeboat.preload, project = ["support.preloads.other_home", str(tmp_path)], tmp_path / "project"
    unnamed = {"deployment_dirs": None, "openshell": deployment.gateway.cli}
    found = lifeboat.ok("sandbox_info", name=None, **unnamed)
    assert deployment.workspace not in json.dumps(found["sandboxes"])
    assert deployment.workspace in json.dumps(found["host"]["findings"])
    assert not only(lifeboat.ok("sandbox_info", **unnamed))["healthy"]
    (tmp_path / ".local/opt/nemoclaw").mkdir(parents=True)
    found = lifeboat.ok("sandbox_info", name=None, **unnamed)
    assert deployment.workspace not in json.dumps(found["sandboxes"])
    assert f"{deployment.workspace}, and no readable intent.json" in json.dumps(found)
    shutil.copytree(deployment.directory, f"{project}/.nemoclaw")
    assert only(lifeboat.ok("sandbox_info", **unnamed))["deployment"] == f"{project}/.nemoclaw"
    shutil.copytree(deployment.directory, f"{project}/old/state")
    assert "more than one state directory" in only(lifeboat.ok("sandbox_info", **unnamed))["error"]["msg"]
    assert only(lifeboat.ok("sandbox_info"))["healthy"]


def test_a_sandbox_that_cannot_be_started_is_never_rebuilt_by_us(lifeboat, deployment, name):
    docker("stop", (sandbox := deployment.sandbox(name)).workload)
    sandbox.reach("Error")
    shutil.rmtree(deployment.gateway.token_path(sandbox.id).parent)
    refused = lifeboat.fails("rebuild-required", "sandbox_recover", allow_rebuild=True)
    assert "Do not create it again yourself" in refused["error"]["hint"]
    assert (refused.verbs, deployment.sandbox(name), deployment.calls) == (["start", "save"], sandbox, [])


@pytest.mark.needs_root(or_a_login=True)
def test_the_shutdown_unit_leaves_it_running(lifeboat, deployment, name, tmp_path):
    with workstation(tmp_path, lifeboat) as station:
        station.install()
        station.manager.systemctl("stop", SHUTDOWN)
        assert station.finish(SHUTDOWN) == 0, station.log
    assert deployment.ask_agent(name) == MEMORY
