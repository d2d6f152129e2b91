"""Steps that a test takes with a sandbox by hand, without the code under test."""

import contextlib
import http.client
import io
import re
import tarfile
import time

from support.clones import create_clone
from support.waiting import wait_until

# Long enough for the gateway to have looked at the containers once.
ONE_POLL = 2.3


def refusal(sandbox, *args, **options):
    """The error of a command that must fail, unwrapped."""
    result = sandbox.gateway.run(*args, check=False, **options)
    assert result.returncode == 1, result
    return " ".join(result.stderr.replace("│", " ").split())


def stop(sandbox):
    return sandbox.gateway.run("sandbox", "stop", sandbox.name)


def start(sandbox):
    return sandbox.gateway.run("sandbox", "start", sandbox.name)


def execute(sandbox, script, *options):
    command = ["sandbox", "exec", "-n", sandbox.name, "--no-tty", *options, "--", "sh", "-c", script]
    return sandbox.gateway.run(*command, check=False)


def forward(sandbox):
    sandbox.gateway.run("forward", "start", "--background", sandbox.port, sandbox.name)


def forward_status(sandbox):
    rows = [line.split() for line in sandbox.gateway.run("forward", "list").stdout.splitlines()]
    return next((re.sub(r"\x1b\[\d+m", "", row[-1]) for row in rows if row[0] == sandbox.name), None)


def phase(sandbox):
    return sandbox.gateway.phase(sandbox.name)


def reach(sandbox, wanted):
    wait_until(lambda: phase(sandbox) == wanted, f"phase {wanted}", seconds=15)


def fetch(port, path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read()


def archive_of(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def stop_and_clone(client, sandbox, image=None):
    """Returns the old container and its clone, once the poll has seen the old one exit."""
    (old,) = sandbox.containers()
    stop(sandbox)
    clone = create_clone(client, sandbox, image=image)
    time.sleep(ONE_POLL)
    return old, clone
