"""A machine's worth of Linux namespaces, which nothing outside can see and which end with their processes."""

import contextlib
import ctypes
import os
import signal
import subprocess
from pathlib import Path

from support.privileges import require_root
from support.waiting import wait_until

_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


class Namespaces:
    """A network, mounts and a host name of its own."""

    def __init__(self):
        require_root("namespaces of a test's own")
        command = ["unshare", "--net", "--uts", "--mount", "--propagation=slave", "sh", "-c", "echo; exec cat"]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline(), "these tests need to make namespaces"
        self.pid = self._holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount"]

    def sh(self, script, *arguments):
        command = [*self.enter, "sh", "-ec", script, "sh", *map(str, arguments)]
        done = subprocess.run(command, env={"PATH": _PATH}, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    @contextlib.contextmanager
    def network(self):
        """Move this thread, and so whatever it starts meanwhile, into the network."""
        with open("/proc/thread-self/ns/net") as before, open(f"/proc/{self.pid}/ns/net") as inside:
            _join(inside)
            try:
                yield
            finally:
                _join(before)

    def close(self):
        """End all that runs in it."""
        network = os.readlink(f"/proc/{self.pid}/ns/net")
        # While it is held open, no other network can get its number.
        with open(f"/proc/{self.pid}/ns/net"), self._holder:
            wait_until(lambda: not _kill_processes_in(network), "a host's processes to end")


def _join(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")


def _kill_processes_in(network):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.readlink(process / "ns/net") == network and int(process.name) != os.getpid():
                found.append(process)
                os.kill(int(process.name), signal.SIGKILL)
    return found
