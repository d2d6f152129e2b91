"""Makes a duplicate of a sandbox's container, without the code under test."""

import json
import os

_DROPPED = ("OPENSHELL_SANDBOX_COMMAND=", "OPENSHELL_MAIN_PROCESS_SPEC=", "OPENSHELL_OCI_IMAGE_USER=")


def agent_command(port) -> list[str]:
    return ["env", f"NEMOCLAW_DASHBOARD_PORT={port}", "nemoclaw-start"]


def command_variable(gateway, command, tty=False) -> str:
    """Return the environment entry that tells this gateway's supervisor what to run."""
    if gateway.error_is_final:
        spec = json.dumps({"version": 1, "command": command, "tty": tty}, separators=(",", ":"), ensure_ascii=False)
        return f"OPENSHELL_MAIN_PROCESS_SPEC={spec}"
    return f"OPENSHELL_SANDBOX_COMMAND={' '.join(command)}"


def create_clone(client, sandbox, *, image=None) -> str:
    """Create, and do not start, a copy of the newest container that runs the agent in place of the keepalive."""
    original = client.inspect_container(sandbox.containers()[0])
    config = {**original["Config"], "HostConfig": original["HostConfig"], "Hostname": ""}
    config["Image"] = image or original["Image"]
    config["Env"] = [variable for variable in config["Env"] if not variable.startswith(_DROPPED)]
    config["Env"].append(command_variable(sandbox.gateway, agent_command(sandbox.port)))
    return client.create_container_from_config(config, name=f"{sandbox.name}-clone-{os.urandom(4).hex()}")["Id"]
