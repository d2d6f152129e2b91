"""Finding sandboxes of OpenShell 0.1, whose workloads name no gateway, in every workspace."""

import json

import pytest
from support.collection import forget
from support.containers.plain import docker
from support.hosts.watched import workstation
from support.scenes import only, succeeded


@pytest.fixture
def lifeboat(lifeboat):
    """Give a caller that names no sandbox."""
    del lifeboat.options["name"]
    return lifeboat


def places(lifeboat, **options):
    found = lifeboat.ok("sandbox_info", **options)["sandboxes"]
    return [(each["name"], each["gateway"], each["workspace"], (each["error"] or {}).get("code")) for each in found]


def test_each_sandbox_is_found_on_its_own_gateway_also_while_that_is_down(
    lifeboat, gateway, open_gateway, name, todays_image
):
    (other := open_gateway()).register_with(gateway)
    gateway.create(name, todays_image)
    other.create(second := f"{name}-b", todays_image)
    try:
        assert places(lifeboat) == [(name, gateway.name, "default", None), (second, other.name, "default", None)]
        # Its supervisor, which has the address, is gone then.
        with other.down(clean=True):
            assert places(lifeboat, name=second) == [(second, other.name, "default", "gateway-unreachable")]
        lifeboat.ok("sandbox_recover")
        with other.down(clean=True), gateway.down(clean=True):
            assert [place[:2] for place in places(lifeboat)] == [(name, gateway.name), (second, other.name)]
            assert lifeboat.ok("sandbox_backup", name=second)["backup"]["consistency"] == "cold"
    finally:
        forget(second)


def test_another_users_sandbox_is_passed_over(lifeboat, gateway, open_gateway, name, todays_image):
    open_gateway().create(name, todays_image)
    while_up = lifeboat.ok("sandbox_info")
    gateway.halt(clean=True)
    for result in (while_up, lifeboat.ok("sandbox_info")):
        assert result["sandboxes"] == []
        assert name not in json.dumps(result["host"]["findings"])


def test_every_workspace_is_searched_and_a_shared_name_is_told_apart(lifeboat, gateway, name, todays_image, tmp_path):
    for workspace in ("red", "blue"):
        gateway.add_workspace(workspace)
    red = gateway.create(name, todays_image, workspace="red")
    assert only(lifeboat.ok("sandbox_info", name=name))["container_id"] == red.workload
    blue = gateway.create(name, todays_image, workspace="blue")
    assert "blue, red" in lifeboat.fails("sandbox-ambiguous", "sandbox_backup", name=name)["msg"]
    assert places(lifeboat, name=name, container_id=red.workload) == [(name, gateway.name, "red", None)]
    assert places(lifeboat, workspace="blue") == [(name, gateway.name, "blue", None)]

    docker("kill", red.workload)
    red.reach("Error")
    succeeded(run := lifeboat.playbook("recover", lifeboat_report_dir=tmp_path))
    (host,) = json.loads((tmp_path / "report.json").read_text())["hosts"]
    assert {each["workspace"]: each["outcome"] for each in host["sandboxes"]} == {"red": "repaired", "blue": "healthy"}
    assert f"{name} on {gateway.name} in red" in run.stdout

    succeeded(lifeboat.playbook("stop", lifeboat_all=True))
    assert (red.state[0], blue.state[0]) == ("Stopped", "Stopped")


def test_a_sandbox_that_is_gone_is_not_mistaken_for_its_namesake(lifeboat, gateway, name, todays_image):
    for workspace in ("red", "blue"):
        gateway.add_workspace(workspace)
    mine, red = (gateway.create(name, todays_image, workspace=each) for each in ("blue", "red"))
    for workspace, sandbox in (("blue", mine), ("red", red)):
        sandbox.sh(f"echo {workspace} > /sandbox/owner")
        lifeboat.ok("sandbox_backup", name=name, workspace=workspace)
    mine.run("sandbox", "delete", name)
    assert "blue, red" in lifeboat.fails("sandbox-ambiguous", "sandbox_restore", name=name, create=True)["msg"]

    again = gateway.create(name, todays_image, workspace="blue")
    lifeboat.ok("sandbox_restore", name=name, container_id=again.workload, allow_other_identity=True)
    assert again.execute("cat", "/sandbox/owner").stdout == "blue\n"


@pytest.mark.needs_root(or_a_login=True)
def test_the_timer_saves_the_namesake_of_a_sandbox_with_options_of_its_own(
    lifeboat, gateway, name, todays_image, store, tmp_path
):
    gateway.add_workspace("red")
    sandboxes = [gateway.create(name, todays_image, workspace=each) for each in ("default", "red")]
    (tmp_path / "own.yml").write_text("- {hosts: all, gather_facts: false, roles: [lifeboat.recovery.backup]}")
    with workstation(tmp_path, lifeboat) as station:
        timer = {"lifeboat_backup_environment": station.variables["lifeboat_watch_environment"]}
        for names in ({}, {"lifeboat_names": [name]}):
            given = {"lifeboat_backup_schedule": "yearly", **names, **timer}
            succeeded(lifeboat.playbook(tmp_path / "own.yml", **given))
        station.manager.systemctl("start", "lifeboat-backup.service")
    assert station.log.count("its state is in backup") == 2
    saved = [json.loads(file.read_text())["Id"] for file in store.glob(f"{name}/*/container.json")]
    assert sorted(saved) == sorted(sandbox.workload for sandbox in sandboxes)


def test_an_entry_of_nemoclaws_registry_is_never_taken_for_a_namesakes(lifeboat, gateway, name, todays_image):
    def agents():
        return {each["workspace"]: each["agent"] for each in lifeboat.ok("sandbox_info")["sandboxes"]}

    (registry := gateway.nemoclaw_dir / f"gateways/{gateway.port}/sandboxes.json").parent.mkdir(
        parents=True, exist_ok=True
    )
    entry = {"name": name, "agent": "openclaw", "gatewayName": f"nemoclaw-{gateway.port}", "gatewayPort": gateway.port}
    registry.write_text(json.dumps({"sandboxes": {name: entry}}))
    gateway.add_workspace("red")
    gateway.create(name, todays_image, workspace="red")
    assert agents()["red"] == "openclaw"
    gateway.create(name, todays_image)
    assert agents() == {"default": "openclaw", "red": None}
