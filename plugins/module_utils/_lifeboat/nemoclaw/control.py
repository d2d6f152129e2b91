"""Probe or recover an agent through NemoClaw's root control helper, in one container pinned by its full ID."""

from __future__ import annotations

import re
import secrets
from collections.abc import Callable
from typing import NamedTuple

from ..core.clock import CLOCK, Clock
from ..core.errors import Code, Failure, Transient
from ..core.retry import Policy, retry
from ..engine.client import Engine, Output
from ..engine.container import full_id
from ..engine.exec_stream import ROOT_ENV

HELPER_ABSENT = "control-helper-absent"
# The helper also reports this while the start script is rewriting the configuration, and when its own check times out.
UNSAFE_CONFIG = "unsafe-config-path"

_HELPER = "/usr/local/bin/nemoclaw-gateway-control"
_TIMEOUT_SECONDS = {"probe": 20.0, "recover": 210.0}
_WHILE_TRANSIENT = Policy(0.5, 3.0, retries=10, kinds=frozenset({Transient.STARTING, Transient.BUSY}))
_WHILE_BUSY = Policy(3.0, 3.0, retries=2, kinds=frozenset({Transient.BUSY}))
_TRANSIENT_IF_ALONE = {
    "SUPERVISOR_NOT_RUNNING": Transient.STARTING,
    "PRIVILEGED_CONTROL_UNAVAILABLE": Transient.STARTING,
    "GATEWAY_HEALTH_TIMEOUT": Transient.STARTING,
    "SUPERVISOR_BUSY": Transient.BUSY,
}


class _ErrorRule(NamedTuple):
    """Maps markers in the helper's reply to a failure's reason, code and hint."""

    reason: str
    code: Code
    markers: tuple[str, ...]
    hint: str = ""


_UNHEALTHY, _UNKNOWN, _REFUSED = Code.AGENT_UNHEALTHY, Code.AGENT_HEALTH_UNKNOWN, Code.AGENT_REFUSED
_UNAVAILABLE = "privileged-control-unavailable"
_REBUILD = "Retrying will not help. Save it with `sandbox_backup`, then run `nemoclaw NAME rebuild --yes`."
_READ_LOG = "Read /tmp/gateway.log in the sandbox, then run `nemoclaw NAME gateway restart`."
MCP_REFUSAL = _ErrorRule(
    "mcp-reconciliation-refusal",
    _REFUSED,
    ("mcp-integrity", "mcp-reconcile-required", "HERMES_MCP_CONFIG_DRIFT"),
    "Run `nemoclaw NAME mcp restart`, then start it again.",
)
_SUPERVISOR_UNAVAILABLE = _ErrorRule("supervisor-unavailable", _UNKNOWN, ("SUPERVISOR_UNAVAILABLE",), _READ_LOG)
# The first rule with a marker in the reply applies.
_ERROR_RULES = (
    _ErrorRule("supervisor-not-running", _UNKNOWN, ("SUPERVISOR_NOT_RUNNING",)),
    _SUPERVISOR_UNAVAILABLE,
    _ErrorRule(_UNAVAILABLE, _UNKNOWN, ("PRIVILEGED_CONTROL_UNAVAILABLE", "SUPERVISOR_BUSY", "SUPERVISOR_UNAVAILABLE")),
    _ErrorRule(
        _UNAVAILABLE, _REFUSED, ("SUPERVISOR_REBUILD_REQUIRED", "GOSU_MISSING", "GATEWAY_USER_MISSING"), _REBUILD
    ),
    _ErrorRule(_UNAVAILABLE, _REFUSED, ("SUPERVISOR_UNSAFE_CONTROL_DIR", "ROOT_EXEC_UNAVAILABLE"), _REBUILD),
    _ErrorRule(_UNAVAILABLE, _REFUSED, ("SUPERVISOR_SIGNAL_FAILED", "SUPERVISOR_INVALID_STATUS"), _READ_LOG),
    _ErrorRule(
        "secret-boundary-refusal",
        _REFUSED,
        ("SECRET_BOUNDARY_REFUSED",),
        "In /sandbox/.hermes/.env, replace raw secrets with openshell:resolve:env:KEY placeholders, then run again.",
    ),
    _ErrorRule(
        UNSAFE_CONFIG,
        _REFUSED,
        ("GATEWAY_UNSAFE_CONFIG_PATH", "HERMES_UNSAFE_CONFIG_PATH"),
        "The owners, modes or syntax of the agent's configuration are wrong. Run `nemoclaw NAME doctor`.",
    ),
    _ErrorRule(
        UNSAFE_CONFIG,
        _REFUSED,
        ("HERMES_RUNTIME_CONFIG_GUARD_MISSING", "SECRET_BOUNDARY_VALIDATOR_MISSING"),
        _REBUILD,
    ),
    _ErrorRule(
        "relaunch-quarantined",
        _REFUSED,
        (
            *("quarantined until sandbox recreation", "quarantined until MCP integrity is restored"),
            *("quarantined without another launch", "quarantining the managed startup supervisor"),
        ),
        _REBUILD,
    ),
    MCP_REFUSAL,
    _ErrorRule(
        "config-hash-mismatch",
        _REFUSED,
        ("GATEWAY_CONFIG_HASH_MISMATCH", "HERMES_LOCKED_HASH_MISMATCH", "HERMES_CONFIG_HASH_MISMATCH"),
        _REBUILD,
    ),
    _ErrorRule("health-timeout", _UNHEALTHY, ("GATEWAY_HEALTH_TIMEOUT",), _READ_LOG),
    _ErrorRule("health-timeout", _UNKNOWN, ("SUPERVISOR_TIMEOUT",), _READ_LOG),
    _ErrorRule("launch-failure", _UNHEALTHY, ("GATEWAY_FAILED",), _READ_LOG),
    _ErrorRule("launch-failure", _REFUSED, ("GATEWAY_GUARDS_MISSING", "SUPERVISOR_INVALID_REQUEST"), _REBUILD),
    _ErrorRule("launch-failure", _REFUSED, ("SUPERVISOR_INVALID_ACTION", "SUPERVISOR_INVALID_NONCE"), _REBUILD),
)
_ANY_MARKER = re.compile(r"^(?:SUPERVISOR|GATEWAY|HERMES|SECRET|PRIVILEGED|ROOT|GOSU)_[A-Z_]+$", re.MULTILINE)


