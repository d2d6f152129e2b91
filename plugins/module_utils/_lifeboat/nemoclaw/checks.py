"""Check a sandbox's MCP servers and its inference route from inside it, as NemoClaw does."""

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
# The sandbox's proxy answers for this name, with a certificate from the CA that an exec's variables name.
_PROBE_ROUTE = """
command -v curl >/dev/null || exit 127
bundle=${CURL_CA_BUNDLE:-$SSL_CERT_FILE}
curl -q -s -o /dev/null -m 8 ${bundle:+--cacert "$bundle"} -w 'status=%{http_code}' https://inference.local/v1/models
"""


def _expected_mcp_servers(entry: RegistryEntry) -> dict[str, Any]:
    """Return the inspector's payload: the servers that the registry says must be present, and absent."""
    try:
        mcp = entry.fields["mcp"]
        present = {}
        for bridge in (mcp.get("bridges") or {}).values():
            server = {
                "url": typed.load(str, bridge["url"], "url"),
                "enabled": True,
                "timeout": 120,
                "connect_timeout": 60,
            }
            server["tools"] = {"resources": True, "prompts": True}
            if variables := (bridge.get("env") or [])[:1]:
                server["headers"] = {"Authorization": f"Bearer openshell:resolve:env:{variables[0]}"}
            present[typed.load(str, bridge["server"], "server")] = server
        return {"present": present, "absent": sorted(set(mcp.get("managedServerNames") or ()) - set(present))}
    except (AttributeError, KeyError, TypeError, ValueError):
        raise entry.invalid("mcp", "a set of MCP servers") from None


def check_mcp(entry: RegistryEntry, run: Run) -> str | None:
    """Raise unless Hermes has the MCP servers that the registry lists. Return the reason if the check is skipped."""
    if not agents.get_agent(entry.agent).has_mcp_inspector or entry.fields.get("mcp") is None:
        return None
    expected = _expected_mcp_servers(entry)
    if any(may_hold_credential(server["url"]) for server in expected["present"].values()):
        return "an MCP server's URL may hold a credential, which a command line would show"

    def attempt() -> None:
        output = run([_MCP_INSPECTOR, "inspect", "--payload", json.dumps(expected, sort_keys=True)], 45)
        verdict: dict[str, Any] = {}
        with suppress(ValueError, IndexError):
            verdict = typed.load(dict[str, Any], typed.parse(output.stdout.strip().splitlines()[-1].encode()), "it")
        is_match = (output.status, verdict.get("ok"), verdict.get("state")) == (0, True, "matched")
        # Later images leave MCP to Hermes itself, and have no inspector.
        if output.status == 127 or is_match:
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


def has_inference_route(entry: RegistryEntry) -> bool:
    """Return whether the sandbox reaches its model through the route. A natively attached provider does not."""
    is_native = any(value and re.fullmatch("native.*ProviderAttachment", key) for key, value in entry.fields.items())
    return bool(entry.fields.get("provider") and entry.fields.get("model")) and not is_native


def check_inference(entry: RegistryEntry, run: Run) -> int | None:
    """Probe the inference route and return its HTTP status, or None if the image has no curl.

    Raise if the route is down. No tokens are spent.
    """
    output = run([*agents.get_agent(entry.agent).launcher, "/bin/sh", "-c", _PROBE_ROUTE], 15)
    if output.status == 127:
        return None
    status = int(found[1]) if (found := re.search(r"status=([0-9]{3})(?![0-9])", output.stdout)) else 0
    # Even a 4xx for this unauthenticated request proves that the provider is reachable.
    if not 200 <= status < 500:
        answer = f"answered with status {status}" if status else "did not answer"
        raise Failure(Code.INFERENCE_UNAVAILABLE, f"the inference route to {entry.fields['provider']} {answer}")
    return status
