"""Real Redis in a container, from the host's own programs, and a client that remembers what was acknowledged."""

import contextlib
import itertools
import shutil
import socket
import threading

import pytest
from support.containers.images import build_image, program_files

SERVER = ("redis-server", "--dir", "/data", "--protected-mode", "no", "--appendonly", "yes", "--save", "")


@pytest.fixture(scope="session")
def redis_image(client, image_tag):
    files = {"/data/.keep": ""}
    for program in ("redis-server", "redis-cli"):
        assert shutil.which(program), f"this test needs {program}"
        files.update(program_files(shutil.which(program), f"/usr/bin/{program}"))
    build_image(client, tag := image_tag("redis"), files=files)
    return tag


def ask(port, command):
    """Return the first line of the reply, or None if there is none."""
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=2) as connection:
        connection.sendall(f"{command}\r\n".encode())
        return connection.makefile().readline().strip() or None
    return None


@contextlib.contextmanager
def writing(port):
    """Add numbers to the set `written` all through the block, and yield the list of those that were acknowledged."""
    acknowledged, finished = [], threading.Event()

    def write():
        for number in itertools.count():
            if ask(port, f"SADD written {number}") == ":1":
                acknowledged.append(number)
            if finished.wait(0.02):
                return

    (writer := threading.Thread(target=write)).start()
    try:
        yield acknowledged
    finally:
        finished.set()
        writer.join()
