"""Any content of a file that we read gives a result or a coded failure, and damage never passes for a good state."""

import base64
import hashlib
import json
import os
import re

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.errors import Failure
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine.container import Container
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.nemoclaw.lock import MutationLock
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.nemoclaw.profiles import profile_of
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.nemoclaw.registry import (
    Registry,
    RegistryEntry,
)
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.nemoclaw.shields import Shields
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.nemoclaw.start_command import (
    environment_edits,
)
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.openshell import containers
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.sandbox.journal import Journal
from hypothesis import given
from hypothesis import strategies as st
from support.collection import CHECKOUT
from support.fuzzing import code_of, documents, fuzz, outcome, spliced

TEAMS = {"channelId": "teams", "active": True, "inputs": [{"inputId": "webhookPort", "value": "4000"}]}
ROW = {
    "agent": "hermes",
    "openshellDriver": "docker",
    "gatewayName": "nemoclaw",
    "gatewayPort": 8080,
    "dashboardPort": 18790,
    "hermesApiPort": 8643,
    "hermesDashboardEnabled": True,
    "hermesDashboardPort": 9119,
    "hermesDashboardInternalPort": 19119,
    "messaging": {"plan": {"channels": [TEAMS], "disabledChannels": []}},
}
PROFILE = {
    "runtime": {"kind": "gateway"},
    "forward_ports": [5000],
    "config": {"dir": "/sandbox/.a"},
    "health_probe": {"url": "http://localhost:5000/up"},
    "restart_command": ["a", "b"],
    "extra_paths": ["/etc/a"],
}
PROFILE_YAML = "base: &a {port: 5000}\nforward_ports:\n  - 5000\nhealth_probe:\n  <<: *a\nrestart_command: [a, b]\n"
TIMER = {"sandboxName": "desk", "pid": 1, "restoreAt": "2999-01-01T00:00:00.000Z", "processToken": "c0" * 16}
SHIELDS = {"shieldsDown": True, "shieldsDownAt": "2999-01-01T00:00:00Z", "shieldsDownTimeout": 300}
OWNER = {"version": 1, "sandboxName": "desk", "pid": 1, "processIdentity": None, "hostIdentity": "x", "token": "t"}
JOURNALS = [json.loads(file.read_text()) for file in sorted((CHECKOUT / "tests/samples").rglob("journal.json"))]
OPEN = json.loads(next((CHECKOUT / "tests/samples/release-1.0.0/open-recreate").rglob("journal.json")).read_text())
HTTP = {"http": {"port": 80, "path": "/", "status": [200]}}
LOCK = f"state/mcp-lifecycle-locks/{hashlib.sha256(b'desk').hexdigest()}.lock"


@pytest.fixture
def write(tmp_path):
    def to(name, content):
        (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content))
        return file

    return to


@pytest.fixture
def row(tmp_path):
    return RegistryEntry("desk", {}, tmp_path / "sandboxes.json")


def described(root):
    if row := Registry.read(root).find("desk", None):
        row.check_recoverable()
    return row and (row.gateway_port, profile_of(row))


def with_transaction(**fields):
    return {**OPEN, "transaction": {**OPEN["transaction"], **fields}}


@fuzz
@given(documents({"defaultSandbox": "desk", "sandboxes": {"desk": ROW}}))
def test_any_registry_gives_valid_ports_or_a_failure(write, text):
    found = outcome(lambda: described(write("sandboxes.json", text).parent))
    if found is None:
        rows = json.loads(text.encode()).get("sandboxes")
        assert rows in (None, []) or (isinstance(rows, dict) and "desk" not in rows)
    elif not isinstance(found, Failure):
        assert all(0 < port < 65536 for port in (found[0], *(found[1].ports if found[1] else ())))


@fuzz
@given(documents(PROFILE) | spliced(PROFILE_YAML))
def test_any_manifest_gives_a_valid_profile_or_a_failure(write, text):
    found = outcome(lambda: profile_of(None, None, write("manifest.yaml", text)))
    if not isinstance(found, Failure):
        assert all(0 < port < 65536 for port in found.ports)
        assert b"\0" not in "".join(found.manifest.restart_command).encode()
        assert all(path.startswith("/") for path in found.manifest.extra_paths)


@fuzz
@given(documents(SHIELDS))
def test_a_shields_record_is_mutable_only_if_shields_down_is_unset(write, row, text):
    write("state/shields-desk.json", text)
    outcome(Shields(row).check_not_overdue)
    assert outcome(lambda: Shields(row).posture) != "mutable" or json.loads(text.encode()).get("shieldsDown") is None


@fuzz
@given(documents(TIMER))
def test_a_shields_timer_with_a_process_token_is_never_ignored(write, row, text):
    write("state/shields-timer-desk.json", text)
    outcome(Shields(row).check_not_overdue)
    assert outcome(Shields(row).check_no_timer) or json.loads(text.encode()).get("processToken") is None


@fuzz
@given(documents(OWNER), st.sampled_from(["", ".reaper", ".deadline"]))
def test_a_lock_of_another_host_is_never_free(write, row, text, gate):
    file = write(LOCK + gate, text)
    code = code_of(MutationLock(row).check_gates)
    file.unlink()
    assert code in ("sandbox-busy", "nemoclaw-contained")


def container_with(*variables, token="/nowhere"):
    config = {"Env": variables, "Entrypoint": ["/opt/openshell/bin/openshell-sandbox"]}
    return Container(
        {"Config": config, "Mounts": [{"Source": token, "Destination": "/etc/openshell/auth/sandbox.jwt"}]}
    )


