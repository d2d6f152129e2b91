"""Waiting for things that other processes do, and finding them a port."""

import itertools
import os
import socket
import subprocess
import time

# Below the kernel's ephemeral range, so that no outgoing connection takes a port between its choice and its use,
# and in a block for each parallel worker of each user, so that workers do not choose the same one.
_BLOCK = 500
_FIRST = 20000 + (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) * 2 + bool(os.getuid())) % 24 * _BLOCK
_CANDIDATES = (_FIRST + step % _BLOCK for step in itertools.count(int.from_bytes(os.urandom(2), "big")))


def wait_until(condition, what, *, seconds=30):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds} s for {what}")
        time.sleep(0.05)
    return value


def free_port():
    for port in itertools.islice(_CANDIDATES, _BLOCK):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port
    raise RuntimeError(f"no free port from {_FIRST} to {_FIRST + _BLOCK}")


def is_listening(port):
    with socket.socket() as probe:
        probe.settimeout(2)
        return probe.connect_ex(("127.0.0.1", port)) == 0


def holder(port):
    """Return the ID of the one process that listens on a port."""
    return int(subprocess.check_output(["lsof", "-t", f"-iTCP:{port}", "-sTCP:LISTEN"]))


def has_ended(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] == "Z" and len(os.listdir(f"/proc/{pid}/task")) == 1
    except OSError:
        return True
