"""The checks that NemoClaw runs inside a sandbox besides the agent's health: its MCP servers and its model."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..core.errors import Code, Failure, Transient
from ..core.parsing import typed
from ..core.retry import Policy, retry
from ..core.text import may_hold_credential
from ..engine.client import Output
from . import agents
from .control import MCP_REFUSAL
from .registry import RegistryEntry

Run = Callable[[list[str], float], Output]

_MCP_INSPECTOR = "/usr/local/lib/nemoclaw/hermes-mcp-config-transaction.py"
_WHILE_RACED = Policy(0.2, 0.5, retries=2, kinds=frozenset({Transient.BUSY}))
# The sandbox's proxy answers for this name, with a certificate that the variables of an exec vouch for.
_ASK_ROUTE = """
command -v curl >/dev/null || exit 127
bundle=${CURL_CA_BUNDLE:-$SSL_CERT_FILE}
curl -q -s -o /dev/null -m 8 ${bundle:+--cacert "$bundle"} -w 'status=%{http_code}' https://inference.local/v1/models
"""


def _mcp_intent(row: RegistryEntry) -> dict[str, Any]:
    try:
        mcp, present = row.fields["mcp"], {}
        for bridge in (mcp.get("bridges") or {}).values():
            server = {
                "url": typed.load(str, bridge["url"], "url"),
                "enabled": True,
                "timeout": 120,
                "connect_timeout": 60,
            }
            server["tools"] = {"resources": True, "prompts": True}
            for variable in (bridge.get("env") or [])[:1]:
                server["headers"] = {"Authorization": f"Bearer openshell:resolve:env:{variable}"}
            present[typed.load(str, bridge["server"], "server")] = server
        return {"present": present, "absent": sorted(set(mcp.get("managedServerNames") or ()) - set(present))}
    except (AttributeError, KeyError, TypeError, ValueError):
        raise row.invalid("mcp", "a set of MCP servers") from None


def check_mcp(row: RegistryEntry, run: Run) -> str | None:
    """Hermes must hold the servers that the registry lists. Returns why that could not be checked, if so."""
    if not agents.get_agent(row.agent).has_mcp_inspector or row.fields.get("mcp") is None:
        return None
    intent = _mcp_intent(row)
    if any(may_hold_credential(server["url"]) for server in intent["present"].values()):
        return "an MCP server's URL may hold a credential, which a command line would show"

    def attempt() -> None:
        output = run([_MCP_INSPECTOR, "inspect", "--payload", json.dumps(intent, sort_keys=True)], 45)
        verdict: dict[str, Any] = {}
        with suppress(ValueError, IndexError):
            verdict = typed.load(dict[str, Any], typed.parse(output.stdout.strip().splitlines()[-1].encode()), "it")
        # Later images leave MCP to Hermes itself, and have no inspector.
        if output.status == 127 or (output.status, verdict.get("ok"), verdict.get("state")) == (0, True, "matched"):
            return
        problem = "differ from" if output.status == 2 else f"cannot be compared (exit status {output.status}) with"
        raise Failure(
            MCP_REFUSAL.code,
            f"the MCP servers of Hermes {problem} those in NemoClaw's registry",
            hint=MCP_REFUSAL.hint,
            reason=MCP_REFUSAL.reason,
            transient=Transient.BUSY if "refusing raced Hermes MCP" in output.stderr else None,
        )

    retry(attempt, _WHILE_RACED)
    return None


def has_inference_route(row: RegistryEntry) -> bool:
    """A provider that is attached natively is reached without the route."""
    is_native = any(value and re.fullmatch("native.*ProviderAttachment", key) for key, value in row.fields.items())
    return bool(row.fields.get("provider") and row.fields.get("model")) and not is_native


def check_inference(row: RegistryEntry, run: Run) -> int | None:
    """The route's HTTP status, or None if the image has nothing to ask with. No tokens are spent."""
    output = run([*agents.get_agent(row.agent).launcher, "/bin/sh", "-c", _ASK_ROUTE], 15)
    if output.status == 127:
        return None
    status = int(found[1]) if (found := re.search(r"status=([0-9]{3})(?![0-9])", output.stdout)) else 0
    # A refusal of this bare request still proves the way to the provider.
    if not 200 <= status < 500:
        answer = f"answered with status {status}" if status else "did not answer"
        raise Failure(Code.INFERENCE_UNAVAILABLE, f"the inference route to {row.fields['provider']} {answer}")
    return status
