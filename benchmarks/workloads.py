"""Create containers with state of a given size, and measure their agent's outage."""

import contextlib
import http.client
import itertools
import os
import tarfile
import threading
import time
from typing import NamedTuple

from support import collection
from support.containers.images import SANDBOX_UID
from support.containers.plain import Box, docker
from support.openshell.steps import fetch
from support.waiting import free_port, wait_until

MIB = 1 << 20
AGENT_PORT = 18789
_SMALL_BYTES = 4096
_SECONDS_BETWEEN_CALLS = 0.02


class Shape(NamedTuple):
    small_files: int
    large_files: int = 0
    large_bytes: int = 236 * MIB

    @property
    def bytes(self):
        return self.small_files * _SMALL_BYTES + self.large_files * self.large_bytes

    def tar(self):
        noise = os.urandom(MIB)
        for first in range(0, self.small_files, 100):
            numbers = range(first, min(first + 100, self.small_files))
            yield b"".join(
                _header(f"notes/{n // 100}/{n}.md", _SMALL_BYTES) + os.urandom(_SMALL_BYTES) for n in numbers
            )
        for number in range(self.large_files):
            yield _header(f"large-{number}", self.large_bytes)
            for start in range(0, self.large_bytes, MIB):
                yield noise[: self.large_bytes - start]
        yield bytes(1024)


def large_state(gibibytes):
    return Shape(20_000, 40, ((gibibytes << 30) - Shape(20_000).bytes) // 40 // 512 * 512)


GIBIBYTE = Shape(20_000, 4)
TEN_MIB = Shape(200, 4, 2360 << 10)


def _header(name, size):
    entry = tarfile.TarInfo(name)
    entry.size, entry.uid, entry.gid, entry.mtime = size, SANDBOX_UID, SANDBOX_UID, int(time.time())
    return entry.tobuf()


class Workload(Box):
    """The stand-in agent in a plain container, on a published port."""

    def __init__(self, image):
        super().__init__(f"bench-{os.urandom(4).hex()}", image)
        self.port = free_port()
        self.flags = ["--publish", f"127.0.0.1:{self.port}:{AGENT_PORT}"]
        self.health = {"http": {"port": AGENT_PORT, "path": "/health"}, "settle": 0}

    def make_empty(self):
        docker("rm", "--force", self.name)
        return docker("create", "--name", self.name, *self.flags, self.image)

    def check_holds(self, shape):
        counted = "find /sandbox/notes /sandbox/large-* -type f 2>/dev/null | wc -l"
        assert int(self.sh(counted)) == shape.small_files + shape.large_files


@contextlib.contextmanager
def workload(bench, shape, *flags):
    box = Workload(bench.image)
    box.flags += flags
    try:
        bench.client.put_archive(box.run(*box.flags, command=()), "/sandbox", shape.tar())
        wait_until(lambda: answers(box.port), "the agent")
        yield box
    finally:
        box.remove()
        collection.forget(box.name)
        bench.empty_store()


def answers(port):
    try:
        return fetch(port, "/health")[0] == 200
    except (OSError, http.client.HTTPException):
        return False


@contextlib.contextmanager
def calling(port):
    """Keep asking the agent, and yield the times of its answers. The last is from after the block."""
    times, enough = [], threading.Event()

    def call():
        while not enough.wait(_SECONDS_BETWEEN_CALLS):
            if answers(port):
                times.append(time.monotonic())

    (caller := threading.Thread(target=call)).start()
    try:
        yield times
        ended = time.monotonic()
        wait_until(lambda: times and times[-1] > ended, "the agent to answer")
    finally:
        enough.set()
        caller.join()


def with_outage(port, work):
    """Return the figures of `work`, and the longest time from one answer to the next."""
    with calling(port) as times:
        wait_until(lambda: times, "the agent to answer")
        figures = work()
    return {**figures, "outage": max(later - earlier for earlier, later in itertools.pairwise(times))}
