"""Any output of OpenShell's CLI or NemoClaw's helpers gives a result or a coded failure, never a false success."""

import json
import re
from pathlib import Path

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.errors import Failure
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine.client import Output
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.nemoclaw import checks, control
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.nemoclaw.registry import RegistryEntry
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.openshell import errors, readiness
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.openshell.cli import Cli
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.openshell.forwards.forward_list import (
    listed_forwards,
)
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.openshell.gateway import Installation
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.openshell.recipe import read_recipe
from hypothesis import given
from hypothesis import strategies as st
from support.fuzzing import altered, code_of, documents, fuzz, outcome, spliced
from support.openshell.scripted import HANDOFF, RELAY_DROPPED
from support.standin.display import error_report

RECORD = {"id": "7928adc1", "name": "desk", "phase": "Ready"}
GATEWAY = {"name": "nemoclaw", "endpoint": "http://127.0.0.1:8080/", "active": True}
OLD_STATUS = "Server Status\n\n  Gateway: nemoclaw\n  Status: Connected\n  Version: 0.0.85\n"
FORWARD = {"sandbox": "desk", "bind_address": "::1", "port": 80, "pid": 7, "alive": True, "workspace": "default"}
FORWARDS = "SANDBOX BIND      PORT  PID STATUS\ndesk    127.0.0.1 18789 4242 \x1b[32mrunning\x1b[39m\n"
RECIPE = {
    "policy get": {"policy_source": "sandbox", "policy": {"version": 1}},
    "settings get": {"settings": {"ocsf_json_enabled": {"scope": "sandbox", "value": "true"}}},
    "sandbox get": {"labels": {"team": "a"}},
    "service list": "SANDBOX SERVICE TARGET URL\ndesk web 127.0.0.1:8080 http://desk.localhost/\n",
    "sandbox provider": "NAME TYPE CREDENTIAL_KEYS CONFIG_KEYS\nkeys generic 1 0\n",
}
NONCE = "ab" * 32
HEALTHY = f"v1 {NONCE} complete ok 0 478\nGATEWAY_PID=478\n"
MCP = {"bridges": {"a": {"server": "a", "url": "https://mcp.invalid/", "env": ["A"]}}, "managedServerNames": ["b"]}


@pytest.fixture
def gateway_saying(monkeypatch):
    """Return a factory of gateways whose CLI prints given replies, by the first words of a call."""

    def make(replies, version="0.0.111"):
        def run(_cli, *words, **_options):
            reply = {"--version": f"openshell {version}", **replies}[" ".join(words[:2]).removesuffix(" -o")]
            return Output(0, reply if isinstance(reply, str) else json.dumps(reply), "")

        monkeypatch.setattr(Cli, "run", run)
        return Installation("/bin/true", "default").gateway("nemoclaw")

    return make


@fuzz
@given(spliced("0.0.106", "0.1.0-dev.3+g12ab"), documents({"status": "connected", "version": "0.0.111"}))
def test_versions_and_status(gateway_saying, version, status):
    found = outcome(lambda: gateway_saying({"status": status}, version).version)
    assert isinstance(found, Failure) or ("connected" in status and found.generation and len(found.text) < 100)


@fuzz
@given(spliced(OLD_STATUS))
def test_the_status_of_an_old_cli(gateway_saying, status):
    found = outcome(lambda: gateway_saying({"status": status}, "0.0.85").version)
    assert isinstance(found, Failure) or ": connected" in " ".join(status.lower().split())


@fuzz
@given(documents([RECORD], {"sandboxes": [RECORD], "next_page_token": ""}), st.sampled_from(["0.0.111", "0.1.0"]))
def test_the_list_of_sandboxes(gateway_saying, listed, version):
    found = outcome(gateway_saying({"sandbox list": listed}, version).records)
    if found == {}:
        assert "[]" in "".join(listed.split())
    elif not isinstance(found, Failure):
        texts = (text for record in found.values() for text in (record.id, record.name, record.phase))
        assert all(text and text.isprintable() for text in texts)


@fuzz
@given(documents([GATEWAY]))
def test_the_list_of_gateways(gateway_saying, listed):
    installation = gateway_saying({"gateway list": listed}).installation
    found = outcome(lambda: [(entry.name, entry.is_local, entry.port) for entry in installation.registrations.values()])
    assert found or "[]" in "".join(listed.split())


@fuzz
@given(spliced(FORWARDS) | documents([FORWARD], {"forwards": [FORWARD]}), st.sampled_from(["0.0.111", "0.1.0"]))
def test_the_list_of_forwards(gateway_saying, listed, version):
    found = outcome(lambda: listed_forwards(gateway_saying({"forward list": listed}, version)))
    if found == []:
        assert re.search(r'STATUS|\[\s*\]|"workspace"|\x1b', listed) or not listed.strip()
    elif not isinstance(found, Failure):
        assert all(0 < row.port < 65536 and row.bind.isprintable() for row in found)


@fuzz
@given(st.sampled_from(sorted(RECIPE)), st.data())
def test_a_recipe(gateway_saying, call, data):
    reply = data.draw(spliced(RECIPE[call]) if isinstance(RECIPE[call], str) else documents(RECIPE[call]))
    found = outcome(lambda: read_recipe(gateway_saying({**RECIPE, call: reply}), "desk"))
    if not isinstance(found, Failure):
        texts = [*found.providers, *found.labels.values(), *found.settings.values(), *found.services.values()]
        assert all(isinstance(text, str) for text in texts)


@fuzz
@given(st.integers(-9, 255), spliced(error_report(HANDOFF), error_report(RELAY_DROPPED, "transport error")))
def test_errors(status, stderr):
    output = Output(status, "", stderr)
    assert status == 1 or not (readiness.is_transient(output, "desk") or errors.is_cli_error(output))
    assert errors.error_of(output, "act").message.splitlines()[1:] == []


