"""The command that starts the agent in a keepalive container's replacement."""

import json

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.errors import Code, Failure
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine.container import Container
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.nemoclaw.profiles import profile_of
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.nemoclaw.registry import Registry
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.nemoclaw.start_command import (
    environment_edits,
)

IDENTITY = ["OPENSHELL_OCI_IMAGE_USER=sandbox", "OPENSHELL_SANDBOX_UID=", "OPENSHELL_SANDBOX_GID="]


@pytest.fixture
def edits(tmp_path):
    def call(entry=None, env=(), identity=IDENTITY, encoding="utf-8", **config):
        (tmp_path / "sandboxes.json").write_text(json.dumps({"sandboxes": {"desk": entry or {}}}), encoding)
        standard = {"Entrypoint": ["/opt/openshell/bin/openshell-sandbox"], "User": "0", "WorkingDir": "/"}
        container = Container({"Config": {**standard, "Env": [*identity, *env], **config}})
        return environment_edits("desk", profile_of(Registry.read(tmp_path).find("desk", None)), container)

    return call


def assignments(edits):
    first, *words, last = edits["OPENSHELL_SANDBOX_COMMAND"].split(" ")
    assert first == "env"
    assert last == "nemoclaw-start"
    return dict(word.split("=", 1) for word in words)


def test_hermes_gets_its_ports_from_the_registry(edits):
    entry = {"agent": "hermes", "dashboardPort": 18790, "hermesApiPort": 8643, "hermesDashboardEnabled": True}
    entry.update(hermesDashboardPort=9119, hermesDashboardInternalPort=19119, hermesDashboardTui=True)
    assert assignments(edits(entry)) == {
        "CHAT_UI_URL": "http://127.0.0.1:18790",
        "NEMOCLAW_DASHBOARD_PORT": "18790",
        "NEMOCLAW_HERMES_DASHBOARD": "1",
        "NEMOCLAW_HERMES_DASHBOARD_PORT": "9119",
        "NEMOCLAW_HERMES_DASHBOARD_INTERNAL_PORT": "19119",
        "NEMOCLAW_HERMES_DASHBOARD_TUI": "1",
        "NEMOCLAW_HERMES_API_PORT": "8643",
        "NEMOCLAW_SANDBOX_NAME": "desk",
    }


def test_tuning_and_proxies_come_from_the_container_and_credentials_never_do(edits):
    env = [
        *("HTTP_PROXY=http://proxy.invalid:3128", "HTTPS_PROXY=http://me:hunter2@proxy.invalid:3128"),
        *("NO_PROXY=*.corp.invalid, a b", "NEMOCLAW_MINIMAL_BOOTSTRAP=1", "NEMOCLAW_DASHBOARD_BIND=0.0.0.0"),
        *("NVIDIA_API_KEY=hunter2", "NEMOCLAW_PROXY_HOST=x y=z"),
    ]
    found = assignments(edits(env=env))
    assert "hunter2" not in str(found)
    assert found["HTTP_PROXY"] == "http://proxy.invalid:3128"
    assert found["NEMOCLAW_MINIMAL_BOOTSTRAP"] == "1"
    assert found["NO_PROXY"] == found["no_proxy"]
    assert found["NO_PROXY"].startswith(".corp.invalid,localhost,")
    assert found["NEMOCLAW_DASHBOARD_BIND"] == "0.0.0.0"
    assert not {"HTTPS_PROXY", "NEMOCLAW_PROXY_HOST", "y"} & found.keys()


@pytest.mark.parametrize(
    ("options", "dropped"),
    [({}, True), ({"identity": IDENTITY[1:]}, False), ({"identity": []}, False), ({"WorkingDir": "/srv"}, False)],
)
def test_the_image_user_is_dropped_only_from_a_standard_container(edits, options, dropped):
    assert (edits(**options).get("OPENSHELL_OCI_IMAGE_USER", "kept") is None) == dropped


@pytest.mark.parametrize(
    "options",
    [
        {"identity": IDENTITY[:1]},
        {"identity": ["OPENSHELL_OCI_IMAGE_USER=", *IDENTITY[1:]]},
        {"identity": [IDENTITY[0], "OPENSHELL_SANDBOX_UID=5", IDENTITY[2]]},
        {"Entrypoint": ["/usr/local/bin/nemoclaw-managed-bootstrap"]},
        {"Cmd": ["bash"]},
    ],
)
def test_a_nonstandard_container_is_refused(edits, options):
    with pytest.raises(Failure) as refusal:
        edits(**options)
    assert refusal.value.code is Code.START_COMMAND_UNSAFE


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("written", "port"), [("18791", "18791"), (None, "18789"), (0, "18789")])
def test_a_registry_may_have_a_bom_and_ports_that_are_text_or_unset(edits, encoding, written, port):
    assert assignments(edits({"dashboardPort": written}, encoding=encoding))["NEMOCLAW_DASHBOARD_PORT"] == port


@pytest.mark.parametrize("port", ["1 evil=1", 70000, -1, [1]])
def test_the_error_for_an_invalid_port_names_the_key(edits, port):
    with pytest.raises(Failure, match="dashboardPort of sandbox desk"):
        edits({"dashboardPort": port})
