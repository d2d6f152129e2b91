"""An agent's ports and checks, from its manifest, the registry and the user's own profile."""

import json
from pathlib import Path

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.errors import Failure
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.nemoclaw.package import Package, find_package
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.nemoclaw.profiles import profile_of
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.nemoclaw.registry import Registry
from support.scenes import install_nemoclaw

TEAMS = {"channelId": "teams", "active": True, "inputs": [{"inputId": "webhookPort", "value": "4000"}]}


@pytest.fixture
def profile(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def call(own=None, **fields):
        (tmp_path / "sandboxes.json").write_text(json.dumps({"sandboxes": {"desk": fields}}))
        return profile_of(Registry.read(tmp_path).find("desk", None), find_package(tmp_path), own)

    return call


def messaging(channel, **plan):
    return {"schemaVersion": 1, "plan": {"channels": [{"channelId": "slack", "active": True}, channel], **plan}}


def test_hermes_has_a_primary_an_api_a_dashboard_and_a_webhook_port(profile):
    fields = {"dashboardPort": 18790, "hermesApiPort": "8643", "messaging": messaging(TEAMS)}
    fields.update(hermesDashboardEnabled=True, hermesDashboardPort=9119, hermesDashboardInternalPort=19119)
    hermes = profile(agent="hermes", **fields)
    assert hermes.forwards == {18790: "primary", 8643: "api", 9119: "dashboard", 4000: "webhook"}
    assert hermes.health_port == 8643
    assert hermes.health_path == "/health"


@pytest.mark.parametrize(
    ("stored", "ports"),
    [
        (messaging({**TEAMS, "inputs": []}), [18789, 3978]),
        (messaging({**TEAMS, "disabled": True}), [18789]),
        (messaging({**TEAMS, "active": False}), [18789]),
        (messaging(TEAMS, disabledChannels=["teams"]), [18789]),
        (None, [18789]),
    ],
)
def test_only_an_active_teams_channel_has_a_webhook(profile, stored, ports):
    assert profile(agent=None, dashboardPort=None, messaging=stored).ports == ports


@pytest.mark.parametrize("agent", ["langchain-deepagents-code", "pi"])
def test_a_terminal_agent_has_no_ports_and_is_not_supervised(profile, agent):
    found = profile(agent=agent, dashboardPort=18789)
    assert found.ports == []
    assert not found.is_supervised


def test_the_installed_manifest_wins_over_the_built_in_one_and_the_users_over_both(profile, tmp_path):
    manifest = "forward_ports: [18789, 8642, 7000]\nhealth_probe: {url: 'http://localhost:8642/up', port: 8642}\nx: off"
    install_nemoclaw(tmp_path, {"agents/hermes/manifest.yaml": manifest})
    found = profile(agent="hermes", hermesApiPort=8650)
    assert found.ports == [18789, 8650, 7000]
    assert found.health_port == 8650
    assert found.health_path == "/up"
    own = profile({"forward_ports": ["18789"]}, agent="hermes")
    assert own.ports == [18789]
    assert own.health_path == "/up"


def test_an_agent_that_only_the_installed_nemoclaw_knows_gets_a_profile(profile, tmp_path):
    assert profile(agent="novel") is None
    install_nemoclaw(tmp_path, {"agents/novel/manifest.yaml": "forward_ports: [5000]"})
    found = profile(agent="novel", dashboardPort=5001)
    assert found.ports == [5001]
    assert found.health_port == 5001
    assert not found.is_managed


def test_a_damaged_installed_manifest_falls_back_to_the_built_in_one(profile, tmp_path):
    install_nemoclaw(tmp_path, {"agents/openclaw/manifest.yaml": "a: b\n]["})
    found = profile()
    assert found.ports == [18789]
    assert found.manifest.source == "built in"
    assert "line 2" in found.manifest_error


def test_the_package_is_found_behind_the_installers_shim_and_npms_link(profile, tmp_path):
    install_nemoclaw(elsewhere := tmp_path / "elsewhere", {})
    (tmp_path / "bin").mkdir()
    (tmp_path / "nemoclaw").symlink_to(elsewhere / "source/bin/nemoclaw.js")
    (shim := tmp_path / "bin/nemoclaw").write_text(f'#!/usr/bin/env bash\nexec "{tmp_path}/nemoclaw" "$@"\n')
    shim.chmod(0o755)
    assert find_package(tmp_path).root == elsewhere / "source"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_profile_file_may_have_a_bom_utf_16_and_crlf(profile, tmp_path, encoding):
    (file := tmp_path / "own.yml").write_bytes("# ours\r\nforward_ports: ['5000']\r\nconfig: null\r\n".encode(encoding))
    assert profile(file, agent="novel").ports == [5000]


@pytest.mark.parametrize(
    ("own", "named"),
    [
        ({"forward_ports": 5000}, "forward_ports must be a list"),
        ({"forward_ports": [70000]}, "70000"),
        ({"health_probe": "/health"}, "health_probe must be a dictionary"),
        ({"health_probe": {"url": "/health"}}, "health_probe.url"),
        ({"runtime": {"kind": "daemon"}}, "gateway or terminal"),
        ({"restart_command": "agent restart"}, "restart_command must be a list"),
    ],
)
def test_the_error_for_an_invalid_profile_names_the_key(profile, own, named):
    with pytest.raises(Failure, match=named):
        profile(own)


def registry_entry(directory, **fields):
    (directory / "sandboxes.json").write_text(json.dumps({"sandboxes": {"desk": fields}}))
    return Registry.read(directory).find("desk", None)


def test_the_gateway_state_directory_is_the_recorded_one_or_derived_from_the_port(tmp_path):
    assert registry_entry(tmp_path, openshellGatewayStateDir="/srv/gateway").gateway_state_directory == Path(
        "/srv/gateway"
    )
    assert registry_entry(tmp_path).gateway_state_directory.match(".local/state/nemoclaw/openshell-docker-gateway")
    assert registry_entry(tmp_path, gatewayPort=9000).gateway_state_directory.name == "openshell-docker-gateway-9000"
    with pytest.raises(Failure, match=r"openshellGatewayStateDir .* not an absolute path"):
        _ = registry_entry(tmp_path, openshellGatewayStateDir="gateway").gateway_state_directory


@pytest.mark.parametrize(
    ("built", "stamped", "release"),
    [
        ('{"nemoclawVersion": "0.0.145-3-gabcdef0"}', "0.0.113", (0, 0, 145)),
        ('{"nemoclawVersion": "0.1.0"}', "0.0.113\n", (0, 0, 113)),
        ("[", "main", None),
        ('{"nemoclawVersion": 7}', "", None),
    ],
)
def test_the_installed_release_comes_from_the_build_or_else_the_installer(tmp_path, built, stamped, release):
    install_nemoclaw(tmp_path, {"dist/build-identity.json": built, ".version": stamped})
    assert Package(tmp_path / "source").version == release
