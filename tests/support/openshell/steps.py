"""Steps that a test takes with a sandbox by hand, without the code under test."""

import contextlib
import http.client
import io
import re
import subprocess
import tarfile
import time

from support.containers.clones import create_clone
from support.standin.driver import poll_all
from support.waiting import is_listening, wait_until

# Long enough for the gateway to have looked at the containers once.
ONE_POLL = 2.3


def refusal(sandbox, *args, **options):
    """Run a command that must fail, and return its error on one line."""
    result = sandbox.gateway.run(*args, check=False, **options)
    assert result.returncode == 1, result
    return unwrapped(result.stderr)


def unwrapped(error):
    return " ".join(error.replace("│", " ").split())


def stop(sandbox):
    return sandbox.gateway.run("sandbox", "stop", sandbox.name)


def start(sandbox):
    return sandbox.gateway.run("sandbox", "start", sandbox.name)


def execute(sandbox, script, *options):
    command = ["sandbox", "exec", "-n", sandbox.name, "--no-tty", *options, "--", "sh", "-c", script]
    return sandbox.gateway.run(*command, check=False)


def forward(sandbox):
    sandbox.gateway.run("forward", "start", "--background", sandbox.port, sandbox.name)


def service_forward_arguments(sandbox):
    local = f"127.0.0.1:{sandbox.port}"
    return [
        "forward",
        "service",
        sandbox.name,
        "--target-port",
        str(sandbox.port),
        "--target-host",
        "127.0.0.1",
        "--local",
        local,
    ]


def service_forward(sandbox) -> subprocess.Popen:
    """Start a forward in the shape that NemoClaw gives it, and wait until it listens. Its stderr is a pipe."""
    gateway = sandbox.gateway
    command = [gateway.cli, "--gateway", gateway.name, "--workspace", "default", *service_forward_arguments(sandbox)]
    process = subprocess.Popen(
        command,
        env=gateway.environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )
    wait_until(lambda: is_listening(sandbox.port), "the forward to listen")
    return process


def forward_status(sandbox):
    rows = [line.split() for line in sandbox.gateway.run("forward", "list").stdout.splitlines()]
    return next((re.sub(r"\x1b\[\d+m", "", row[-1]) for row in rows if row[0] == sandbox.name), None)


def phase(sandbox):
    return sandbox.gateway.phase(sandbox.name)


def reach(sandbox, wanted):
    wait_until(lambda: phase(sandbox) == wanted, f"phase {wanted}", seconds=15)


def _pass_a_poll(gateway):
    """Return once the gateway has polled. It acts only on what differs from its last poll."""
    if gateway.live:
        time.sleep(ONE_POLL)
    else:
        poll_all()


def remove_containers(sandbox):
    """Remove its containers, and wait for its record to go."""
    _pass_a_poll(sandbox.gateway)
    for container in sandbox.containers():
        sandbox.gateway.client.remove_container(container, force=True)
    reach(sandbox, None)


def break_into_error(sandbox, how="stop"):
    """Run that `docker` command on its container, wait for the phase Error, and return the container."""
    (container,) = sandbox.containers()
    _pass_a_poll(sandbox.gateway)
    getattr(sandbox.gateway.client, how)(container)
    reach(sandbox, "Error")
    return container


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
    """Return the old container and its clone, once the poll has seen the old one exit."""
    (old,) = sandbox.containers()
    stop(sandbox)
    clone = create_clone(client, sandbox, image=image)
    time.sleep(ONE_POLL)
    return old, clone
