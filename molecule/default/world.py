"""A container whose agent no restart can fix."""

import contextlib

from support.containers.plain import docker, shell
from support.scenes import remember
from support.worlds import image, workstation

HEALTH = {"command": ["wget", "-q", "-O", "/dev/null", "http://127.0.0.1:18789/health"], "settle": 1}


@contextlib.contextmanager
def world(client, name, directory):
    with image(client) as tag:
        docker("run", "--detach", "--restart=always", "--name", name, tag)
        remember(name)
        shell(name, "rm /usr/local/bin/agent-answer")
        yield workstation(
            directory, {"name": name, "paths": ["/sandbox"], "timeout": 3, "health": HEALTH}, container=name
        )
