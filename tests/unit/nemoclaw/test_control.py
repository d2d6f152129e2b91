"""Replies of NemoClaw's control helper: the failure that each maps to, and which are retried."""

from unittest.mock import Mock

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.errors import Code, Failure
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine.client import Output
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.nemoclaw.control import (
    check_reply,
    request,
    retry_transient,
)
from support.clock import StillClock

NONCE = "ab" * 32
GOOD = Output(0, f"v1 {NONCE} complete ok 0 478\nGATEWAY_PID=478\n", "")
UNAVAILABLE = "privileged-control-unavailable"


def error_reply(marker):
    return Output(1, "", f"{marker}\n")


def failure_of(reply):
    with pytest.raises(Failure) as caught:
        check_reply(reply, NONCE)
    return caught.value


def calls_for(*replies):
    """Return how many times `recover` is sent, and the outcome."""
    remaining = list(replies)
    try:
        retry_transient(lambda: check_reply(remaining.pop(0), NONCE), StillClock())
    except Failure:
        return len(replies) - len(remaining), "failed"
    return len(replies) - len(remaining), "recovered"


@pytest.mark.parametrize(
    "reply",
    [
        Output(0, GOOD.stdout.replace("ab", "cd"), ""),
        Output(0, GOOD.stdout.replace("=478", "=479"), ""),
        Output(0, GOOD.stdout.replace("478", "0478"), ""),
        Output(0, GOOD.stdout.replace("478", "0"), ""),
        Output(0, GOOD.stdout + "more\n", ""),
        Output(0, GOOD.stdout, "a warning\n"),
        Output(1, GOOD.stdout, ""),
        Output(None, GOOD.stdout, ""),
        Output(0, "GATEWAY_PID=478\n", ""),
        Output(0, "ALREADY_RUNNING\n", ""),
    ],
)
def test_only_the_strict_reply_with_our_nonce_is_a_success(reply):
    assert failure_of(reply).code.public_name == "agent-health-unknown"


@pytest.mark.parametrize(
    ("stderr", "reason", "code"),
    [
        ("SUPERVISOR_NOT_RUNNING", "supervisor-not-running", "agent-supervisor-absent"),
        ("SUPERVISOR_NOT_RUNNING\nGATEWAY_FAILED", "supervisor-not-running", "agent-health-unknown"),
        ("SUPERVISOR_UNAVAILABLE\nNEMOCLAW_CONTROL_STAGE=preflight", "supervisor-unavailable", "agent-health-unknown"),
        ("SUPERVISOR_UNAVAILABLE", UNAVAILABLE, "agent-health-unknown"),
        ("PRIVILEGED_CONTROL_UNAVAILABLE: no pidfd", UNAVAILABLE, "agent-health-unknown"),
        ("SUPERVISOR_BUSY", UNAVAILABLE, "agent-health-unknown"),
        *[(f"SUPERVISOR_{what}", UNAVAILABLE, "agent-refused") for what in ("REBUILD_REQUIRED", "UNSAFE_CONTROL_DIR")],
        *[(f"SUPERVISOR_{what}", UNAVAILABLE, "agent-refused") for what in ("SIGNAL_FAILED", "INVALID_STATUS")],
        *[(what, UNAVAILABLE, "agent-refused") for what in ("ROOT_EXEC_UNAVAILABLE", "GOSU_MISSING")],
        ("GATEWAY_USER_MISSING", UNAVAILABLE, "agent-refused"),
        ("GATEWAY_FAILED\nSECRET_BOUNDARY_REFUSED", "secret-boundary-refusal", "agent-refused"),
        *[(f"{who}_UNSAFE_CONFIG_PATH", "unsafe-config-path", "agent-refused") for who in ("GATEWAY", "HERMES")],
        ("HERMES_RUNTIME_CONFIG_GUARD_MISSING", "unsafe-config-path", "agent-refused"),
        ("SECRET_BOUNDARY_VALIDATOR_MISSING", "unsafe-config-path", "agent-refused"),
        (
            "GATEWAY_HEALTH_TIMEOUT\nNEMOCLAW_START_LOG=relaunch is quarantined until sandbox recreation",
            "relaunch-quarantined",
            "agent-refused",
        ),
        ("HERMES_MCP_CONFIG_DRIFT", "mcp-reconciliation-refusal", "agent-refused"),
        (f"v1 {NONCE} failed mcp-integrity 7 0\nGATEWAY_FAILED", "mcp-reconciliation-refusal", "agent-refused"),
        *[(f"HERMES_{what}_HASH_MISMATCH", "config-hash-mismatch", "agent-refused") for what in ("LOCKED", "CONFIG")],
        ("GATEWAY_CONFIG_HASH_MISMATCH", "config-hash-mismatch", "agent-refused"),
        ("GATEWAY_HEALTH_TIMEOUT", "health-timeout", "agent-unhealthy"),
        ("SUPERVISOR_TIMEOUT", "health-timeout", "agent-health-unknown"),
        ("GATEWAY_FAILED", "launch-failure", "agent-unhealthy"),
        ("GATEWAY_GUARDS_MISSING", "launch-failure", "agent-refused"),
        ("GATEWAY_SOMETHING_NEW", "launch-failure", "agent-refused"),
    ],
)
def test_each_marker_maps_to_a_reason_and_a_code(stderr, reason, code):
    failure = failure_of(error_reply(f"{stderr}\nNEMOCLAW_START_LOG=private" if "\n" in stderr else stderr))
    assert failure.reason == reason
    assert failure.code.public_name == code
    assert "private" not in failure.message