def request(engine: Engine, container_id: str, action: str) -> None:
    """Send `probe` or `recover` to the helper, and raise unless its reply proves that the agent is healthy."""
    nonce = secrets.token_hex(32)
    pinned_id = full_id(container_id)
    try:
        output = engine.run(
            pinned_id, [_HELPER, action, nonce], seconds=_TIMEOUT_SECONDS[action], user="root", env=ROOT_ENV
        )
    except Failure as failure:
        transient = Transient.NO_ANSWER if failure.code is Code.ENGINE_UNREACHABLE else None
        if re.search(f"(?i)container {pinned_id} is (restarting|not running)", failure.message):
            transient = Transient.STARTING
        raise Failure(_UNKNOWN, failure.message, reason=_UNAVAILABLE, transient=transient) from failure
    check_reply(output, nonce)


def retry_transient(call: Callable[[], object], clock: Clock = CLOCK) -> None:
    """Retry `call` on transient errors. `recover` can meet a supervisor that is still starting, or another caller."""
    retry(call, _WHILE_TRANSIENT, _WHILE_BUSY, clock=clock)


def check_reply(output: Output, nonce: str) -> None:
    """Raise unless `output` is exactly the helper's success reply for this nonce."""
    success = rf"v1 {nonce} complete (?:ok|already-running) [0-9]+ ([1-9][0-9]*)\nGATEWAY_PID=\1\n?"
    if output.status != 0 or output.stderr.strip() or not re.fullmatch(success, output.stdout):
        raise _failure_of(output)


def _failure_of(output: Output) -> Failure:
    """Translate a failed reply. Only its marker is reported, because the other lines can quote the agent's log."""
    text = f"{output.stdout}\n{output.stderr}" if output.status else ""
    lone_marker = output.stderr.strip() if (output.status, output.stdout.strip()) == (1, "") else ""
    transient = _TRANSIENT_IF_ALONE.get(lone_marker)
    if lone_marker == "SUPERVISOR_NOT_RUNNING":
        message = "the agent's supervisor is not running"
        return Failure(Code.AGENT_SUPERVISOR_ABSENT, message, reason=_ERROR_RULES[0].reason, transient=transient)
    for rule in _ERROR_RULES:
        marker = next((marker for marker in rule.markers if marker in text), None)
        if marker and (rule is not _SUPERVISOR_UNAVAILABLE or "NEMOCLAW_CONTROL_STAGE=" in text):
            message = f"NemoClaw's control helper said {marker}"
            return Failure(rule.code, message, hint=rule.hint, reason=rule.reason, transient=transient)
    if unknown_marker := _ANY_MARKER.search(text):
        return Failure(_REFUSED, f"NemoClaw's control helper said {unknown_marker[0]}", reason="launch-failure")
    if output.status in (126, 127) and _HELPER in text and re.search("(?i)no such file|not found", text):
        return Failure(_UNKNOWN, "this image has no control helper", reason=HELPER_ABSENT)
    # The container stopped during the call.
    was_killed = output.status == 137 and not text.strip()
    message = f"NemoClaw's control helper gave no valid reply (exit status {output.status})"
    return Failure(_UNKNOWN, message, reason="launch-failure", transient=Transient.STARTING if was_killed else None)
