"""Makes a twin of a sandbox's container, without the code under test."""

import os

_DROPPED = ("OPENSHELL_SANDBOX_COMMAND=", "OPENSHELL_OCI_IMAGE_USER=")


def create_clone(client, sandbox, *, image=None) -> str:
    """Create, and do not start, a copy of the newest container that runs the agent in place of the keepalive."""
    original = client.inspect_container(sandbox.containers()[0])
    config = {**original["Config"], "HostConfig": original["HostConfig"], "Hostname": ""}
    config["Image"] = image or original["Image"]
    config["Env"] = [variable for variable in config["Env"] if not variable.startswith(_DROPPED)]
    config["Env"].append(f"OPENSHELL_SANDBOX_COMMAND=env NEMOCLAW_DASHBOARD_PORT={sandbox.port} nemoclaw-start")
    return client.create_container_from_config(config, name=f"{sandbox.name}-clone-{os.urandom(4).hex()}")["Id"]
