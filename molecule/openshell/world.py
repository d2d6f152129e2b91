"""A sandbox whose agent a restart has lost, under real OpenShell if LIFEBOAT_LIVE_OPENSHELL names it."""

import contextlib

from support.containers.images import sandbox_image
from support.openshell.gateways import open_gateway
from support.scenes import lose_agent
from support.worlds import image, workstation


@contextlib.contextmanager
def world(client, name, directory):
    with image(client, sandbox_image, august=True) as tag, open_gateway(client, directory) as gateway:
        sandbox = gateway.create_sandbox(name, tag)
        lose_agent(sandbox)
        where = {"gateway": gateway.name, "openshell": gateway.cli, "nemoclaw_dir": gateway.nemoclaw_dir}
        yield workstation(
            directory,
            {"name": name, "health": {"settle": 1}, "timeout": 60, **where},
            gateway_env=gateway.env,
            openshell=gateway.command(),
            port=sandbox.port,
            old_id=sandbox.containers()[0],
        )
