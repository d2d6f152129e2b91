"""A stand-in for a NemoClaw v1 deployment after a reboot: its sandbox is Ready, and its agent is down."""

import contextlib

from support.standin.v1.cli import FABRIC
from support.standin.v1.deployment import Deployment, agent_image
from support.worlds import image, workstation


@contextlib.contextmanager
def world(client, name, directory):
    with image(client, agent_image) as tag, Deployment(client, directory, tag, [name]) as deployment:
        deployment.reboot()
        assert deployment.ask_agent(name) is None
        yield workstation(
            directory,
            {"name": name, "health": {"settle": 1}, **deployment.options},
            workload=deployment.sandbox(name).workload,
            state_file=deployment.directory / "terraform.tfstate",
            fabric=FABRIC,
        )
