"""What a rebuild relies on. The same tests run against the stand-in and the real thing."""

import json
import re

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.openshell.gateway import Installation
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.openshell.recipe import read_recipe
from support.containers.clones import create_clone
from support.openshell.gateways import FINAL
from support.openshell.steps import execute, reach, refusal, stop, unwrapped
from support.scenes import POLICY
from support.waiting import wait_until

pytestmark = pytest.mark.august


def read(gateway, *command):
    return json.loads(gateway.run(*command).stdout)


def rows_of(gateway, *command):
    return [line.split() for line in re.sub(r"\x1b\[\d+m", "", gateway.run(*command).stdout).splitlines()]


def create(gateway, name, image, *flags):
    command = ["--detach", "--", "sleep", "infinity"] if gateway.error_is_final else ["--", "true"]
    return gateway.run("sandbox", "create", "--name", name, "--from", image, *flags, "--no-tty", *command, check=False)


def test_what_create_was_given_can_be_read_in_error(client, volume, new_gateway, agent_image, tmp_path):
    gateway = new_gateway(FINAL)
    gateway.run("provider", "create", "--name", "keys", "--type", "generic", "--credential", "API_KEY=unused")
    (policy := tmp_path / "policy").write_text(json.dumps(POLICY))
    mounts = [
        {"type": "volume", "source": volume, "target": "/data"},
        {"type": "tmpfs", "target": "/scratch", "size_bytes": 2**20, "mode": 0o700},
    ]
    flags = ["--policy", policy, "--provider", "keys", "--no-auto-providers", "--label", "team=a", "--env", "A=b c"]
    flags += ["--cpu", "500m", "--memory", "256Mi", "--driver-config-json", json.dumps({"docker": {"mounts": mounts}})]
    sandbox = gateway.create_sandbox("rich", agent_image, flags=flags)
    assert execute(sandbox, "echo $A").stdout == "b c\n"
    gateway.run("settings", "set", "rich", "--key", "ocsf_json_enabled", "--value", "true")
    gateway.run("service", "expose", "rich", 8080, "web")
    client.stop(*sandbox.containers())
    reach(sandbox, "Error")

    details = read(gateway, "sandbox", "get", "rich", "-o", "json")
    assert details["labels"] == {"team": "a"}
    assert details["policy_source"] == "sandbox"
    assert details["policy"] == POLICY
    assert read(gateway, "policy", "get", "rich", "--base", "-o", "json")["policy"] == POLICY
    assert rows_of(gateway, "sandbox", "provider", "list", "rich") == [
        ["NAME", "TYPE", "CREDENTIAL_KEYS", "CONFIG_KEYS"],
        ["keys", "generic", "1", "0"],
    ]
    settings = read(gateway, "settings", "get", "rich", "--json")["settings"]
    assert settings["ocsf_json_enabled"] == {"scope": "sandbox", "value": "true"}
    assert rows_of(gateway, "service", "list", "rich")[1][:3] == ["rich", "web", "127.0.0.1:8080"]
    container = client.inspect_container(*sandbox.containers())
    host = container["HostConfig"]
    assert 'OPENSHELL_USER_ENVIRONMENT={"A":"b c"}' in container["Config"]["Env"]
    assert host["NanoCpus"] == 500_000_000
    assert host["Memory"] == 256 * 2**20
    assert host["Mounts"] == [
        {"Type": "volume", "Source": volume, "Target": "/data", "ReadOnly": True},
        {"Type": "tmpfs", "Target": "/scratch", "TmpfsOptions": {"SizeBytes": 2**20, "Mode": 0o700}},
    ]

    gateway.run("sandbox", "delete", "rich")
    reach(sandbox, None)
    assert sandbox.containers() == []
    assert not sandbox.token_path.exists()
    assert "sandbox not found" in refusal(sandbox, "sandbox", "delete", "rich")
    assert gateway.run("provider", "list", "--names").stdout == "keys\n"
    assert gateway.create_sandbox("rich", agent_image, flags=flags).id != sandbox.id
    assert read(gateway, "settings", "get", "rich", "--json")["settings"]["ocsf_json_enabled"]["scope"] == "unset"
    assert gateway.run("service", "list", "rich").stdout == "No services exposed for sandbox rich.\n"