@fuzz
@given(
    st.sampled_from([0, 0, 1, 126, 137, None]),
    st.just("") | spliced(HEALTHY),
    st.just("") | spliced("SUPERVISOR_NOT_RUNNING\n", "GATEWAY_FAILED\nNEMOCLAW_CONTROL_STAGE=x\n"),
)
def test_control_replies(status, stdout, stderr):
    found = outcome(lambda: control.check_reply(Output(status, stdout, stderr), NONCE))
    if found is None:
        assert status == 0
        assert stderr.strip() == ""
        assert stdout.isascii()
        assert stdout.split()[:3] == ["v1", NONCE, "complete"]
    elif found.code.public_name == "agent-supervisor-absent":
        assert status == 1
        assert stdout.strip() == ""
        assert stderr.strip() == "SUPERVISOR_NOT_RUNNING"


@fuzz
@given(st.just(MCP) | altered(MCP), documents({"ok": True, "state": "matched"}))
def test_the_mcp_check(mcp, verdict):
    row = RegistryEntry("desk", {"agent": "hermes", "mcp": mcp}, Path("sandboxes.json"))
    found = outcome(lambda: checks.check_mcp(row, lambda _argv, _seconds: Output(0, verdict, "")))
    assert found or mcp is None or '"matched"' in verdict


@fuzz
@given(spliced("status=200", "status=503"))
def test_the_inference_check(said):
    row = RegistryEntry("desk", {"provider": "p"}, Path("sandboxes.json"))
    found = outcome(lambda: checks.check_inference(row, lambda _argv, _seconds: Output(0, said, "")))
    assert isinstance(found, Failure) or f"status={found}" in said


# The tests above accept a failure for any input, so these check that the samples themselves are parsed.
def test_a_valid_status_gives_the_version(gateway_saying):
    status = {"status": "connected", "version": "0.0.111"}
    assert gateway_saying({"status": status}).version.text == "0.0.111"
    assert gateway_saying({"status": OLD_STATUS}, "0.0.85").version.text == "0.0.85"


@pytest.mark.parametrize(
    ("listed", "version"), [([RECORD], "0.0.111"), ({"sandboxes": [RECORD], "next_page_token": ""}, "0.1.0")]
)
def test_a_valid_list_of_sandboxes_is_parsed(gateway_saying, listed, version):
    (record,) = gateway_saying({"sandbox list": listed}, version).records().values()
    assert {"id": record.id, "name": record.name, "phase": record.phase} == RECORD


def test_a_valid_list_of_gateways_is_parsed(gateway_saying):
    (entry,) = gateway_saying({"gateway list": [GATEWAY]}).installation.registrations.values()
    assert entry.name == "nemoclaw"
    assert entry.is_local
    assert entry.port == 8080


@pytest.mark.parametrize(("listed", "version", "port"), [(FORWARDS, "0.0.111", 18789), ([FORWARD], "0.1.0", 80)])
def test_a_valid_list_of_forwards_is_parsed(gateway_saying, listed, version, port):
    assert [row.port for row in listed_forwards(gateway_saying({"forward list": listed}, version))] == [port]


def test_a_valid_control_reply_is_accepted():
    assert control.check_reply(Output(0, HEALTHY, ""), NONCE) is None


def test_a_valid_mcp_verdict_is_accepted():
    row = RegistryEntry("desk", {"agent": "hermes", "mcp": MCP}, Path("sandboxes.json"))
    verdict = json.dumps({"ok": True, "state": "matched"})
    assert outcome(lambda: checks.check_mcp(row, lambda _argv, _seconds: Output(0, verdict, ""))) is None


def test_a_valid_inference_status_is_parsed():
    row = RegistryEntry("desk", {"provider": "p"}, Path("sandboxes.json"))
    assert str(checks.check_inference(row, lambda _argv, _seconds: Output(0, "status=200", ""))) == "200"


@pytest.mark.parametrize("listed", ["{}", '""', "[" * 3000, json.dumps([{**RECORD, "id": None}])], ids=range(4))
def test_garbage_is_not_an_empty_list_of_sandboxes(gateway_saying, listed):
    assert code_of(gateway_saying({"sandbox list": listed}).records) == "openshell-failed"


@pytest.mark.parametrize("listed", ["Segmentation fault", FORWARDS.replace("running", "?"), "{}"])
def test_garbage_is_not_an_empty_list_of_forwards(gateway_saying, listed):
    assert code_of(lambda: listed_forwards(gateway_saying({"forward list": listed}))) == "forward-state-unavailable"


@pytest.mark.parametrize(
    "replies", [{"sandbox provider": "keys generic 1 0"}, {"service list": ""}, {"sandbox get": {"labels": {"a": 1}}}]
)
def test_a_recipe_that_may_be_incomplete_is_refused(gateway_saying, replies):
    assert read_recipe(gateway_saying(RECIPE), "desk").providers == ["keys"]
    assert code_of(lambda: read_recipe(gateway_saying({**RECIPE, **replies}), "desk")) == "rebuild-refused"


@pytest.mark.parametrize(
    ("page", "version"), [([RECORD] * 100, "0.0.111"), ({"sandboxes": [], "next_page_token": "again"}, "0.1.0")]
)
def test_a_list_whose_pages_never_end_is_refused(gateway_saying, page, version):
    assert code_of(gateway_saying({"sandbox list": page}, version).records) == "limit-exceeded"


def test_a_version_of_thousands_of_digits_is_an_unknown_one(gateway_saying):
    assert gateway_saying({}, "9" * 5000 + ".0.1").installation.version.text == "of an unknown version"