@fuzz
@given(documents({"version": 1, "command": ["sleep", "infinity"]}), st.booleans())
def test_only_sleep_infinity_counts_as_a_keepalive(spec, is_encoded):
    value = f"base64url:{base64.urlsafe_b64encode(spec.encode()).decode().rstrip('=')}" if is_encoded else spec
    if containers.is_keepalive(container_with(f"OPENSHELL_MAIN_PROCESS_SPEC={value}")):
        assert json.loads(spec.encode())["command"] == ["sleep", "infinity"]


@fuzz
@given(st.sampled_from(["HTTP_PROXY", "NO_PROXY", "NEMOCLAW_PROXY_HOST"]), spliced("http://proxy:3128", "a, *.b"))
def test_no_variable_can_add_a_word_to_the_start_command(row, variable, value):
    container = container_with("https_proxy=http://proxy:1", f"{variable}={value}")
    first, *assignments, last = environment_edits("desk", profile_of(row), container)[
        "OPENSHELL_SANDBOX_COMMAND"
    ].split()
    assert first == "env"
    assert last == "nemoclaw-start"
    assert all(
        re.fullmatch(r"(?i)(NEMOCLAW_\w+|OPENCLAW_\w+|\w+_PROXY|CHAT_UI_URL)=[!-~]+", word) for word in assignments
    )


def token_of(claims):
    return f"e30.{base64.urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.c2ln\n"


@fuzz
@given(documents({"sub": "desk", "exp": 1_700_000_000}))
def test_a_token_is_accepted_only_if_it_has_not_expired(write, claims):
    if outcome(lambda: containers.check_token(container_with(token=write("jwt", token_of(claims))))) is None:
        expiry = json.loads(claims.encode()).get("exp")
        assert expiry in (None, 0) or expiry > 1_700_000_000


@fuzz
@given(documents(*JOURNALS, with_transaction(health=HTTP)))
def test_any_journal_is_valid_or_refused(write, text):
    found = outcome(lambda: Journal.read(write("journal.json", text)))
    if isinstance(found, Failure):
        assert found.code.public_name in ("journal-corrupt", "format-unsupported")
        return
    assert all(re.fullmatch("[0-9a-f]{64}", container_id) for container_id in found.container_ids)
    assert not found.transaction or re.fullmatch(r"[\w.-]+", found.transaction.parked_name)
    found.write(again := write("again.json", ""))
    assert Journal.read(again).container_ids == found.container_ids


@pytest.mark.parametrize(
    "fields",
    [
        *({"state": "flying"}, {"ending": "maybe"}, {"run_state_after": "asleep"}, {"old_id": "../images/x"}),
        *({"new_id": OPEN["transaction"]["old_id"]}, {"new_id": None}, {"backup_id": "../../x"}, {"store": "here"}),
        *({"ending": "committed"}, {"replacement_started": True}, {"id": "a/b"}, {"health": {"http": {}}}),
        *({"health": {"command": []}}, {"lease": {"boot_id": "x", "until": float("inf")}}),
        {"before": {"run_state": "running", "restart_policy": {}, "forwards": {}}},
        {"before": {**OPEN["transaction"]["before"], "forwards": {"http": "127.0.0.1"}}},
    ],
    ids=str,
)
def test_a_journal_of_the_right_types_can_still_be_corrupt(write, fields):
    assert Journal.read(write("journal.json", with_transaction())).transaction
    assert code_of(lambda: Journal.read(write("journal.json", with_transaction(**fields)))) == "journal-corrupt"


@pytest.mark.parametrize(
    "rows", [["desk"], "", 0, {"desk": {"agent": []}}, {"desk": {"gatewayName": "nemoclaw-99999"}}]
)
def test_a_damaged_registry_is_not_treated_as_empty(write, rows):
    assert code_of(lambda: described(write("sandboxes.json", {"sandboxes": rows}).parent)) == "registry-invalid"


@pytest.mark.parametrize(
    "text",
    ["a: 2026-13-45", "a: !!bool x", "restart_command: [a, off]", 'restart_command: ["\\0"]', "extra_paths: [a]"],
)
def test_a_manifest_that_pyyaml_would_crash_on_or_misread_is_refused(write, text):
    assert code_of(lambda: profile_of(None, None, write("manifest.yaml", text))) == "invalid-input"


@pytest.mark.parametrize(
    ("file", "record"),
    [
        ("shields-desk", {"shieldsDown": 0}),
        ("shields-timer-desk", "{"),
        ("shields-timer-desk", {**TIMER, "restoreAt": 1}),
    ],
)
def test_a_damaged_shields_file_is_not_treated_as_absent(write, row, file, record):
    write(f"state/{file}.json", record)
    shields = Shields(row)
    assert code_of(shields.check_no_timer if "timer" in file else shields.check_not_overdue) == "shields-access-failed"


@pytest.mark.parametrize("pid", [0, -1, True, 10**30])
def test_a_lock_with_an_impossible_pid_is_damaged(write, row, pid):
    write(LOCK, {**OWNER, "pid": pid})
    assert code_of(MutationLock(row).check_gates) == "nemoclaw-contained"


@pytest.mark.parametrize("token", ["", "\0" * 600, token_of('{"exp": NaN}'), token_of('{"exp": "soon"}')], ids=range(4))
def test_a_damaged_token_counts_as_expired(write, token):
    assert code_of(lambda: containers.check_token(container_with(token=write("jwt", token)))) == "token-expired"


def test_a_pipe_in_a_files_place_is_refused_without_waiting(tmp_path):
    os.mkfifo(pipe := tmp_path / "sandboxes.json")
    for read in (lambda: described(tmp_path), lambda: profile_of(None, None, pipe), lambda: Journal.read(pipe)):
        assert code_of(read) == "host-io-failed"