TRANSIENT = [*map(error_reply, ["SUPERVISOR_NOT_RUNNING", "PRIVILEGED_CONTROL_UNAVAILABLE", "GATEWAY_HEALTH_TIMEOUT"])]
TRANSIENT.append(Output(137, "", ""))


@pytest.mark.parametrize("reply", TRANSIENT)
def test_a_transient_reply_is_retried_ten_times(reply):
    assert calls_for(*[reply] * 10, GOOD) == (11, "recovered")
    assert calls_for(*[reply] * 11, GOOD) == (11, "failed")


def test_a_busy_reply_is_retried_twice():
    busy = error_reply("SUPERVISOR_BUSY")
    assert calls_for(busy, TRANSIENT[0], busy, GOOD) == (4, "recovered")
    assert calls_for(busy, TRANSIENT[0], busy, busy, GOOD) == (4, "failed")


@pytest.mark.parametrize(
    "reply",
    [
        error_reply("GATEWAY_HEALTH_TIMEOUT\nNEMOCLAW_CONTROL_STAGE=await-replacement"),
        error_reply("PRIVILEGED_CONTROL_UNAVAILABLE: no pidfd"),
        error_reply("SUPERVISOR_UNAVAILABLE"),
        error_reply("SECRET_BOUNDARY_REFUSED"),
        error_reply("SUPERVISOR_TIMEOUT"),
        Output(1, "noise", "SUPERVISOR_BUSY"),
        Output(137, "", "Killed"),
    ],
)
def test_any_other_reply_is_not_retried(reply):
    assert calls_for(reply, GOOD) == (1, "failed")


@pytest.mark.parametrize(
    ("code", "message", "calls"),
    [
        (Code.ENGINE_REFUSED, f"Container {'1' * 64} is restarting, wait until the container is running", 11),
        (Code.ENGINE_REFUSED, f"Container {'2' * 64} is restarting, wait until the container is running", 1),
        (Code.ENGINE_UNREACHABLE, "timed out", 1),
    ],
    ids=["ours-is-restarting", "another-is-restarting", "no-answer"],
)
def test_an_engine_error_is_retried_only_if_our_container_is_restarting(code, message, calls):
    engine = Mock(**{"run.side_effect": Failure(code, message)})
    with pytest.raises(Failure):
        retry_transient(lambda: request(engine, "1" * 64, "recover"), StillClock())
    assert engine.run.call_count == calls


def test_nothing_is_run_without_a_full_id():
    with pytest.raises(Failure, match="64 hex digits"):
        request(None, "1" * 12, "probe")
