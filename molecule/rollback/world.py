"""A healthy container with a volume, and a new image that migrates the volume's data and then exits."""

import contextlib

from support.containers.plain import Box
from support.scenes import AT_ONCE, remember
from support.worlds import image, workstation

BAD_RELEASE = {"/usr/local/bin/nemoclaw-start": ("#!/bin/sh\necho 2 > /data/schema\nexit 1\n", 0o755)}
HEALTH = {"command": ["wget", "-q", "-O", "/dev/null", "http://127.0.0.1:18789/health"], **AT_ONCE}


@contextlib.contextmanager
def world(client, name, directory):
    with image(client) as good, image(client, files=BAD_RELEASE) as bad, contextlib.ExitStack() as cleanup:
        box = Box(name, good)
        cleanup.callback(box.remove)
        old_id = box.run("--restart=unless-stopped", f"--volume={name}:/data", command=())
        remember(name)
        box.sh("echo 1 > /data/schema")
        sandbox = {"name": name, "health": HEALTH, "timeout": 5}
        yield workstation(directory, sandbox, bad_image=bad, container=name, old_id=old_id)
