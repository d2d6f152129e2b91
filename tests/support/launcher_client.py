"""Ask the `launcher` to run a module. It imports little, since each task of a playbook starts it anew."""

import marshal
import os
import socket
import sys


def circumstances():
    """Return all that a fork of the launcher would not take over from this process."""
    namespaces = [os.readlink(f"/proc/self/ns/{kind}") for kind in ("mnt", "net", "pid", "user")]
    status = [row for row in _rows("status") if row.startswith(("Uid", "Gid", "Groups", "CapEff", "TracerPid"))]
    startup = sorted(item for item in os.environ.items() if item[0].startswith(("LC_", "LANG", "PYTHONHOME")))
    return [sys.executable, namespaces, status, _rows("cgroup"), _rows("limits"), startup]


def _rows(name):
    with open(f"/proc/self/{name}") as file:
        return file.readlines()


def start(address, module, request, env, outputs, preload=None):
    """Start a module, and return a connection that gives its exit status. Closing it sooner kills the module."""
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.connect(address)
    stdin, feed = os.pipe()
    os.umask(mask := os.umask(0))
    socket.send_fds(connection, [marshal.dumps([module, env, os.getcwd(), mask, preload])], [stdin, *outputs])
    os.close(stdin)
    with open(feed, "wb") as pipe:
        pipe.write(request)
    return connection