def test_only_the_base_policy_can_be_given_back(new_gateway, agent_image, tmp_path):
    gateway = new_gateway()
    gateway.run("settings", "set", "--global", "--yes", "--key", "providers_v2_enabled", "--value", "true")
    gateway.run("provider", "create", "--name", "hub", "--type", "github", "--credential", "GITHUB_TOKEN=unused")
    gateway.create_sandbox("first", agent_image, flags=["--provider", "hub"])
    effective = gateway.run("sandbox", "get", "first", "--policy-only").stdout
    (policy := tmp_path / "policy").write_text(effective)
    flags = ["--provider", "hub", "--policy", policy]
    assert "uses reserved '_provider_' prefix" in unwrapped(create(gateway, "second", agent_image, *flags).stderr)
    policy.write_text(json.dumps(read(gateway, "policy", "get", "first", "--base", "-o", "json")["policy"]))
    gateway.create_sandbox("second", agent_image, flags=flags)
    assert gateway.run("sandbox", "get", "second", "--policy-only").stdout == effective


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--provider", "absent"], "provider 'absent' not found"),
        (["--env", "OPENSHELL_X=1"], "keys starting with OPENSHELL_ are reserved"),
        (["--policy", "/dev/null"], "failed to parse sandbox policy YAML"),
        (
            [
                "--driver-config-json",
                '{"docker": {"mounts": [{"type": "volume", "source": "absent", "target": "/d"}]}}',
            ],
            "docker volume 'absent' does not exist",
        ),
    ],
)
@pytest.mark.sweep
def test_a_refused_create_leaves_no_record(gateway, agent_image, flags, complaint):
    result = create(gateway, "refused", agent_image, *flags)
    assert complaint in unwrapped(result.stderr)
    assert result.returncode == 1
    assert gateway.phase("refused") is None


def test_a_missing_image_leaves_a_record_that_holds_the_name(gateway, agent_image, name):
    try:
        assert "provisioning: ImagePullFailed" in unwrapped(create(gateway, name, f"sha256:{'0' * 64}").stderr)
        assert gateway.phase(name) == "Error"
        assert f"sandbox '{name}' already exists" in create(gateway, name, agent_image).stderr
        gateway.run("sandbox", "delete", name)
        wait_until(lambda: gateway.phase(name) is None, "the record to go")
    finally:
        gateway.delete_sandbox(name)


def test_a_missing_provider_named_like_a_type_is_left_out(gateway, new_sandbox):
    name = new_sandbox(gateway, flags=["--provider", "openai", "--no-auto-providers"]).name
    assert gateway.run("sandbox", "provider", "list", name).stdout == f"No providers attached to sandbox {name}.\n"


def test_a_delete_takes_only_the_newest_duplicate(client, gateway, new_sandbox):
    sandbox = new_sandbox(gateway)
    old = sandbox.containers()
    stop(sandbox)
    create_clone(client, sandbox)
    gateway.run("sandbox", "delete", sandbox.name)
    reach(sandbox, None)
    assert sandbox.containers() == old


def test_services_are_listed_a_hundred_at_a_time_and_a_rebuild_reads_them_all(gateway, sandbox, monkeypatch):
    services = {f"web{number}": str(8000 + number) for number in range(101)}
    for service, port in services.items():
        gateway.run("service", "expose", sandbox.name, port, service)
    assert len(rows_of(gateway, "service", "list", sandbox.name)[1:]) == 100
    for variable, value in gateway.env.items():
        monkeypatch.setenv(variable, value)
    assert read_recipe(Installation(gateway.cli, "default").gateway(gateway.name), sandbox.name).services == services
