"""Ask NemoClaw's root helper, inside one pinned container, about the agent."""

from __future__ import annotations

import re
import secrets

from ..core.errors import Code, Failure
from ..engine.client import Engine, Output

_HELPER = "/usr/local/bin/nemoclaw-gateway-control"
# The helper runs as root, so nothing in the sandbox's environment may load code into it.
_SCRUBBED = (
    *("BASH_ENV", "ENV", "GCONV_PATH", "GLIBC_TUNABLES", "LD_AUDIT", "LD_LIBRARY_PATH", "LD_PRELOAD", "LOCPATH"),
    *("NODE_OPTIONS", "PERL5OPT", "PYTHONHOME", "PYTHONINSPECT", "PYTHONPATH", "PYTHONSTARTUP", "PYTHONUSERBASE"),
    "RUBYOPT",
)
_SECONDS = {"probe": 20.0, "recover": 210.0}
_MARKER = re.compile(r"^(?:SUPERVISOR|GATEWAY|HERMES|SECRET|PRIVILEGED|ROOT|GOSU)_[A-Z_]+$", re.MULTILINE)
_CODE_BY_MARKER = {
    "GATEWAY_HEALTH_TIMEOUT": Code.AGENT_UNHEALTHY,
    "GATEWAY_FAILED": Code.AGENT_UNHEALTHY,
    "SUPERVISOR_BUSY": Code.AGENT_HEALTH_UNKNOWN,
    "SUPERVISOR_TIMEOUT": Code.AGENT_HEALTH_UNKNOWN,
    "SUPERVISOR_UNAVAILABLE": Code.AGENT_HEALTH_UNKNOWN,
    "SUPERVISOR_NOT_RUNNING": Code.AGENT_HEALTH_UNKNOWN,
    "PRIVILEGED_CONTROL_UNAVAILABLE": Code.AGENT_HEALTH_UNKNOWN,
}


def request(engine: Engine, container_id: str, action: str) -> None:
    """Return only if the helper proves that the agent is healthy."""
    nonce = secrets.token_hex(32)
    env = [*(f"{name}=" for name in _SCRUBBED), "PYTHONNOUSERSITE=1"]
    output = engine.run(container_id, [_HELPER, action, nonce], seconds=_SECONDS[action], user="root", env=env)
    check_reply(output, nonce)


def check_reply(output: Output, nonce: str) -> None:
    success = rf"v1 {nonce} complete (?:ok|already-running) \d+ ([1-9]\d*)\nGATEWAY_PID=\1\n?"
    if output.status == 0 and not output.stderr.strip() and re.fullmatch(success, output.stdout):
        return
    if (output.status, output.stdout.strip(), output.stderr.strip()) == (1, "", "SUPERVISOR_NOT_RUNNING"):
        raise Failure(Code.AGENT_SUPERVISOR_ABSENT, "the agent's supervisor is not running")
    # Only the marker is passed on: the other lines can quote the agent's log.
    if output.status and (marker := _MARKER.search(output.stderr)):
        raise Failure(_CODE_BY_MARKER.get(marker[0], Code.AGENT_REFUSED), f"NemoClaw's control helper said {marker[0]}")
    problem = "cannot be run in this image" if output.status in (126, 127) else "gave no valid reply"
    raise Failure(Code.AGENT_HEALTH_UNKNOWN, f"NemoClaw's control helper {problem} (exit status {output.status})")
