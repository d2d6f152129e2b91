"""Two versions of a workload. The second converts the state at each start, and the first cannot start on that."""

import os

from support.containers.images import build_image

STARTS = {
    "1.0": "! grep -qs converted /srv/notes/index /var/notes.log",
    "2.0": "echo converted | tee -a /srv/notes/index /var/notes.log",
}


def build_version(client, tag, version):
    script = f"#!/bin/sh\nmkdir -p /srv/notes; {STARTS[version]} || exit 1\ntrap 'exit 0' TERM; sleep 3600 & wait\n"
    files = {"/usr/local/bin/nemoclaw-start": (script, 0o755), "/build": os.urandom(4).hex()}
    build_image(client, tag, files=files)
    return tag
